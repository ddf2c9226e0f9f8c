#include "chip/gemm/buffered_cost.h"

#include <algorithm>

namespace fw {

BufferedCost::BufferedCost(const ChipSpec& spec, const Gemm& gemm, Tiler tiler)
    : spec_(spec),
      gemm_(gemm),
      tiler_(tiler),
      core_(spec, gemm, tiler),
      port_rate_(shares_tiles(tiler) ? spec.l2.bytes_per_second : spec.l1.bytes_per_second),
      weight_ops_(weight_ops(spec, gemm)) {}

StepTimes BufferedCost::work_of(const GridShape& shape, const Cut& cut) const {
  StepTimes work;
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

Candidate BufferedCost::cost(const GridShape& shape, const Cut& cut, const StepTimes& work, double cutoff) const {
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

  double merge_seconds = 0;
  if (cut.is_split()) {
    // The units of the first split merge their own tiles, once all partial results have landed.
    const double bytes = traffic.partials + traffic.extras + traffic.c;
    const double merge_ops = real(cut.units[AlongK] - 1) + gemm_.output_ops();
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

bool BufferedCost::merges_in_cluster(const GridShape& shape) const {
  return shares_tiles(tiler_) && shape.block_dims[AlongK] > 1;
}

double BufferedCost::first_units(const Cut& cut, GemmAxis axis) const {
  return real(((cut.turns[axis] - 1) * cut.tile[axis]) + cut.last_extent(gemm_, axis));
}

std::array<std::pair<i64, double>, 2> BufferedCost::extents(const Cut& cut, GemmAxis axis, i64 core_tile) const {
  const i64 whole = std::min(core_tile, cut.tile[axis]);
  const i64 last = std::min(core_tile, cut.last_extent(gemm_, axis));
  const double ragged = last == whole ? 0 : 1;
  return {{{whole, real(cut.turns[axis]) - ragged}, {last, ragged}}};
}

void BufferedCost::count_traffic(const Traffic& traffic, Candidate& candidate) const {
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
    (tiler_ == Tiler::Shared ? candidate.mem_access_total_l2 : candidate.mem_access_total_l1) = traffic.total() + a + w;
  }
  const double vector_ops =
      (weights * weight_ops_) + (gemm_.outputs() * (gemm_.output_ops() + real(candidate.split_k() - 1)));
  candidate.l1_bw_required = core_.feed_bytes_per_cycle(candidate);
  complete(spec_, gemm_, vector_ops, write_joules, candidate);
}

Cut buffered_cut(const Gemm& gemm, Tiler tiler, const GridShape& shape) {
  const Counts tile = {shape.tile_n(), shape.tile_m(), 1, shape.k_tile};
  if (!shares_tiles(tiler)) return {gemm, tile, times(shape.grid_dims, shape.block_dims), shape.column_major};
  Cut cut(gemm, times(tile, shape.block_dims), shape.grid_dims, shape.column_major);
  if (tiler == Tiler::Cim) cut.w_buffers = 1;
  return cut;
}

Candidate cost_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, const GridShape& shape) {
  const BufferedCost model(spec, gemm, tiler);
  model.core().check(shape);
  const Cut cut = buffered_cut(gemm, tiler, shape);
  return model.cost(shape, cut, model.work_of(shape, cut), std::numeric_limits<double>::infinity());
}

}  // namespace fw
