#pragma once

#include <string>

#include "graph/state.h"

namespace fw {

/// The text of a graph's file.
std::string graph_json(const GraphContents& contents);

}  // namespace fw
