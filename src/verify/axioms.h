#pragma once

#include "algebra/program.h"

namespace fw {

/// Applies, from left to right, identities of the reals that the finite field lacks. Each holds wherever its left side
/// is defined.
///
///     log(exp(a) b) = a + log(b)      log(1 / b) = -log(b)      exp(log(b)) = b
///     log(sum(exp(a - m))) = log(sum(exp(a))) - m, for m free of the reduced axes
///     max(c S) = c max(S), and so for min, for a constant c > 0
///     select(a < b, b, a) = max(a, b)      select(a < b, a, b) = min(a, b)
Program with_axioms_applied(const Program& program);

}  // namespace fw
