#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device.h"
#include "runtime/gpu_driver.h"
#include "support/files.h"

namespace fw {

/// One vendor's software for its GPUs. Each function throws BackendError, with the remedy, if its part is missing.
struct GpuPlatform {
  std::string_view backend;
  fusewright::Memory memory;
  /// The first of its preludes, which has enough to write a plain kernel on.
  std::string_view prelude;
  const gpu::Driver& (*driver)();
  /// Short, for people.
  std::function<std::string()> compiler_name;
  /// See `Device::compiler_identity`.
  std::function<std::string()> compiler_identity;
  /// Needs no device.
  std::function<std::string(const KernelSource& source, const std::string& architecture,
                            const std::function<bool()>& cancelled)>
      compile;
};

/// Completes a platform whose compiler is a program that takes Clang's `--offload-arch`.
GpuPlatform with_compiler_program(GpuPlatform platform, Path (*program)(), std::vector<std::string> (*options)());

const GpuPlatform& cuda_platform();
const GpuPlatform& maca_platform();
const GpuPlatform& hip_platform();

/// In the order in which "auto" tries them.
inline std::vector<const GpuPlatform*> gpu_platforms() { return {&cuda_platform(), &maca_platform(), &hip_platform()}; }

/// Null for any other name.
inline const GpuPlatform* gpu_platform(std::string_view backend) {
  for (const GpuPlatform* platform : gpu_platforms()) {
    if (platform->backend == backend) return platform;
  }
  return nullptr;
}

}  // namespace fw
