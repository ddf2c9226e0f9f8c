#pragma once

#include "codegen/gpu/emitter.h"

// The main loop's chained products, where they lag. A step leaves their operands in registers, and the next starts them
// behind its own first products. The matrix units then take both at once, and serve another warp group while this one
// does its vector work.

namespace fw::gpu {

/// The loop of one step behind whose products they start. If there is none, they start once the inner loops have ended.
const Loop* loop_before_lagging(const Emitter& emitter);

/// Before the main loop: the registers that carry the operands, and the address of their stage of the ring.
void declare_lagging(Emitter& emitter);
/// Starts the previous step's products as one group, which is empty at the first step.
void start_lagging(Emitter& emitter);
/// The main loop's updates, which wait for that group only when they need its registers.
void write_lagging_updates(Emitter& emitter);
/// After the main loop.
void start_last_lagging(Emitter& emitter, const StepRange& steps);

}  // namespace fw::gpu
