#pragma once

#include "algebra/expr.h"

namespace fw {

/// Both ends are included, and both are finite.
struct Interval {
  double low = 0;
  double high = 0;

  [[nodiscard]] double magnitude() const { return -low > high ? -low : high; }
};

/// Bounds on the finite values that an expression takes when computed in fp32, up to the rounding of the bounds
/// themselves. A load may hold anything that its type can. A `Round` has the range of its operand.
///
/// Enters definitions, and relates a term to its own reduction: `x - max(x)` is at most 0, `t / sum(t)` is at most 1
/// if `t` is never negative, and `x * rsqrt(sum(x * x))` is bounded. Memoised for each thread.
Interval range_of(const Expr& expr);

/// Whether `applied` is a reduction that provably has `term` among its terms, at every point of their axes.
bool is_term_of(const Expr& term, const Expr& applied, Monoid monoid);

/// Whether `bound` is a maximum that provably includes `value`, so that their difference is at most 0 as computed.
bool is_at_most(const Expr& value, const Expr& bound);

}  // namespace fw
