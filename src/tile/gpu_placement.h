#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tile/nest_facts.h"
#include "tile/schedule.h"

// What follows from a GPU mapping: which tiles pass through shared memory, and which unit runs each contraction. The
// cost model and the code generator both read it, so they cannot disagree.

namespace fw {

/// The size that a tile has in registers and shared memory.
inline i64 padded_tile(const TileProgram& program, Axis axis) { return ceil_pow2(program.tile(axis)); }

inline i64 padded_tile(const TileProgram& program, const std::optional<Axis>& axis) {
  return axis ? padded_tile(program, *axis) : 1;
}

inline i64 padded_volume(const TileProgram& program, const Axes& axes) {
  i64 points = 1;
  for (const Axis axis : axes) points *= padded_tile(program, axis);
  return points;
}

/// What a tile that is no power of two must be a multiple of, to keep every access as aligned as it was.
i64 tile_granule(const Nest& nest);

/// A tile of at most two dimensions in shared memory. Its rows are cut into spans, and it is stored as
/// [span of the row][row][element]. In a swizzled tile, the row's low bits are XORed into the number of each 16-byte
/// piece, so that a column of pieces lies in different banks. The copy engine and the matrix units know this layout.
struct SharedTile {
  Axis inner;
  std::optional<Axis> outer;
  i64 row_elements = 1;
  i64 rows = 1;
  int element_bytes = 2;

  [[nodiscard]] i64 bytes() const { return rows * row_elements * element_bytes; }
  [[nodiscard]] bool swizzled() const { return rows >= 8 && row_elements * element_bytes >= 32; }
  [[nodiscard]] i64 span_elements() const {
    return std::min<i64>(row_elements, swizzled() ? 128 / element_bytes : 256);
  }
  [[nodiscard]] i64 span_bytes() const { return span_elements() * element_bytes; }
};

/// The most rows that the copy engine moves at once.
constexpr i64 max_box_rows = 256;

/// A load of the main loop that arrives through the ring.
struct StagedTile {
  /// A position in `NestFacts::loads`.
  int load = 0;
  SharedTile tile;
  i64 offset_in_stage = 0;
  /// No other block copies the same elements.
  bool exclusive = false;
  /// The part of the tile that the copy engine fills. The padding holds anything.
  i64 copied_rows = 1;
  i64 copied_elements = 1;

  [[nodiscard]] i64 copied_bytes() const { return copied_rows * copied_elements * tile.element_bytes; }
};

/// The widest warp-group instruction.
constexpr i64 max_group_columns = 256;

struct MatrixOperand {
  Expr value;
  /// Its free axis, unless the tile has just one row.
  std::optional<Axis> axis;
  SharedTile tile;
  /// A position in `GpuPlacement::staged`, or -1 for an operand that the threads compute and write.
  int staged = -1;
};

struct MatrixUse {
  MatrixUnit unit = MatrixUnit::None;
  /// For a contraction that has no unit: why.
  std::string_view reason;
  /// `a` takes the instruction's wide side.
  MatrixOperand a;
  MatrixOperand b;
  Axis depth;
  /// How many ways the warps divide each dimension. Warps beyond their product repeat the others' work.
  int a_warps = 1;
  int b_warps = 1;
  int depth_warps = 1;
  /// The columns of `b` that a warp multiplies. Warp groups leave out padding where they can.
  i64 columns = 8;
};

struct GpuPlacement {
  /// Why the mapping cannot be used, or empty.
  std::string_view refusal;
  /// The threads that compute.
  int threads = 0;
  std::vector<StagedTile> staged;
  i64 stage_bytes = 0;
  /// One for each reduction.
  std::vector<MatrixUse> uses;
  /// Whether the states of a split land in the first block's ring, which costs a barrier and saves their space.
  bool merges_in_ring = false;
  /// Whether a step's warp-group products are waited for only in the next step, which keeps the units busy.
  bool overlaps_steps = false;
  // Estimates, for one thread and for one block.
  int state_registers = 0;
  int registers = 0;
  i64 shared_bytes = 0;
  i64 merge_bytes = 0;

  /// The position in `staged` of a load, or -1.
  [[nodiscard]] int find_staged(int load) const;
};

/// The most elements of a state that a thread keeps when no matrix unit fixes its layout.
constexpr i64 max_vector_state = 64;

GpuPlacement place_on_gpu(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes);

}  // namespace fw
