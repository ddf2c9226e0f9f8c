#include "chip/gemm/core.h"

#include <algorithm>

#include "support/error.h"

namespace fw {
namespace {

constexpr i64 longest_step = 8192;
/// A systolic array takes its input rows in groups.
constexpr i64 sublanes = 8;

/// 1, 2, 3, 4, 6, 8, 12 and so on, and `most` itself, the largest first.
std::vector<i64> ladder(i64 most) {
  std::vector<i64> counts;
  for (i64 count = 1; count < most; count += std::max<i64>(std::bit_floor(static_cast<u64>(count)) / 2, 1)) {
    counts.push_back(count);
  }
  counts.push_back(most);
  std::ranges::reverse(counts);
  return counts;
}

GridShape inner_levels(i64 along_n, i64 along_m, i64 columns, i64 rows) {
  return {.thread_dims = {along_n, along_m, 1, 1}, .subthread_dims = {columns, rows, 1, 1}};
}

}  // namespace

CoreModel::CoreModel(const ChipSpec& spec, const Gemm& gemm, Tiler tiler)
    : spec_(spec), gemm_(gemm), tiler_(tiler), block_(spec.blocks[0]) {
  const double cycles = spec.hertz * (tiler == Tiler::Cim ? real(spec.cores_per_cluster) : 1);
  macs_per_second_ = spec.core_macs(gemm.precision) * spec.sustained(gemm.precision) * cycles;
  vector_ops_per_second_ = spec.vector_ops_per_cycle * cycles;
  feed_bytes_per_second_ =
      tiler == Tiler::Shared ? spec.l2.bytes_per_second / real(spec.cores_per_cluster) : spec.l1.bytes_per_second;
}

std::vector<GridShape> CoreModel::tiles() const {
  return tiler_ == Tiler::Tpu ? systolic_tiles() : tiler_ == Tiler::Cim ? stationary_tiles() : accumulator_tiles();
}

std::vector<GridShape> CoreModel::accumulator_tiles() const {
  std::vector<GridShape> shapes;
  for (const UnitShape& block : spec_.blocks) {
    for (const i64 along_m : ladder(std::min(block.count, ceil_div(gemm_.extent[AlongM], block.rows)))) {
      for (const i64 along_n : ladder(std::min(block.count / along_m, ceil_div(gemm_.extent[AlongN], block.columns)))) {
        shapes.push_back(inner_levels(along_n, along_m, block.columns, block.rows));
      }
    }
  }
  return shapes;
}

std::vector<GridShape> CoreModel::systolic_tiles() const {
  std::vector<GridShape> shapes;
  const i64 rows = std::min(round_up(gemm_.extent[AlongM], sublanes), round_up(block_.rows, sublanes));
  for (const i64 along_m : ladder(std::min<i64>(32, ceil_div(gemm_.extent[AlongM], rows)))) {
    for (const i64 along_n : ladder(std::min<i64>(32, ceil_div(gemm_.extent[AlongN], block_.columns)))) {
      shapes.push_back(inner_levels(along_n, along_m, block_.columns, rows));
    }
  }
  return shapes;
}

// Arrays side by side hold more columns. Those along M hold copies of the same weights, and share the input rows.
std::vector<GridShape> CoreModel::stationary_tiles() const {
  std::vector<GridShape> shapes;
  const i64 arrays = spec_.cores_per_cluster;
  for (const i64 along_n : ladder(std::min(arrays, ceil_div(gemm_.extent[AlongN], block_.columns)))) {
    for (const i64 copies : ladder(std::min(arrays / along_n, gemm_.extent[AlongM]))) {
      for (i64 rows = std::min<i64>(ceil_div(gemm_.extent[AlongM], copies), 256); rows >= 1; rows /= 2) {
        shapes.push_back(inner_levels(along_n, copies, block_.columns, rows));
      }
    }
  }
  return shapes;
}

i64 CoreModel::k_granule() const { return tiler_ == Tiler::Tpu || tiler_ == Tiler::Cim ? block_.rows : 32; }

std::array<double, 2> CoreModel::footprints(const GridShape& shape, i64 k_tile) const {
  const double m = real(shape.tile_m());
  const double n = real(shape.tile_n());
  const double a = m * real(k_tile) * gemm_.a_bytes;
  // A step need not start on a group's edge.
  const double scale_rows = gemm_.w_scales == Scales::Group ? (real(k_tile) / real(gemm_.group)) + 2 : 0;
  const double w = n * ((real(k_tile) * gemm_.w_bytes) + (scale_rows * scale_bytes));
  if (tiler_ == Tiler::Local) return {2 * (a + w), 0};
  if (tiler_ == Tiler::Tpu) return {(2 * (a + w)) + (m * n * (partial_bytes + gemm_.c_bytes)), 0};

  const Counts& cores = shape.block_dims;
  const double slices = real(cores[AlongB] * cores[AlongK]);
  const double c = product(cores) * m * n * (shape.split_k() > 1 ? partial_bytes : gemm_.c_bytes);
  const double shared_a = slices * real(cores[AlongM]) * a;
  // The arrays themselves hold a CIM chip's weights.
  if (tiler_ == Tiler::Cim) return {(2 * a) + (m * n * partial_bytes), 2 * (shared_a + c)};
  return {0, 2 * (shared_a + (slices * real(cores[AlongN]) * w) + c)};
}

i64 CoreModel::longest_k(const GridShape& shape) const {
  const std::array<double, 2> fixed = footprints(shape, 0);
  const std::array<double, 2> one = footprints(shape, k_granule());
  const double capacities[] = {spec_.l1.bytes, spec_.l2.bytes};
  double granules = real(ceil_div(longest_step, k_granule()));
  if (tiler_ == Tiler::Cim) granules = real(spec_.cores_per_cluster / (shape.thread_dims[0] * shape.thread_dims[1]));
  for (int i = 0; i < 2; ++i) {
    if (one[i] > 0) granules = std::min(granules, (capacities[i] - fixed[i]) / (one[i] - fixed[i]));
  }
  return granules < 1 ? 0 : static_cast<i64>(granules) * k_granule();
}

void CoreModel::check(const GridShape& shape) const {
  require(product(shape.grid_dims) <= real(clusters()) && product(shape.block_dims) <= real(cores_per_cluster()),
          "tiling: grid_dims {} and block_dims {} ask for more than the {} x {} that {} has", shape.grid_dims,
          shape.block_dims, clusters(), cores_per_cluster(), spec_.name);
  const i64 columns = shape.subthread_dims[AlongN];
  const double count = product(shape.thread_dims);
  if (tiler_ == Tiler::Local || tiler_ == Tiler::Shared) {
    const auto holds = [&](const UnitShape& block) {
      return block.columns == columns && block.rows == shape.subthread_dims[AlongM] && count <= real(block.count);
    };
    require(std::ranges::any_of(spec_.blocks, holds),
            "tiling: a core of {} cannot accumulate {} micro-tiles of {}; see the [tile] section of its file",
            spec_.name, count, shape.subthread_dims);
  } else {
    require(columns == block_.columns, "tiling: the arrays of {} have {} columns, not {}", spec_.name, block_.columns,
            columns);
    const double arrays = count * real(ceil_div(shape.k_tile, block_.rows));
    require(tiler_ == Tiler::Tpu || arrays <= real(spec_.cores_per_cluster),
            "tiling: a step's weights need {} arrays, and a cluster of {} has {}", arrays, spec_.name,
            spec_.cores_per_cluster);
  }
  const auto [l1, l2] = footprints(shape, shape.k_tile);
  require(l1 <= spec_.l1.bytes, "tiling: the buffers need {} bytes of L1, and {} has {}", l1, spec_.name,
          spec_.l1.bytes);
  require(l2 <= spec_.l2.bytes, "tiling: the buffers need {} bytes of L2, and {} has {}", l2, spec_.name,
          spec_.l2.bytes);
}

double CoreModel::matrix_seconds(const GridShape& shape, i64 m, i64 n, i64 k) const {
  if (tiler_ == Tiler::Local || tiler_ == Tiler::Shared) {
    return real(round_up(m, shape.subthread_dims[AlongM]) * round_up(n, shape.subthread_dims[AlongN])) * real(k) /
           macs_per_second_;
  }
  const i64 arrays = tiler_ == Tiler::Cim ? spec_.cores_per_cluster : block_.count;
  const double row_seconds = real(block_.rows * block_.columns * arrays) / macs_per_second_;
  if (tiler_ == Tiler::Cim) return real(ceil_div(m, shape.thread_dims[AlongM])) * row_seconds;

  // Each block of weights takes a pass of all the rows. The next block is shifted in meanwhile, a row a cycle. Spare
  // arrays share the rows. The first block's shift, and the skew across the array, are the fill and the drain.
  const i64 passes = ceil_div(k, block_.rows) * ceil_div(n, block_.columns);
  const i64 rows = round_up(ceil_div(m, std::max<i64>(arrays / passes, 1)), sublanes);
  const double pass_seconds = std::max(real(rows) * row_seconds, real(block_.rows) / spec_.hertz);
  return (real(ceil_div(passes, arrays)) * pass_seconds) + (real((2 * block_.rows) + block_.columns - 2) / spec_.hertz);
}

double CoreModel::feed_seconds(i64 m, i64 n, i64 k) const {
  // A CIM step reads no weights, but adds to its accumulators in the scratchpad.
  const double column_bytes = tiler_ == Tiler::Cim ? real(m) * 2 * partial_bytes : real(k) * gemm_.w_bytes;
  return ((real(m) * real(k) * gemm_.a_bytes) + (real(n) * column_bytes)) / feed_bytes_per_second_;
}

double CoreModel::feed_bytes_per_cycle(const GridShape& shape) const {
  const double macs = spec_.core_macs(gemm_.precision);
  if (tiler_ != Tiler::Cim) return macs * bytes_per_mac(gemm_, shape);
  return macs * real(spec_.cores_per_cluster) *
         ((gemm_.a_bytes / real(shape.tile_n())) + (2 * partial_bytes / real(shape.k_tile)));
}

double CoreModel::step_overhead() const {
  // One barrier follows the load, and one the compute.
  const double barriers = shares_tiles(tiler_) ? 2 * spec_.barrier_seconds : 0;
  return barriers + (tiler_ == Tiler::Shared ? 0 : spec_.l1.latency_seconds);
}

}  // namespace fw
