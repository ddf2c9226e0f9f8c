#pragma once

#include <memory>

#include "runtime/device.h"

namespace fw {

/// This machine's processor. Only compiling needs a compiler, which is looked for each time.
std::shared_ptr<Device> cpu_device();

}  // namespace fw
