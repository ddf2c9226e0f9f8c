#pragma once

#include <string_view>

#include "chip/chip.h"

namespace fw {

/// Whether a target is "triton", or that with a card's architecture, such as "triton:gfx1100".
inline bool is_triton(std::string_view target) { return target == "triton" || target.starts_with("triton:"); }

/// A typical card of such a target, with only what Triton can use of it. Kernels for plain "triton" fit any card.
/// Throws ValueError for an architecture that is neither NVIDIA's nor AMD's.
Chip triton_chip(std::string_view target);

/// For Triton's interpreter, which runs one block after another, and takes as long for a small tile as for a large one.
Chip triton_interpreter_chip();

}  // namespace fw
