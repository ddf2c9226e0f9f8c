#include "driver/superoptimize.h"
#include "graph/lower.h"

namespace fusewright {

Kernel Graph::superoptimize(const Options& options) const { return fw::superoptimize(fw::family_of(*this), options); }

std::string emit(const Graph& graph, std::string_view target) { return fw::emit(fw::family_of(graph), target); }

}  // namespace fusewright
