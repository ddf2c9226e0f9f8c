#pragma once

#include <memory>

#include "chip/chip.h"
#include "runtime/device.h"

namespace fw {

/// Cross-compiles CPU kernels for AArch64, and runs each launch as a process of qemu-user. Every argument must start
/// one of its allocations, past whose last page nothing can be touched. Throws BackendError if a tool is missing.
std::shared_ptr<Device> arm_device();

/// This machine, with NEON's registers.
Chip arm_chip();

}  // namespace fw
