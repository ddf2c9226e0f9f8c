// Cuts a long reduction into chunks, where its free axes alone would leave cores idle.

#include <algorithm>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "search/moves/measure.h"
#include "search/moves/moves.h"
#include "verify/safeguards.h"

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

/// The multiple of `unit` that is nearest an even share among those that divide the extent, or else just the nearest.
i64 chunk_size(i64 extent, i64 chunks, i64 unit) {
  const i64 share = std::max(extent / chunks / unit, i64{1});
  for (i64 distance = 0; distance <= std::min(share, most_sizes_tried); ++distance) {
    if (extent % ((share + distance) * unit) == 0 && (share + distance) * unit < extent)
      return (share + distance) * unit;
    if (distance <= share / 2 && extent % ((share - distance) * unit) == 0) return (share - distance) * unit;
  }
  return share * unit;
}

/// A product for matrix units, masked so that it is still one; else null.
Expr with_masked_operands(const Expr& term, const Expr& inside, Monoid monoid, const Axes& over) {
  const auto contraction = as_contraction(monoid, over, term);
  if (!contraction || !contraction->half_type) return nullptr;
  const auto operand = [&](const Expr& side) {
    return round_operand(select(inside, unrounded(side), constant(0)), *contraction->half_type);
  };
  return mul({operand(contraction->left), operand(contraction->right)});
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
  i64 size = chunk_size(axis.extent, chunks, is_aligned ? alignment : 1);
  // Where one step of the axis is long enough by itself, no mask is needed.
  if (axis.extent % size != 0 && volume(whole.bound) / axis.extent >= shortest_reduction) size = 1;
  const Axis chunk{next_axis_id(whole.bound), ceil_div(axis.extent, size)};
  const Axis step{chunk.id + 1, size};
  if (chunk.extent < 2) return {};

  const Index index = (Index(chunk) * size) + step;
  const Axes over = set_union(set_difference(whole.bound, {axis}), {step});
  const auto total = [&](const Expr& part) { return reduce(def.monoid, {chunk}, reduce(def.monoid, over, part)); };
  const Expr term = substitute(whole.body, {{axis, index}});
  const Expr inside = index_below(index, axis.extent);
  const Expr plain = total(select(inside, term, constant(identity_of(def.monoid, term->kind), term->kind)));
  const Expr operands = with_masked_operands(term, inside, def.monoid, over);
  return {operands ? Rewrite{total(operands), {applied, plain}} : Rewrite{plain}};
}

}  // namespace fw
