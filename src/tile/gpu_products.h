#pragma once

#include "tile/gpu_placement.h"

namespace fw {

/// Gives each contraction its matrix unit, its division among the warps and the way that its operands take, and lets
/// reductions of a product's result follow its layout. Needs the placement's sites and rings.
void place_products(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes,
                    GpuPlacement& placement);

}  // namespace fw
