#pragma once

#include "algebra/family.h"
#include "fusewright/graph.h"

namespace fw {

using fusewright::Graph;
using fusewright::Tensor;

/// The graph in the index algebra, as it is compiled. Later changes to the graph do not touch it.
ProgramFamily family_of(const Graph& graph);
/// That of a graph without dims and `all_reduce`. Throws if no output is marked.
Program program_of(const Graph& graph);
/// A graph's meaning in real arithmetic, with its dims at their maxima. No mask absorbs a score, no index is checked,
/// and each update replaces its input whole.
RankedProgram exact_program_of(const Graph& graph);
/// The numbers of the inputs that are marked constant.
std::vector<int> constant_inputs(const Graph& graph);

}  // namespace fw
