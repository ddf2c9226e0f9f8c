#pragma once

#include "support/numbers.h"

namespace fw {

/// The entry of a CPU kernel: see support/kernel_source.h.
using BlockFunction = void (*)(void* const* arguments, i64 first, i64 last, void* scratch);

/// Runs every block and waits. Threads take blocks as they come free, and the caller is one of them; 0 threads is all.
/// Blocks run in the default floating-point environment, and the caller's is left as it was.
/// Any number of threads may call this at once, and so may a forked child.
void run_blocks(BlockFunction function, void* const* arguments, i64 blocks, i64 scratch_bytes, int threads);

/// If the process has loaded an OpenMP runtime, lets `run_blocks` use its threads from now on. They spin for a while
/// after their own work, so a second pool would fight them for the cores.
void adopt_openmp();

}  // namespace fw
