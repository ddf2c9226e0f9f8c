#pragma once

#include <string>

#include "tile/plan.h"
#include "tile/tile_program.h"

// Text for people and for cache keys: it covers every field that decides what is computed, and nothing else.
// Buffers are b0, b1..., and states s0, s1...

namespace fw {

std::string to_string(const Nest& nest);
std::string to_string(const TileProgram& program);
std::string to_string(const Plan& plan);

}  // namespace fw
