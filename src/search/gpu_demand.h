#pragma once

#include "chip/gpu_cost.h"
#include "tile/gpu_placement.h"

namespace fw {

/// Counts what a placed tile program asks of the chip.
GpuDemand demand_of(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping,
                    const GpuPlacement& placement, const Chip& chip);

}  // namespace fw
