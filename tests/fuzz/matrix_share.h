#pragma once

#include <string>
#include <vector>

#include "chip/chip.h"
#include "fuzz/recipe.h"

namespace fw::fuzz {

/// For a recipe whose matmuls are all 16-bit, and one of them with N and K of 64 or more: the unit of each contraction
/// of that size in the model's first choice. A large matmul that leaves no such contraction counts as a miss.
/// Empty for any other recipe. Compiles nothing.
std::vector<std::string> units_of_large_contractions(Recipe recipe, const Chip& chip);

inline bool is_matrix_unit(const std::string& unit) { return unit == "wgmma" || unit.starts_with("mma"); }

}  // namespace fw::fuzz
