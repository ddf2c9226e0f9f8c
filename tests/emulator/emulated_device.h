#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"

namespace fw {

struct EmulatorOptions {
  /// "sm_80" or "sm_90a". Decides which wrappers exist, and the limits of a launch.
  std::string target = "sm_90a";
  /// 32 or 64. Matrix instructions need 32.
  int lanes = 32;
  /// Decides the order in which threads run.
  u64 seed = 0;
  /// If false, an unordered access to shared memory is no fault: it sees whatever is there, poison included.
  bool detect_races = true;
};

/// A GPU emulated on the host, for tests. It compiles `KernelSource::body` unchanged and runs each thread as a fiber.
///
/// A launch is complete when it returns. It throws BackendError if the kernel does anything that the PTX ISA leaves
/// undefined, and names the thread, the cause and the line, counted from the start of the body.
std::shared_ptr<Device> emulated_device(const EmulatorOptions& options = {});

}  // namespace fw
