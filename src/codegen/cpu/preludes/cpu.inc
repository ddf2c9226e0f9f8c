// Vectors of FW_LANES elements, and their way to and from memory. Everything has a portable form; x86 instructions
// stand in where compilers would choose badly. There are no includes, so that a kernel compiles quickly.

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
#endif
#if defined(FW_AVX2) || defined(FW_AVX512)
#define FW_X86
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
using Doubles = Vector<double>;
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
#if defined(FW_X86)
  asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#elif FW_LANES == 4 && defined(__aarch64__)
  asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  return a * b + c;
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
  asm("vpmovzxwd %1, %0" : "=v"(wide) : "v"(x));
  return wide;
#else
  return convert<Bits>(x);
#endif
}

template <class Byte>
FW_INLINE Ints widen_bytes(Vector<Byte> x) {
#if defined(FW_X86)
  Vector<u64, 2> bytes{};
  __builtin_memcpy(&bytes, &x, sizeof x);
  Ints wide;
  if (Byte(-1) < 0) {
    asm("vpmovsxbd %1, %0" : "=v"(wide) : "v"(bytes));
  } else {
    asm("vpmovzxbd %1, %0" : "=v"(wide) : "v"(bytes));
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
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
    return wide;
  }
  static FW_INLINE Vector<u16> encode(Reals x) {
    Vector<u16> narrow;
    asm("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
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
  static FW_INLINE Reals decode(Vector<u8> x) { return Format::decode((Bits)widen_bytes<u8>(x)); }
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

/// Stores each lane at `address(lane)`.
template <class Type, class V, class Address>
FW_INLINE void scatter(int count, V value, Address address) {
  const auto x = Type::encode(value);
  for (int lane = 0; lane < count; ++lane) *address(lane) = x[lane];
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

/// Moves partial sums into totals of twice the precision, so that the error does not grow with a sum's length.
inline void carry(float* sums, double* totals, i64 size) {
  for (i64 i = 0; i < size; i += lanes) {
    write(totals + i, read(totals + i) + convert<Doubles>(read(sums + i)));
    write(sums + i, Reals{});
  }
}

inline void finish_sums(float* sums, const double* totals, i64 size) {
  for (i64 i = 0; i < size; i += lanes)
    write(sums + i, convert<Reals>(read(totals + i) + convert<Doubles>(read(sums + i))));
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
