#pragma once

#include <vector>

#include "tile/nest.h"

namespace fw {

struct Tiling {
  /// The tile's size along each axis of the nest, by id. It may exceed the extent, and need not divide it.
  std::vector<i64> tiles;
  /// The number of blocks that share the steps of the main loop.
  int split = 1;
  bool operator==(const Tiling&) const = default;
};

/// Computes some reductions together, a tile at a time.
struct Loop {
  /// The reduced axes that take more than one tile, outermost first. With none, the loop has one step.
  Axes axes;
  /// Run from their start at each step, before the updates. They compute the states that depend on `axes`.
  std::vector<Loop> inner;
  /// The reductions that start before the first step, take one tile of terms at each, and are finished after the last.
  /// They are in order of id, and none uses another of them but its leaders. A step repairs each one that runs with
  /// its leaders and then merges in its terms, before it turns to the next. Inner loops use no leader.
  std::vector<int> reductions;
};

/// A nest cut into tiles. The grid has a block for each tile of the output axes. A block runs `loops` in order, and
/// then stores its tile of each output.
///
/// Edges have one rule on every target: a point past the extent of any axis is outside the program. Its terms are the
/// monoid's identity, it is not stored, and whatever was loaded or computed there has no effect.
///
/// With a split, `split` blocks stand for each one. All run the loops before the main one, and each takes its
/// `share` of the main loop's steps. The first merges the others' states into its own, in order, and goes on alone.
/// To merge two partial states of a sum that runs with its leaders, each is repaired, with its own states as `Earlier`
/// and the merged leaders as `State`, and the two are added.
struct TileProgram {
  Nest nest;
  Tiling tiling;
  std::vector<Loop> loops;
  /// The position in `loops` of the one that reads the most, or -1 if there is none.
  int main_loop = -1;

  /// What placing a reduction needs to know of it. No tiling changes these, so `retile` finds them once.
  struct Needs {
    /// A bit for each reduction that it uses, directly or not.
    u64 reductions = 0;
    /// Those that it uses directly, its leaders among them, and all that it needs finished even if it runs with those.
    u64 direct = 0;
    u64 leaders = 0;
    u64 finished = 0;
    double bytes_read = 0;
  };
  std::vector<Needs> needs;
  /// A bit for each reduction that shares a loop with its leaders.
  u64 running = 0;

  /// Whether a reduction must be repaired at each step. It shares its loop with all of its leaders or with none.
  [[nodiscard]] bool runs_with_leaders(int id) const { return ((running >> static_cast<unsigned>(id)) & 1U) != 0; }
  [[nodiscard]] i64 tile(Axis axis) const { return tiling.tiles[axis.id]; }
  [[nodiscard]] i64 tile_count(Axis axis) const { return ceil_div(axis.extent, tile(axis)); }
  [[nodiscard]] bool is_ragged(Axis axis) const { return axis.extent % tile(axis) != 0; }
  /// The number of points in one tile of these axes.
  [[nodiscard]] i64 tile_volume(const Axes& axes) const;
  /// The number of tiles of these axes: the steps of a loop, or the blocks of the grid before the split.
  [[nodiscard]] i64 tile_count(const Axes& axes) const;
};

/// The first of the steps that part `part` of a split loop takes. Its last is just before the next part's first.
constexpr i64 share(i64 steps, int split, int part) { return steps * part / split; }

/// Places each reduction in the outermost loop that can hold it, and lets those that walk the same axes share a loop.
/// Throws `Rejection` if the tiling is not legal for the nest.
TileProgram tile_program(Nest nest, Tiling tiling);

/// The same without the copy of the nest, for cost models that try many tilings. Returns false for an illegal one.
bool retile(TileProgram& program, const Tiling& tiling);

}  // namespace fw
