#include <algorithm>
#include <numeric>
#include <utility>

#include "algebra/build.h"
#include "codegen/cpu/update.h"
#include "support/error.h"
#include "tile/cpu_codes.h"

namespace fw::cpu {
namespace {

Axes joined(std::initializer_list<Axes> parts) {
  Axes axes;
  for (const Axes& part : parts) axes.insert(axes.end(), part.begin(), part.end());
  return axes;
}

Axis axis_among(int id, const Axes& choices) {
  const auto found = std::ranges::find(choices, id, &Axis::id);
  require<Rejection>(found != choices.end(), "cpu: a side cannot be computed along i{}, which is not among {}", id,
                     choices);
  return *found;
}

/// The largest reals under the value that do not vary along the axis.
std::vector<Expr> invariants_of(const Expr& value, Axis axis) {
  const auto is_invariant = [&](const Expr& node) {
    return node->kind == Kind::Real && node->op != Op::Recip && !depends_on(node, axis);
  };
  std::vector<Expr> nodes = nodes_above({value}, [&](const Expr& node) { return is_invariant(node) || is_code(node); });
  std::erase_if(nodes, [&](const Expr& node) { return !is_invariant(node) || node->op == Op::Constant; });
  return nodes;
}

/// Describes the tile to `Product`, in the prelude, and gives it the two sides.
class ProductUpdate final : public Update {
 public:
  ProductUpdate(KernelWriter& kernel, int id, Axis vector_axis, const RegisterTile& tile, CpuProduct product)
      : kernel_(kernel),
        program_(kernel.program),
        id_(id),
        vector_axis_(vector_axis),
        tile_(tile),
        product_(std::move(product)),
        along_depth_(vector_axis == product_.depth),
        rows_(tile_points(program_, product_.rows)),
        depth_(tile_points(program_, depth_axes())),
        depth_step_(along_depth_ ? kernel.lanes : 1),
        panel_width_(i64{tile.columns} * (along_depth_ ? 1 : kernel.lanes)),
        slab_steps_(product_.slabs.empty() ? 0 : product_.depth.extent / depth_step_),
        pack_axis_(tile.pack_axis < 0 ? product_.depth
                                      : axis_among(tile.pack_axis, joined({product_.rows, depth_axes()}))) {
    require<Rejection>(chains() <= max_chains_per_step && additions() <= max_chains_per_step,
                       "cpu: chains of {} are too short to sum this tile accurately; try a smaller tile", tile.chain);
    require<Rejection>(
        product_.slabs.empty() || (length(product_.depth) == product_.depth.extent &&
                                   product_.depth.extent % kernel.lanes == 0 && tile.chain % slab_steps_ == 0),
        "cpu: slabs need a whole depth of whole vectors, and chains of whole slabs");
    const auto ends_well = [&](Axis row) { return groups_end_with(row.extent, length(row), tile.rows); };
    require<Rejection>(!tile.in_place || (!along_depth_ && can_stay_in_place(program_.nest, product_) &&
                                          std::ranges::all_of(product_.rows, ends_well)),
                       "cpu: this side cannot be read in place");
    if (!tile.in_place) lay_out_packed();
    if (tile.stage_axis >= 0) stage_streamed_side();
    split_streamed_side();
  }

  [[nodiscard]] ScratchTile state_tile() const override {
    const i64 pitch = round_up(round_up(length(product_.column), panel_width_), kernel_.lanes);
    return lay_out(format("s{}", id_), program_,
                   joined({product_.batch, product_.other_columns, product_.rows, {product_.column}}),
                   without_conflicts(pitch), kernel_.lanes);
  }

  /// Keeps the error of adding chains below that of a library's one level of blocks.
  [[nodiscard]] i64 carry_period(i64 steps) const override {
    constexpr i64 additions_per_carry = 64;
    if (steps == 1 || steps <= 2 * additions_per_carry / additions()) return 0;
    return std::max<i64>(1, additions_per_carry / additions());
  }

  /// The packed side, and then what `Product::run` asks for.
  [[nodiscard]] i64 work_size() const override {
    const i64 lanes = kernel_.lanes;
    const i64 sums = along_depth_ ? round_up(rows_ * tile_.columns, lanes) * lanes : 0;
    const i64 held = holds_by_strip() ? held_count() * tile_.columns * round_up(length(product_.slabs[0]), lanes) : 0;
    return packed_.size + (tile_.chain * lanes * tile_.columns) + sums + held;
  }

  [[nodiscard]] bool can_overwrite() const override { return tile_points(program_, product_.other_depths) == 1; }

  [[nodiscard]] bool prepares_once(const Axes& looped) const override {
    return !staged_ || (product_.reads_finished_states && !depends_on(product_.streamed, looped));
  }

  void prepare() const override {
    if (!staged_) return;
    Point(kernel_, program_.nest.axes[tile_.stage_axis], {staged_})
        .fill(kernel_.states[product_.streamed->id], staged_);
  }

  void write(bool overwrites) const override {
    std::optional<Stream> stream = tile_.prefetch ? stream_of(product_, vector_axis_) : std::nullopt;
    write_shape(stream, overwrites);
    Point(kernel_, pack_axis_, tile_.in_place ? std::vector<Expr>() : std::vector{product_.packed})
        .for_each(joined({product_.batch, product_.other_depths}), [&](Point& point) {
          if (!tile_.in_place) point.fill(packed_, product_.packed);
          if (along_depth_ && parts_ > 1) {
            kernel_.code.line("order_like_parts<{}>(work, {}, {}, {});", parts_, rows_, depth_, packed_.pitch);
          }
          Point(kernel_, std::nullopt, {}).for_each(product_.other_columns, [&](Point&) { write_call(stream); });
        });
  }

 private:
  [[nodiscard]] i64 length(Axis axis) const { return tile_length(program_, axis); }
  [[nodiscard]] Axes depth_axes() const { return joined({product_.slabs, {product_.depth}}); }
  [[nodiscard]] i64 chains() const { return ceil_div(depth_, tile_.chain * depth_step_); }
  /// How often one step adds to an element of the state.
  [[nodiscard]] i64 additions() const {
    return tile_points(program_, product_.other_depths) * (along_depth_ ? 1 : chains());
  }
  [[nodiscard]] int held_count() const { return (less_zero_ ? 1 : 0) + count_of(held_); }
  [[nodiscard]] bool holds_by_strip() const { return along_depth_ && slab_steps_ != 0; }

  /// The largest length that divides the depth of every tile.
  [[nodiscard]] i64 common_depth() const { return std::gcd(depth_, volume(depth_axes())); }

  /// The largest number of steps that divides every slab and every chain.
  [[nodiscard]] i64 common_steps() const {
    if (slab_steps_ != 0) return slab_steps_;
    return common_depth() % depth_step_ == 0 ? std::gcd<i64>(common_depth() / depth_step_, tile_.chain) : 1;
  }

  /// Each row has its slabs one after another.
  void lay_out_packed() {
    const i64 pitch = without_conflicts(round_up(depth_, kernel_.lanes));
    packed_ = lay_out("work", program_, joined({product_.rows, {product_.depth}}), pitch, kernel_.lanes);
    if (product_.slabs.empty()) return;
    packed_.axes.insert(packed_.axes.end() - 1, product_.slabs[0]);
    packed_.strides.insert(packed_.strides.end() - 1, product_.depth.extent);
  }

  [[nodiscard]] i64 packed_stride(Axis axis) const {
    const Node& side = *product_.packed;
    if (!tile_.in_place) return packed_.stride(axis);
    return side.op == Op::State ? kernel_.states[side.id].stride(axis) : side.indices[0].stride(axis);
  }

  [[nodiscard]] std::string packed_address() const {
    const Node& side = *product_.packed;
    const Axes at_start = set_union(product_.rows, {product_.depth});
    if (!tile_.in_place) return "work";
    if (side.op == Op::State) return kernel_.states[side.id].address(at_start);
    const auto coordinate = [&](Axis axis) {
      return format("{}{}", contains(at_start, axis) ? "begin" : "i", axis.id);
    };
    return format("b{} + ({})", side.id, index_source(side.indices[0], coordinate));
  }

  void stage_streamed_side() {
    const Axes axes = set_union(product_.streamed->axes, set_union({product_.column}, {product_.depth}));
    axis_among(tile_.stage_axis, axes);
    staged_ = std::exchange(product_.streamed, kernel_.add_state(axes, vector_axis_));
  }

  /// Finds what is computed once for a chain or a slab, what at each step, and how codes are bundled.
  void split_streamed_side() {
    parts_ = bundle_parts(most_parts(product_, vector_axis_, kernel_.lanes), along_depth_, common_steps());
    stepped_ = product_.streamed;
    if (scales_sums(tile_, slab_steps_ != 0 ? slab_steps_ : tile_.chain)) scale_ = scale_of_codes(product_);
    if (scale_) {
      stepped_ = *std::ranges::find_if(stepped_->operands,
                                       [&](const Expr& factor) { return depends_on(factor, product_.depth); });
    }
    if (parts_ > 1 && holds_by_strip()) {
      const std::vector<Expr> differences = nodes_of({stepped_}, Op::Sub);
      const auto found = std::ranges::find_if(
          differences, [&](const Expr& node) { return subtracts_zero_point(node, product_.depth); });
      if (found != differences.end()) less_zero_ = *found;
    }
    held_ = invariants_of(stepped_, product_.depth);
    if (scale_) held_.push_back(scale_);
  }

  void write_shape(const std::optional<Stream>& stream, bool overwrites) const {
    Code& code = kernel_.code;
    code.open("struct Shape");
    code.line("enum : i64 { rows = {}, columns = {}, depth = {} };", rows_, length(product_.column), depth_);
    code.line("enum : i64 { group_rows = {}, group_columns = {}, chain = {} };", std::min<i64>(tile_.rows, rows_),
              tile_.columns, tile_.chain);
    code.line("enum : i64 { slab_steps = {}, common_steps = {}, parts = {}, held = {} };", slab_steps_, common_steps(),
              parts_, held_count());
    code.line("enum : bool { along_depth = {}, keep_panel = {}, scales_sums = {}, overwrites = {} };", along_depth_,
              tile_.keep_panel, scale_ != nullptr, overwrites);
    code.line("enum : bool { reads_state = {}, holds_offsets = {} };", stepped_->op == Op::State,
              less_zero_ != nullptr);
    code.line("enum : bool { narrow_panels = {}, short_vectors = {}, short_chains = {} };",
              std::gcd(length(product_.column), product_.column.extent) % panel_width_ != 0,
              common_depth() % depth_step_ != 0, common_depth() % (tile_.chain * depth_step_) != 0);
    code.line("enum : i64 { packed_pitch = {}, packed_step = {}, state_pitch = {} };",
              product_.rows.empty() ? 0 : packed_stride(product_.rows.back()), packed_stride(product_.depth),
              kernel_.states[id_].pitch);
    write_prefetch(stream);
    code.close(";");
  }

  void write_prefetch(const std::optional<Stream>& stream) const {
    const Axis across = along_depth_ ? product_.column : product_.depth;
    const i64 run = along_depth_ ? depth_ : length(product_.column);
    const bool runs_touch =
        stream && stream->load->indices[0].stride(across) * bytes_of(stream->load->dtype) * 8 == run * stream->bits;
    // Where neither axis has another tile, the next one is likely to follow the last run.
    const bool deeper_next =
        program_.tile_count(depth_axes()) > 1 || (!along_depth_ && program_.tile_count(product_.column) == 1);
    kernel_.code.line("enum : i64 { prefetch_bits = {}, runs_touch = {}, next_depth = {}, next_column = {} };",
                      stream ? stream->bits : 0, runs_touch, deeper_next ? "depth" : "0",
                      deeper_next ? "0" : "columns");
  }

  /// Opens a lambda, and binds the coordinates from its `n`, its `slab` and, if it has one, its `k`.
  void open_side(std::string_view head, bool has_depth) const {
    Code& code = kernel_.code;
    code.open("const auto {} FW_LAMBDA", head);
    code.line("const i64 {} = begin{} + n;", product_.column, product_.column.id);
    for (const Axis axis : product_.slabs) code.line("const i64 {} = begin{} + slab;", axis, axis.id);
    if (has_depth) code.line("const i64 {} = begin{} + k;", product_.depth, product_.depth.id);
  }

  void write_streamed_side() const {
    Code& code = kernel_.code;
    open_side("hold = [=](i64 slab, i64 n, int count)", false);
    Point holder(kernel_, holds_by_strip() ? product_.slabs[0] : vector_axis_, {});
    holder.set_count("count");
    Point point(kernel_, vector_axis_, {});
    std::vector<std::string> names;
    if (less_zero_) names.push_back(format("offsets_of({})", holder.value(less_zero_->operands[1]).text));
    for (const Expr& node : held_) {
      Value value = holder.value(node);
      names.push_back(std::exchange(value.text, format("held.at[{}]", names.size())));
      point.set_value(node, value);
    }
    code.line("return Held<{}>{};", held_count(), "{" + join(names) + "}");
    code.close(";");

    open_side(format("value = [=](const Held<{}>& held, i64 slab, i64 k, i64 n, int count, int part, bool whole)",
                     held_count()),
              true);
    point.set_count("count");
    point.set_bundle(product_.depth, parts_);
    if (less_zero_) {
      const std::optional<BitField> field = as_bit_field(less_zero_->operands[0]->operands[0]);
      const std::optional<std::string> words = field ? point.bundled_words(*field) : std::nullopt;
      if (!words) bug("a zero point is subtracted from a code that is in no bundle");
      code.line("const Reals centred = whole ? part_less({}, part, held.at[0]) : {};", *words,
                point.value(less_zero_).text);
      point.set_value(less_zero_, {"centred"});
    }
    code.line("return {};", point.value(stepped_).text);
    code.close(";");
  }

  void write_call(const std::optional<Stream>& stream) const {
    Code& code = kernel_.code;
    write_streamed_side();
    if (stream) {
      open_side("address = [=](i64 slab, i64 k, i64 n)", true);
      code.line("return (u64)b{} + ({}) * sizeof *b{};", stream->load->id, at_point(stream->load->indices[0]),
                stream->load->id);
      code.close(";");
    } else {
      code.line("const auto address = [](i64, i64, i64) { return u64(); };");
    }

    // Only the outermost of several axes is cut short at an edge.
    const auto size = [&](const Axes& axes) {
      if (axes.empty()) return std::string("1");
      const std::string first = format("end{} - begin{}", axes[0].id, axes[0].id);
      return axes.size() == 1 ? first : format("({}) * {}", first, tile_points(program_, axes) / length(axes[0]));
    };
    code.line("Product<Shape>::run({}, {}, work + {}, {}, {}, {}, hold, value, address);", packed_address(),
              kernel_.states[id_].address(joined({product_.rows, {product_.column}})), packed_.size,
              size(product_.rows), size(depth_axes()), size({product_.column}));
  }

  KernelWriter& kernel_;
  const TileProgram& program_;
  int id_;
  Axis vector_axis_;
  RegisterTile tile_;
  CpuProduct product_;
  bool along_depth_;
  i64 rows_;
  i64 depth_;
  i64 depth_step_;
  i64 panel_width_;
  /// 0 without slabs.
  i64 slab_steps_;
  Axis pack_axis_;
  ScratchTile packed_;
  /// The streamed side as it was written, if `product_` now reads it from a state.
  Expr staged_;
  /// The streamed side is `stepped_`, times `scale_` if that is set. That is then the last of `held_`.
  Expr stepped_;
  Expr scale_;
  std::vector<Expr> held_;
  /// A bundled code less its zero point, whose offsets are found by a value that is held before `held_`.
  Expr less_zero_;
  int parts_ = 1;
};

}  // namespace

std::unique_ptr<Update> product_update(KernelWriter& kernel, int reduction, Axis vector_axis, const RegisterTile& tile,
                                       const Chip& chip) {
  const Nest& nest = kernel.program.nest;
  const Reduction& sum = nest.reductions[reduction];
  const auto is_axis = [&](int id) { return id >= 0 && id < count_of(nest.axes); };
  const std::optional<Contraction> contraction = as_contraction(sum.monoid, sum.over, sum.term);
  std::optional<CpuProduct> product;
  if (contraction && is_axis(tile.column_axis) && is_axis(tile.depth_axis) && tile.slab_axis < count_of(nest.axes)) {
    product = cpu_product(nest, reduction, *contraction, nest.axes[tile.column_axis], nest.axes[tile.depth_axis],
                          tile.slab_axis < 0 ? Axes() : Axes{nest.axes[tile.slab_axis]});
  }
  require<Rejection>(product && (vector_axis == product->column || vector_axis == product->depth),
                     "cpu: reduction {} is no contraction with columns i{}, depth i{} and lanes along one of them",
                     reduction, tile.column_axis, tile.depth_axis);
  require<Rejection>(fits_registers(tile.rows, tile.columns, chip.registers),
                     "cpu: {} by {} vectors of sums do not fit {} registers", tile.rows, tile.columns, chip.registers);
  require<Rejection>(tile.chain >= 1 && tile.chain <= max_chain, "cpu: a chain has 1 to {} terms, not {}", max_chain,
                     tile.chain);
  return std::make_unique<ProductUpdate>(kernel, reduction, vector_axis, tile, std::move(*product));
}

}  // namespace fw::cpu
