// The tilings of a scratchpad chip, searched by branch and bound.

#include <algorithm>
#include <cmath>
#include <set>

#include "chip/gemm/buffered_cost.h"

namespace fw {
namespace {

/// Every way to write `count` as a product along the four axes, with at most `batch` along the batch.
std::vector<Counts> factorisations(i64 count, i64 batch) {
  std::vector<i64> divisors;
  for (i64 d = 1; d <= count; ++d) {
    if (count % d == 0) divisors.push_back(d);
  }
  std::vector<Counts> all;
  for (const i64 k : divisors) {
    for (const i64 b : divisors) {
      for (const i64 m : divisors) {
        if (b <= batch && count % (k * b * m) == 0) all.push_back({count / (k * b * m), m, b, k});
      }
    }
  }
  return all;
}

/// The two outer levels of a tiling, with a time that no tile can beat on them.
struct Spread {
  Counts grid;
  Counts block;
  double least_seconds = 0;
};

/// The least that some tilings ask of the chip. Each array is along N and M.
struct Floor {
  /// The splits of K: all of them, and those that go through memory.
  double splits = 1;
  double memory_splits = 1;
  /// What the first core covers, and in how many tiles.
  std::array<double, 2> covered{};
  std::array<double, 2> turns{1, 1};
  double batches = 1;
  double steps_of_tile = 1;
  /// How often the operand that lacks this axis is read from memory.
  std::array<double, 2> reads{};
};

class BufferedSearch {
 public:
  BufferedSearch(const ChipSpec& spec, const Gemm& gemm, Tiler tiler)
      : spec_(spec), gemm_(gemm), tiler_(tiler), model_(spec, gemm, tiler), core_(model_.core()) {}

  void search(Ranking& ranking) const {
    const std::vector<GridShape> tiles = core_.tiles();
    for (const Spread& spread : spreads(tiles)) {
      if (spread.least_seconds > ranking.cutoff()) break;
      for (GridShape shape : tiles) {
        shape.grid_dims = spread.grid;
        shape.block_dims = spread.block;
        search_steps(shape, ranking);
      }
    }
  }

 private:
  [[nodiscard]] Floor floor_of(const Counts& grid, const Counts& block) const {
    return {.splits = real(grid[AlongK] * block[AlongK]),
            .memory_splits = real(grid[AlongK] * (shares_tiles(tiler_) ? 1 : block[AlongK])),
            .batches = std::ceil(gemm_.size(AlongB) / real(grid[AlongB] * block[AlongB]))};
  }

  [[nodiscard]] double least_seconds(const Floor& floor) const {
    const auto [n, m] = floor.covered;
    const double depth = floor.batches * gemm_.size(AlongK) / floor.splits;
    const double a_bytes = m * gemm_.a_bytes * floor.turns[AlongN];
    const double w_bytes = tiler_ == Tiler::Cim ? 0 : n * gemm_.w_bytes * floor.turns[AlongM];
    const double steps = floor.batches * floor.turns[AlongN] * floor.turns[AlongM] * floor.steps_of_tile;
    const double core =
        (steps * core_.step_overhead()) +
        depth * std::max(m * n / core_.macs_per_second(), (a_bytes + w_bytes) / core_.feed_bytes_per_second());
    const double operands = (gemm_.size(AlongM) * gemm_.a_bytes * floor.reads[AlongN]) +
                            (gemm_.size(AlongN) * gemm_.w_bytes * floor.reads[AlongM]);
    const double results =
        gemm_.outputs() * (floor.memory_splits > 1 ? floor.memory_splits * partial_bytes : gemm_.c_bytes);
    const double memory = ((gemm_.size(AlongB) * gemm_.size(AlongK) * operands) + results) / spec_.memory_rate();
    const double latency = spec_.memory.latency_seconds;
    const double merge = floor.memory_splits > 1 ? (2 * latency) + (results / spec_.memory_rate()) : 0;
    return spec_.launch_seconds + latency + merge + std::max({core, memory, ((steps - 1) * latency + core) / 2});
  }

  /// The most promising first.
  [[nodiscard]] std::vector<Spread> spreads(const std::vector<GridShape>& tiles) const {
    const std::array<double, 2> largest = {real(std::ranges::max(tiles, {}, &GridShape::tile_n).tile_n()),
                                           real(std::ranges::max(tiles, {}, &GridShape::tile_m).tile_m())};
    const std::vector<Counts> blocks = factorisations(core_.cores_per_cluster(), gemm_.extent[AlongB]);
    std::vector<Spread> all;
    std::set<Counts> seen;
    for (const Counts& grid : factorisations(core_.clusters(), gemm_.extent[AlongB])) {
      for (const Counts& block : blocks) {
        const Counts cores = times(grid, block);
        if ((cores[AlongK] - 1) * core_.k_granule() >= gemm_.extent[AlongK]) continue;
        // Where each core is on its own, it does not matter which cluster it is in.
        if (!shares_tiles(tiler_) && !seen.insert(cores).second) continue;
        Floor floor = floor_of(grid, block);
        for (const GemmAxis axis : {AlongN, AlongM}) {
          const double together = shares_tiles(tiler_) ? real(block[axis]) : 1;
          floor.covered[axis] = std::ceil(gemm_.size(axis) / real(cores[axis]));
          floor.turns[axis] = std::ceil(floor.covered[axis] / largest[axis]);
          floor.reads[axis] =
              std::min(real(cores[axis]) / together, std::ceil(gemm_.size(axis) / largest[axis] / together));
        }
        all.push_back({grid, block, least_seconds(floor)});
      }
    }
    std::ranges::stable_sort(all, {}, &Spread::least_seconds);
    return all;
  }

  /// Holds for every step along K up to the shape's own.
  [[nodiscard]] Floor floor_of(const GridShape& shape) const {
    Floor floor = floor_of(shape.grid_dims, shape.block_dims);
    floor.steps_of_tile = std::ceil(gemm_.size(AlongK) / (real(shape.k_tile) * floor.splits));
    // At best a unit keeps its buffers of one operand from each tile to the next.
    const double kept = std::min(2 * real(shape.k_tile) * floor.splits / gemm_.size(AlongK), 1.0);
    for (const GemmAxis axis : {AlongN, AlongM}) {
      const double tile = real(shape.thread_dims[axis] * shape.subthread_dims[axis]);
      const double cores = real(shape.grid_dims[axis] * shape.block_dims[axis]);
      const double together = shares_tiles(tiler_) ? real(shape.block_dims[axis]) : 1;
      floor.turns[axis] = std::ceil(gemm_.size(axis) / (tile * cores));
      const double whole = (floor.turns[axis] - 1) * tile;
      floor.covered[axis] = whole + std::min(tile, gemm_.size(axis) - (whole * cores));
      const double tiles = std::ceil(gemm_.size(axis) / (tile * together));
      const double units = std::min(cores / together, tiles);
      floor.reads[axis] = units + ((1 - kept) * (tiles - units));
    }
    return floor;
  }

  void search_steps(GridShape shape, Ranking& ranking) const {
    const i64 granule = core_.k_granule();
    shape.k_tile = std::min(core_.longest_k(shape), round_up(ceil_div(gemm_.extent[AlongK], shape.split_k()), granule));
    const i64 splits = shares_tiles(tiler_) ? shape.grid_dims[AlongK] : shape.split_k();
    // The longest step that fits, and then each power of two below it.
    for (i64 granules = shape.k_tile / granule; granules >= 1; granules = ceil_pow2(granules) / 2) {
      shape.k_tile = granules * granule;
      if (least_seconds(floor_of(shape)) > ranking.cutoff()) return;
      Cut cut = buffered_cut(gemm_, tiler_, shape);
      if (cut.units[AlongK] != splits) continue;
      const StepTimes work = model_.work_of(shape, cut);
      if (spec_.launch_seconds + spec_.memory.latency_seconds + work.total > ranking.cutoff()) continue;
      for (const bool column_major : {false, true}) {
        shape.column_major = cut.column_major = column_major;
        ranking.offer(model_.cost(shape, cut, work, ranking.cutoff()));
        if (cut.turns[AlongN] == 1 || cut.turns[AlongM] == 1) break;
      }
    }
  }

  const ChipSpec& spec_;
  const Gemm& gemm_;
  Tiler tiler_;
  BufferedCost model_;
  const CoreModel& core_;
};

}  // namespace

void search_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, Ranking& ranking) {
  BufferedSearch(spec, gemm, tiler).search(ranking);
}

}  // namespace fw
