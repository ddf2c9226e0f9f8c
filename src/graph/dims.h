#pragma once

#include <vector>

#include "graph/state.h"

// Extents that each call binds. A graph with them is compiled as graphs of fixed extents, to which calls are padded.

namespace fw {

/// The arguments with each of the dims at its size, and any other at its maximum. Tensors stay as they are.
std::vector<Argument> at_sizes(const Operator& op, std::vector<Argument> arguments, const DimList& dims = {},
                               const Shape& sizes = {});

/// The shape of a call that has been composed at the maxima. Throws ValueError if it does something along a dim that
/// padding would change.
Shape declared_shape(const GraphNode& node);

/// The graph that `ProgramFamily::at` describes.
GraphContents padded_to(const GraphContents& contents, const Shape& extents);

}  // namespace fw
