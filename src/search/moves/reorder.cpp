// The associative law of contractions. It is symmetric in the sides, so one rule turns a chain either way.

#include <algorithm>

#include "algebra/build.h"
#include "search/moves/moves.h"
#include "search/moves/product.h"

namespace fw {
namespace {

bool fits_in(const Expr& factor, const Expr& side) { return std::ranges::includes(side->axes, factor->axes); }

/// `outer` is the sum of `inner * others * far`.
std::optional<Expr> reassociate(const Product& outer, const Product& inner, const std::vector<Expr>& others, Expr far) {
  const bool first_moves = depends_on(inner.sides[0], outer.over);
  const Expr& staying = inner.sides[first_moves ? 1 : 0];
  Expr moving = inner.sides[first_moves ? 0 : 1];
  if (depends_on(staying, outer.over)) return std::nullopt;
  for (const Expr& factor : others) {
    Expr& side = fits_in(factor, moving) ? moving : far;
    if (!fits_in(factor, side)) return std::nullopt;
    side = cancel_scales(mul({side, factor}));
  }
  Product product{.over = outer.over, .sides = {moving, far}, .rounded = outer.rounded};
  if (outer.half_type == inner.half_type) product.half_type = outer.half_type;
  product.rounded.insert(product.rounded.end(), inner.rounded.begin(), inner.rounded.end());
  product.sides = {staying, contract(product)};
  product.over = inner.over;
  return contract(product);
}

}  // namespace

Rewrites reorder_chain(const Expr& applied, const Chip& chip) {
  const auto outer = product_of(applied, chip);
  if (!outer || outer->sides.size() != 2) return {};
  Rewrites rewrites;
  for (std::size_t s = 0; s < 2; ++s) {
    const Factors factors = factors_along(outer->sides[s], outer->over);
    for (auto link = factors.varying.begin(); link != factors.varying.end(); ++link) {
      const auto inner = product_of(*link, chip, set_union(applied->axes, outer->over));
      if (!inner || inner->sides.size() != 2) continue;
      std::vector<Expr> others(factors.varying.begin(), link);
      others.insert(others.end(), link + 1, factors.varying.end());
      if (const auto value = reassociate(*outer, *inner, others, outer->sides[1 - s])) {
        rewrites.push_back({cancel_scales(mul({times(factors.invariant), *value}))});
      }
    }
  }
  return rewrites;
}

}  // namespace fw
