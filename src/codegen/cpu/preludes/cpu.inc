// Vectors of FW_LANES elements, and their way to and from memory. Everything has a portable form; instructions of
// x86 and NEON stand in where compilers would choose badly. There are no includes, so a kernel compiles quickly.

#pragma GCC diagnostic ignored "-Wpsabi"

#define FW_INLINE inline __attribute__((always_inline))
#define FW_LAMBDA __attribute__((always_inline))
#define FW_UNROLL _Pragma("GCC unroll 32")
#define FW_NO_UNROLL _Pragma("GCC unroll 1")
#define FW_INFINITY __builtin_inff()
#define FW_NAN __builtin_nanf("")

#if FW_LANES == 16 && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define FW_AVX512
#elif FW_LANES == 8 && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define FW_AVX2
#elif FW_LANES == 4 && defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#define FW_NEON
#endif
#if defined(FW_AVX2) || defined(FW_AVX512)
#define FW_X86
#endif
// Offered the choice, Clang puts even a register's value in memory.
#if defined(__clang__)
#define FW_SOURCE "v"
#else
#define FW_SOURCE "vm"
#endif

namespace fw_kernel {
namespace {

using i64 = long long;
using u64 = unsigned long long;
using u16 = unsigned short;
using u8 = unsigned char;

constexpr int lanes = FW_LANES;

template <class T, int Count>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * Count)));
};
template <class T, int Count = lanes>
using Vector = typename VectorOf<T, Count>::Type;

using Reals = Vector<float>;
/// Integers that are known to fit 32 bits, and booleans, which are 0 or 1.
using Ints = Vector<int>;
using Longs = Vector<i64>;
using Bits = Vector<unsigned>;
using LongBits = Vector<u64>;

template <class To, class From>
FW_INLINE To convert(From x) {
  return __builtin_convertvector(x, To);
}
template <class T>
FW_INLINE Vector<T> splat(T x) {
  return x - Vector<T>{};
}
constexpr i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

FW_INLINE Ints lane_numbers() {
  Ints numbers{};
  FW_UNROLL for (int lane = 0; lane < lanes; ++lane) numbers[lane] = lane;
  return numbers;
}

/// `a * b + c`, rounded once where the processor can.
FW_INLINE Reals multiply_add(Reals a, Reals b, Reals c) {
#if defined(FW_AVX2) && !defined(__clang__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(FW_X86)
  asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#elif defined(FW_NEON)
  asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  return a * b + c;
#endif
}

/// The same into a sum that stays in its register.
FW_INLINE void accumulate(Reals& sum, Reals a, Reals b) {
#if defined(FW_X86)
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = multiply_add(a, b, sum);
#endif
}

/// Element `i` of the result is element `from[i]` of `a` followed by `b`.
template <class V, class Indices>
FW_INLINE V shuffle(V a, V b, Indices from) {
#if defined(__clang__)
  constexpr int count = sizeof a / sizeof a[0];
  V x{};
  FW_UNROLL for (int i = 0; i < count; ++i) x[i] = (from[i] < count ? a : b)[from[i] % count];
  return x;
#else
  return __builtin_shuffle(a, b, from);
#endif
}

// Selects and comparisons. A condition is 0 or 1.

FW_INLINE Reals select(Ints condition, Reals a, Reals b) { return condition != 0 ? a : b; }
FW_INLINE Ints select(Ints condition, Ints a, Ints b) { return condition != 0 ? a : b; }
FW_INLINE Longs select(Ints condition, Longs a, Longs b) {
  const Longs mask = convert<Longs>(condition != 0);
  return (a & mask) | (b & ~mask);
}
template <class V>
FW_INLINE Ints less(V a, V b) {
  return -convert<Ints>(a < b);
}
template <class V>
FW_INLINE Ints less_equal(V a, V b) {
  return -convert<Ints>(a <= b);
}
template <class V>
FW_INLINE Ints equal(V a, V b) {
  return -convert<Ints>(a == b);
}
FW_INLINE Ints is_not_finite(Reals x) { return -(((Ints)x & 0x7f800000) == 0x7f800000); }
FW_INLINE bool any(Ints condition) {
#if defined(FW_AVX2)
  return __builtin_ia32_movmskps256((Reals)(condition != 0)) != 0;
#elif defined(FW_NEON)
  asm("umaxv %s0, %0.4s" : "+w"(condition));
  return condition[0] != 0;
#else
  int all = 0;
  FW_UNROLL for (int lane = 0; lane < lanes; ++lane) all |= condition[lane];
  return all != 0;
#endif
}
/// The first `count` lanes of `x`, and `rest` in the others.
template <class V>
FW_INLINE V first_lanes(int count, V x, V rest) {
  return select(less(lane_numbers(), splat(count)), x, rest);
}

// Each type in memory says what its elements are, and how a vector of them becomes a value and back.

struct Float32 {
  using Element = float;
  static FW_INLINE Reals decode(Reals x) { return x; }
  static FW_INLINE Reals encode(Reals x) { return x; }
};

/// Floats narrower than bfloat16's exponent. Magnitudes whose code is at least `Overflow` are not finite.
template <int ExponentBits, int FractionBits, unsigned Overflow>
struct SmallFloat {
  static constexpr unsigned sign = 1U << (ExponentBits + FractionBits);
  static constexpr unsigned bias = (1U << (ExponentBits - 1)) - 1;
  static constexpr int dropped = 23 - FractionBits;
  /// A float whose last bit is worth the smallest subnormal.
  static constexpr unsigned subnormal_base = (127 + 24 - bias - FractionBits) << 23;

  static FW_INLINE Reals decode(Bits x) {
    const Bits code = x & (sign - 1);
    const Bits normal = (code << dropped) + ((127 - bias) << 23);
    const Bits subnormal = (Bits)((Reals)(code + subnormal_base) - (Reals)splat(subnormal_base));
    const Bits finite = code < (1U << FractionBits) ? subnormal : normal;
    return (Reals)((code >= Overflow ? normal | 0x7f800000U : finite) | (x & sign)
                                                                            << (31 - ExponentBits - FractionBits));
  }

  static FW_INLINE Bits encode(Reals x) {
    const Bits size = (Bits)x & 0x7fffffffU;
    const Bits normal = (size - ((127 - bias) << 23) + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    const Bits subnormal = (Bits)((Reals)size + (Reals)splat(subnormal_base)) - subnormal_base;
    Bits code = size < ((128 - bias) << 23) ? subnormal : normal;
    code = code > Overflow ? splat(Overflow) : code;
    return (x != x ? splat(sign - 1) : code) | ((Bits)x >> (31 - ExponentBits - FractionBits) & sign);
  }
};

FW_INLINE Bits widen(Vector<u16> x) {
#if defined(FW_X86)
  Bits wide;
  asm("vpmovzxwd %1, %0" : "=v"(wide) : FW_SOURCE(x));
  return wide;
#elif defined(FW_NEON)
  Bits wide;
  asm("uxtl %0.4s, %1.4h" : "=w"(wide) : "w"(x));
  return wide;
#else
  return convert<Bits>(x);
#endif
}

/// A byte for each lane, in a type that compilers hold in a vector register.
template <class Byte>
FW_INLINE auto as_operand(Vector<Byte> x) {
  if constexpr (lanes == 8) {
    double bytes;
    __builtin_memcpy(&bytes, &x, sizeof bytes);
    return bytes;
  } else if constexpr (lanes == 4) {
    float bytes;
    __builtin_memcpy(&bytes, &x, sizeof bytes);
    return bytes;
  } else {
    return x;
  }
}

template <class Byte>
FW_INLINE Ints widen_bytes(Vector<Byte> x) {
#if defined(FW_X86)
  Ints wide;
  if (Byte(-1) < 0) {
    asm("vpmovsxbd %1, %0" : "=v"(wide) : FW_SOURCE(as_operand<Byte>(x)));
  } else {
    asm("vpmovzxbd %1, %0" : "=v"(wide) : FW_SOURCE(as_operand<Byte>(x)));
  }
  return wide;
#elif defined(FW_NEON)
  Ints wide;
  if (Byte(-1) < 0) {
    asm("sxtl %0.8h, %1.8b\n\tsxtl %0.4s, %0.4h" : "=w"(wide) : "w"(as_operand<Byte>(x)));
  } else {
    asm("uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h" : "=w"(wide) : "w"(as_operand<Byte>(x)));
  }
  return wide;
#else
  return convert<Ints>(x);
#endif
}

struct Float16 {
  using Element = u16;
#if defined(FW_X86)
  static FW_INLINE Reals decode(Vector<u16> x) {
    Reals wide;
    asm("vcvtph2ps %1, %0" : "=v"(wide) : FW_SOURCE(x));
    return wide;
  }
  static FW_INLINE Vector<u16> encode(Reals x) {
    Vector<u16> narrow;
    asm("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
  }
#elif defined(FW_NEON)
  static FW_INLINE Reals decode(Vector<u16> x) {
    Reals wide;
    asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(x));
    return wide;
  }
  static FW_INLINE Vector<u16> encode(Reals x) {
    Vector<u16> narrow;
    asm("fcvtn %0.4h, %1.4s" : "=w"(narrow) : "w"(x));
    return narrow;
  }
#else
  using Format = SmallFloat<5, 10, 0x7c00>;
  static FW_INLINE Reals decode(Vector<u16> x) { return Format::decode(widen(x)); }
  static FW_INLINE Vector<u16> encode(Reals x) { return convert<Vector<u16>>(Format::encode(x)); }
#endif
};

struct BFloat16 {
  using Element = u16;
  static FW_INLINE Reals decode(Vector<u16> x) { return (Reals)(widen(x) << 16); }
  static FW_INLINE Vector<u16> encode(Reals x) {
    const Bits rounded = ((Bits)x + 0x7fffU + ((Bits)x >> 16 & 1)) >> 16;
    return convert<Vector<u16>>(x != x ? splat(0x7fffU) : rounded);
  }
};

struct Float8E4M3 {
  using Element = u8;
  using Format = SmallFloat<4, 3, 0x7f>;
#if defined(FW_X86) || defined(FW_NEON)
  /// As float16, the bits below the sign are a 256th of the value. Only a NaN's carry into the exponent's top bit.
  static FW_INLINE Reals decode(Vector<u8> x) {
    Vector<u16> bits;
#if defined(FW_X86)
    asm("vpmovsxbw %1, %0" : "=v"(bits) : FW_SOURCE(as_operand<u8>(x)));
#else
    asm("sxtl %0.8h, %1.8b" : "=w"(bits) : "w"(as_operand<u8>(x)));
#endif
    bits <<= 7;
    return Float16::decode(bits ^ ((bits + 0x80) & 0x4000)) * 256.0f;
  }
#else
  static FW_INLINE Reals decode(Vector<u8> x) { return Format::decode((Bits)widen_bytes<u8>(x)); }
#endif
  static FW_INLINE Vector<u8> encode(Reals x) { return convert<Vector<u8>>(Format::encode(x)); }
};

template <class T>
struct Integer {
  using Element = T;
  static FW_INLINE auto decode(Vector<T> x) {
    if constexpr (sizeof(T) == 1) {
      return widen_bytes<T>(x);
    } else {
      return x;
    }
  }
  template <class V>
  static FW_INLINE Vector<T> encode(V x) {
    return convert<Vector<T>>(x);
  }
};
using Int8 = Integer<signed char>;
using UInt8 = Integer<u8>;
using Int32 = Integer<int>;
using Int64 = Integer<i64>;

struct Bool {
  using Element = u8;
  static FW_INLINE Ints decode(Vector<u8> x) { return -(widen_bytes<u8>(x) != 0); }
  template <class V>
  static FW_INLINE Vector<u8> encode(V x) {
    return convert<Vector<u8>>(equal(x, V{}) ^ 1);
  }
};

/// The value that `x` has after a trip through memory of this type.
template <class Type, class V>
FW_INLINE auto cast(V x) {
  return Type::decode(Type::encode(x));
}

// Loads and stores touch only the elements of the first `count` lanes. Loads leave zeros in the others.

template <class T>
FW_INLINE Vector<T> read(const T* from) {
  Vector<T> x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
FW_INLINE void write(T* to, Vector<T> x) {
  typedef T Unaligned __attribute__((vector_size(sizeof(T) * lanes), aligned(sizeof(T)), may_alias));
  *(Unaligned*)to = x;
}

template <class T>
__attribute__((noinline)) void copy_elements(void* to, const void* from, int count) {
  for (int i = 0; i < count; ++i) __builtin_memcpy((T*)to + i, (const T*)from + i, sizeof(T));
}

template <class T>
FW_INLINE Vector<T> read_first(const T* from, int count) {
#if defined(FW_AVX2)
  if constexpr (sizeof(T) == 4) {
    return (Vector<T>)__builtin_ia32_maskloadps256((const Reals*)from, lane_numbers() < count);
  }
#elif defined(FW_AVX512)
  if constexpr (sizeof(T) == 4) {
    return (Vector<T>)__builtin_ia32_loadups512_mask((const float*)from, Reals{}, (1U << count) - 1);
  }
#endif
  Vector<T> x{};
  copy_elements<T>(&x, from, count);
  return x;
}

template <class Type>
FW_INLINE auto load(const typename Type::Element* from, int count) {
  return Type::decode(count == lanes ? read(from) : read_first(from, count));
}

#if defined(FW_AVX2)
using Bytes = Vector<char, 32>;

/// A byte shuffle can reach these 8 or 16 bytes from any lane, and the load alone puts them there.
template <int Count>
FW_INLINE Bytes in_both_halves(const void* from) {
  Bytes twice;
  if constexpr (Count == 16) {
    asm("vbroadcasti128 %1, %0" : "=x"(twice) : "m"(*(const char(*)[16])from));
  } else {
    asm("vpbroadcastq %1, %0" : "=x"(twice) : "m"(*(const char(*)[8])from));
  }
  return twice;
}

template <>
FW_INLINE auto load<BFloat16>(const u16* from, int count) {
  if (count != lanes) return BFloat16::decode(read_first(from, count));
  return (Reals)__builtin_ia32_pshufb256(in_both_halves<16>(from), (Bytes)(lane_numbers() * 0x02020000 + 0x01008080));
}
#endif

template <class Type>
FW_INLINE auto broadcast(typename Type::Element element) {
  return Type::decode(splat(element));
}

/// A vector of `element(lane)`.
template <class Type, class Element>
FW_INLINE auto gather(int count, Element element) {
  Vector<typename Type::Element> x{};
  if (__builtin_constant_p(count) && count == lanes) {
    FW_UNROLL for (int lane = 0; lane < lanes; ++lane) x[lane] = element(lane);
  } else {
    for (int lane = 0; lane < count; ++lane) x[lane] = element(lane);
  }
  return Type::decode(x);
}

/// For offsets that may lie outside the buffer.
template <class T>
FW_INLINE T element_or_zero(const T* buffer, i64 offset, i64 span) {
  return (u64)offset < (u64)span ? buffer[offset] : T();
}

template <class Type>
FW_INLINE auto load_within(const typename Type::Element* buffer, i64 offset, i64 span, int count) {
  if (offset >= 0 && offset + lanes <= span) return load<Type>(buffer + offset, lanes);
  Vector<typename Type::Element> x{};
  if (offset + lanes > 0 && offset < span) {
    FW_NO_UNROLL for (int lane = 0; lane < count; ++lane) x[lane] = element_or_zero(buffer, offset + lane, span);
  }
  return Type::decode(x);
}

template <class Type, class V>
FW_INLINE void store(typename Type::Element* to, int count, V value) {
  if (count == lanes) return write(to, Type::encode(value));
  const auto x = Type::encode(value);
  copy_elements<typename Type::Element>(to, &x, count);
}

/// Stores each lane at `address(lane)`, unless that is null.
template <class Type, class V, class Address>
FW_INLINE void scatter(int count, V value, Address address) {
  const auto x = Type::encode(value);
  for (int lane = 0; lane < count; ++lane) {
    if (auto* const to = address(lane)) *to = x[lane];
  }
}

template <class T>
FW_INLINE void prefetch_after(const T* buffer, i64 offset) {
  __builtin_prefetch((const void*)((u64)buffer + offset * sizeof(T) + 2048), 0, 2);
}

// States.

template <class T>
FW_INLINE void fill(T* tile, i64 size, Vector<T> value) {
  for (i64 i = 0; i < size; i += lanes) write(tile + i, value);
}

template <class T>
FW_INLINE void copy(T* to, const T* from, i64 size) {
  for (i64 i = 0; i < size; i += lanes) write(to + i, read(from + i));
}

/// Two registers, since compilers pass a wider vector through memory.
using Half = Vector<double, lanes / 2>;
struct Doubles {
  Half low;
  Half high;
};

union Halves {
  Reals whole;
  Vector<float, lanes / 2> at[2];
};

FW_INLINE Doubles to_doubles(Reals x) {
  const auto widened = [](Vector<float, lanes / 2> half) FW_LAMBDA {
#if defined(FW_X86)
    Half wide;
    asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(half));
    return wide;
#elif defined(FW_NEON)
    Half wide;
    asm("fcvtl %0.2d, %1.2s" : "=w"(wide) : "w"(half));
    return wide;
#else
    return convert<Half>(half);
#endif
  };
  return {widened(Halves{x}.at[0]), widened(Halves{x}.at[1])};
}

FW_INLINE Reals to_reals(Doubles x) {
  const auto low = convert<Vector<float, lanes / 2>>(x.low), high = convert<Vector<float, lanes / 2>>(x.high);
#if defined(FW_AVX2) && !defined(__clang__)
  return __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(low), high, 1);
#else
  Halves halves;
  halves.at[0] = low;
  halves.at[1] = high;
  return halves.whole;
#endif
}

template <class Operation>
FW_INLINE Doubles pairwise(Operation operation, Doubles a, Doubles b) {
  return {operation(a.low, b.low), operation(a.high, b.high)};
}
FW_INLINE Doubles operator+(Doubles a, Reals b) {
  return pairwise([](Half x, Half y) FW_LAMBDA { return x + y; }, a, to_doubles(b));
}
FW_INLINE Doubles operator*(Doubles a, Reals b) {
  return pairwise([](Half x, Half y) FW_LAMBDA { return x * y; }, a, to_doubles(b));
}

/// The vector at an element of a state, or of its totals, that starts one.
FW_INLINE Reals& vector_at(float* sums) { return *(Reals*)sums; }
FW_INLINE Doubles& vector_at(double* totals) { return *(Doubles*)totals; }

template <class T>
FW_INLINE void scale_by(T* sums, Reals scale) {
  vector_at(sums) = vector_at(sums) * scale;
}

template <class T>
FW_INLINE void shift_by(T* sums, Reals shift) {
  vector_at(sums) = vector_at(sums) + shift;
}

/// Moves partial sums into totals of twice the precision, so that the error does not grow with a sum's length. It
/// leaves zeros, or else shows the totals.
template <bool Shows>
void carry(float* sums, double* totals, i64 size) {
  for (i64 i = 0; i < size; i += lanes) {
    shift_by(totals + i, read(sums + i));
    write(sums + i, Shows ? to_reals(vector_at(totals + i)) : Reals{});
  }
}

/// The steps [first, last) of a loop that masks leave.
struct LiveSteps {
  i64 first;
  i64 last;

  /// Keeps those at which `at_step_0 + per_step * step` is not negative.
  FW_INLINE void limit(i64 at_step_0, i64 per_step) {
    if (per_step < 0) {
      last = at_step_0 < 0 ? 0 : smaller(last, at_step_0 / -per_step + 1);
    } else if (at_step_0 < 0 && ceil_div(-at_step_0, per_step) > first) {
      first = ceil_div(-at_step_0, per_step);
    }
  }
};

constexpr i64 within(i64 x, i64 limit) { return x < -limit ? -limit : smaller(x, limit); }

// Across lanes.

/// One of the `log2(lanes)` rounds that transpose a square: the even or the odd units of `a` and then of `b`. The first
/// two rounds stay within 16 bytes, which is cheaper, and the others move units of that size.
template <int Odd>
FW_INLINE Reals every_other(int distance, Reals a, Reals b) {
  const Ints lane = lane_numbers();
  if (distance < 4) return shuffle(a, b, (lane & ~3) + (lane & 1) * 2 + Odd + (lane & 2) * (lanes / 2));
  return shuffle(a, b, (lane & 3) + (lane & ~3) * 2 + 4 * Odd);
}

/// Writes the first `count` columns of a square as rows.
FW_INLINE void write_turned(float* to, i64 pitch, int count, Reals (&square)[lanes]) {
  FW_UNROLL for (int distance = 1; distance < lanes; distance *= 2) {
    FW_UNROLL for (int row = 0; row < lanes; ++row) {
      if (row & distance) continue;
      const Reals a = square[row], b = square[row + distance];
      square[row] = every_other<0>(distance, a, b);
      square[row + distance] = every_other<1>(distance, a, b);
    }
  }
  FW_UNROLL for (int row = 0; row < lanes; ++row) {
    if (row < count) write(to + row * pitch, square[row]);
  }
}

/// Lane `l` is the sum of the lanes of vector `l`, among the `Count` at `from`.
template <int Count = lanes>
FW_INLINE Reals sums_of_lanes(const float* from) {
  if constexpr (Count == 1) {
    return read(from);
  } else {
    const Reals a = sums_of_lanes<Count / 2>(from), b = sums_of_lanes<Count / 2>(from + Count / 2 * lanes);
    return every_other<0>(Count / 2, a, b) + every_other<1>(Count / 2, a, b);
  }
}

/// The sum of the lanes, by halves.
template <class T, int Count = lanes>
FW_INLINE T sum_of_lanes(Vector<T, Count> x) {
  if constexpr (Count == 2) {
    return x[0] + x[1];
  } else {
    union {
      Vector<T, Count> whole;
      Vector<T, Count / 2> halves[2];
    } parts{x};
    return sum_of_lanes<T, Count / 2>(parts.halves[0] + parts.halves[1]);
  }
}

/// Every lane becomes the combination of all.
template <class V, class Combine>
FW_INLINE V across_lanes(V x, Combine combine) {
  FW_UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) {
    V other{};
    FW_UNROLL for (int lane = 0; lane < lanes; ++lane) other[lane] = x[lane ^ distance];
    x = combine(x, other);
  }
  return x;
}

}  // namespace
}  // namespace fw_kernel
