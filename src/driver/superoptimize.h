#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "algebra/program.h"
#include "chip/chip.h"
#include "fusewright/kernel.h"
#include "runtime/device.h"

namespace fw {

/// Searches, verifies, tunes and caches, on the device that `options` names. `constants` are the inputs whose values
/// never change.
fusewright::Kernel superoptimize(const Program& program, const fusewright::Options& options,
                                 const std::vector<int>& constants = {});

/// The same on a given device, which `chip` describes.
fusewright::Kernel superoptimize(const Program& program, const fusewright::Options& options,
                                 const std::shared_ptr<Device>& device, const Chip& chip,
                                 const std::vector<int>& constants = {});

/// The source of the model's first choice for a target. Needs no device and no compiler.
std::string emit(const Program& program, std::string_view target);

}  // namespace fw
