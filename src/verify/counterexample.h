#pragma once

#include <string>

#include "algebra/program.h"

namespace fw {

/// Looks briefly, in float64 and on random inputs, for an element of one output at which two programs of the same types
/// differ by far more than rounding explains. Describes it, or returns nothing.
std::string find_counterexample(const Program& a, const Program& b, std::size_t output, u64 seed);

}  // namespace fw
