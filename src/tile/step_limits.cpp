#include "tile/step_limits.h"

#include <algorithm>

namespace fw {
namespace {

constexpr int sampled_blocks = 8;

bool is_uniform(const TileProgram& program, const Expr& loaded) {
  return !loaded || std::ranges::all_of(loaded->axes, [&](Axis axis) { return program.tile(axis) == 1; });
}

/// A step is live if the bound holds at the corner of its tile where the index is largest.
StepLimit limit_of(const TileProgram& program, const Bound& bound, Axis walked) {
  StepLimit limit{.origins = bound.index.constant(), .loaded = bound.loaded};
  for (const auto& [atom, coefficient] : bound.index.terms()) {
    const i64 tile = std::min(program.tile(atom.axis), atom.axis.extent);
    limit.origins = limit.origins + (std::max<i64>(coefficient, 0) * (tile - 1));
    if (atom.axis == walked) {
      limit.per_step = coefficient * tile;
    } else if (tile < atom.axis.extent) {
      limit.origins = limit.origins + (Index(atom.axis) * coefficient);
    }
  }
  return limit;
}

}  // namespace

std::vector<StepLimit> step_limits(const TileProgram& program, const Loop& loop) {
  std::vector<StepLimit> limits;
  if (loop.axes.size() != 1 || loop.reductions.empty()) return limits;
  const std::vector<Reduction>& reductions = program.nest.reductions;
  for (const Bound& bound : reductions[loop.reductions[0]].support) {
    const auto has_it = [&](int id) { return std::ranges::count(reductions[id].support, bound) != 0; };
    if (bound.index.stride(loop.axes[0]) == 0 || !is_uniform(program, bound.loaded)) continue;
    if (std::ranges::all_of(loop.reductions, has_it)) limits.push_back(limit_of(program, bound, loop.axes[0]));
  }
  return limits;
}

void LiveSteps::limit(i64 at_step_0, i64 per_step) {
  if (per_step > 0) {
    first = std::clamp(at_step_0 >= 0 ? 0 : ceil_div(-at_step_0, per_step), first, last);
  } else {
    last = std::clamp(at_step_0 < 0 ? 0 : (at_step_0 / -per_step) + 1, first, last);
  }
}

double live_share(const TileProgram& program, const Loop& loop) {
  std::vector<StepLimit> limits = step_limits(program, loop);
  std::erase_if(limits, [](const StepLimit& limit) { return limit.loaded != nullptr; });
  if (limits.empty()) return 1;
  const i64 steps = program.tile_count(loop.axes);
  i64 live = 0;
  // Blocks evenly spaced along the grid's diagonal.
  for (i64 sample = 0; sample < sampled_blocks; ++sample) {
    LiveSteps range{0, steps};
    for (const StepLimit& limit : limits) {
      i64 at_step_0 = limit.origins.constant();
      for (const auto& [atom, coefficient] : limit.origins.terms()) {
        const i64 tile = program.tile_count(atom.axis) * ((2 * sample) + 1) / (2 * i64{sampled_blocks});
        at_step_0 += coefficient * tile * program.tile(atom.axis);
      }
      range.limit(at_step_0, limit.per_step);
    }
    live += range.last - range.first;
  }
  return static_cast<double>(std::max<i64>(live, 1)) / static_cast<double>(steps * sampled_blocks);
}

}  // namespace fw
