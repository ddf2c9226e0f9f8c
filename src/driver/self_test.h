#pragma once

#include <string>
#include <vector>

#include "chip/chip.h"
#include "runtime/device.h"

namespace fw {

struct Probe {
  std::string name;
  bool passed = false;
  /// What was seen.
  std::string detail;
};

/// Tests what the generator assumes of a GPU, with small hand-written kernels on the chip's prelude.
std::vector<Probe> self_test(Device& device, const Chip& chip);

/// The same for a back end's current GPU, after what its driver says of it. Empty for any other back end.
std::vector<Probe> self_test(const std::string& backend);

}  // namespace fw
