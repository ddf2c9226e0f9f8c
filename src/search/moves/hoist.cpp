// Moves that take a value out of a sum, so that the sum need not wait for it.

#include <algorithm>

#include "algebra/build.h"
#include "search/moves/moves.h"
#include "search/moves/product.h"
#include "verify/safeguards.h"

namespace fw {
namespace {

/// Numbers and scales delay nothing, so they are not worth a new scale.
bool holds_a_row_value(const Expr& side, const Axes& over) {
  return std::ranges::any_of(factors_along(side, over).invariant, [](const Expr& factor) {
    return factor->op != Op::Binade && (!factor->axes.empty() || !nodes_of({factor}, Op::Apply).empty());
  });
}

/// `a - d` as `rest - excess`, where `rest` is `a - pivot`.
struct Recentred {
  Expr rest;
  Expr excess;
  /// The excess is the mean of the rest. It is then computed as that, and `d` is not needed.
  bool is_mean = false;
};

std::optional<Recentred> recentre(const Expr& difference, const Axes& over) {
  if (is_offset_code(difference, over)) return Recentred{difference->operands[0], difference->operands[1]};
  if (!is_centred(difference, over)) return std::nullopt;
  const Expr& value = difference->operands[0];
  const Expr& offset = difference->operands[1];
  const auto pivot = pivot_for(value, over);
  if (!pivot) return std::nullopt;
  const Axes own = set_intersection(value->axes, over);
  const auto mean = [&](const Expr& term) {
    return mul({reduce(Monoid::Sum, own, term), recip(constant(static_cast<double>(volume(own))))});
  };
  const Expr rest = sub(value, *pivot);
  return offset == mean(value) ? Recentred{rest, mean(rest), true} : Recentred{rest, sub(offset, *pivot), false};
}

/// sum((r - e)^2) = sum(r^2) - e * (2 * sum(r) - count * e), and the bracket is sum(r) if e is the mean of r.
Expr sum_of_squares(const Recentred& parts, const Axes& over) {
  const Expr sum = reduce(Monoid::Sum, over, parts.rest);
  const Expr count = constant(static_cast<double>(volume(over)));
  const Expr bracket = parts.is_mean ? sum : sub(mul({constant(2), sum}), mul({count, parts.excess}));
  return sub(reduce(Monoid::Sum, over, mul({parts.rest, parts.rest})), mul({parts.excess, bracket}));
}

}  // namespace

Rewrites hoist_invariant(const Expr& applied, const Chip& chip) {
  auto product = product_of(applied, chip);
  if (!product) return {};
  const auto has_invariant = [&](const Expr& side) { return !factors_along(side, product->over).invariant.empty(); };
  if (std::ranges::none_of(product->sides, has_invariant)) return {};
  std::erase_if(product->rounded, [&](const Expr& side) { return holds_a_row_value(side, product->over); });
  return {{contract(*product)}};
}

Rewrites hoist_offset(const Expr& applied, const Chip& chip) {
  const auto product = product_of(applied, chip);
  if (!product) return {};
  Rewrites rewrites;
  for (std::size_t s = 0; s < product->sides.size(); ++s) {
    const Factors factors = factors_along(product->sides[s], product->over);
    for (std::size_t f = 0; f < factors.varying.size(); ++f) {
      const Expr& difference = factors.varying[f];
      const auto parts = recentre(difference, product->over);
      if (!parts) continue;
      const Expr outside = times(factors.invariant);
      if (product->sides.size() == 1 && factors.varying == std::vector{difference, difference}) {
        return {{mul({outside, sum_of_squares(*parts, product->over)})}};
      }
      const auto sum_with = [&](const Expr& replacement) {
        std::vector<Expr> varying = factors.varying;
        varying[f] = replacement;
        return contract(product->with_side(s, mul(varying)));
      };
      rewrites.push_back({mul({outside, sub(sum_with(parts->rest), mul({parts->excess, sum_with(constant(1))}))})});
    }
  }
  return rewrites;
}

}  // namespace fw
