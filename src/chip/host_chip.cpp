#include <unistd.h>

#include <algorithm>

#include "chip/chip.h"
#include "support/parallel.h"

namespace fw {
namespace {

void set_vector_unit(Chip& chip) {
  chip.lanes = 4;
  chip.registers = 16;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) chip.lanes = 8;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    chip.lanes = 16;
    chip.registers = 32;
  }
#elif defined(__aarch64__)
  chip.registers = 32;
#endif
}

void set_caches(Chip& chip) {
  chip.local_bytes = 32 << 10;
  chip.l2_bytes = 512 << 10;
#ifdef _SC_LEVEL1_DCACHE_SIZE
  chip.local_bytes = std::max<i64>(chip.local_bytes, ::sysconf(_SC_LEVEL1_DCACHE_SIZE));
  if (const i64 bytes = ::sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) chip.l2_bytes = std::max<i64>(bytes, 256 << 10);
#endif
}

}  // namespace

Chip host_chip() {
  Chip chip{.kind = ChipKind::Cpu, .target = "cpu", .cores = available_cores()};
  set_vector_unit(chip);
  set_caches(chip);
  // The rates are typical of server cores, not measured, so that a search ranks the same way on every run.
  constexpr double hertz = 2.5e9;
  constexpr int multiply_adds_per_cycle = 2;
  chip.vector_flops = chip.cores * hertz * multiply_adds_per_cycle * 2 * chip.lanes;
  chip.l2_bytes_per_second = chip.cores * hertz * 2 * chip.lanes;
  chip.memory_bytes_per_second = 14e9 + (8e9 * chip.cores);
  chip.memory_latency_seconds = 100e-9;
  chip.launch_seconds = 1.5e-6 + (0.25e-6 * chip.cores);
  return chip;
}

}  // namespace fw
