#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"
#include "runtime/gpu_context.h"

namespace fw::gpu {

/// Loads one kernel of a binary. Launching it allocates nothing, and is legal while its stream is being captured.
std::shared_ptr<const Function> load_function(std::shared_ptr<const Context> context, const std::string& binary,
                                              const std::string& name, const Launch& launch);

/// Adds a launch to a graph after the node `previous`, which may be null, and returns its node. The context must be
/// current. Throws BackendError if the function is not one of `load_function`'s.
Handle add_to_graph(Handle graph, Handle previous, const Call& call);

}  // namespace fw::gpu
