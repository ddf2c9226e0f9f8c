#pragma once

#include <optional>
#include <vector>

#include "algebra/expr.h"
#include "chip/chip.h"

namespace fw {

/// A real sum of a product, with its roundings taken off so that moves can treat it as plain algebra.
struct Product {
  Axes over;
  /// The two operands of a contraction, or else the whole term. Factors never change sides: an operand's factors may
  /// balance one another's range.
  std::vector<Expr> sides;
  /// Set when matrix units may multiply the sides in this type.
  std::optional<DType> half_type;
  /// Operands that may be rounded as they are, because they were before.
  std::vector<Expr> rounded;

  [[nodiscard]] Product with_side(std::size_t which, const Expr& side) const;
};

/// Empty unless `applied` is a real sum. The bound axes get ids above those of `applied` and of `in_use`.
std::optional<Product> product_of(const Expr& applied, const Chip& chip, const Axes& in_use = {});

/// The sum again, with invariant factors outside it. The sides are rounded, and scaled where they have to be. A side
/// that was rounded before stays whole if the rest of it would need a scale.
Expr contract(const Product& product);

struct Factors {
  std::vector<Expr> invariant;
  std::vector<Expr> varying;
};

Factors factors_along(const Expr& expr, const Axes& over);
/// Removes each scale that meets its own reciprocal. A scale is a finite power of two, so no value changes.
Expr cancel_scales(const Expr& expr);

}  // namespace fw
