#include "algebra/contraction.h"

#include <algorithm>

#include "algebra/build.h"

namespace fw {
namespace {

bool covers(const Axes& outer, const Axes& inner) { return std::ranges::includes(outer, inner); }

std::optional<DType> half_type_of(const Expr& side) {
  if ((side->op == Op::Load || side->op == Op::Round) && is_half(side->dtype)) return side->dtype;
  return std::nullopt;
}

/// The sets of free axes that no other factor's set includes.
std::vector<Axes> largest_sets(const std::vector<Expr>& factors, const Axes& over) {
  std::vector<Axes> sets;
  for (const Expr& factor : factors) {
    const Axes free = set_difference(factor->axes, over);
    if (std::ranges::any_of(sets, [&](const Axes& set) { return covers(set, free); })) continue;
    std::erase_if(sets, [&](const Axes& set) { return covers(free, set); });
    sets.push_back(free);
  }
  return sets;
}

}  // namespace

std::optional<Contraction> as_contraction(Monoid monoid, const Axes& over, const Expr& term) {
  if (monoid != Monoid::Sum || term->kind != Kind::Real || term->op != Op::Mul) return std::nullopt;
  std::vector<Axes> sets = largest_sets(term->operands, over);
  if (sets.size() == 1) {
    // One side has every free axis; the other is made of the factors that lack some.
    std::vector<Expr> smaller = term->operands;
    std::erase_if(smaller, [&](const Expr& factor) { return covers(factor->axes, sets[0]); });
    if (smaller.empty()) return std::nullopt;
    sets.push_back(largest_sets(smaller, over)[0]);
  }
  if (sets.size() != 2) return std::nullopt;
  if (std::pair(volume(sets[1]), sets[1]) < std::pair(volume(sets[0]), sets[0])) std::swap(sets[0], sets[1]);

  std::vector<Expr> left;
  std::vector<Expr> right;
  for (const Expr& factor : term->operands) {
    (covers(sets[0], set_difference(factor->axes, over)) ? left : right).push_back(factor);
  }
  Contraction result{.left = mul(left), .right = mul(right)};
  if (!depends_on(result.left, over) || !depends_on(result.right, over)) return std::nullopt;
  result.left_axes = set_difference(sets[0], sets[1]);
  result.right_axes = set_difference(sets[1], sets[0]);
  result.batch_axes = set_intersection(sets[0], sets[1]);
  if (half_type_of(result.left) == half_type_of(result.right)) result.half_type = half_type_of(result.left);
  return result;
}

}  // namespace fw
