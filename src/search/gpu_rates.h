#pragma once

// What the models of our own kernels and of Triton's share. Fitted to timings of our kernels on an H200 and an H100.

namespace fw {

/// A step's own overhead, in cycles.
constexpr double step_latency = 20;
/// A warp's instructions mostly wait for one another.
constexpr double cycles_per_instruction = 1.1;
/// What device memory loses at each jump between runs of neighbouring bytes.
constexpr double jump_bytes = 9;
/// How many blocks share one fetch of a tensor that is too large for L2.
constexpr double sharing_blocks = 12;

}  // namespace fw
