#include "chip/chip.h"

#include "support/error.h"

namespace fw {
namespace {

/// Rates are what kernels sustain, somewhat under the data sheet's. They only rank schedules.
Chip a100() {
  return {.kind = ChipKind::Gpu,
          .target = "sm_80",
          .cores = 108,
          .lanes = 32,
          .registers = 65536,
          .max_threads_per_core = 2048,
          .local_bytes = 163 << 10,
          .l2_bytes = 40 << 20,
          .has_async_copy = true,
          .has_warp_matrix = true,
          .memory_bytes_per_second = 1.8e12,
          .l2_bytes_per_second = 4e12,
          .vector_flops = 19e12,
          .matrix_flops = 280e12,
          .memory_latency_seconds = 0.65e-6,
          .launch_seconds = 2e-6};
}

Chip h200() {
  Chip chip = a100();
  chip.target = "sm_90a";
  chip.cores = 132;
  chip.local_bytes = 227 << 10;
  chip.l2_bytes = 60 << 20;
  chip.has_copy_engine = chip.has_warp_group_matrix = chip.has_dependent_launch = true;
  chip.max_cluster = 8;
  chip.memory_bytes_per_second = 4.54e12;
  chip.l2_bytes_per_second = 13e12;  // As blocks see it: their requests for one line are merged on the way.
  chip.vector_flops = 60e12;
  chip.matrix_flops = 790e12;
  chip.launch_seconds = 1e-6;
  return chip;
}

}  // namespace

Chip chip_for_target(std::string_view target) {
  if (target == "cpu") return host_chip();
  if (target == "sm_80") return a100();
  require(target == "sm_90a", "there is no code generator for the target '{}'; choose cpu, sm_80 or sm_90a", target);
  return h200();
}

}  // namespace fw
