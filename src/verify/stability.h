#pragma once

#include <optional>
#include <string>

#include "algebra/expr.h"

namespace fw {

/// The stability gate. `after` equals `before` in real arithmetic; this says why it may be less accurate when
/// computed, or nothing if it passes. It looks only at the part that differs, and requires that
/// - the argument of every new exponential is provably at most 0,
/// - every new float16 operand is scaled, unless it cannot underflow,
/// - a difference that leaves a sum is replaced by one about a pivot, and
/// - the terms of a sum are multiplied out only where their cancelling costs less than a 16-bit rounding.
std::optional<std::string> why_unstable(const Expr& before, const Expr& after);

}  // namespace fw
