#pragma once

#include "codegen/gpu/emitter.h"

// Which tile a block works on, which steps it takes, and where masks have no effect.

namespace fw::gpu {

/// Declares the origins of tile number `block` of the grid.
void declare_origins(Emitter& emitter);

/// The steps of a loop that the block takes, within the limits of its masks and its share of a split.
StepRange declare_steps(Emitter& emitter, const Loop& loop);

/// Emits the loop. `body` gets the name of the step, and sees its origins.
void each_step(Emitter& emitter, const Loop& loop, const StepRange& steps,
               const std::function<void(const std::string&)>& body);

/// Source for whether a condition has this value all over the current tiles. `bounds_on_tiles` must know it.
std::string holds_on_tile(Emitter& emitter, const Expr& condition, bool value);

}  // namespace fw::gpu
