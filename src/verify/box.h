#pragma once

#include <algorithm>
#include <vector>

#include "tile/tile_program.h"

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
inline std::vector<Stretch> shares_of(const TileProgram& program, const Loop& loop) {
  const bool is_main = program.main_loop >= 0 && &loop == &program.loops[program.main_loop];
  const int split = is_main ? program.tiling.split : 1;
  const i64 steps = program.tile_count(loop.axes);
  std::vector<Stretch> shares;
  shares.reserve(split);
  for (int part = 0; part < split; ++part) shares.push_back({share(steps, split, part), share(steps, split, part + 1)});
  return shares;
}

}  // namespace fw
