// The distributive law of a contraction, in both directions.

#include <algorithm>

#include "algebra/build.h"
#include "search/moves/moves.h"
#include "search/moves/product.h"

namespace fw {
namespace {

/// Each term becomes a contraction of its own.
constexpr std::size_t most_distributed = 4;

/// The terms of a sum or a difference, those that are subtracted negated.
std::vector<Expr> signed_terms(const Expr& node) {
  if (node->op != Op::Sub) return terms_of(node);
  std::vector<Expr> terms = terms_of(node->operands[0]);
  for (const Expr& term : terms_of(node->operands[1])) terms.push_back(negate(term));
  return terms;
}

/// A term that is a contraction times a scalar.
struct Multiple {
  Expr term;
  Expr coefficient;
  Product product;
};

std::optional<Multiple> as_multiple(const Expr& term, const Chip& chip, const Axes& in_use) {
  const Factors factors = factors_along(term, term->axes);
  if (factors.varying.size() != 1) return std::nullopt;
  const auto product = product_of(factors.varying[0], chip, in_use);
  if (!product || product->sides.size() != 2) return std::nullopt;
  return Multiple{term, times(factors.invariant), *product};
}

/// Takes out of `terms` every multiple that has the side `shared` of `first`, and returns them as one contraction.
/// Empty if there is only `first`.
std::optional<Expr> merge(const Product& first, std::size_t shared, const std::vector<Multiple>& multiples,
                          std::vector<Expr>& terms) {
  Product merged = first;
  std::vector<Expr> operands;
  for (const auto& [term, coefficient, product] : multiples) {
    if (product.over != first.over || product.half_type != first.half_type) continue;
    const auto side = std::ranges::find(product.sides, first.sides[shared]);
    if (side == product.sides.end()) continue;
    operands.push_back(mul({coefficient, product.sides[side == product.sides.begin() ? 1 : 0]}));
    merged.rounded.insert(merged.rounded.end(), product.rounded.begin(), product.rounded.end());
    terms.erase(std::ranges::find(terms, term));
  }
  if (operands.size() < 2) return std::nullopt;
  return contract(merged.with_side(1 - shared, add(operands)));
}

}  // namespace

Rewrites distribute(const Expr& applied, const Chip& chip) {
  const auto product = product_of(applied, chip);
  if (!product || product->sides.size() != 2) return {};
  Rewrites rewrites;
  for (std::size_t s = 0; s < 2; ++s) {
    const Factors factors = factors_along(product->sides[s], product->over);
    if (factors.varying.size() != 1 || factors.varying[0]->op != Op::Add) continue;
    std::vector<Expr> sums = factors.varying[0]->operands;
    if (sums.size() > most_distributed) continue;
    for (Expr& term : sums) term = contract(product->with_side(s, term));
    rewrites.push_back({mul({times(factors.invariant), add(sums)})});
  }
  return rewrites;
}

Rewrites factor(const Expr& node, const Chip& chip) {
  if ((node->op != Op::Add && node->op != Op::Sub) || node->kind != Kind::Real) return {};
  const std::vector<Expr> terms = signed_terms(node);
  std::vector<Multiple> multiples;
  for (const Expr& term : terms) {
    if (auto multiple = as_multiple(term, chip, node->axes)) multiples.push_back(std::move(*multiple));
  }
  for (const Multiple& first : multiples) {
    for (std::size_t shared = 0; shared < 2; ++shared) {
      std::vector<Expr> others = terms;
      const auto merged = merge(first.product, shared, multiples, others);
      if (!merged) continue;
      others.push_back(*merged);
      return {{add(others)}};
    }
  }
  return {};
}

}  // namespace fw
