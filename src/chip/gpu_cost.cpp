#include "chip/gpu_cost.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fw {
namespace {

constexpr double vector_lanes_per_core = 128;
constexpr double shared_bytes_per_cycle = 128;
/// What one multiprocessor can draw from L2.
constexpr double port_bytes_per_cycle = 48;
constexpr int max_resident_blocks = 32;
constexpr i64 reserved_shared_bytes = 1024;
/// A block's start and end, during which it moves no data.
constexpr double block_cycles = 500;

double cycles_per_second(const Chip& chip) { return chip.vector_flops / (2 * vector_lanes_per_core * chip.cores); }

/// A little over the largest of several times: resources near their limit delay one another.
double soft_max(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// A cluster must fit in one group of multiprocessors, which leaves some of each group unused.
i64 usable_cores(const Chip& chip, int cluster) { return chip.cores - (cluster > 2 ? 3 * (cluster - 2) : 0); }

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
  const i64 on_busiest_core = ceil_div(demand.blocks, usable_cores(chip, demand.cluster));
  const auto waves = static_cast<double>(ceil_div(on_busiest_core, resident));

  double chain = block_cycles * cycle;
  for (const GpuPhase& phase : demand.phases) {
    const double wait = phase.steps_in_flight > 0 ? chip.memory_latency_seconds / phase.steps_in_flight : 0;
    chain += phase.steps * soft_max({phase.step_cycles * cycle, wait});
  }
  const double core = static_cast<double>(on_busiest_core) * cycle *
                      soft_max({matrix_cycles(chip, demand.matrix_flops), vector_cycles(demand.vector_instructions),
                                shared_cycles(demand.shared_traffic_bytes), demand.l2_bytes / port_bytes_per_cycle});
  const double traffic =
      std::max(demand.memory_bytes / chip.memory_bytes_per_second,
               1.05 * static_cast<double>(demand.blocks) * demand.l2_bytes / chip.l2_bytes_per_second);
  // Memory idles while the last blocks of a partial wave drain.
  const double tail = waves > 1 ? 0.15 * traffic / waves : 0;
  const double cluster = demand.cluster > 1 ? (250 + (15.0 * demand.cluster * demand.cluster)) * cycle : 0;
  // The next kernel can get ready early only where this one leaves room for it.
  const double crowding = chip.has_dependent_launch && on_busiest_core >= resident ? 0.4 * chip.launch_seconds : 0;
  return chip.launch_seconds + crowding + cluster + tail + soft_max({traffic, std::max(core, waves * chain)});
}

}  // namespace fw
