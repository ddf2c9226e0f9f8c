#include "tile/cpu_layout.h"

#include <algorithm>

#include "algebra/build.h"

namespace fw {
namespace {

bool only_divides(const Expr& side) {
  return std::ranges::all_of(factors_of(side), [](const Expr& factor) { return factor->op == Op::Recip; });
}

}  // namespace

std::optional<i64> lane_stride(const Index& index, Axis axis, int lanes, bool aligned) {
  if (!index.has_digit_of(axis)) return index.stride(axis);
  if (!aligned || axis.extent % lanes != 0) return std::nullopt;
  const int unused_id = index.axes().back().id + 1;
  const Axis vector{unused_id, axis.extent / lanes};
  const Axis lane{unused_id + 1, lanes};
  const Index split = index.substitute({{axis, (Index(vector) * lanes) + Index(lane)}});
  if (split.has_digit_of(lane)) return std::nullopt;
  return split.stride(lane);
}

std::optional<CpuProduct> cpu_product(const Reduction& reduction, const Contraction& contraction, Axis column,
                                      Axis depth) {
  const bool streams_left = contains(contraction.left_axes, column);
  if (!(streams_left || contains(contraction.right_axes, column)) || !contains(reduction.over, depth)) {
    return std::nullopt;
  }
  if (only_divides(contraction.left) || only_divides(contraction.right)) return std::nullopt;
  const Axes& rows = streams_left ? contraction.right_axes : contraction.left_axes;
  return CpuProduct{
      .packed = streams_left ? contraction.right : contraction.left,
      .streamed = streams_left ? contraction.left : contraction.right,
      .column = column,
      .depth = depth,
      .rows = rows,
      .batch = contraction.batch_axes,
      .other_columns = set_difference(reduction.axes, set_union(set_union(rows, contraction.batch_axes), {column})),
      .other_depths = set_difference(reduction.over, {depth})};
}

std::optional<Stream> stream_of(const CpuProduct& product, Axis vector_axis) {
  constexpr i64 probe = 64;
  std::optional<Stream> best;
  for (const Expr& load : nodes_of({product.streamed}, Op::Load)) {
    if (!depends_on(load, product.column) || !depends_on(load, product.depth)) continue;
    // Measured over many elements, since several may share a byte.
    const i64 length = std::min(probe, vector_axis.extent);
    Substitution start;
    for (const Axis axis : load->axes)
      start.emplace_back(axis, axis == vector_axis ? Index(Axis{0, length}) : Index(0));
    const IndexRange range = load->indices[0].substitute(start).range();
    const i64 elements = range.high - range.low + 1;
    const int bits = static_cast<int>(elements * bytes_of(load->dtype) * 8 / length);
    if (elements <= length && bits > (best ? best->bits : 0)) best = Stream{load, bits};
  }
  return best;
}

}  // namespace fw
