#pragma once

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

/// The parts that a contraction's sides and axes play in a register tile.
struct CpuProduct {
  Expr packed;
  Expr streamed;
  Axis column;
  Axis depth;
  /// The free axes of only the packed side.
  Axes rows;
  /// These are walked outside the register tile: free axes of both sides, of the streamed side, and reduced axes.
  Axes batch;
  Axes other_columns;
  Axes other_depths;
};

/// Nothing if `column` is not a free axis of only one side, if `depth` is not reduced, or if a side only divides, since
/// multiplying by its reciprocal is not the same.
std::optional<CpuProduct> cpu_product(const Reduction& reduction, const Contraction& contraction, Axis column,
                                      Axis depth);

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
