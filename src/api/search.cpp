#include "driver/superoptimize.h"
#include "graph/lower.h"

namespace fusewright {

Kernel Graph::superoptimize(const Options& options) const {
  return fw::superoptimize(fw::program_of(*this), options, fw::constant_inputs(*this), to_string());
}

std::string emit(const Graph& graph, std::string_view target) { return fw::emit(fw::program_of(graph), target); }

}  // namespace fusewright
