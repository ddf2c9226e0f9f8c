#pragma once

#include "chip/spec.h"
#include "fusewright/simulation.h"

namespace fw {

/// Throws ValueError unless the chip's links can join this many ranks.
void check_ranks(const ChipSpec& spec, i64 ranks);

}  // namespace fw
