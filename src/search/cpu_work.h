#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "tile/cpu_stages.h"

// The work in a nest, counted once in a form that the CPU's cost model can scale to any tiling quickly.
// Cycles are those of a core that issues two vector multiply-adds and two vector loads in each.

namespace fw {

/// A set of a nest's axes, by id.
using AxisBits = u64;

constexpr AxisBits axis_bit(int id) { return id < 0 ? 0 : AxisBits{1} << static_cast<unsigned>(id); }
AxisBits axis_bits(const Axes& axes);

template <class Visit>
void each_axis(AxisBits axes, const Visit& visit) {
  for (; axes != 0; axes &= axes - 1) visit(std::countr_zero(axes));
}

/// The cycles for one vector of some expressions, by the axes that each part depends on.
struct Arithmetic {
  struct Part {
    AxisBits axes = 0;
    double cycles = 0;
    /// These cycles count only when the lanes run along this axis.
    int vector_axis = -1;
    /// Or only when that state is not contiguous along the lanes.
    int state = -1;
    /// For a load that goes lane by lane, the axis along which it could be loaded and then turned.
    int turnable_axis = -1;
  };
  std::vector<Part> parts;
};

/// A load or a store.
struct CpuAccess {
  struct Step {
    int axis;
    i64 stride;
  };
  AxisBits axes = 0;
  double element_bytes = 4;
  /// Less than `element_bytes` where points share elements.
  double point_bytes = 4;
  /// Of the whole nest.
  double bytes = 0;
  /// Its axes, the shortest stride first.
  std::vector<Step> steps;
  /// No earlier access brings the same data.
  bool first = true;
  /// How often a new line passes between memory and the caches. One that is written is read first.
  double crossings = 1;
};

/// One way to lay a contraction on a register tile.
struct ProductWork {
  int column = 0;
  int depth = 0;
  int slabs = -1;
  bool along_depth = false;
  AxisBits rows = 0;
  AxisBits batch = 0;
  AxisBits other_columns = 0;
  AxisBits other_depths = 0;
  Arithmetic packed;
  Arithmetic streamed;
  AxisBits streamed_axes = 0;
  bool reads_finished_states = false;
  /// If the packed side can be read in place, the bytes that one step along the depth or the rows passes, whichever is
  /// more.
  std::optional<double> in_place_pitch;
  int most_parts = 1;
  /// The state that the streamed side is, or -1.
  int streamed_state = -1;
  /// What the streamed side loads for one element, if it can be prefetched.
  double stream_bytes = 0;
  /// And the bytes from one of its columns to the next.
  double column_bytes = 0;
  /// Whether the streamed side is a load that needs no conversion.
  bool is_plain_load = false;
  bool is_gathered = false;

  [[nodiscard]] int vector_axis() const { return along_depth ? depth : column; }
};

struct PassWork {
  AxisBits axes = 0;
  AxisBits over = 0;
  Arithmetic arithmetic;
  std::vector<CpuAccess> accesses;
  std::vector<ProductWork> products;
  /// Of a running sum's scale and shift.
  Arithmetic repair;
};

struct NestWork {
  std::vector<PassWork> reductions;
  std::vector<PassWork> stages;
  /// Only their axes and their arithmetic, which `stores` leaves out.
  std::vector<PassWork> reused_by_stores;
  PassWork stores;
};

NestWork count_work(const StagedNest& staged, int lanes);

}  // namespace fw
