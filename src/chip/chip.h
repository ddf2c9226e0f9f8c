#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/numbers.h"

namespace fw {

enum class ChipKind : std::uint8_t { Cpu, Gpu };

/// What the search and the code generators know of a processor. A core is a CPU core or a GPU multiprocessor.
struct Chip {
  ChipKind kind = ChipKind::Cpu;
  /// The code generator's target, such as "cpu" or "sm_90a".
  std::string target;
  int cores = 1;
  /// Threads in a warp, or fp32 elements in a CPU vector.
  int lanes = 1;
  /// 32-bit registers of a multiprocessor, or vector registers of a CPU core.
  int registers = 16;
  int max_threads_per_core = 1;
  /// What one block may use of a multiprocessor's shared memory, or a CPU core's L1 data cache.
  i64 local_bytes = 0;
  /// The whole of a GPU's L2, or one CPU core's.
  i64 l2_bytes = 0;

  bool has_async_copy = false;
  bool has_copy_engine = false;
  bool has_warp_matrix = false;
  bool has_warp_group_matrix = false;
  bool has_dependent_launch = false;
  int max_cluster = 1;

  // Rates are for the whole chip.
  double memory_bytes_per_second = 0;
  double l2_bytes_per_second = 0;
  /// fp32, counting a multiply-add as two.
  double vector_flops = 0;
  /// 16-bit operands on the widest matrix unit.
  double matrix_flops = 0;
  double memory_latency_seconds = 0;
  double launch_seconds = 0;
};

/// A typical chip of a target: this machine for "cpu", and else the first built-in chip that has it.
/// Throws ValueError, listing the targets, for any other name.
Chip chip_for_target(std::string_view target);

/// This machine's processor.
Chip host_chip();

}  // namespace fw
