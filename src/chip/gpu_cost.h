#pragma once

#include <vector>

#include "chip/chip.h"

namespace fw {

/// The blocks of the largest cluster that every group of multiprocessors can hold. Larger ones wait for room.
constexpr int portable_cluster = 8;

/// Steps that one block takes one after another.
struct GpuPhase {
  double steps = 1;
  /// How many steps' loads are under way at once; 0 if it loads nothing that it must wait for.
  double steps_in_flight = 0;
  /// What a step takes when its data is there and the block has the multiprocessor to itself.
  double step_cycles = 0;
  /// Whether memory is busy meanwhile. The other phases add to the time that the traffic takes.
  bool streams = false;
  /// What a step's loads take beyond the latency of memory.
  double load_cycles = 0;
};

/// What a kernel asks of a GPU.
struct GpuDemand {
  i64 blocks = 1;
  int cluster = 1;
  int threads = 0;
  int registers = 0;
  i64 shared_bytes = 0;
  /// Whether the next kernel's blocks are placed while this one still has most of its work to do.
  bool releases_early = false;
  /// Whether a block takes one tile after another, and loads the next while it ends the last. `blocks` counts tiles.
  bool persistent = false;
  /// Through device memory, for the whole kernel.
  double memory_bytes = 0;

  // For one block.
  double l2_bytes = 0;
  /// The part of those that other blocks of its cluster ask for.
  double multicast_bytes = 0;
  double shared_traffic_bytes = 0;
  /// At the rate of the widest unit.
  double matrix_flops = 0;
  /// Counting each thread's.
  double vector_instructions = 0;
  /// Of the multiprocessor's one copy engine.
  double engine_cycles = 0;
  std::vector<GpuPhase> phases;
};

/// How many blocks a multiprocessor holds at once; 0 if not even one fits.
int resident_blocks(const Chip& chip, const GpuDemand& demand);

/// The least shared memory of a block at which no multiprocessor holds more than its even share of the blocks.
i64 spreading_bytes(const Chip& chip, i64 blocks);

/// The modelled time of a kernel in a stream of others. Infinite if it does not fit.
double gpu_seconds(const Chip& chip, const GpuDemand& demand);

/// A multiprocessor's cycles for this much matrix work, and for this many of its threads' instructions.
double matrix_cycles(const Chip& chip, double flops);
double vector_cycles(double instructions);
double shared_cycles(double bytes);

}  // namespace fw
