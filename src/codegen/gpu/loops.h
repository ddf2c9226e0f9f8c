#pragma once

#include "codegen/gpu/emitter.h"
#include "codegen/gpu/pipeline.h"

namespace fw::gpu {

/// Starts a loop's states and takes its steps, in the threads that compute. The states are still partial after it.
void write_loop(Emitter& emitter, Pipeline& pipeline, const Loop& loop, const StepRange& steps);

}  // namespace fw::gpu
