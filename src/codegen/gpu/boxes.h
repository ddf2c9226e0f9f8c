#pragma once

// How the copy engine sees the staged tiles: as boxes of tensor maps.

#include "codegen/gpu/emitter.h"
#include "support/kernel_source.h"

namespace fw::gpu {

/// Source for one copy of this block.
struct Box {
  std::string condition;
  std::string coordinates;
  /// In the tile.
  std::string offset;
  /// What arrives, from all the blocks that share it.
  std::string bytes;
};

struct TileCopy {
  const StagedTile* staged = nullptr;
  /// Source for the address of its tensor map.
  std::string map;
  std::vector<Box> boxes;
};

/// Those that the kernel takes: one for each staged tile, and then one for each shorter box at the end of the grid.
std::vector<TensorMapLayout> tensor_maps(const Emitter& emitter);

/// What fills one stage of a ring, at the emitter's origins.
std::vector<TileCopy> copies_of(const Emitter& emitter, int ring);

}  // namespace fw::gpu
