#pragma once

#include "codegen/gpu/emitter.h"

// Contractions on the matrix units.

namespace fw::gpu {

/// The layout in which the unit holds the state.
Layout accumulator_layout(const Emitter& emitter, const MatrixUse& use);

/// One step of those of a loop's reductions that run on matrix units. Warp-group products may still be under way when
/// it returns, so that other work overlaps them, until `finish_products`.
void start_products(Emitter& emitter, const Loop& loop);
/// Waits for all but those of the last `pending_steps`.
void finish_products(Emitter& emitter, const Loop& loop, int pending_steps);

}  // namespace fw::gpu
