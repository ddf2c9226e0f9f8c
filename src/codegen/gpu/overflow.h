#pragma once

#include "codegen/gpu/emitter.h"

namespace fw::gpu {

/// After a loop: sums again, from the exact term, each element of a thread's partial states that a matrix unit left
/// infinite or NaN.
void redo_overflows(Emitter& emitter, const Loop& loop, const StepRange& steps);

}  // namespace fw::gpu
