#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tile/nest_facts.h"
#include "tile/schedule.h"

// How each reduction of a tile program is written in Triton. The cost model and the printer both read it, so they
// cannot disagree.

namespace fw::triton {

/// What `tl.dot` needs of its depth, and what every card's matrix units need of each side.
constexpr i64 min_dot_side = 16;

/// A tile's size in Triton, whose tensors have powers of two.
inline i64 width_of(const TileProgram& program, Axis axis) {
  return axis.extent == 1 ? 1 : ceil_pow2(program.tile(axis));
}

i64 width_of(const TileProgram& program, const Axes& axes);

/// Those of the axes that are wider than 1, from the outermost in the access's memory to the innermost.
Axes wide_axes(const TileProgram& program, const Axes& axes, const Access* access);

struct DotSide {
  Expr value;
  const Work* work = nullptr;
  /// Its wide free axes, which share one dimension.
  Axes axes;
  /// Whether it is computed from a state that spans the depth, and so starts in registers.
  bool is_chained = false;
};

struct Dot {
  DotSide rows;
  DotSide columns;
  Axes depth;
  /// Of both operands: float32, or a 16-bit type.
  DType dtype = DType::Float32;
  /// Whether the step must wait for it. Triton lets a warp-group product run on into the next step, but gives a load
  /// the spare buffer that this needs only if nothing else takes that load. So the next copy would overwrite an
  /// operand.
  bool ends_in_its_step = false;
};

struct Use {
  std::optional<Dot> dot;
  /// For a contraction that is no dot: why.
  std::string_view reason;
  /// Each point of the tile keeps its own partial state until the loop ends, so that no step waits for other threads.
  bool is_deferred = false;
};

/// One for each reduction. `has_tall_products` says that the matrix instructions want 64 rows.
std::vector<Use> place(const TileProgram& program, const NestFacts& facts, int threads, bool has_tall_products);

}  // namespace fw::triton
