// Instruction wrappers for NVIDIA GPUs. Shared memory is addressed by 32-bit offsets.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define FW_KERNEL(threads, blocks_per_core) extern "C" __global__ void __launch_bounds__(threads, blocks_per_core)
#define FW_PARAMETER const __grid_constant__
#define FW_DEVICE __device__ __forceinline__
#define FW_UNROLL _Pragma("unroll")
#define FW_ROLLED _Pragma("unroll 1")

namespace fw {

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

FW_DEVICE int thread_index() { return threadIdx.x; }
FW_DEVICE int block_index() { return blockIdx.x; }

// Numbers. expf, logf, sqrtf, rsqrtf, tanhf, erff, sinf, cosf, powf and fmaf are the compiler's.

FW_DEVICE float float_of_bits(u32 bits) { return __uint_as_float(bits); }
FW_DEVICE u32 bits_of_float(float value) { return __float_as_uint(value); }

FW_DEVICE float float_of_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

FW_DEVICE u16 f16_of_float(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

FW_DEVICE u16 bf16_of_float(float value) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

/// Both rounded to 16 bits, in one word.
template <bool BFloat>
FW_DEVICE u32 pair_of(float low, float high) {
  u32 pair;
  if constexpr (BFloat) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Each of the selector's four low nibbles names one of the eight bytes.
FW_DEVICE u32 choose_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

/// `word & mask ^ flipped`, which with two constants the compiler makes two instructions of.
FW_DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flipped) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flipped));
  return word;
}

/// The bits of `a` where `mask` is set, and elsewhere those of `b`.
FW_DEVICE u32 select_bits(u32 mask, u32 a, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xe2;" : "+r"(a) : "r"(mask), "r"(b));
  return a;
}

// Arithmetic on both halves of a word. Before sm_90, bfloat16 has only the fused form.

template <bool BFloat>
FW_DEVICE u32 subtract_pairs(u32 a, u32 b) {
  if constexpr (BFloat) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(0xbf80bf80U));
  } else {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <bool BFloat>
FW_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (BFloat) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000U));
  } else {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <bool BFloat>
FW_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (BFloat) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

/// Passes a NaN on.
FW_DEVICE float max_of(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// These two are a few roundings of fp32 off, over the whole range, and take no branch.

/// Quotients with one divisor share all but the last two multiplications.
FW_DEVICE float rough_divide(float a, float b) {
  const float scale = fabsf(b) > 0x1p126f ? 0.25f : (fabsf(b) < 0x1p-126f ? 0x1p24f : 1.0f);
  float inverse = b * scale;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
  return a * scale * inverse;
}

FW_DEVICE float rough_exp2(float x) {
  asm("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The same in one instruction. A result below the normal range may be 0.
FW_DEVICE float flushed_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// `rsqrtf` in one instruction, for a number that is not subnormal.
FW_DEVICE float normal_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Memory. A pack has at most 16 bytes, and its address is a multiple of its size.

template <int N, class T>
FW_DEVICE Pack<T, N> load_global(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
FW_DEVICE void store_global(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

/// Calls a line into L2. It reads nothing, so it may run before `wait_for_previous_kernel`.
FW_DEVICE void prefetch_global(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/// The block's shared memory, aligned to 1024 bytes.
FW_DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) u8 shared_memory[];
  return __cvta_generic_to_shared(shared_memory);
}

template <int N, class T>
FW_DEVICE Pack<T, N> load_shared(u32 from) {
  return *static_cast<const Pack<T, N>*>(__cvta_shared_to_generic(from));
}

template <int N, class T>
FW_DEVICE void store_shared(u32 to, Pack<T, N> pack) {
  *static_cast<Pack<T, N>*>(__cvta_shared_to_generic(to)) = pack;
}

// Threads. Every lane of a warp takes part in a shuffle, and in each matrix instruction below.

template <class T>
FW_DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(~0U, value, lanes);
}

FW_DEVICE bool all_in_warp(bool holds) { return __all_sync(~0U, holds); }
FW_DEVICE void sync_warp() { __syncwarp(); }
FW_DEVICE void sync_block() { __syncthreads(); }

/// A barrier among the block's first `Threads` threads.
template <int Threads>
FW_DEVICE void sync_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

/// Starts copying `bytes` (0 to 16) and fills the rest of the 16 with zeros. Both addresses are multiples of 16.
FW_DEVICE void copy_async(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

FW_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's groups of copies are under way.
template <int Pending>
FW_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Loads `Count` (2 or 4) matrices of 8x8 16-bit elements. Lane `8 * i + j` gives the address of row j of matrix i.
template <int Count, bool Transposed>
FW_DEVICE void load_matrices(u32* to, u32 row) {
#define FW_LOAD_MATRICES(transpose)                                                              \
  if constexpr (Count == 4) {                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" transpose ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                            \
                 : "r"(row)                                                                      \
                 : "memory");                                                                    \
  } else {                                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" transpose ".shared.b16 {%0, %1}, [%2];"         \
                 : "=r"(to[0]), "=r"(to[1])                                                      \
                 : "r"(row)                                                                      \
                 : "memory");                                                                    \
  }
  if constexpr (Transposed) {
    FW_LOAD_MATRICES(".trans")
  } else {
    FW_LOAD_MATRICES("")
  }
}

/// d[4] += a[4] * b[2], on the fragments of a 16x8x16 product.
template <bool BFloat>
FW_DEVICE void warp_multiply(float* d, const u32* a, const u32* b) {
#define FW_WARP_MULTIPLY(type)                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (BFloat) {
    FW_WARP_MULTIPLY("bf16");
  } else {
    FW_WARP_MULTIPLY("f16");
  }
}

}  // namespace fw
