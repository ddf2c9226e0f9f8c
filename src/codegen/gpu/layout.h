#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tile/gpu_placement.h"

namespace fw::gpu {

/// What one bit of a register's or a thread's number adds to a coordinate within the tile. A bit without an axis
/// changes nothing, so both of its sides hold the same elements.
struct Bit {
  int axis = -1;
  i64 weight = 0;
  auto operator<=>(const Bit&) const = default;
};

using Bits = std::vector<Bit>;

/// Which thread holds each point of a tile, and in which register. Generated code names them `thread` and `r`.
struct Layout {
  Bits registers;
  /// Lanes first, then warps.
  Bits threads;
  /// Set for code that takes one point at a time. Its coordinates are the `variables`, by axis, and else 0.
  bool one_point = false;
  std::map<int, std::string> variables;
  auto operator<=>(const Layout&) const = default;

  [[nodiscard]] i64 register_count() const { return i64{1} << registers.size(); }
};

bool is_on(Bit bit, const Axes& axes);

Bits joined(std::initializer_list<Bits> parts);

/// The layout of a value that has only these axes.
Layout project(const Layout& layout, const Axes& axes);

/// That of this value, which also holds only one of each run of points along which it does not change.
Layout project(const TileProgram& program, const Layout& layout, const Expr& value);

/// How many registers in a row hold neighbours along an axis, from the first on. Neighbours are `run` points apart.
i64 run_length(const Layout& layout, Axis axis, i64 run = 1);

/// The bits from `low` up to, and without, `high` of an axis.
Bits bits_of(Axis axis, i64 low, i64 high);

/// Source for the sum of `weight(bit)` over the set bits of a variable.
std::string weighted_bits(const std::string& variable, const Bits& bits, const std::function<i64(Bit)>& weight);
/// The same over a layout's threads, registers and variables.
std::string weighted_position(const Layout& layout, const std::function<i64(Bit)>& weight);
/// The coordinate of a layout's point within the tile.
std::string local_coordinate(const Layout& layout, Axis axis);
/// The number of the register, in an array laid out by `held`, that has the point of register `r` of `layout`.
std::string register_for(const Layout& layout, const Bits& held);
/// A condition that holds for one of each set of threads that hold the same points; empty if all differ.
std::string is_owner(const Layout& layout);

/// What a bit adds to an offset in a shared tile, before the swizzle.
i64 offset_of(const SharedTile& tile, Bit bit);
/// The byte offset in a shared tile of a layout's point, before and after the swizzle.
std::string plain_offset(const SharedTile& tile, const Layout& layout);
std::string swizzled_offset(const SharedTile& tile, const Layout& layout);

struct BlockedRequest {
  Axes axes;
  /// Those of `axes` that are reduced.
  Axes over;
  /// The access to coalesce, if any.
  const Access* lead = nullptr;
  /// The neighbours along the lead's contiguous axis that a thread should hold, if the tile has enough for all.
  i64 vector = 1;
};

/// A layout in which neighbouring lanes touch neighbouring memory, and a state has a bounded, squarish share of the
/// registers.
Layout blocked_layout(const TileProgram& program, int threads, const BlockedRequest& request);

}  // namespace fw::gpu
