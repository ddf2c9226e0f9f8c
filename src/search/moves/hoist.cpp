// Moves that take a value out of a sum, so that the sum need not wait for it.

#include <algorithm>

#include "algebra/build.h"
#include "algebra/masks.h"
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
  if (is_offset_code(difference, over) || has_one_sign(difference, over))
    return Recentred{difference->operands[0], difference->operands[1]};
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

/// sum(select(c, a, 0) * w) = select(c, sum(a * w), 0), for a `c` that is the same all along the row; else null.
Expr hoisted_choice(const Product& product) {
  for (std::size_t s = 0; s < product.sides.size(); ++s) {
    const Expr& side = product.sides[s];
    const int kept = unmasked_operand(side, 0);
    if (kept == 0 || depends_on(side->operands[0], product.over)) continue;
    // A row that is switched off by a flag from memory still passes a NaN of the other side.
    if (nodes_of({side->operands[0]}, Op::Apply).empty()) continue;
    std::vector<Expr> operands = side->operands;
    operands[kept] = contract(product.with_side(s, operands[kept]));
    return make(Op::Select, operands);
  }
  return nullptr;
}

/// The sum of `value` at the one position, if any, where `is_chosen`, with all that the row shares taken out.
Expr chosen(const Expr& value, const Expr& is_chosen, const Axes& over) {
  const auto sum_of = [&](const Expr& term) { return reduce(Monoid::Sum, over, select(is_chosen, term, constant(0))); };
  if (value->op == Op::Sub && !depends_on(value->operands[1], over))
    return sub(chosen(value->operands[0], is_chosen, over), mul({value->operands[1], sum_of(constant(1))}));
  const auto [invariant, varying] = factors_along(value, over);
  if (invariant.empty() || varying.size() != 1) return sum_of(value);
  return mul({mul(invariant), chosen(varying[0], is_chosen, over)});
}

/// A sum that picks one element by its position has nothing to cancel, so any offset may leave it.
Rewrites hoist_from_choice(const Product& product) {
  const Expr& term = product.sides[0];
  if (product.sides.size() != 1 || product.over.size() != 1 || unmasked_operand(term, 0) != 1) return {};
  const Expr& is_chosen = term->operands[0];
  const auto varies = [&](const Expr& side) { return depends_on(side, product.over); };
  if (is_chosen->op != Op::Equal || std::ranges::count_if(is_chosen->operands, varies) != 1 ||
      std::ranges::count(is_chosen->operands, position(product.over[0])) != 1) {
    return {};
  }
  return {{chosen(term->operands[1], is_chosen, product.over)}};
}

}  // namespace

Rewrites hoist_invariant(const Expr& applied, const Chip& chip) {
  auto product = product_of(applied, chip);
  if (!product) return {};
  if (Expr choice = hoisted_choice(*product)) return {{std::move(choice)}};
  const auto has_invariant = [&](const Expr& side) { return !factors_along(side, product->over).invariant.empty(); };
  if (std::ranges::none_of(product->sides, has_invariant)) return {};
  std::erase_if(product->rounded, [&](const Expr& side) { return holds_a_row_value(side, product->over); });
  return {{contract(*product)}};
}

Rewrites hoist_offset(const Expr& applied, const Chip& chip) {
  const auto product = product_of(applied, chip);
  if (!product) return {};
  Rewrites rewrites = hoist_from_choice(*product);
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
