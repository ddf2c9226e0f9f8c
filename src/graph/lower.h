#pragma once

#include "algebra/program.h"
#include "fusewright/graph.h"

namespace fw {

using fusewright::Graph;
using fusewright::Tensor;

/// The graph in the index algebra, as it is compiled. Throws if no output is marked.
Program program_of(const Graph& graph);
/// Its meaning in real arithmetic, where no mask absorbs a score, no index is checked, and each update replaces its
/// input whole.
Program exact_program_of(const Graph& graph);
/// The numbers of the inputs that are marked constant.
std::vector<int> constant_inputs(const Graph& graph);

}  // namespace fw
