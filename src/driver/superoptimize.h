#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "algebra/family.h"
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

/// Searches for each rung and stage of a family in turn. They share the budget.
fusewright::Kernel superoptimize(const ProgramFamily& family, const fusewright::Options& options);
fusewright::Kernel superoptimize(const ProgramFamily& family, const fusewright::Options& options,
                                 const std::shared_ptr<Device>& device, const Chip& chip);

/// What `superoptimize` would take from the cache, if anything.
std::optional<fusewright::Kernel> find_cached(const ProgramFamily& family, const fusewright::Options& options);

/// Loads the text that `Kernel::save` wrote of this search elsewhere. With `into_cache`, it answers the search from now
/// on. Throws ValueError if it is damaged, or is of another program or kind of device.
fusewright::Kernel adopt(const ProgramFamily& family, const fusewright::Options& options, std::string_view saved,
                         bool into_cache);

/// What the report of its kernel gives as the program.
std::string program_text(const ProgramFamily& family);

/// The source of the model's first choice for a target. Needs no device and no compiler.
std::string emit(const Program& program, std::string_view target);
/// That of each stage, with the dims at their maxima.
std::string emit(const ProgramFamily& family, std::string_view target);

}  // namespace fw
