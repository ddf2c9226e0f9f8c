#pragma once

#include <algorithm>
#include <span>

#include "chip/chip.h"
#include "tile/cpu_mapping.h"

// The register tiles that suit one tile of a contraction on a CPU, and what they cost.

namespace fw {

constexpr double cache_line_bytes = 64;
/// To bring a vector from beyond L2, when nothing has asked for it beforehand.
constexpr double far_miss_cycles = 30;

/// 0 while `bytes` fit the cache with room to spare, and 1 when they are far too many.
inline double overflow(double bytes, i64 cache_bytes) {
  return std::clamp((bytes / static_cast<double>(cache_bytes)) - 0.5, 0.0, 1.0);
}

struct ProductTile {
  i64 rows = 1;
  i64 columns = 1;
  i64 depth = 1;
  /// Whether lanes run along the depth, and not along the columns.
  bool along_depth = false;
  /// What the streamed side loads for one element, or 0 if that does not run along the lanes.
  double stream_bytes = 0;
  /// Whether the streamed side is a load that needs no conversion.
  bool is_plain_load = false;
  /// Whether it lies in scratch memory along the lanes.
  bool is_in_scratch = false;
  /// Whether it is loaded a lane at a time, from memory that is contiguous the other way.
  bool is_gathered = false;
  /// Whether its runs along the depth do not touch in memory.
  bool has_gaps = false;
  /// The steps of one slab, or 0 if the depth has none.
  i64 slab_steps = 0;
  /// Chains of a multiple of this many steps decode their codes in bundles.
  int parts = 1;
};

struct GroupShape {
  int rows = 1;
  int columns = 1;
};

std::span<const GroupShape> group_shapes(const Chip& chip);

/// Fits a shape to the tile, and adds the chain, buffering and prefetch that usually suit it. Leaves the axes unset.
RegisterTile usual_register_tile(const ProductTile& tile, GroupShape shape, const Chip& chip);

struct ProductCost {
  /// With the streamed side in L2.
  double cycles = 0;
  /// The time that the core stalls for memory, as a multiple of the time that memory is busy.
  double exposed = 0;
  double chains = 1;
  double packed_bytes = 0;
  double state_bytes = 0;
};

/// `streamed_cycles` compute the streamed side once by itself.
ProductCost register_tile_cost(const ProductTile& tile, const RegisterTile& registers, double streamed_cycles,
                               const Chip& chip);

}  // namespace fw
