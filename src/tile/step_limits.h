#pragma once

#include <vector>

#include "tile/tile_program.h"

// The steps that masks let a loop skip. A loop runs the steps [first, last) that meet all its limits, which may be
// none, and a split shares out that range: part `p` starts at `first + share(last - first, split, p)`. Skipping changes
// no result, so a generator is free not to.

namespace fw {

/// Step `s` of a loop changes no state unless `origins + loaded + per_step * s >= 0`.
struct StepLimit {
  /// Affine. Each axis stands for the first coordinate of its current tile.
  Index origins;
  /// Null, or an integer from memory that is the same all over the block's current tiles and all through the loop. It
  /// may be any int64, so clamp it to within `loaded_limit` of 0 first.
  Expr loaded;
  /// Never 0. A negative one limits the last step, and a positive one the first.
  i64 per_step = 0;
};

constexpr i64 loaded_limit = i64{1} << 60;

/// Empty unless the loop has exactly one axis.
std::vector<StepLimit> step_limits(const TileProgram& program, const Loop& loop);

/// Steps [first, last), with `first <= last`.
struct LiveSteps {
  i64 first = 0;
  i64 last = 0;

  /// Keeps those that meet a limit, given the value of its `origins + loaded`.
  void limit(i64 at_step_0, i64 per_step);
};

/// About what share of a loop's steps the blocks run, for cost models. Limits that depend on memory count as none.
double live_share(const TileProgram& program, const Loop& loop);

}  // namespace fw
