#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"

namespace fw {

/// A card whose kernels Triton compiles, for an architecture such as "sm_90a" or "gfx1100". They are loaded, launched
/// and timed as the card's own are, with no Python, so a saved kernel needs no Triton.
std::shared_ptr<Device> triton_device(std::shared_ptr<Device> card, std::string architecture, i64 max_shared_bytes);

/// Triton's interpreter, on the host's memory. It shows that kernels are right, and nothing of their speed.
std::shared_ptr<Device> triton_interpreter();

/// Whether TRITON_INTERPRET is set, as Triton reads it.
bool wants_triton_interpreter();

}  // namespace fw
