#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tile/nest.h"

namespace fw {

/// The stability gate. `after` equals `before` in real arithmetic; this says why it may be less accurate when
/// computed, or nothing if it passes. It looks only at the part that differs, and requires that
/// - the argument of every new exponential is provably at most 0,
/// - every new float16 operand is scaled, unless it cannot underflow,
/// - a difference that leaves a sum is replaced by one about a pivot, and
/// - the terms of a sum are multiplied out only where their cancelling costs less than a 16-bit rounding.
std::optional<std::string> why_unstable(const Expr& before, const Expr& after);

/// The same for a running sum, whose states are among `reductions`. It requires that
/// - a maximum leads only through exponents that are at most 0 at every step, in a frame that is never -inf, and
/// - a mean leads only products of centred values, which have no common part for a repair to cancel.
std::optional<std::string> why_unstable_frames(const Reduction& sum, const std::vector<Reduction>& reductions);

}  // namespace fw
