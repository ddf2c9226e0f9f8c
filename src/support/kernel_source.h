#pragma once

#include <string>
#include <vector>

#include "support/numbers.h"

// What the code generators hand to the runtime.

namespace fw {

/// Every tensor map has this many dimensions, so that one form of each instruction serves.
constexpr int map_rank = 4;

/// A tensor as the Hopper copy engine sees it. Dimensions run from the innermost out.
struct TensorMapLayout {
  int argument = 0;
  i64 offset_bytes = 0;
  int element_bytes = 2;
  std::vector<i64> extents;
  /// One for each dimension; the first is `element_bytes`.
  std::vector<i64> stride_bytes;
  std::vector<i64> box;
  /// 16 (none), 32, 64 or 128.
  int swizzle_bytes = 16;
};

/// How to start a kernel.
///
/// A GPU kernel takes one parameter, aligned to 64 bytes and padded to a multiple of 64: a 128-byte tensor map for
/// each of `maps`, then a pointer for each argument. Its grid and its clusters have one dimension.
///
/// A CPU kernel is `extern "C" void name(void* const* arguments, int64_t first, int64_t last, void* scratch)`. It runs
/// blocks [first, last), and `scratch` is `shared_bytes` of the calling thread's own memory, aligned to 64.
struct Launch {
  int arguments = 0;
  i64 blocks = 1;
  int threads = 1;
  int cluster = 1;
  i64 shared_bytes = 0;
  /// May start before the previous kernel in the stream has ended. It waits before it touches memory.
  bool dependent = false;
  /// Gains more from shared memory than from L1 cache.
  bool prefers_shared = false;
  std::vector<TensorMapLayout> maps;
};

struct KernelSource {
  std::string name;
  /// The target's instruction wrappers. The emulator puts its own in their place.
  std::string prelude;
  std::string body;
  Launch launch;
  /// For each contraction, the unit that runs it: "wgmma", "mma.sync", or "vector: " and the reason.
  std::vector<std::string> contractions;

  [[nodiscard]] std::string text() const { return prelude + body; }
};

}  // namespace fw
