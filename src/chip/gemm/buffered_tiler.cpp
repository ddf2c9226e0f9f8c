// The pipeline that DSM_LOCAL, DSM_SHARED, TPU and CIM chips share: a unit loads one buffer while it works on another.

#include <cmath>
#include <set>

#include "chip/gemm/core.h"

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

Counts times(const Counts& a, const Counts& b) { return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]}; }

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

/// The time of the first unit's steps.
struct Work {
  double matrix = 0;
  double feed = 0;
  double vector = 0;
  /// With what overlaps taken into account, and the waits between steps.
  double total = 0;
};

class BufferedTiler {
 public:
  BufferedTiler(const ChipSpec& spec, const Gemm& gemm, Tiler tiler)
      : spec_(spec),
        gemm_(gemm),
        tiler_(tiler),
        core_(spec, gemm, tiler),
        port_rate_(shares_tiles(tiler) ? spec.l2.bytes_per_second : spec.l1.bytes_per_second),
        weight_ops_(weight_ops(spec, gemm)) {}

  [[nodiscard]] const CoreModel& core() const { return core_; }

  /// Only the time is filled in if that is over `cutoff`.
  [[nodiscard]] Candidate cost(const GridShape& shape, const Cut& cut, const Work& work, double cutoff) const {
    const Traffic traffic = traffic_of(gemm_, cut);
    const double latency = spec_.memory.latency_seconds;
    const double steps = product(cut.turns);
    const double tiles = steps / real(cut.turns[AlongK]);
    const double outputs = first_units(cut, AlongN) * first_units(cut, AlongM) * first_units(cut, AlongB);
    const double share = outputs * first_units(cut, AlongK) / gemm_.macs();
    // Units that load at the same time divide the memory's bandwidth.
    const double unit_rate = std::min(port_rate_, spec_.memory_rate() / product(cut.units));

    const double loads = traffic.a + traffic.w + (cut.is_split() ? 0 : traffic.extras);
    const double stores = cut.is_split() ? traffic.partials : traffic.c;
    const double store_seconds = outputs * (cut.is_split() ? partial_bytes : gemm_.c_bytes) / unit_rate;
    const double slice = real(cut.tile[AlongB] * cut.tile[AlongK]);
    const double a_seconds = slice * real(cut.tile[AlongM]) * gemm_.a_bytes / unit_rate;
    const double w_seconds = slice * real(cut.tile[AlongN]) * gemm_.w_bytes / unit_rate;

    // Arrays have no second buffer: they stand still while they are written.
    const double writes = tiler_ == Tiler::Cim ? steps * traffic.w / (traffic.w_once * real(cut.tiles[AlongM])) : 0;
    const double rows = real(std::min({spec_.blocks[0].rows, shape.k_tile, gemm_.extent[AlongK]}));
    const double write_seconds = writes * std::max(rows * spec_.row_write_seconds, w_seconds);
    const double first_load = latency + a_seconds + (tiler_ == Tiler::Cim ? 0 : w_seconds);
    const double busy = work.total + write_seconds;
    const double port_seconds = share * (loads + stores) / port_rate_;
    const double memory_seconds = (loads + stores) / spec_.memory_rate();
    // DSM_LOCAL has no buffer for C, so the accumulators wait for every store.
    const double waits_for_stores = tiler_ == Tiler::Local ? store_seconds : store_seconds / tiles;

    // Three chains of events, each of which the unit must get through. In the last, a buffer is filled and then used
    // before it can be filled again, and there are two.
    const double last_step = work.total / steps;
    const double through_compute = first_load + busy + waits_for_stores;
    const double through_memory = latency + std::max(memory_seconds, port_seconds) + last_step;
    const double round_trips = (steps * latency) + (share * loads / unit_rate) + busy;
    const double through_buffers = (round_trips * (steps + 1) / (2 * steps)) + waits_for_stores;

    double merge_ops = 0;
    double merge_seconds = 0;
    if (cut.is_split()) {
      // The units of the first split merge their own tiles, once all partial results have landed.
      const double bytes = traffic.partials + traffic.extras + traffic.c;
      merge_ops = real(cut.units[AlongK] - 1) + gemm_.output_ops();
      const double cores = shares_tiles(tiler_) ? product(shape.block_dims) : 1;
      merge_seconds =
          (2 * latency) + std::max({bytes / spec_.memory_rate(), bytes * outputs / gemm_.outputs() / port_rate_,
                                    merge_ops * outputs / cores / core_.vector_ops_per_second()});
    }

    Candidate candidate{{shape}, tiler_};
    candidate.sol_cost =
        settled(spec_.launch_seconds + std::max({through_compute, through_memory, through_buffers}) + merge_seconds);
    if (candidate.sol_cost > cutoff) return candidate;

    tiling::ResourceSeconds& seconds = candidate.seconds;
    seconds.of(Resource::Matrix) = work.matrix;
    seconds.of(Resource::Vector) = work.vector;
    seconds.of(tiler_ == Tiler::Shared ? Resource::L2 : Resource::L1) = work.feed;
    double& port = seconds.of(shares_tiles(tiler_) ? Resource::L2 : Resource::L1);
    port = std::max(port, port_seconds);
    seconds.of(Resource::L3) = traffic.total() / spec_.memory_rate();
    seconds.of(Resource::Latency) = (((steps + 1) / 2) + (cut.is_split() ? 2 : 0)) * latency;
    seconds.of(Resource::WeightWrites) = write_seconds;
    seconds.of(Resource::Launch) = spec_.launch_seconds;
    candidate.waves = static_cast<i64>(tiles);
    count_traffic(traffic, candidate);
    return candidate;
  }

  [[nodiscard]] Work work_of(const GridShape& shape, const Cut& cut) const {
    Work work;
    const double batches = real(cut.turns[AlongB]);
    double outputs = 0;
    double weights = 0;
    for (const auto& [m, along_m] : extents(cut, AlongM, shape.tile_m())) {
      for (const auto& [n, along_n] : extents(cut, AlongN, shape.tile_n())) {
        outputs += batches * along_m * along_n * real(m * n);
        for (const auto& [k, along_k] : extents(cut, AlongK, shape.k_tile)) {
          const double count = batches * along_m * along_n * along_k;
          if (count == 0) continue;
          const double matrix = core_.matrix_seconds(shape, m, n, k);
          const double feed = core_.feed_seconds(m, n, k);
          work.matrix += count * matrix;
          work.feed += count * feed;
          work.total += count * std::max(matrix, feed);
          weights += count * real(n * k);
        }
      }
    }
    // The arrays of a CIM chip take their weights as they are written.
    if (tiler_ == Tiler::Cim) weights = 0;
    const double output_ops = (cut.is_split() ? 0 : gemm_.output_ops()) + (merges_in_cluster(shape) ? 1 : 0);
    work.vector = ((weights * weight_ops_) + (outputs * output_ops)) / core_.vector_ops_per_second();
    work.total = std::max(work.total, work.vector) + (product(cut.turns) * core_.step_overhead());
    return work;
  }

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
  [[nodiscard]] bool merges_in_cluster(const GridShape& shape) const {
    return shares_tiles(tiler_) && shape.block_dims[AlongK] > 1;
  }

  /// What the first unit covers of an axis.
  [[nodiscard]] double first_units(const Cut& cut, GemmAxis axis) const {
    return real(((cut.turns[axis] - 1) * cut.tile[axis]) + cut.last_extent(gemm_, axis));
  }

  /// The extents that the first core of the first unit meets along an axis, each with how often.
  [[nodiscard]] std::array<std::pair<i64, double>, 2> extents(const Cut& cut, GemmAxis axis, i64 core_tile) const {
    const i64 whole = std::min(core_tile, cut.tile[axis]);
    const i64 last = std::min(core_tile, cut.last_extent(gemm_, axis));
    const double ragged = last == whole ? 0 : 1;
    return {{{whole, real(cut.turns[axis]) - ragged}, {last, ragged}}};
  }

  void count_traffic(const Traffic& traffic, Candidate& candidate) const {
    const auto [l1, l2] = core_.footprints(candidate, candidate.k_tile);
    candidate.mem_access_l1_per_sip = l1;
    candidate.mem_access_l2_per_sip = l2;
    candidate.mem_access_total_l3 = traffic.total();
    // Each core reads its own slices, kept or not.
    const double a = traffic.a_once * real(ceil_div(gemm_.extent[AlongN], candidate.tile_n()));
    const double w = traffic.w_once * real(ceil_div(gemm_.extent[AlongM], candidate.tile_m()));
    const double sums = gemm_.outputs() * partial_bytes * 2 * real(ceil_div(gemm_.extent[AlongK], candidate.k_tile));
    double weights = w / gemm_.w_bytes;
    double write_joules = 0;
    if (tiler_ == Tiler::Cim) {
      const double copies = real(candidate.thread_dims[AlongM] * candidate.block_dims[AlongM]);
      weights = traffic.w / traffic.w_once * gemm_.macs() / gemm_.size(AlongM);
      write_joules = weights * std::min(copies, gemm_.size(AlongM)) * spec_.joules_per_weight_write;
      candidate.mem_access_total_l2 = traffic.total() + a;
      candidate.mem_access_total_l1 = (2 * a) + sums;
    } else {
      (tiler_ == Tiler::Shared ? candidate.mem_access_total_l2 : candidate.mem_access_total_l1) =
          traffic.total() + a + w;
    }
    const double vector_ops =
        (weights * weight_ops_) + (gemm_.outputs() * (gemm_.output_ops() + real(candidate.split_k() - 1)));
    candidate.l1_bw_required = core_.feed_bytes_per_cycle(candidate);
    complete(spec_, gemm_, vector_ops, write_joules, candidate);
  }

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
      const Work work = work_of(shape, cut);
      if (spec_.launch_seconds + spec_.memory.latency_seconds + work.total > ranking.cutoff()) continue;
      for (const bool column_major : {false, true}) {
        shape.column_major = cut.column_major = column_major;
        ranking.offer(cost(shape, cut, work, ranking.cutoff()));
        if (cut.turns[AlongN] == 1 || cut.turns[AlongM] == 1) break;
      }
    }
  }

  const ChipSpec& spec_;
  const Gemm& gemm_;
  Tiler tiler_;
  CoreModel core_;
  /// The most that one unit's buffers take in.
  double port_rate_;
  double weight_ops_;
};

}  // namespace

Cut buffered_cut(const Gemm& gemm, Tiler tiler, const GridShape& shape) {
  const Counts tile = {shape.tile_n(), shape.tile_m(), 1, shape.k_tile};
  if (!shares_tiles(tiler)) return {gemm, tile, times(shape.grid_dims, shape.block_dims), shape.column_major};
  Cut cut(gemm, times(tile, shape.block_dims), shape.grid_dims, shape.column_major);
  if (tiler == Tiler::Cim) cut.w_buffers = 1;
  return cut;
}

void search_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, Ranking& ranking) {
  BufferedTiler(spec, gemm, tiler).search(ranking);
}

Candidate cost_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, const GridShape& shape) {
  const BufferedTiler model(spec, gemm, tiler);
  model.core().check(shape);
  const Cut cut = buffered_cut(gemm, tiler, shape);
  return model.cost(shape, cut, model.work_of(shape, cut), std::numeric_limits<double>::infinity());
}

}  // namespace fw
