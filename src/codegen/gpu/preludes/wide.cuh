// What GPUs with warps of 64 lanes share, written on the few wrappers of their own. See cuda.cuh for each one's meaning.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define FW_UNROLL _Pragma("unroll")
#define FW_ROLLED _Pragma("unroll 1")

namespace fw {

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

FW_DEVICE float float_of_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
FW_DEVICE u32 bits_of_float(float value) { return __builtin_bit_cast(u32, value); }
FW_DEVICE float float_of_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
FW_DEVICE u16 f16_of_float(float value) { return __builtin_bit_cast(u16, _Float16(value)); }

FW_DEVICE u16 bf16_of_float(float value) {
  const u32 bits = bits_of_float(value);
  return value != value ? 0x7fff : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <bool BFloat>
FW_DEVICE u32 pair_of(float low, float high) {
  return BFloat ? bf16_of_float(low) | u32(bf16_of_float(high)) << 16 : f16_of_float(low) | u32(f16_of_float(high)) << 16;
}

FW_DEVICE float max_of(float a, float b) { return a > b || a != a ? a : b; }
FW_DEVICE float rough_divide(float a, float b) { return a / b; }
FW_DEVICE float rough_exp2(float x) { return exp2f(x); }
FW_DEVICE float flushed_exp2(float x) { return exp2f(x); }
FW_DEVICE float normal_rsqrt(float x) { return rsqrtf(x); }

/// No warp stands apart to copy, so the threads that compute are the whole block.
template <int Threads>
FW_DEVICE void sync_threads() {
  sync_block();
}

template <class T>
FW_DEVICE T shuffle_xor(T value, int lanes) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof value);
  FW_UNROLL for (int& word : words) word = shuffle_word(word, lanes);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

/// d[4] += a[2] * b[2], on the fragments of a 16x16x16 product.
template <bool BFloat>
FW_DEVICE void warp_multiply(float* d, const u32* a, const u32* b) {
  using Words = u32 __attribute__((vector_size(8)));
  const Sums sums =
      multiply_fragments<BFloat>(Halves(Words{a[0], a[1]}), Halves(Words{b[0], b[1]}), Sums{d[0], d[1], d[2], d[3]});
  FW_UNROLL for (int i = 0; i < 4; ++i) d[i] = sums[i];
}

}  // namespace fw
