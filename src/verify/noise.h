#pragma once

#include "algebra/program.h"
#include "verify/sweep.h"

namespace fw {

/// A program with the same inputs and shapes whose outputs say how far rounding may move each element of the given
/// one: about six standard deviations, or the whole jump where a comparison or a cast could go either way. Near a
/// pole, or the edge of a function's domain, that is infinite or NaN.
Program noise_of(const Program& program, Precision precision);

}  // namespace fw
