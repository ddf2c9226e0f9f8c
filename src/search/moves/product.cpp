#include "search/moves/product.h"

#include <algorithm>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "verify/safeguards.h"

namespace fw {
namespace {

std::optional<DType> half_type_of(const std::vector<Expr>& factors) {
  const auto matches = [&](const Expr& factor) {
    return (factor->op == Op::Load || factor->op == Op::Round) && is_half(factor->dtype) &&
           factor->dtype == factors[0]->dtype;
  };
  if (factors.size() != 2 || !std::ranges::all_of(factors, matches)) return std::nullopt;
  return factors[0]->dtype;
}

/// The rounded operand for one side. What it leaves out is added to `outside`.
Expr operand_for(const Expr& side, const Product& product, DType type, std::vector<Expr>& outside) {
  const Factors factors = factors_along(side, product.over);
  Expr operand = mul(factors.varying);
  if (type == DType::Float16 && needs_scale(operand, product.over, product.rounded)) {
    if (std::ranges::find(product.rounded, side) != product.rounded.end()) return round_operand(side, type);
    const Expr scale = scale_for(operand, product.over);
    operand = mul({operand, scale});
    outside.push_back(recip(scale));
  }
  outside.push_back(times(factors.invariant));
  return round_operand(operand, type);
}

Expr cancel_in_product(const Expr& node) {
  if (node->op != Op::Mul) return node;
  std::vector<Expr> factors = node->operands;
  for (const Expr& factor : node->operands) {
    if (factor->op != Op::Recip || factor->operands[0]->op != Op::Binade) continue;
    const auto scale = std::ranges::find(factors, factor->operands[0]);
    if (scale == factors.end()) continue;
    factors.erase(scale);
    factors.erase(std::ranges::find(factors, factor));
  }
  return factors == node->operands ? node : times(factors);
}

}  // namespace

Product Product::with_side(std::size_t which, const Expr& side) const {
  Product result = *this;
  result.sides[which] = side;
  return result;
}

std::optional<Product> product_of(const Expr& applied, const Chip& chip, const Axes& in_use) {
  if (applied->op != Op::Apply || applied->def->monoid != Monoid::Sum || applied->kind != Kind::Real) {
    return std::nullopt;
  }
  const OpenDefinition sum = open(applied, next_axis_id(set_union(applied->axes, in_use)));
  Product product{.over = sum.bound, .sides = factors_of(sum.body)};
  if (chip.kind == ChipKind::Gpu) product.half_type = half_type_of(product.sides);
  for (Expr& side : product.sides) side = unrounded(side);
  if (product.half_type) {
    product.rounded = product.sides;
    return product;
  }
  const Expr term = mul(product.sides);
  const auto contraction = as_contraction(Monoid::Sum, product.over, term);
  product.sides = contraction ? std::vector{contraction->left, contraction->right} : std::vector{term};
  return product;
}

Expr contract(const Product& product) {
  const auto varies = [&](const Expr& side) { return depends_on(side, product.over); };
  std::vector<Expr> outside;
  std::vector<Expr> inside;
  if (product.half_type && std::ranges::all_of(product.sides, varies)) {
    for (const Expr& side : product.sides) inside.push_back(operand_for(side, product, *product.half_type, outside));
  } else {
    Factors factors = factors_along(mul(product.sides), product.over);
    outside = std::move(factors.invariant);
    inside = std::move(factors.varying);
  }
  outside.push_back(reduce(Monoid::Sum, product.over, times(inside)));
  return cancel_in_product(mul(outside));
}

Factors factors_along(const Expr& expr, const Axes& over) {
  Factors factors;
  for (const Expr& factor : factors_of(expr)) {
    (depends_on(factor, over) ? factors.varying : factors.invariant).push_back(factor);
  }
  return factors;
}

Expr cancel_scales(const Expr& expr) { return rewrite(expr, cancel_in_product); }

}  // namespace fw
