#pragma once

#include "codegen/gpu/operands.h"

// The instructions of contractions on the matrix units.

namespace fw::gpu {

/// One step of each. Warp-group products may still be under way when it returns, so that other work overlaps them,
/// until `finish_products`.
void start_products(Emitter& emitter, const Loop& loop, const std::vector<FedProduct>& products);
/// Waits for all but those of the last `pending_steps`.
void finish_products(Emitter& emitter, const Loop& loop, int pending_steps);

}  // namespace fw::gpu
