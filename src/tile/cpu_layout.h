#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "algebra/contraction.h"
#include "tile/cpu_mapping.h"
#include "tile/nest.h"

// What a CPU mapping implies, for the cost model and the code generator alike.

namespace fw {

/// The most terms that a register tile sums in a row, and the most such sums that it adds to a state in one step.
/// Together they bound the rounding error of a step.
constexpr int max_chain = 256;
constexpr int max_chains_per_step = 256;

/// The step of an index from one lane to the next, or nothing if it is uneven. `aligned` says that every vector starts
/// on a multiple of `lanes`, so that digits of the axis may be even too.
std::optional<i64> lane_stride(const Index& index, Axis axis, int lanes, bool aligned);

/// The one axis along which a load is contiguous, or -1. Vectors along it can be turned to lie along another.
int turnable_axis(const Node& load);
/// Whether the stores turn a tile with these sides, rather than read it a lane at a time.
constexpr bool is_worth_turning(i64 rows, i64 columns, int lanes) { return rows >= lanes && columns >= lanes; }

/// The parts that a contraction's sides and axes play in a register tile.
struct CpuProduct {
  Expr packed;
  Expr streamed;
  Axis column;
  Axis depth;
  /// The slab axis, or none.
  Axes slabs;
  /// The free axes of only the packed side.
  Axes rows;
  /// These are walked outside the register tile: free axes of both sides, of the streamed side, and reduced axes.
  Axes batch;
  Axes other_columns;
  Axes other_depths;
  /// Whether the streamed side reads no state that changes while the loops around this reduction run.
  bool reads_finished_states = true;
};

/// Nothing if `column` is not a free axis of only one side, if `depth` and `slabs` are not different reduced axes, or
/// if a side only divides, since multiplying by its reciprocal is not the same.
std::optional<CpuProduct> cpu_product(const Nest& nest, int reduction, const Contraction& contraction, Axis column,
                                      Axis depth, const Axes& slabs = {});

/// Whether the packed side is a state or a load of fp32 in which one stride leads to the next row, and one along the
/// depth. With lanes along the columns it then needs no packing.
bool can_stay_in_place(const Nest& nest, const CpuProduct& product);

/// Whether groups of rows end where the last tile does. If they do not, the last one reads on past it.
constexpr bool groups_end_with(i64 extent, i64 tile, int group_rows) {
  return extent % tile % std::min<i64>(group_rows, tile) == 0;
}

/// Whether a register tile multiplies the sums of each slab or chain by the scale of its codes, and not each code.
constexpr bool scales_sums(const RegisterTile& tile, i64 steps) { return !tile.keep_panel && 2 * tile.rows <= steps; }

/// The load that brings the most of the streamed side, and its bits for each element of that side.
struct Stream {
  Expr load;
  int bits = 0;
};

/// Nothing if that load does not run through memory along the lanes.
std::optional<Stream> stream_of(const CpuProduct& product, Axis vector_axis);

/// Whether the sums, the shorter side and one vector of the longer side fit.
constexpr bool fits_registers(int rows, int columns, int registers) {
  return rows >= 1 && columns >= 1 && (rows * columns) + (rows < columns ? rows : columns) + 1 <= registers;
}

}  // namespace fw
