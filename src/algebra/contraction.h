#pragma once

#include <optional>

#include "algebra/expr.h"

namespace fw {

/// A sum of `left * right` in which both sides depend on the reduced axes, and one has a free axis that the other
/// lacks, so that the other's elements are used many times.
struct Contraction {
  Expr left;
  Expr right;
  /// The free axes of only the left side, of only the right side, and of both. One of the first two may be empty.
  Axes left_axes;
  Axes right_axes;
  Axes batch_axes;
  /// Set when both sides are loads or roundings of one 16-bit type, so that matrix units may multiply them.
  std::optional<DType> half_type;
};

/// Sorts the factors of a real sum's term into two sides. A factor that fits either side joins the smaller one.
std::optional<Contraction> as_contraction(Monoid monoid, const Axes& over, const Expr& term);

}  // namespace fw
