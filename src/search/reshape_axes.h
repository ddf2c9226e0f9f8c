#pragma once

#include "tile/nest.h"

namespace fw {

/// Splits each axis whose digits are used apart, so that offsets become affine, and then joins axes that always move
/// together, so that a batch and its rows, or heads and their width, tile as one axis. `others` are further
/// expressions of the nest, or null, which change with it. It has no repairs or supports yet.
void reshape_axes(Nest& nest, std::vector<Expr>& others);

/// Joins the two reduced axes of a 16-bit product of narrow codes, a group and the place in it, so that a tile of the
/// product can be several groups deep. What belongs to a group is then read at a digit.
void join_groups(Nest& nest, std::vector<Expr>& others);

}  // namespace fw
