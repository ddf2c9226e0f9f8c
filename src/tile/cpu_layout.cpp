#include "tile/cpu_layout.h"

#include <algorithm>
#include <unordered_set>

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

int turnable_axis(const Node& load) {
  if (load.op != Op::Load || !load.indices[0].is_affine()) return -1;
  const std::vector<Term>& terms = load.indices[0].terms();
  if (std::ranges::count(terms, 1, &Term::coefficient) != 1) return -1;
  return std::ranges::find(terms, 1, &Term::coefficient)->atom.axis.id;
}

std::optional<CpuProduct> cpu_product(const Nest& nest, int reduction, const Contraction& contraction, Axis column,
                                      Axis depth, const Axes& slabs) {
  const Reduction& sum = nest.reductions[reduction];
  const bool streams_left = contains(contraction.left_axes, column);
  const Axes depths = set_union({depth}, slabs);
  if (!(streams_left || contains(contraction.right_axes, column)) || contains(slabs, depth) ||
      !std::ranges::includes(sum.over, depths)) {
    return std::nullopt;
  }
  if (only_divides(contraction.left) || only_divides(contraction.right)) return std::nullopt;
  const Axes& rows = streams_left ? contraction.right_axes : contraction.left_axes;
  const Expr streamed = skip_round(streams_left ? contraction.left : contraction.right);
  const auto is_earlier = [&](const Expr& used) { return used->id < reduction; };
  return CpuProduct{
      .packed = skip_round(streams_left ? contraction.right : contraction.left),
      .streamed = streamed,
      .column = column,
      .depth = depth,
      .slabs = slabs,
      .rows = rows,
      .batch = contraction.batch_axes,
      .other_columns = set_difference(sum.axes, set_union(set_union(rows, contraction.batch_axes), {column})),
      .other_depths = set_difference(sum.over, depths),
      .reads_finished_states = !sum.is_running() && std::ranges::all_of(nodes_of({streamed}, Op::State), is_earlier)};
}

bool can_stay_in_place(const Nest& nest, const CpuProduct& product) {
  const Node& side = *product.packed;
  if (product.rows.size() > 1 || !product.slabs.empty() || side.kind != Kind::Real) return false;
  if (side.op != Op::Load) return side.op == Op::State;
  const IndexRange range = side.indices[0].range();
  return side.dtype == DType::Float32 && side.indices[0].is_affine() && range.low >= 0 &&
         range.high < nest.buffers[side.id].span;
}

std::optional<Stream> stream_of(const CpuProduct& product, Axis vector_axis) {
  constexpr i64 probe = 64;
  std::optional<Stream> best;
  for (const Expr& load : nodes_of({product.streamed}, Op::Load)) {
    if (!depends_on(load, product.column) || !depends_on(load, product.depth) || !load->operands.empty()) continue;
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
