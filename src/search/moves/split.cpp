// Cuts a long reduction into chunks, where its free axes alone would leave cores idle.

#include <algorithm>
#include <cmath>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/frames.h"
#include "algebra/masks.h"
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
/// A contraction this deep needs a loop of its own, and is best left a plain product whose epilogue reduces a tile.
constexpr i64 deep_contraction = 512;
constexpr i64 widest_tile = 256;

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
  return mul({masked_factor(contraction->left, inside), masked_factor(contraction->right, inside)});
}

/// A reduction as that of chunks of `size` along one of its axes.
Rewrites in_chunks(const Expr& applied, const OpenDefinition& whole, Axis axis, i64 size) {
  const Monoid monoid = applied->def->monoid;
  const Axis chunk{next_axis_id(whole.bound), ceil_div(axis.extent, size)};
  const Axis step{chunk.id + 1, size};
  if (chunk.extent < 2) return {};

  const Index index = (Index(chunk) * size) + step;
  const Axes over = set_union(set_difference(whole.bound, {axis}), {step});
  const auto total = [&](const Expr& part) { return reduce(monoid, {chunk}, reduce(monoid, over, part)); };
  const Expr term = substitute(whole.body, {{axis, index}});
  const Expr inside = index_below(index, axis.extent);
  const Expr plain = total(select(inside, term, constant(identity_of(monoid, term->kind), term->kind)));
  const Expr operands = with_masked_operands(term, inside, monoid, over);
  return {operands ? Rewrite{total(operands), {applied, plain}} : Rewrite{plain}};
}

bool is_maximum_of_one_axis(const Expr& expr) {
  return expr->op == Op::Apply && expr->def->monoid == Monoid::Max && expr->def->bound.size() == 1;
}

/// The maximum in a sum's exponent that has been cut into chunks of the sum's axis; else null.
Expr chunked_leader(const OpenDefinition& sum) {
  for (const Expr& leader : nodes_of(nodes_of({sum.body}, Op::Exp), Op::Apply)) {
    if (!is_maximum_of_one_axis(leader) || !is_maximum_of_one_axis(leader->def->body)) continue;
    const i64 size = leader->def->body->def->bound[0].extent;
    if (sum.bound.size() == 1 && !depends_on(leader, sum.bound) &&
        leader->def->bound[0].extent == ceil_div(sum.bound[0].extent, size)) {
      return leader;
    }
  }
  return nullptr;
}

/// A sum over the chunks of its leader: each is taken in its own frame, and then moved into the leader's.
Rewrites in_frames_of_chunks(const Expr& applied, const OpenDefinition& sum, const Expr& leader) {
  const OpenDefinition peaks = open(leader, next_axis_id(sum.bound));
  const OpenDefinition scores = open(peaks.body, next_axis_id(peaks.bound));
  const Axes& over = scores.bound;
  const Index index = (Index(peaks.bound[0]) * over[0].extent) + over[0];
  const Expr inside = index_below(index, sum.bound[0].extent);
  Pairs frames;
  Pairs drops;
  for (const Expr& frame : frames_in(sum.body, sum.bound, {leader})) {
    const Expr own = with_finite_floor(with_parts(frame, {{leader, peaks.body}}));
    frames.emplace_back(frame, own);
    drops.emplace_back(own, sub(own, frame));
  }
  const Expr term = with_parts(substitute(sum.body, {{sum.bound[0], index}}), frames);
  const auto separation = separate(term, over, drops);
  if (!separation || is_constant(separation->scale, 1)) return {};

  const auto total = [&](const auto& masked) {
    const auto sum_of = [&](const Expr& part) { return reduce(Monoid::Sum, over, masked(part)); };
    const Expr scaled = mul({sum_of(term), separation->scale});
    const Expr shift = separation->shift(sum_of);
    return reduce(Monoid::Sum, peaks.bound, shift ? add({scaled, shift}) : scaled);
  };
  const Expr plain = total([&](const Expr& part) { return select(inside, part, constant(0)); });
  if (inside->op == Op::Constant || unmasked_operand(scores.body, -HUGE_VAL) != 1) return {{plain}};
  // The exponent takes the very scores that the maximum does, and those bring the mask with them.
  const Expr ragged = total([&](const Expr& part) {
    const Expr framed = with_parts(part, {{scores.body->operands[1], scores.body}});
    const Condition mask{inside};
    if (std::ranges::count(masks_of(framed, Monoid::Sum, over, Masked::UnlessItsRowIsNan), mask) == 0)
      return select(inside, framed, constant(0));
    return with_masks_on_factors(framed, over, [&](const Condition& each, const Expr&) { return each == mask; });
  });
  return {{ragged, {applied, plain}}};
}

/// The size of the chunks in which to reduce a contraction's result along `axis`, or 0 to leave it whole.
i64 size_after(const Definition& product, Axis axis, const Chip& chip) {
  const double blocks =
      std::max(blocks_of(product, chip) / static_cast<double>(ceil_div(axis.extent, 2 * i64{chip.lanes})), 1.0);
  if (volume(product.bound) >= deep_contraction) {
    const bool fills_cores = blocks * static_cast<double>(axis.extent) >= 2.0 * widest_tile * chip.cores;
    return axis.extent < 4 * widest_tile ? 0 : widest_tile / (fills_cores ? 1 : 2);
  }
  const i64 chunks =
      std::min(ceil_div(blocks_per_core * chip.cores, static_cast<i64>(blocks)), axis.extent / shortest_contraction);
  return blocks >= chip.cores || chunks < 2 ? 0 : chunk_size(axis.extent, chunks, alignment);
}

}  // namespace

Rewrites split_reduction(const Expr& applied, const Chip& chip) {
  const Definition& def = *applied->def;
  const OpenDefinition whole = open(applied, next_axis_id(applied->axes));
  if (const Expr leader = def.monoid == Monoid::Sum ? chunked_leader(whole) : nullptr) {
    if (Rewrites rewrites = in_frames_of_chunks(applied, whole, leader); !rewrites.empty()) return rewrites;
  }
  const double blocks = blocks_of(def, chip);
  if (blocks * cheap_split(chip) >= chip.cores) return {};
  const i64 shortest = as_contraction(def.monoid, def.bound, def.body) ? shortest_contraction : shortest_reduction;
  const i64 chunks =
      std::min(ceil_div(blocks_per_core * chip.cores, static_cast<i64>(blocks)), volume(def.bound) / shortest);
  if (chunks < 2) return {};

  const Axis axis = axis_to_cut(whole.bound, chunks);
  const bool is_aligned = axis == whole.bound.back() || axis.extent >= chunks * alignment;
  i64 size = chunk_size(axis.extent, chunks, is_aligned ? alignment : 1);
  // Where one step of the axis is long enough by itself, no mask is needed.
  if (axis.extent % size != 0 && volume(whole.bound) / axis.extent >= shortest_reduction) size = 1;
  return in_chunks(applied, whole, axis, size);
}

Rewrites split_dependent(const Expr& applied, const Chip& chip) {
  const Monoid monoid = applied->def->monoid;
  if (applied->def->bound.size() != 1) return {};
  const OpenDefinition whole = open(applied, next_axis_id(applied->axes));
  if (const Expr leader = monoid == Monoid::Sum ? chunked_leader(whole) : nullptr)
    return in_frames_of_chunks(applied, whole, leader);
  if (as_contraction(monoid, whole.bound, whole.body)) return {};
  for (const Expr& scores : nodes_of({whole.body}, Op::Apply)) {
    const Definition& product = *scores->def;
    if (!depends_on(scores, whole.bound) || !as_contraction(product.monoid, product.bound, product.body)) continue;
    const i64 size = size_after(product, whole.bound[0], chip);
    return size == 0 ? Rewrites() : in_chunks(applied, whole, whole.bound[0], size);
  }
  return {};
}

}  // namespace fw
