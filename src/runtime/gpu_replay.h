#pragma once

#include <memory>

#include "runtime/device.h"
#include "runtime/gpu_context.h"

namespace fw::gpu {

/// A set of addresses gets its graph at this call.
inline constexpr int calls_before_replay = 8;
inline constexpr int max_replay_graphs = 128;
/// A graph that is not used in one such period of calls makes room for others.
inline constexpr int replay_period_calls = 4096;

/// Keeps a graph for each set of addresses that recurs. Null if the driver lacks a function for that.
std::unique_ptr<Replayer> make_replayer(std::shared_ptr<const Context> context);

}  // namespace fw::gpu
