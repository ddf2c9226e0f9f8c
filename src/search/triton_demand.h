#pragma once

#include "chip/gpu_cost.h"
#include "tile/triton_placement.h"

namespace fw::triton {

/// What the kernel that Triton makes of a tile program asks of a card. Registers and shared memory are the compiler's
/// to allot, so both are estimates.
GpuDemand demand_of(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, const Chip& chip);

}  // namespace fw::triton
