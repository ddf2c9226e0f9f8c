// Instruction wrappers for AMD's CDNA GPUs. They need Clang, and none of ROCm's headers or device libraries.

#define FW_KERNEL(threads, blocks_per_core) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#define FW_PARAMETER const
#define FW_DEVICE __attribute__((device, always_inline)) inline
#define FW_SHARED __attribute__((shared))

namespace fw {

using Halves = _Float16 __attribute__((vector_size(8)));
using Sums = float __attribute__((vector_size(16)));

FW_DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
FW_DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }

FW_DEVICE int shuffle_word(int word, int lanes) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % 64 ^ lanes) * 4, word);
}

FW_DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

FW_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <bool BFloat>
FW_DEVICE Sums multiply_fragments(Halves a, Halves b, Sums sums) {
  using Shorts = short __attribute__((vector_size(8)));
  if constexpr (BFloat) {
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(Shorts(a), Shorts(b), sums, 0, 0, 0);
  } else {
    return __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, 0, 0, 0);
  }
}

}  // namespace fw
