#pragma once

#include <memory>
#include <string>

#include "chip/chip.h"
#include "runtime/device.h"

namespace fw::fuzz {

enum class Action : std::uint8_t { Interpret, Compile, Run };

/// Where cases go.
struct Target {
  Action action = Action::Run;
  Chip chip;
  /// Set if the action is to run, or to compile with another compiler than NVRTC.
  std::shared_ptr<Device> device;
  /// Schedules that would take more than about this many simple steps are passed over.
  double affordable_steps = 0;
};

/// Throws ValueError, listing the names, unless there is such a target. Touches no device.
void check_target_name(const std::string& name);

/// The seed picks the chip where the name leaves it open, and the emulator's order of threads.
/// Throws BackendError if the device or its compiler is missing.
Target target_named(const std::string& name, u64 seed);

/// The size of graph that suits a target, for `random_recipe`.
i64 default_work(const std::string& name);

}  // namespace fw::fuzz
