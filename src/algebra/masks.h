#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "algebra/expr.h"

// Which positions of a reduction a select takes out of it, directly or by an exponent of -inf.

namespace fw {

/// That a boolean has the value `wanted`.
struct Condition {
  Expr test;
  bool wanted = true;
  bool operator==(const Condition&) const = default;

  [[nodiscard]] Expr expr() const;
};

/// The simplest conditions whose conjunction this one is.
std::vector<Condition> conjuncts_of(const Condition& condition);

/// Whether it compares integers, a position among them.
bool compares_positions(const Condition& condition);

/// How sure a masked term is to be the identity.
enum class Masked : std::uint8_t {
  /// It may be NaN instead where a value of its whole row makes it so, as when all of the row is masked.
  UnlessItsRowIsNan,
  /// Whatever its row holds. The other factors at its own position are no dependency.
  Always,
};

/// Conditions that vary along `over`, without each of which a term is the monoid's identity. They are made of loads and
/// positions. A select of 0 counts only if it moves with a free axis or a length, as static padding is no mask.
/// Looks through definitions that reduce nothing.
std::vector<Condition> masks_of(const Expr& term, Monoid monoid, const Axes& over, Masked how);

/// The factor where the condition holds, and else 0. An operand for matrix units stays one.
Expr masked_factor(const Expr& factor, const Expr& condition);

/// A sum's term with each of its masks also put on the varying factors that lack it, so that a NaN there cannot pass
/// the 0 that it is multiplied by. `is_wanted` chooses among the pairs.
Expr with_masks_on_factors(const Expr& term, const Axes& over,
                           const std::function<bool(const Condition&, const Expr& factor)>& is_wanted = {});

/// For `select(c, a, otherwise)` or `select(c, otherwise, a)` with that constant, the operand that is `a`; else 0.
int unmasked_operand(const Expr& node, double otherwise);

}  // namespace fw
