#include <algorithm>
#include <unordered_map>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "codegen/cpu/loops.h"
#include "codegen/generate.h"
#include "embedded/cpu.h"
#include "embedded/cpu_codes.h"
#include "embedded/cpu_math.h"
#include "embedded/cpu_product.h"
#include "support/error.h"
#include "tile/cpu_layout.h"

namespace fw::cpu {
namespace {

class Generator {
 public:
  Generator(const TileProgram& program, const CpuMapping& mapping, const Chip& chip)
      : staged_(with_stages(program.nest)),
        program_(program),
        nest_(program.nest),
        mapping_(mapping),
        chip_(chip),
        kernel_{program_, chip.lanes, code_} {
    require<Rejection>(program.tiling.split == 1, "cpu: a loop cannot be split among blocks");
    if (mapping_.updates.empty()) mapping_.updates.resize(nest_.reductions.size());
    require<Rejection>(mapping_.updates.size() == nest_.reductions.size(),
                       "cpu: the mapping has {} updates for {} reductions", mapping_.updates.size(),
                       nest_.reductions.size());
    program_.nest = staged_.nest;
  }

  KernelSource run(const std::string& name) {
    code_.line("");
    code_.line("namespace fw_kernel {");
    code_.line("");
    code_.open("extern \"C\" void {}(void* const* arguments, i64 first, i64 last, void* scratch)", name);
    declare_buffers();
    Scratch scratch(code_.gap());
    for (const Axis axis : nest_.axes) {
      if (program_.tile_count(axis) == 1)
        code_.line("constexpr i64 begin{} = 0, end{} = {};", axis.id, axis.id, axis.extent);
    }
    const i64 blocks = program_.tile_count(nest_.output_axes());
    code_.open("for (i64 block = first; block < last; ++block)");
    declare_tiles(kernel_, nest_.output_axes(), "block");
    write_loops(kernel_, staged_, mapping_.updates, chip_, scratch);
    write_stores();
    code_.close();
    code_.close();
    code_.line("");
    code_.line("}  // namespace fw_kernel");
    for (const ScratchTile& tile : kernel_.states) scratch.declare(tile);
    return {.name = name,
            .prelude = prelude(),
            .body = code_.text(),
            .launch = {.arguments = count_of(nest_.buffers), .blocks = blocks, .shared_bytes = scratch.bytes()},
            .contractions = contractions()};
  }

 private:
  [[nodiscard]] std::string prelude() const {
    std::string text = format("#define FW_LANES {}\n\n", kernel_.lanes);
    text.append(embedded::cpu).append(embedded::cpu_math);
    if (!bit_fields_of(nest_.all_roots()).empty()) text.append(embedded::cpu_codes);
    if (std::ranges::any_of(mapping_.updates, [](const CpuUpdate& update) { return update.registers.has_value(); })) {
      text.append(embedded::cpu_product);
    }
    return text;
  }

  [[nodiscard]] std::vector<std::string> contractions() const {
    std::vector<std::string> units;
    for (int r = 0; r < count_of(nest_.reductions); ++r) {
      const Reduction& reduction = nest_.reductions[r];
      if (!as_contraction(reduction.monoid, reduction.over, reduction.term)) continue;
      const std::optional<RegisterTile> tile = mapping_.updates[r].registers;
      units.push_back(tile ? format("vector: a register tile of {} by {} vectors", tile->rows, tile->columns)
                           : "vector: term by term");
    }
    return units;
  }

  void declare_buffers() {
    for (int b = 0; b < count_of(nest_.buffers); ++b) {
      const Buffer& buffer = nest_.buffers[b];
      code_.line("auto* const b{} = ({}{}::Element*)arguments[{}];", b, buffer.written ? "" : "const ",
                 memory_type(buffer.dtype), b);
    }
  }

  void write_stores() {
    const std::optional<Axis> axis = vector_axis_among(mapping_.store_axis, nest_.output_axes());
    std::vector<Expr> values;
    for (const Store& store : nest_.stores) values.push_back(store.value);
    if (axis) compute_beforehand(values, *axis);
    std::vector<Expr> roots = values;
    for (const Store& store : nest_.stores) std::ranges::copy(store.in_place.roots(), std::back_inserter(roots));
    Point(kernel_, axis, roots).for_each(with_last(nest_.output_axes(), axis), [&](Point& point) {
      for (int s = 0; s < count_of(values); ++s) point.store(nest_.stores[s], values[s]);
    });
  }

  /// Moves parts of the stored values into tiles that lie along the lanes: those that several points share, and leaves
  /// that lie along another axis.
  void compute_beforehand(std::vector<Expr>& values, Axis axis) {
    const std::vector<Expr> reused = reused_by_stores(nest_);
    const auto is_reused = [&](const Expr& node) { return std::ranges::count(reused, node) != 0; };
    std::unordered_map<Expr, Expr> replaced;
    for (const Expr& node : nodes_above(values, is_reused)) {
      const std::optional<Axis> along = is_reused(node) ? axis : axis_to_turn(*node, axis);
      if (along && depends_on(node, axis)) {
        const Expr copy = replaced[node] = kernel_.add_state(node->axes, axis);
        code_.open("");
        Point(kernel_, along, {node}).fill(kernel_.states[copy->id], node);
        code_.close();
      } else if (is_reused(node) || is_leaf(node->op)) {
        replaced[node] = node;
      } else {
        std::vector<Expr> operands;
        for (const Expr& operand : node->operands) operands.push_back(replaced.at(operand));
        replaced[node] = with_operands(node, std::move(operands));
      }
    }
    for (Expr& value : values) value = replaced.at(value);
  }

  /// The other axis along which a leaf is contiguous, if it pays to read it so.
  [[nodiscard]] std::optional<Axis> axis_to_turn(const Node& node, Axis axis) const {
    const bool is_state = node.op == Op::State && !node.axes.empty();
    const int along = is_state ? kernel_.states[node.id].axes.back().id : turnable_axis(node);
    if (node.kind != Kind::Real || along < 0 || along == axis.id ||
        !is_worth_turning(tile_length(program_, axis), tile_length(program_, nest_.axes[along]), kernel_.lanes)) {
      return std::nullopt;
    }
    return nest_.axes[along];
  }

  StagedNest staged_;
  /// Its terms read the stages.
  TileProgram program_;
  const Nest& nest_;
  CpuMapping mapping_;
  const Chip& chip_;
  Code code_;
  KernelWriter kernel_;
};

}  // namespace
}  // namespace fw::cpu

namespace fw {

KernelSource generate_cpu(const TileProgram& program, const CpuMapping& mapping, const Chip& chip,
                          const std::string& name) {
  return cpu::Generator(program, mapping, chip).run(name);
}

}  // namespace fw
