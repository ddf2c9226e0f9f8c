#pragma once

#include <string>

#include "graph/state.h"

namespace fw {

/// The text of a graph's file.
std::string graph_json(const GraphContents& contents);
/// Replaces a graph with that of such a text. After an error it is as it was.
void read_graph_json(Graph& graph, const std::string& bytes);

}  // namespace fw
