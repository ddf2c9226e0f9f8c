// Cuts a long reduction into chunks, where its free axes alone would leave cores idle.

#include <algorithm>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "search/moves/measure.h"
#include "search/moves/moves.h"

namespace fw {
namespace {

constexpr i64 alignment = 64;
constexpr i64 blocks_per_core = 3;
/// The fewest terms that are worth a partial result. A contraction's term serves a whole tile.
constexpr i64 shortest_contraction = 256;
constexpr i64 shortest_reduction = 4096;
constexpr i64 most_sizes_tried = 256;

/// The outermost axis that is long enough, or else the longest.
Axis axis_to_cut(const Axes& bound, i64 chunks) {
  const auto found = std::ranges::find_if(bound, [&](Axis axis) { return axis.extent >= chunks; });
  return found != bound.end() ? *found : std::ranges::max(bound, {}, &Axis::extent);
}

/// The multiple of `unit`, from an even share up to twice that, which leaves the shortest tail.
i64 chunk_size(i64 extent, i64 chunks, i64 unit) {
  const i64 smallest = std::max(extent / chunks / unit, i64{1}) * unit;
  const i64 largest = std::min({2 * smallest, extent / 2, smallest + (most_sizes_tried * unit)});
  i64 best = smallest;
  for (i64 size = smallest; size <= largest; size += unit) {
    if (extent % size < extent % best) best = size;
  }
  return best;
}

}  // namespace

Rewrites split_reduction(const Expr& applied, const Chip& chip) {
  const Definition& def = *applied->def;
  const double blocks = blocks_of(def, chip);
  if (blocks * chip.max_cluster >= chip.cores) return {};
  const i64 shortest = as_contraction(def.monoid, def.bound, def.body) ? shortest_contraction : shortest_reduction;
  const i64 chunks =
      std::min(ceil_div(blocks_per_core * chip.cores, static_cast<i64>(blocks)), volume(def.bound) / shortest);
  if (chunks < 2) return {};

  const OpenDefinition whole = open(applied, next_axis_id(applied->axes));
  const Axis axis = axis_to_cut(whole.bound, chunks);
  const bool is_aligned = axis == whole.bound.back() || axis.extent >= chunks * alignment;
  const i64 size = chunk_size(axis.extent, chunks, is_aligned ? alignment : 1);
  const Axis chunk{next_axis_id(whole.bound), axis.extent / size};
  if (chunk.extent < 2) return {};
  const auto part = [&](const Index& start, i64 length) {
    const Axis step{chunk.id + 1, length};
    return reduce(def.monoid, set_union(set_difference(whole.bound, {axis}), {step}),
                  substitute(whole.body, {{axis, start + step}}));
  };
  const Expr total = reduce(def.monoid, {chunk}, part(Index(chunk) * size, size));
  // A ragged end is a reduction of its own. A mask would make every operand a computed one.
  const i64 tail = axis.extent % size;
  return {{tail == 0 ? total : make(op_of(def.monoid), {total, part(axis.extent - tail, tail)})}};
}

}  // namespace fw
