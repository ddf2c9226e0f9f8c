#pragma once

#include "algebra/program.h"
#include "fusewright/graph.h"

namespace fw {

using fusewright::Graph;
using fusewright::Tensor;

/// The graph in the index algebra. Throws if no output is marked.
Program program_of(const Graph& graph);

}  // namespace fw
