#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "driver/bundle.h"
#include "driver/monitor.h"
#include "runtime/device.h"
#include "search/constants.h"

namespace fw {

/// Searches one program within a budget.
using SearchFor = std::function<Bundle(const Program&, double seconds)>;

/// The program as a bundle whose first steps prepare its constant inputs. Empty if that gains nothing, or fails the
/// check against the whole program's float64 value.
std::optional<Bundle> search_with_preparation(const Program& program, const std::vector<int>& constants,
                                              const std::shared_ptr<Device>& device, const Chip& chip, Monitor& monitor,
                                              const SearchFor& search);

}  // namespace fw
