#pragma once

#include <algorithm>

#include "chip/gemm/gemm.h"

// How a GEMM is dealt out, in terms that all tilers share. Its traffic is counted here in closed form, and steps.cpp
// walks the same cut step by step.

namespace fw {

/// A unit is what has buffers of its own: a core, a cluster that shares its tiles, or a block of a GPU kernel.
///
/// Along N, M and the batch, tiles go to the units in turn. Along K each unit takes one run of steps. A unit snakes
/// through its tiles, and turns round in K after each, so the slices that it loaded last are the next that it needs.
struct Cut {
  /// Of one step.
  Counts tile{1, 1, 1, 1};
  /// Only those that have work.
  Counts units{1, 1, 1, 1};
  bool column_major = false;
  i64 a_buffers = 2;
  i64 w_buffers = 2;

  /// The number of tiles, or along K of steps, in the whole problem.
  Counts tiles{1, 1, 1, 1};
  /// How many of them the first unit takes. None takes more.
  Counts turns{1, 1, 1, 1};

  /// Clips the tile and the units to the problem.
  Cut(const Gemm& gemm, const Counts& whole_tile, const Counts& all_units, bool goes_down_columns);

  [[nodiscard]] bool is_split() const { return units[AlongK] > 1; }
  /// The extent of one tile. The last may be short.
  [[nodiscard]] i64 extent(const Gemm& gemm, GemmAxis axis, i64 index) const {
    return std::min(tile[axis], gemm.extent[axis] - (index * tile[axis]));
  }
  /// That of the first unit's last tile.
  [[nodiscard]] i64 last_extent(const Gemm& gemm, GemmAxis axis) const {
    return extent(gemm, axis, (turns[axis] - 1) * (axis == AlongK ? 1 : units[axis]));
  }
};

inline double product(const Counts& counts) {
  return real(counts[0]) * real(counts[1]) * real(counts[2]) * real(counts[3]);
}
inline Counts times(const Counts& a, const Counts& b) { return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]}; }

/// In bytes, for all units together.
struct Traffic {
  double a = 0;
  /// With the group scales.
  double w = 0;
  /// The bias and the other scales.
  double extras = 0;
  double c = 0;
  /// Written once by a split, and read once to merge it.
  double partials = 0;

  /// One reading of each whole operand.
  double a_once = 0;
  double w_once = 0;

  [[nodiscard]] double total() const { return a + w + extras + c + (2 * partials); }
};

Traffic traffic_of(const Gemm& gemm, const Cut& cut);

}  // namespace fw
