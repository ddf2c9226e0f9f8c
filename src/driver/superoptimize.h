#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "algebra/program.h"
#include "chip/chip.h"
#include "fusewright/kernel.h"
#include "runtime/device.h"

namespace fw {

/// Searches, verifies, tunes and caches, on the device that `options` names. `constants` are the inputs whose values
/// never change, and `graph_text` is for the report.
fusewright::Kernel superoptimize(const Program& program, const fusewright::Options& options,
                                 const std::vector<int>& constants = {}, std::string graph_text = "");

/// The same on a given device, which `chip` describes.
fusewright::Kernel superoptimize(const Program& program, const fusewright::Options& options,
                                 const std::shared_ptr<Device>& device, const Chip& chip,
                                 const std::vector<int>& constants = {}, std::string graph_text = "");

/// What `superoptimize` would take from the cache, if anything.
std::optional<fusewright::Kernel> find_cached(const Program& program, const fusewright::Options& options,
                                              const std::vector<int>& constants, std::string graph_text);

/// Loads the text that `Kernel::save` wrote of this search elsewhere. With `into_cache`, it answers the search from now
/// on. Throws ValueError if it is damaged, or is of another program or kind of device.
fusewright::Kernel adopt(const Program& program, const fusewright::Options& options, const std::vector<int>& constants,
                         std::string graph_text, std::string_view saved, bool into_cache);

/// The source of the model's first choice for a target. Needs no device and no compiler.
std::string emit(const Program& program, std::string_view target);

}  // namespace fw
