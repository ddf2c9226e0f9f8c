// Instruction wrappers for MetaX GPUs. Their compiler takes no inline assembly.

#include <mcr/mc_runtime.h>

#pragma clang fp contract(off)

// Without its bounds, a kernel of more than 512 threads is compiled again when it is launched.
#define FW_KERNEL(threads, blocks_per_core) extern "C" __global__ void __launch_bounds__(threads)
#define FW_PARAMETER const
#define FW_DEVICE __device__ inline __attribute__((always_inline))
#define FW_SHARED __shared__

namespace fw {

using Halves = _Float16 __attribute__((vector_size(8)));
using Sums = float __attribute__((vector_size(16)));

FW_DEVICE int thread_index() { return threadIdx.x; }
FW_DEVICE int block_index() { return blockIdx.x; }
FW_DEVICE int shuffle_word(int word, int lanes) { return __shfl_xor_sync(~0ULL, word, lanes, 64); }
FW_DEVICE void sync_warp() { __syncwarp(~0ULL); }
FW_DEVICE void sync_block() { __syncthreads(); }

/// Both forms take their operands' bits as float16.
template <bool BFloat>
FW_DEVICE Sums multiply_fragments(Halves a, Halves b, Sums sums) {
  if constexpr (BFloat) {
    return __builtin_mxc_mma_16x16x16bf16(a, b, sums);
  } else {
    return __builtin_mxc_mma_16x16x16f16(a, b, sums);
  }
}

}  // namespace fw
