#pragma once

#include <compare>
#include <set>
#include <string>

#include "chip/chip.h"

namespace fw::gpu {

/// One form of the warp-group product.
struct GroupProduct {
  i64 columns = 8;
  bool bfloat = false;
  bool transpose_a = false;
  bool transpose_b = false;
  bool a_in_registers = false;
  bool fp8 = false;
  /// Whether it replaces the sums instead of adding to them. Not with `a_in_registers`.
  bool replaces = false;
  auto operator<=>(const GroupProduct&) const = default;
};

/// The name of its wrapper.
std::string to_string(const GroupProduct& product);

/// The chip's instruction wrappers, with those of these products.
std::string prelude_for(const Chip& chip, const std::set<GroupProduct>& products);

}  // namespace fw::gpu
