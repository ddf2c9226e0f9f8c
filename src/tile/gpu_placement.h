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
  /// The points along each axis that share an element.
  i64 inner_run = 1;
  i64 outer_run = 1;

  static SharedTile of(const TileProgram& program, Axis inner, std::optional<Axis> outer, int element_bytes) {
    return {inner, outer, padded_tile(program, inner), padded_tile(program, outer), element_bytes};
  }

  [[nodiscard]] i64 bytes() const { return rows * row_elements * element_bytes; }
  [[nodiscard]] bool swizzled() const { return rows >= 8 && row_elements * element_bytes >= 32; }
  [[nodiscard]] i64 span_elements() const {
    return std::min<i64>(row_elements, swizzled() ? 128 / element_bytes : 256);
  }
  [[nodiscard]] i64 span_bytes() const { return span_elements() * element_bytes; }
};

/// The most rows that the copy engine moves at once.
constexpr i64 max_box_rows = 256;

/// The stages through which the tiles of a loop arrive, with those of the one-step loops in it. The main loop may have
/// one, and with the copy engine, so may each loop inside it.
struct Ring {
  const Loop* loop = nullptr;
  int stages = 1;
  i64 stage_bytes = 0;
  /// In shared memory.
  i64 offset = 0;
  /// Whether a step's warp-group products are waited for only in the next step, which keeps the units busy.
  bool overlaps_steps = false;
};

/// A load that arrives through a ring.
struct StagedTile {
  /// A position in `NestFacts::loads`.
  int load = 0;
  int ring = 0;
  SharedTile tile;
  i64 offset_in_stage = 0;
  /// No other block copies the same elements.
  bool exclusive = false;
  /// The blocks that each copy a share of its rows for all.
  int sharers = 1;
  /// The part of the tile that the copy engine fills. The padding holds anything.
  i64 copied_rows = 1;
  i64 copied_elements = 1;
  /// Above 0 where the grid's last tile has only so many rows, and a box of its own. The copy engine takes several
  /// times as long over a row that is not there.
  i64 last_rows = 0;
  /// Whether one box has all the spans, as a dimension of its own. Each box costs about as much as a hundred rows.
  bool is_one_box = false;
  /// A row of fewer than 16 bytes is copied with its neighbours, from the last multiple of 16 on.
  bool widened = false;
  /// Set for a load that is only used as `select(guard, load, 0)`, where the guard fails on few steps. On those, the
  /// threads write the zeros into the ring.
  Expr guard;

  [[nodiscard]] i64 spans() const { return copied_elements / tile.span_elements(); }
  [[nodiscard]] i64 copied_bytes() const { return copied_rows * copied_elements * tile.element_bytes; }
};

/// The widest warp-group instruction.
constexpr i64 max_group_columns = 256;

/// How an operand reaches the matrix unit.
enum class Feed : std::uint8_t {
  /// The threads compute it and write it to shared memory, at each step.
  Written,
  /// The same, once, before the loops around it.
  WrittenOnce,
  /// It is read where it lies in a ring.
  Ring,
  /// Each thread computes its own fragments.
  Registers,
};

struct MatrixOperand {
  Expr value;
  const Work* work = nullptr;
  /// Its free axis, unless the tile has just one row.
  std::optional<Axis> axis;
  SharedTile tile;
  Feed feed = Feed::Written;
  /// For one in a ring: a position in `GpuPlacement::staged`.
  int staged = -1;
};

/// An operand as a product, of which `scale` stays the same over each `group` of the terms that a warp takes.
struct ScaledCodes {
  Expr codes;
  Expr scale;
  i64 group = 0;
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
  /// Above 0 where `a` is decoded from words of this many points. Each lane then takes whole words, and the depth of
  /// both operands is in the order that suits them.
  int word_points = 0;
  /// Set where it is cheaper to scale a group's sums than its codes.
  std::optional<ScaledCodes> scaled;
  /// Both operands are FP8 and stay so, which doubles an instruction's depth.
  bool is_fp8 = false;

  [[nodiscard]] i64 instruction_depth() const { return is_fp8 ? 32 : 16; }
};

/// How many times a single warp repeats its instruction along `a`, leaving out those that hold only padding.
inline i64 live_row_repeats(const TileProgram& program, const MatrixUse& use) {
  return ceil_div(use.a.axis ? program.tile(*use.a.axis) : 1, 16LL * use.a_warps);
}

/// How much of the depth one lane decodes in a row: up to four words. An instruction mixes those of four lanes.
inline i64 decoded_stretch(const TileProgram& program, const MatrixUse& use) {
  return std::min<i64>(4LL * use.word_points, padded_tile(program, use.depth) / use.depth_warps / 4);
}

/// Where a reduction runs.
struct Site {
  const Loop* loop = nullptr;
  /// The axes of that loop and of those around it.
  Axes walked;
  /// A bit for each ring that is open there. None for a reduction that several loops compute.
  unsigned rings = 0;
  bool repeated = false;
  /// Running sums of its loop read it, so it is merged over the whole block at each step.
  bool leads = false;
  /// For a reduction on vector units: the product in whose accumulators' layout it runs, or -1.
  int follows = -1;
};

/// It points into the program and the facts that it was made from.
struct GpuPlacement {
  /// Why the mapping cannot be used, or empty.
  std::string_view refusal;
  /// The threads that compute, and those that only drive the copy engine.
  int threads = 0;
  int producer_threads = 0;
  /// Whether the producers, then a whole warp group, hand most of their registers to the others.
  bool lends_registers = false;
  /// The output axes that take several tiles, from the slowest to the fastest.
  Axes grid;
  std::vector<Ring> rings;
  std::vector<StagedTile> staged;
  /// All the rings, which start shared memory, and what one more stage would add to them.
  i64 ring_bytes = 0;
  i64 stage_bytes = 0;
  // One for each reduction.
  std::vector<Site> sites;
  std::vector<MatrixUse> uses;
  /// Whether the states of a split land in the ring, which costs a barrier and saves their space.
  bool merges_in_ring = false;
  /// The axis along which the blocks of a split share out the merge, and how many of them do: a power of two.
  std::optional<Axis> scatter_axis;
  int mergers = 1;
  // Estimates, for one thread and for one block.
  int state_registers = 0;
  int registers = 0;
  i64 shared_bytes = 0;
  i64 merge_bytes = 0;

  /// The position in `staged` of a load that is in one of these rings, or -1.
  [[nodiscard]] int find_staged(int load, unsigned open_rings = ~0U) const;
  /// The loop's position in `rings`, or -1.
  [[nodiscard]] int ring_of(const Loop& loop) const;
  [[nodiscard]] bool overlaps_steps(const Loop& loop) const {
    return ring_of(loop) >= 0 && rings[ring_of(loop)].overlaps_steps;
  }
  /// Whether a product of the loop takes another's result from registers.
  [[nodiscard]] bool chains_products(const Loop& loop) const;
};

/// The registers of a thread of each role, where producers lend theirs.
constexpr int lender_registers = 40;
constexpr int borrower_registers = 232;

/// A warp's matrix instruction has 16 rows, and leaves four sums in each lane.
constexpr i64 instruction_columns(int lanes) { return lanes / 4; }

/// The most elements of a state that a thread keeps when no matrix unit fixes its layout.
constexpr i64 max_vector_state = 64;

/// Finds the one axis of these whose tile is wider than 1, if any. False if there are several.
bool find_wide(const TileProgram& program, const Axes& axes, std::optional<Axis>& wide);

/// Whether the main loop's steps depend on memory, so that they are known only once the previous kernel has ended.
bool reads_its_limits(const TileProgram& program);

GpuPlacement place_on_gpu(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes);

}  // namespace fw
