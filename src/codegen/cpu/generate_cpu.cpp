#include <algorithm>

#include "algebra/contraction.h"
#include "codegen/cpu/update.h"
#include "codegen/generate.h"
#include "embedded/cpu.h"
#include "embedded/cpu_math.h"
#include "embedded/cpu_product.h"
#include "support/error.h"

namespace fw::cpu {
namespace {

class Generator {
 public:
  Generator(const TileProgram& program, const CpuMapping& mapping, const Chip& chip)
      : program_(program), nest_(program.nest), mapping_(mapping), kernel_{program, chip.lanes, code_} {
    require<Rejection>(program.tiling.split == 1, "cpu: a loop cannot be split among blocks");
    require<Rejection>(mapping.updates.empty() || mapping.updates.size() == nest_.reductions.size(),
                       "cpu: the mapping has {} updates for {} reductions", mapping.updates.size(),
                       nest_.reductions.size());
    for (int r = 0; r < count_of(nest_.reductions); ++r) {
      const CpuUpdate update = update_of(r);
      const auto axis = vector_axis(update.vector_axis, set_union(nest_.reductions[r].axes, nest_.reductions[r].over));
      require<Rejection>(axis || !update.registers, "cpu: a register tile needs a vector axis");
      updates_.push_back(update.registers ? product_update(kernel_, r, *axis, *update.registers, chip)
                                          : plain_update(kernel_, r, axis));
      kernel_.states.push_back(updates_.back()->state_tile());
    }
  }

  KernelSource run(const std::string& name) {
    code_.line("");
    code_.line("namespace fw_kernel {");
    code_.line("");
    code_.open("extern \"C\" void {}(void* const* arguments, i64 first, i64 last, void* scratch)", name);
    declare_buffers();
    Scratch scratch(code_.gap());
    declare_states(scratch);
    for (const Axis axis : nest_.axes) {
      if (program_.tile_count(axis) == 1)
        code_.line("constexpr i64 begin{} = 0, end{} = {};", axis.id, axis.id, axis.extent);
    }
    const i64 blocks = program_.tile_count(nest_.output_axes());
    code_.open("for (i64 block = first; block < last; ++block)");
    declare_tiles(nest_.output_axes(), "block");
    for (const Loop& loop : program_.loops) write_loop(loop, scratch);
    write_stores();
    code_.close();
    code_.close();
    code_.line("");
    code_.line("}  // namespace fw_kernel");
    return {.name = name,
            .prelude = prelude(),
            .body = code_.text(),
            .launch = {.arguments = count_of(nest_.buffers), .blocks = blocks, .shared_bytes = scratch.bytes()},
            .contractions = contractions()};
  }

 private:
  [[nodiscard]] CpuUpdate update_of(int reduction) const {
    return mapping_.updates.empty() ? CpuUpdate() : mapping_.updates[reduction];
  }

  static std::optional<Axis> vector_axis(int id, const Axes& choices) {
    if (id < 0) return std::nullopt;
    const auto found = std::ranges::find(choices, id, &Axis::id);
    require<Rejection>(found != choices.end(), "cpu: the vector axis i{} is not among {}", id, choices);
    return *found;
  }

  [[nodiscard]] std::string prelude() const {
    std::string text = format("#define FW_LANES {}\n\n", kernel_.lanes);
    text.append(embedded::cpu).append(embedded::cpu_math);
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
      const std::optional<RegisterTile> tile = update_of(r).registers;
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

  [[nodiscard]] bool is_real(int reduction) const { return nest_.reductions[reduction].term->kind == Kind::Real; }

  void declare_states(Scratch& scratch) const {
    i64 work_size = 0;
    for (int r = 0; r < count_of(updates_); ++r) {
      const ScratchTile& state = kernel_.states[r];
      scratch.declare(is_real(r) ? "float" : "i64", is_real(r) ? 4 : 8, state.name, state.size);
      work_size = std::max(work_size, updates_[r]->work_size());
    }
    if (work_size > 0) scratch.declare("float", 4, "work", work_size);
  }

  /// Finds the tiles of `axes` that have this number, in row-major order.
  void declare_tiles(const Axes& axes, const std::string& number) {
    const i64 all = program_.tile_count(axes);
    i64 inside = all;
    for (const Axis axis : axes) {
      const i64 count = program_.tile_count(axis);
      if (count == 1) continue;
      const std::string remainder = inside == all ? "" : format(" % {}", count);
      inside /= count;
      const std::string digit = number + (inside == 1 ? "" : format(" / {}", inside)) + remainder;
      const std::string end = format("begin{} + {}", axis.id, program_.tile(axis));
      code_.line("const i64 begin{} = {} * {}, end{} = {};", axis.id, digit, program_.tile(axis), axis.id,
                 program_.is_ragged(axis) ? format("smaller({}, {})", end, axis.extent) : end);
    }
  }

  void start_state(int r, i64 steps, Scratch& scratch) {
    const ScratchTile& state = kernel_.states[r];
    const Kind kind = nest_.reductions[r].term->kind;
    const Value identity = constant_value(identity_of(nest_.reductions[r].monoid, kind), kind);
    code_.line("fill({}, {}, {});", state.name, state.size,
               as_type(identity, is_real(r) ? VectorType::Reals : VectorType::Longs));
    if (updates_[r]->carry_period(steps) == 0) return;
    if (std::ranges::count(carried_, r) == 0) scratch.declare("double", 8, format("total{}", r), state.size);
    carried_.push_back(r);
    code_.line("fill(total{}, {}, Doubles{});", r, state.size);
  }

  void write_loop(const Loop& loop, Scratch& scratch) {
    const i64 steps = program_.tile_count(loop.axes);
    for (const int r : loop.reductions) start_state(r, steps, scratch);
    if (steps > 1) {
      code_.open("for (i64 step = 0; step < {}; ++step)", steps);
      declare_tiles(loop.axes, "step");
    }
    for (const Loop& inner : loop.inner) write_loop(inner, scratch);
    for (const int r : loop.reductions) {
      code_.open("");
      updates_[r]->write();
      code_.close();
      if (const i64 period = updates_[r]->carry_period(steps)) {
        code_.line("if ((step + 1) % {} == 0) carry(s{}, total{}, {});", period, r, r, kernel_.states[r].size);
      }
    }
    if (steps > 1) code_.close();
    for (const int r : loop.reductions) {
      if (updates_[r]->carry_period(steps) != 0)
        code_.line("finish_sums(s{}, total{}, {});", r, r, kernel_.states[r].size);
    }
  }

  void write_stores() {
    std::vector<Expr> values;
    for (const Store& store : nest_.stores) values.push_back(store.value);
    const std::optional<Axis> axis = vector_axis(mapping_.store_axis, nest_.output_axes());
    Point(kernel_, axis, values).for_each(with_last(nest_.output_axes(), axis), [&](Point& point) {
      for (const Store& store : nest_.stores) point.store(store);
    });
  }

  const TileProgram& program_;
  const Nest& nest_;
  const CpuMapping& mapping_;
  Code code_;
  KernelWriter kernel_;
  std::vector<std::unique_ptr<Update>> updates_;
  std::vector<int> carried_;
};

}  // namespace
}  // namespace fw::cpu

namespace fw {

KernelSource generate_cpu(const TileProgram& program, const CpuMapping& mapping, const Chip& chip,
                          const std::string& name) {
  return cpu::Generator(program, mapping, chip).run(name);
}

}  // namespace fw
