#pragma once

#include <optional>
#include <vector>

#include "algebra/packed.h"
#include "tile/cpu_layout.h"

// How a CPU decodes codes that share a word, for the cost model and the code generator alike.

namespace fw {

/// Whether a node is a bit field, or a real that depends on nothing else. Such a node is computed as one.
bool is_code(const Expr& node);

/// A table whose value is `(code ^ flip) - bias`, with a small whole bias.
struct LinearCode {
  int flip = 0;
  int bias = 0;
};

std::optional<LinearCode> as_linear_code(const CodeTable& table);

/// Whether a node raises 2 to a small whole power, which only sets a float's exponent.
bool is_power_of_two(const Node& node);

/// Whether a value is a bit field less a zero point from memory that does not vary along `depth`.
bool subtracts_zero_point(const Expr& value, Axis depth);

/// If the fields of an aligned vector along `axis` fill adjacent words, the shift of each field of one word.
std::optional<std::vector<int>> shifts_along(const BitField& field, Axis axis, int lanes);

/// A register tile may take its streamed side a *bundle* at a time: one vector of words, of which each of several
/// steps, its *parts*, decodes the next four bits. With lanes along the depth, a lane then has adjacent points.
/// This is the most parts that the side allows: 1, 2 or 8.
int most_parts(const CpuProduct& product, Axis vector_axis, int lanes);

/// The parts of a bundle, where tiles, slabs and chains all have a multiple of `steps`.
constexpr int bundle_parts(int most, bool along_depth, i64 steps) {
  if (!along_depth) return steps % most == 0 ? most : 1;
  return most == 1 ? 1 : static_cast<int>(std::min<i64>(8, steps & -steps));
}

/// The product of those factors of the streamed side that do not vary along the depth. Null if there are none, or
/// unless the others are made of narrow codes, whose sums overflow no sooner for being scaled late.
Expr scale_of_codes(const CpuProduct& product);

}  // namespace fw
