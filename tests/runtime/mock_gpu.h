#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/gpu_driver.h"

namespace fw {

/// What a stand-in for NVIDIA's driver has seen. Its memory is the host's, and its kernels do nothing but take a
/// microsecond. It fails any call that lacks the primary context, and any that would break a capture.
struct MockGpu {
  struct Launch {
    gpu::LaunchConfig config;
    std::vector<gpu::LaunchAttribute> attributes;
    std::array<std::uint64_t, 64> parameters{};
    bool has_each_word = false;
  };
  struct Map {
    int element_type = 0;
    int swizzle = 0;
    std::array<std::uint64_t, 4> extents{};
    std::array<std::uint64_t, 3> stride_bytes{};
    std::array<unsigned, 4> box{};
  };

  /// A kernel of a graph that was built node by node.
  struct Node {
    Launch launch;
    gpu::Handle previous = nullptr;
    gpu::GraphEdge edge;
  };

  std::vector<Launch> launches;
  std::deque<Node> nodes;
  int graph_launches = 0;
  int capture_mode = 0;
  /// An encoded map is its tensor's address, followed by zeros.
  std::vector<Map> maps;
  std::map<int, int> function_attributes;
  /// Memory, modules, streams, events and graphs that have not been given back.
  std::set<void*> resources;
  gpu::Handle current_context = nullptr;
  gpu::Handle capturing = nullptr;
  /// What launches and queries of a stream return.
  gpu::Status launch_status = gpu::success;
  gpu::Status stream_status = gpu::success;
  gpu::Status edge_status = gpu::success;
};

/// The one mock's state.
MockGpu& mock_gpu();

/// Resets the mock, and returns its functions. It has one GPU, with an H100's figures.
gpu::Driver mock_driver();

}  // namespace fw
