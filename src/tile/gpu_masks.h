#pragma once

#include <optional>
#include <vector>

#include "tile/tile_program.h"

// Masks that can be decided for a whole tile at once, since they compare positions and lengths.

namespace fw {

/// Bounds on the tiles' origins under which a condition has this value at every point of the tiles.
std::optional<std::vector<Bound>> bounds_on_tiles(const TileProgram& program, const Expr& condition, bool value);

/// Such conditions of the selects in a loop's own terms, each with the value that masks nothing.
std::vector<std::pair<Expr, bool>> usual_conditions(const TileProgram& program, const Loop& loop);

struct GuardedLoad {
  Expr guard;
  Expr load;
};

/// An operand `select(guard, load, 0)` with such a guard, if the nest has no other use for the load.
std::optional<GuardedLoad> as_guarded_load(const TileProgram& program, const Expr& operand);

}  // namespace fw
