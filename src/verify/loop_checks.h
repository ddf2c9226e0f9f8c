#pragma once

#include <string>

#include "tile/tile_program.h"

// The checks of what a tile program only permits, and so leaves out of its meaning: repairs and skipped steps. Each
// returns the first fault that it finds in the finite field, or nothing.

namespace fw {

/// For each loop of running sums: its frames pass the stability gate, its steps give what two passes give, and its
/// merge has the empty state as its identity and is associative. Positions are symbols, so this holds under any mask.
std::string fault_in_merges(const TileProgram& program, u64 seed);

/// At sampled blocks and lengths, on integers at the real extents: the skipped steps that are next to the live ones,
/// and those at the ends, have only the identity for terms at the corners of their tiles. Bounds are affine, so a mask
/// that is live anywhere in a tile is live at a corner.
std::string fault_in_limits(const TileProgram& program, u64 seed);

}  // namespace fw
