#pragma once

#include <algorithm>
#include <vector>

#include "tile/step_limits.h"

// Which points a tile program visits, and in what order. Its interpreter and its check in the field both follow this.

namespace fw {

/// The coordinates from `first` up to `end`, which is not included.
struct Stretch {
  i64 first = 0;
  i64 end = 0;
};

/// One tile, cut off at the edges: a stretch for each axis of the nest, by id.
using Box = std::vector<Stretch>;

/// Moves a box to tile `number` of these axes, counted in row-major order.
inline void move_box(const TileProgram& program, const Axes& axes, i64 number, Box& box) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const i64 first = number % program.tile_count(*axis) * program.tile(*axis);
    box[axis->id] = {first, std::min(first + program.tile(*axis), axis->extent)};
    number /= program.tile_count(*axis);
  }
}

/// Where an axis is while no loop walks it.
inline Box first_box(const TileProgram& program) {
  Box box(program.nest.axes.size());
  move_box(program, program.nest.axes, 0, box);
  return box;
}

/// The steps of a loop that each block takes, in the order in which their states merge.
inline std::vector<Stretch> shares_of(const TileProgram& program, const Loop& loop, Stretch live) {
  const bool is_main = program.main_loop >= 0 && &loop == &program.loops[program.main_loop];
  const int split = is_main ? program.tiling.split : 1;
  const auto start = [&](int part) { return live.first + share(live.end - live.first, split, part); };
  std::vector<Stretch> shares;
  shares.reserve(split);
  for (int part = 0; part < split; ++part) shares.push_back({start(part), start(part + 1)});
  return shares;
}

/// The same where no step is skipped.
inline std::vector<Stretch> shares_of(const TileProgram& program, const Loop& loop) {
  return shares_of(program, loop, {0, program.tile_count(loop.axes)});
}

/// The steps of a loop that its limits leave at a box. `value_of` gives a limit's loaded part there.
template <class ValueOf>
Stretch live_steps(const TileProgram& program, const Loop& loop, const Box& box, const ValueOf& value_of) {
  Shape origins;
  for (const Stretch& side : box) origins.push_back(side.first);
  LiveSteps live{0, program.tile_count(loop.axes)};
  for (const StepLimit& limit : step_limits(program, loop)) {
    const i64 loaded = limit.loaded ? std::clamp(value_of(limit.loaded), -loaded_limit, loaded_limit) : 0;
    live.limit(limit.origins.evaluate(origins.data()) + loaded, limit.per_step);
  }
  return {live.first, live.last};
}

}  // namespace fw
