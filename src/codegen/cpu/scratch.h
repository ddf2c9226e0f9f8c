#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/code.h"
#include "tile/tile_program.h"

namespace fw::cpu {

/// The tile's size along an axis, without what lies past the extent.
inline i64 tile_length(const TileProgram& program, Axis axis) { return std::min(program.tile(axis), axis.extent); }
i64 tile_points(const TileProgram& program, const Axes& axes);

/// An array in a thread's scratch memory with an element for each point of a tile. Along its last axis it is
/// contiguous and padded to whole vectors.
struct ScratchTile {
  std::string name;
  /// Outermost first.
  Axes axes;
  std::vector<i64> strides;
  i64 pitch = 0;
  i64 size = 0;
  /// Whether it holds int64, and not fp32.
  bool is_integer = false;

  /// 0 for an axis that it lacks.
  [[nodiscard]] i64 stride(Axis axis) const;
  /// The address of the current point, as C++. Along the axes `at_start`, that of the tile's first point.
  [[nodiscard]] std::string address(const Axes& at_start = {}) const;
};

/// `pitch` is the padded length of the last axis.
ScratchTile lay_out(std::string name, const TileProgram& program, Axes axes, i64 pitch, int lanes);

/// A pitch of at least this length, at which rows do not crowd into a few sets of the cache.
constexpr i64 without_conflicts(i64 length) { return length >= 64 && length % 32 == 0 ? length + 16 : length; }

/// For a tile that may be walked across its rows: whole vectors along `last`, at a pitch without conflicts.
ScratchTile lay_out_along(std::string name, const TileProgram& program, Axes axes, Axis last, int lanes);

/// The axes, with `last` moved to the end if it is among them.
Axes with_last(Axes axes, std::optional<Axis> last);

/// Hands out a thread's scratch memory.
class Scratch {
 public:
  explicit Scratch(Code& declarations) : declarations_(declarations) {}

  /// Declares a pointer to `count` elements. Throws `Rejection` if the kernel would need too much.
  void declare(std::string_view type, int element_bytes, const std::string& name, i64 count);
  void declare(const ScratchTile& tile);
  [[nodiscard]] i64 bytes() const { return bytes_; }

 private:
  Code& declarations_;
  i64 bytes_ = 0;
};

}  // namespace fw::cpu
