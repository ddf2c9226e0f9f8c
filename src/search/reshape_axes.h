#pragma once

#include "tile/nest.h"

namespace fw {

/// Splits each axis whose digits are used apart, so that offsets become affine, and then joins axes that always move
/// together, so that a batch and its rows, or heads and their width, tile as one axis.
void reshape_axes(Nest& nest);

}  // namespace fw
