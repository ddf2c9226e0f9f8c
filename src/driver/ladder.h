#pragma once

#include <memory>
#include <vector>

#include "algebra/family.h"
#include "driver/executable.h"

// Programs with dims. Each is compiled at a ladder of extents, and a call is padded to the lowest rung that holds it.

namespace fw {

/// The extents of each rung, the smallest first.
std::vector<Shape> rungs_for(const DimList& dims);

/// The bundle of a family, from one for each of those.
Bundle ladder_of(const ProgramFamily& family, std::vector<Bundle> rungs);

/// Loads any bundle, with rungs or without.
std::shared_ptr<const Executable> load_executable(Bundle bundle, const std::shared_ptr<Device>& device);

}  // namespace fw
