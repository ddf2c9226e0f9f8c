#include "chip/gemm/tilers.h"

#include <algorithm>

#include "support/error.h"

namespace fw {
namespace {

bool run_alike(const Candidate& a, const Candidate& b) {
  return a.energy_joules == b.energy_joules && a.mem_access_total_l3 == b.mem_access_total_l3 && a.tiler == b.tiler &&
         a.tile_m() == b.tile_m() && a.tile_n() == b.tile_n() && a.k_tile == b.k_tile;
}

}  // namespace

void Ranking::offer(const Candidate& candidate) {
  if (candidate.sol_cost > cutoff_ || std::isinf(candidate.sol_cost)) return;
  const auto equals = std::ranges::equal_range(best_, candidate.sol_cost, {}, &Candidate::sol_cost);
  if (std::ranges::any_of(equals, [&](const Candidate& other) { return run_alike(candidate, other); })) return;
  best_.insert(std::ranges::upper_bound(equals, candidate.energy_joules, {}, &Candidate::energy_joules), candidate);
  if (count_of(best_) > count_) best_.pop_back();
  if (count_of(best_) == count_) cutoff_ = best_.back().sol_cost;
}

std::vector<Tiler> tilers_of(const ChipSpec& spec) {
  if (spec.architecture == Architecture::Tpu) return {Tiler::Tpu};
  if (spec.architecture == Architecture::Gpu) return {Tiler::Gpu};
  if (spec.architecture == Architecture::Cim) return {Tiler::Cim};
  return {Tiler::Local, Tiler::Shared};
}

std::vector<Candidate> rank_tilings(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, int count) {
  Ranking ranking(count);
  for (const Tiler each : tiler == Tiler::Best ? tilers_of(spec) : std::vector{tiler}) {
    each == Tiler::Gpu ? search_gpu(spec, gemm, ranking) : search_buffered(spec, gemm, each, ranking);
  }
  std::vector<Candidate> best = std::move(ranking).take();
  require(!best.empty(), "GEMM: not even the smallest tile fits {}; give it a larger l1.capacity or l2.capacity{}",
          spec.name, spec.architecture == Architecture::Gpu ? ", or more gpu.registers and gpu.threads" : "");
  return best;
}

Candidate cost_tiling(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, const GridShape& shape) {
  for (const Counts& level : {shape.grid_dims, shape.block_dims, shape.thread_dims, shape.subthread_dims}) {
    constexpr i64 most = i64{1} << 31;
    require(std::ranges::min(level) >= 1 && std::ranges::max(level) <= most,
            "tiling: {} has an entry that is not from 1 to {}", level, most);
  }
  require(shape.k_tile >= 1 && shape.k_tile <= 1 << 24, "tiling: k_tile is {}; it must be from 1 to 2^24",
          shape.k_tile);
  for (const Counts& level : {shape.thread_dims, shape.subthread_dims}) {
    require(level[AlongB] == 1 && level[AlongK] == 1 && product(level) <= 0x1p24,
            "tiling: {} cannot be a level inside a core, which is [N, M, 1, 1] with at most 2^24 elements", level);
  }
  return tiler == Tiler::Gpu ? cost_gpu(spec, gemm, shape) : cost_buffered(spec, gemm, tiler, shape);
}

void complete(const ChipSpec& spec, const Gemm& gemm, double vector_ops, double joules, Candidate& candidate) {
  candidate.flops = 2 * gemm.macs();
  candidate.peak_flops = spec.peak_flops(gemm.precision);
  candidate.imax_l3 = candidate.flops / candidate.mem_access_total_l3;
  candidate.attainable_flops = std::min(candidate.peak_flops, spec.memory.bytes_per_second * candidate.imax_l3);

  // The matrix units are taken to draw the same power in every type.
  const double joules_per_mac = spec.joules_per_mac * spec.core_macs(MacType::Half) / spec.core_macs(gemm.precision);
  candidate.energy_joules = joules + (gemm.macs() * joules_per_mac) + (vector_ops * spec.joules_per_vector_op) +
                            (candidate.mem_access_total_l1 * spec.l1.joules_per_byte) +
                            (candidate.mem_access_total_l2 * spec.l2.joules_per_byte) +
                            (candidate.mem_access_total_l3 * spec.memory.joules_per_byte) +
                            (candidate.sol_cost * spec.idle_watts);
}

}  // namespace fw
