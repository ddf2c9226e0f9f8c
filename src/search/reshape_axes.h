#pragma once

#include "tile/nest.h"

namespace fw {

/// Splits each axis whose digits are used apart, so that offsets become affine, and then joins axes that always move
/// together, so that a batch and its rows, or heads and their width, tile as one axis. `others` are further
/// expressions of the nest, or null, which change with it. It has no repairs or supports yet.
void reshape_axes(Nest& nest, std::vector<Expr>& others);

}  // namespace fw
