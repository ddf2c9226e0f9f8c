#pragma once

#include "tile/gpu_placement.h"

namespace fw {

/// Chooses the loads that are copied ahead, and lays out their rings. Needs the placement's sites and grid, and notes
/// in each site the rings that are open there.
void place_rings(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping,
                 GpuPlacement& placement);

}  // namespace fw
