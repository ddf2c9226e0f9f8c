#pragma once

#include "tile/nest.h"

namespace fw {

/// Gives each sum that depends on reductions of its own axes the repair that lets it share their loop, if its term
/// separates (algebra/frames.h) and its frames pass the stability gate. Adds the companions that the repair needs, and
/// renumbers the states. Any other sum stays as it is, and takes a second pass.
void derive_running_sums(Nest& nest);

}  // namespace fw
