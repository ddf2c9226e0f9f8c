#pragma once

#include <optional>
#include <string>

#include "algebra/program.h"
#include "chip/chip.h"
#include "driver/bundle.h"
#include "driver/monitor.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"

namespace fw {

/// One whole search, from a program to a checked bundle. `schedule_memory` keeps each nest's winning schedule, under
/// keys that start with `memory_key`. The library may be null.
Bundle search_bundle(const Program& program, Device& device, const Chip& chip, const VendorLibrary* library,
                     Monitor& monitor, std::optional<DiskCache> schedule_memory, std::string memory_key);

}  // namespace fw
