#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"
#include "runtime/gpu_driver.h"

namespace fw {

/// A figure that the driver does not give is 0.
struct GpuProperties {
  std::string backend = "cuda";
  int index = 0;
  std::string name;
  /// The compute capability: 90 for 9.0.
  int capability = 0;
  /// What binaries are compiled for, such as "sm_90a", "xcore1000" or "gfx942".
  std::string architecture;
  int lanes = 0;
  int cores = 0;
  int registers_per_core = 0;
  int threads_per_core = 0;
  i64 shared_bytes_per_block = 0;
  i64 l2_bytes = 0;
  /// From the memory's clock and width.
  double peak_bytes_per_second = 0;
  std::string pci_address;
};

/// Describes GPU `index`, or with -1 the calling thread's current one, without creating a context on it.
/// Throws BackendError if there is no such GPU.
GpuProperties gpu_properties(const gpu::Driver& driver, int index);

/// A GPU of any architecture. Its compiler is looked for only when it is needed.
std::shared_ptr<Device> make_gpu_device(const gpu::Driver& driver, const GpuProperties& properties);

/// The process's one device object for a GPU, chosen as by `gpu_properties`.
std::shared_ptr<Device> gpu_device(const gpu::Driver& driver, int index);

}  // namespace fw
