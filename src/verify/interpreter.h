#pragma once

#include <span>

#include "tile/plan.h"
#include "tile/tile_program.h"

// Runs tile programs on host memory as a kernel would: block by block and step by step, in fp32, with roundings
// applied.

namespace fw {

/// `buffers` has one address for each buffer of the nest.
void interpret(const TileProgram& program, std::span<void* const> buffers);

/// `tilings` has one for each step. Inputs and outputs are laid out as the form's types say.
void interpret(const Plan& plan, std::span<const Tiling> tilings, std::span<const void* const> inputs,
               std::span<void* const> outputs);

}  // namespace fw
