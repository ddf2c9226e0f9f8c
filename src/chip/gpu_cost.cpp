#include "chip/gpu_cost.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace fw {
namespace {

constexpr int vector_lanes_per_core = 128;
constexpr int shared_bytes_per_cycle = 128;
constexpr int max_resident_blocks = 32;
constexpr i64 reserved_shared_bytes = 1024;

// Fitted to timings of our kernels on an H200.
/// What one multiprocessor can draw from L2.
constexpr double port_bytes_per_cycle = 56;
/// Neighbouring blocks that ask for the same lines at once are served together. Those of a split ask for different
/// ones.
constexpr double split_l2_load = 1;
/// A block's start and end, during which it moves no data.
constexpr double block_cycles = 400;
/// What a cluster's barriers take, and what placing it takes for each block beyond two.
constexpr double cluster_cycles = 500;
constexpr double cluster_block_cycles = 150;
/// The launch that is no longer hidden when a kernel leaves no room for the next one.
constexpr double crowded_cycles = 300;
/// How far blocks are packed unevenly onto the multiprocessors that come free first, from 0 to 1.
constexpr double packing_after_early_release = 0.67;
constexpr double packing_after_late_release = 0.31;
/// Multiprocessors reach memory in groups. Blocks that cover only some of them, in the order they come free, load the
/// groups unevenly: this is the traffic's slowdown for each share that is left idle.
constexpr double idle_core_slowdown = 0.09;
/// The share of a wave's traffic time that is lost while its blocks end at different times.
constexpr double drain_share = 0.02;
/// The share of a block's start and end that the other blocks on its multiprocessor do not hide.
constexpr double exposed_share = 0.25;

double cycles_per_second(const Chip& chip) { return chip.vector_flops / (2 * vector_lanes_per_core * chip.cores); }

/// A little over the largest of several times: resources near their limit delay one another.
double soft_max(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

int blocks_beyond_a_pair(int cluster) { return std::clamp(cluster, 2, portable_cluster) - 2; }

/// A cluster must fit in one group of multiprocessors, which leaves some of each group unused. These sizes give the
/// counts of clusters that the driver reports for an H200.
double usable_cores(const Chip& chip, int cluster, int resident) {
  constexpr std::array groups{18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2};
  double all = 0;
  double usable = 0;
  for (const int cores : groups) {
    all += cores * resident;
    if (cores >= cluster) usable += (cores * resident) - (cores * resident % cluster);
  }
  return chip.cores * usable / all;
}

}  // namespace

double matrix_cycles(const Chip& chip, double flops) {
  return flops * chip.cores / chip.matrix_flops * cycles_per_second(chip);
}

double vector_cycles(double instructions) { return instructions / vector_lanes_per_core; }
double shared_cycles(double bytes) { return bytes / shared_bytes_per_cycle; }

int resident_blocks(const Chip& chip, const GpuDemand& demand) {
  if (demand.registers > 255 || demand.threads > 1024) return 0;
  const i64 by_shared = (chip.local_bytes + reserved_shared_bytes) / (demand.shared_bytes + reserved_shared_bytes);
  return std::min({max_resident_blocks, chip.max_threads_per_core / demand.threads,
                   chip.registers / (demand.threads * demand.registers), static_cast<int>(by_shared)});
}

i64 spreading_bytes(const Chip& chip, i64 blocks) {
  const i64 one_too_many = (chip.local_bytes + reserved_shared_bytes) / (ceil_div(blocks, chip.cores) + 1);
  return std::max<i64>(one_too_many - reserved_shared_bytes + 128, 0);
}

double gpu_seconds(const Chip& chip, const GpuDemand& demand) {
  const int resident = resident_blocks(chip, demand);
  if (resident == 0) return std::numeric_limits<double>::infinity();
  const double cycle = 1 / cycles_per_second(chip);
  const auto blocks = static_cast<double>(demand.blocks);
  const double cores = usable_cores(chip, demand.cluster, resident);

  double streaming = 0;
  const double clustering = cluster_cycles + (cluster_block_cycles * blocks_beyond_a_pair(demand.cluster));
  double fixed = (block_cycles + (demand.cluster > 1 ? clustering : 0)) * cycle;
  for (const GpuPhase& phase : demand.phases) {
    // A step's buffer is filled, and then used, before it can be filled again.
    const double round_trip = chip.memory_latency_seconds + ((phase.load_cycles + phase.step_cycles) * cycle);
    const double wait = phase.steps_in_flight > 0 ? round_trip / phase.steps_in_flight : 0;
    (phase.streams ? streaming : fixed) += phase.steps * soft_max({phase.step_cycles * cycle, wait});
  }
  // What each block takes of its multiprocessor, and of the whole chip.
  const double core =
      cycle * soft_max({matrix_cycles(chip, demand.matrix_flops), vector_cycles(demand.vector_instructions),
                        shared_cycles(demand.shared_traffic_bytes), demand.l2_bytes / port_bytes_per_cycle,
                        demand.engine_cycles});
  const double l2_bytes =
      (demand.l2_bytes - demand.multicast_bytes) * (1 + (split_l2_load * (1 - (1.0 / demand.cluster))));
  const double traffic =
      std::max(demand.memory_bytes / blocks / chip.memory_bytes_per_second, l2_bytes / chip.l2_bytes_per_second);
  const auto wave = [&](double count, double on_busiest_core, double chain) {
    return soft_max({count * traffic, std::max(on_busiest_core * core, chain)});
  };

  const double slots = resident * cores;
  const double full_waves = std::ceil(blocks / slots) - 1;
  const double last = blocks - (full_waves * slots);
  double on_busiest_core = std::ceil(last / cores);
  double seconds = chip.launch_seconds + fixed;
  if (full_waves > 0) {
    if (demand.persistent) fixed = std::max(fixed - (block_cycles * cycle) - chip.memory_latency_seconds / 2, 0.0);
    seconds += full_waves * wave(slots, resident, streaming + fixed) + (drain_share * slots * traffic);
    if (resident == 1) seconds += full_waves * exposed_share * fixed;
  } else if (chip.has_dependent_launch) {
    const double packing = demand.releases_early ? packing_after_early_release : packing_after_late_release;
    on_busiest_core += packing * (std::min({1.0 * resident, blocks, 3 * on_busiest_core}) - on_busiest_core);
    const double crowding = std::clamp(2 - (slots / blocks), 0.0, 1.0);
    seconds += crowding * crowded_cycles * cycle;
    if (crowding > 0) seconds += idle_core_slowdown * std::max(1 - (blocks / cores), 0.0) * blocks * traffic;
  }
  return seconds + wave(last, on_busiest_core, streaming);
}

}  // namespace fw
