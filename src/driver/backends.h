#pragma once

#include <memory>
#include <string>

#include "chip/chip.h"
#include "fusewright/kernel.h"
#include "runtime/device.h"
#include "runtime/gpu_device.h"

namespace fw {

/// Throws ValueError for an unknown back end, and BackendError, naming what is missing, for one that cannot run here.
/// The device may still lack a compiler.
std::shared_ptr<Device> open_device(const std::string& backend, int index);

struct Backend {
  std::shared_ptr<Device> device;
  Chip chip;
};

/// The device that the options ask for, with its compiler.
Backend open_backend(const fusewright::Options& options);

/// A typical chip with the GPU's own sizes and bandwidth, as far as they are known.
Chip chip_of(const GpuProperties& gpu, Chip chip);
/// The same from the typical chip of the GPU's target. Throws BackendError if the generator has none for it.
Chip chip_of(const GpuProperties& gpu);

}  // namespace fw
