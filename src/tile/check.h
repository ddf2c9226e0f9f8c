#pragma once

#include "tile/plan.h"
#include "tile/tile_program.h"

// Checks of structure, which hold for every element. Each throws `Rejection` with the first fault that it finds.

namespace fw {

/// Axes and states are in scope, loads match their buffers and stay inside them unless under a `Select`, and no store
/// writes an element twice.
void check_nest(const Nest& nest);

/// Also: each reduction is placed once, in a loop that covers its reduced axes exactly, and is finished before its use.
void check_tile_program(const TileProgram& program);

/// Checks each nest, and that buffers match their tensors, that each output and temporary is written whole by one
/// step, and that nothing is read before it is written, or after it is overwritten.
void check_plan(const Plan& plan);

}  // namespace fw
