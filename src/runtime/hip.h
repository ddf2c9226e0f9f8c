#pragma once

#include <array>
#include <utility>

#include "runtime/gpu_driver.h"

// HIP's numbers, which are the same from ROCm 5 to 7. tests/runtime/hip_api_test.cpp compares them with its header.

namespace fw::hip {

inline constexpr std::array<std::pair<gpu::DeviceAttribute, int>, 4> attributes = {
    {{gpu::DeviceAttribute::Lanes, 87},
     {gpu::DeviceAttribute::Multiprocessors, 63},
     {gpu::DeviceAttribute::L2Bytes, 19},
     {gpu::DeviceAttribute::SharedBytesPerBlock, 74}}};
inline constexpr int capture_thread_local = 1;

}  // namespace fw::hip
