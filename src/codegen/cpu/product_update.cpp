#include <algorithm>

#include "codegen/cpu/update.h"
#include "support/error.h"
#include "tile/cpu_layout.h"

namespace fw::cpu {
namespace {

/// Rows whose distance is a multiple of this would share a few sets of the cache.
i64 without_conflicts(i64 pitch) { return pitch % 128 == 0 ? pitch + 16 : pitch; }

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
        panel_width_(i64{tile.columns} * (along_depth_ ? 1 : kernel.lanes)),
        panel_depth_(i64{tile.chain} * (along_depth_ ? kernel.lanes : 1)),
        packed_(lay_out("work", program_, joined({product_.rows, {product_.depth}}),
                        without_conflicts(round_up(length(product_.depth), kernel.lanes)), kernel.lanes)) {
    require<Rejection>(chains() <= max_chains_per_step && additions() <= max_chains_per_step,
                       "cpu: chains of {} are too short to sum this tile accurately; try a smaller tile", tile.chain);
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

  [[nodiscard]] i64 work_size() const override {
    return packed_.size + ((tile_.chain + (along_depth_ ? rows_ : 0)) * tile_.columns * kernel_.lanes);
  }

  void write() const override {
    const std::optional<Stream> stream = tile_.prefetch ? stream_of(product_, vector_axis_) : std::nullopt;
    write_shape(stream);
    Point(kernel_, product_.depth, {product_.packed})
        .for_each(joined({product_.batch, product_.other_depths}), [&](Point& point) {
          point.for_each(packed_.axes, [&](Point& inner) {
            const std::string value = inner.masked(inner.value(product_.packed).text, "Reals{}");
            kernel_.code.line("write({}, {});", packed_.address(), value);
          });
          Point(kernel_, std::nullopt, {}).for_each(product_.other_columns, [&](Point&) { write_call(stream); });
        });
  }

 private:
  static Axes joined(std::initializer_list<Axes> parts) {
    Axes axes;
    for (const Axes& part : parts) axes.insert(axes.end(), part.begin(), part.end());
    return axes;
  }

  [[nodiscard]] i64 length(Axis axis) const { return tile_length(program_, axis); }
  [[nodiscard]] i64 chains() const { return ceil_div(length(product_.depth), panel_depth_); }
  /// How often one step adds to an element of the state.
  [[nodiscard]] i64 additions() const {
    return tile_points(program_, product_.other_depths) * (along_depth_ ? 1 : chains());
  }
  [[nodiscard]] bool divides_tiles(i64 size, Axis axis) const {
    return length(axis) % size == 0 && axis.extent % size == 0;
  }

  void write_shape(const std::optional<Stream>& stream) const {
    Code& code = kernel_.code;
    code.open("struct Shape");
    code.line("enum : i64 { rows = {}, columns = {}, depth = {} };", rows_, length(product_.column),
              length(product_.depth));
    code.line("enum : i64 { group_rows = {}, group_columns = {}, chain = {} };", std::min<i64>(tile_.rows, rows_),
              tile_.columns, tile_.chain);
    code.line("enum : bool { along_depth = {}, keep_panel = {} };", along_depth_, tile_.keep_panel);
    code.line("enum : bool { narrow_panels = {}, short_vectors = {}, short_chains = {} };",
              !divides_tiles(panel_width_, product_.column),
              along_depth_ && !divides_tiles(kernel_.lanes, product_.depth),
              !divides_tiles(panel_depth_, product_.depth));
    code.line("enum : i64 { packed_pitch = {}, state_pitch = {} };", packed_.pitch, kernel_.states[id_].pitch);
    write_prefetch(stream);
    code.close(";");
  }

  void write_prefetch(const std::optional<Stream>& stream) const {
    const Axis across = along_depth_ ? product_.column : product_.depth;
    const bool runs_touch = stream && stream->load->indices[0].stride(across) * bytes_of(stream->load->dtype) * 8 ==
                                          length(vector_axis_) * stream->bits;
    // Where neither axis has another tile, the next one is likely to follow the last run.
    const bool deeper_next =
        program_.tile_count(product_.depth) > 1 || (!along_depth_ && program_.tile_count(product_.column) == 1);
    kernel_.code.line("enum : i64 { prefetch_bits = {}, runs_touch = {}, next_depth = {}, next_column = {} };",
                      stream ? stream->bits : 0, runs_touch, deeper_next ? "depth" : "0",
                      deeper_next ? "0" : "columns");
  }

  void open_side(std::string_view head) const {
    kernel_.code.open("const auto {} FW_LAMBDA", head);
    kernel_.code.line("const i64 {} = begin{} + k, {} = begin{} + n;", product_.depth, product_.depth.id,
                      product_.column, product_.column.id);
  }

  void write_call(const std::optional<Stream>& stream) const {
    Code& code = kernel_.code;
    open_side("streamed = [=](i64 k, i64 n, int count)");
    Point point(kernel_, vector_axis_, {});
    point.set_count("count");
    code.line("return {};", point.value(product_.streamed).text);
    code.close(";");

    if (stream) {
      open_side("address = [=](i64 k, i64 n)");
      code.line("return (u64)b{} + ({}) * sizeof *b{};", stream->load->id, at_point(stream->load->indices[0]),
                stream->load->id);
      code.close(";");
    } else {
      code.line("const auto address = [](i64, i64) { return u64(); };");
    }

    const auto size = [](Axis axis) { return format("end{} - begin{}", axis.id, axis.id); };
    const std::string rows =
        product_.rows.empty() ? "1" : format("({}) * {}", size(product_.rows[0]), rows_ / length(product_.rows[0]));
    code.line("Product<Shape>::run(work, {}, work + {}, {}, {}, {}, streamed, address);",
              kernel_.states[id_].address(joined({product_.rows, {product_.column}})), packed_.size, rows,
              size(product_.depth), size(product_.column));
  }

  KernelWriter& kernel_;
  const TileProgram& program_;
  int id_;
  Axis vector_axis_;
  RegisterTile tile_;
  CpuProduct product_;
  bool along_depth_;
  i64 rows_;
  i64 panel_width_;
  i64 panel_depth_;
  ScratchTile packed_;
};

}  // namespace

std::unique_ptr<Update> product_update(KernelWriter& kernel, int reduction, Axis vector_axis, const RegisterTile& tile,
                                       const Chip& chip) {
  const Nest& nest = kernel.program.nest;
  const Reduction& sum = nest.reductions[reduction];
  const auto is_axis = [&](int id) { return id >= 0 && id < count_of(nest.axes); };
  const std::optional<Contraction> contraction = as_contraction(sum.monoid, sum.over, sum.term);
  std::optional<CpuProduct> product;
  if (contraction && is_axis(tile.column_axis) && is_axis(tile.depth_axis)) {
    product = cpu_product(sum, *contraction, nest.axes[tile.column_axis], nest.axes[tile.depth_axis]);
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
