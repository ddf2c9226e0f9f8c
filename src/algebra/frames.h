#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "algebra/expr.h"

// A dependent sum is one of F(x, d), where d comes from other reductions of the same axes: its *leaders*. The value of
// d that a partial sum was taken at is its *frame*. Separating F into sums of G(x) H(d) tells how a partial sum moves
// from one frame to another, which is all that one pass, or a split, needs. No function here knows a softmax or a
// variance.

namespace fw {

/// The largest parts of a term that hold a leader and do not vary along `over`. None if one is not real.
std::vector<Expr> frames_in(const Expr& term, const Axes& over, const std::vector<Expr>& leaders);

/// Pairs of an expression and another that goes with it.
using Pairs = std::vector<std::pair<Expr, Expr>>;

/// Replaces whole parts of an expression, the outermost first.
Expr with_parts(const Expr& expr, const Pairs& replacements);

/// A term in its new frames is `scale` times itself, plus multiples of its companions, all in the old frames.
struct Separation {
  Expr scale;
  /// A coefficient and a term each. The coefficients do not vary along the reduced axes.
  Pairs companions;

  /// What a sum gains from its companions' sums, which `sum_of` gives; null if it has none. It is 0 where `scale` is.
  [[nodiscard]] Expr shift(const std::function<Expr(const Expr&)>& sum_of) const;
};

/// `drops` pairs each frame in the term with its old value less its new one. Follows sums, products, whole powers,
/// selects, roundings and exponentials of sums. Empty if the term does not separate.
std::optional<Separation> separate(const Expr& term, const Axes& over, const Pairs& drops);

/// Whether an expression is a maximum with a finite constant, and so is never -inf.
bool has_finite_floor(const Expr& frame);
/// The frame, or else its maximum with the lowest float32. Terms that are all -inf then sum to 0, and not to NaN.
Expr with_finite_floor(const Expr& frame);

/// Whether an expression is made only of constants, and is positive and finite.
bool is_positive_number(const Expr& expr);
/// The product of the other factors.
Expr without_positive_numbers(const Expr& product);

}  // namespace fw
