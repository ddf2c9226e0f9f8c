// Helpers that every GPU target shares, written on its instruction wrappers.

#define FW_EACH_BY(r, count, stride) FW_UNROLL for (int r = 0; r < (count); r += (stride))
#define FW_EACH(r, count) FW_EACH_BY(r, count, 1)
#define FW_INFINITY float_of_bits(0x7f800000U)
#define FW_NAN float_of_bits(0x7fffffffU)

namespace fw {

template <class T>
FW_DEVICE T max_of(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
FW_DEVICE T min_of(T a, T b) {
  return a < b || a != a ? a : b;
}

FW_DEVICE float sum_of(float a, float b) { return a + b; }
FW_DEVICE i64 sum_of(i64 a, i64 b) { return i64(u64(a) + u64(b)); }
FW_DEVICE float rough_exp(float x) { return rough_exp2(x * 1.44269504f); }
FW_DEVICE float magnitude(float x) { return float_of_bits(bits_of_float(x) & 0x7fffffffU); }
FW_DEVICE bool is_finite(float x) { return magnitude(x) < FW_INFINITY; }
FW_DEVICE float float_of_bf16(u16 bits) { return float_of_bits(u32(bits) << 16); }

/// True if a value is not finite, and otherwise only if some are huge. It takes one instruction for each two.
template <int Count>
FW_DEVICE bool may_have_overflowed(const float (&values)[Count]) {
  constexpr int chains = Count < 32 ? 1 : 4;
  float probes[chains] = {};
  FW_EACH_BY(r, Count, 2) probes[r / 2 % chains] = fmaf(values[r], values[r + 1], probes[r / 2 % chains]);
  FW_EACH(i, chains - 1) probes[0] += probes[i + 1];
  return !is_finite(probes[0]);
}

/// 2^(field - 127), of which the least is subnormal.
FW_DEVICE float power_of_field(u8 field) { return float_of_bits(max_of(u32(field) << 23, 1U << 22)); }

FW_DEVICE float binade(float x) {
  return float_of_bits(min_of(max_of(bits_of_float(x) & 0x7f800000U, 67U << 23), 187U << 23));
}

FW_DEVICE i64 integer_of(float x) {
  if (magnitude(x) < 0x1p63f) return i64(x);
  return x != x ? 0 : i64(x > 0 ? ~0ULL >> 1 : 1ULL << 63);
}

FW_DEVICE float float_of_f8(u8 bits) {
  return (bits & 127) == 127 ? FW_NAN : float_of_f16(u16((bits & 128) << 8 | (bits & 127) << 7)) * 256;
}

FW_DEVICE u8 f8_of_float(float x) {
  if (!(magnitude(x) <= 464)) return 127;
  const float shift = max_of(binade(x), 0x1p-6f) * 0x1.8p20f;  // Its last bit is worth one step of FP8 at x.
  const u16 bits = f16_of_float((x + shift - shift) * 0x1p-8f);
  return u8((bits >> 8 & 128) | (bits >> 7 & 127));
}

template <bool Packed, class T>
struct WordOf {
  using Type = T;
};

template <class T>
struct WordOf<true, T> {
  using Type = u32;
};

/// N neighbouring elements. Narrow ones stay packed in words until they are used, so a load has nothing to wait for.
template <class T, int N>
struct Vector {
  using Word = typename WordOf<(sizeof(T) < 4 && sizeof(T) * N >= 4), T>::Type;
  static constexpr int per_word = sizeof(Word) / sizeof(T);
  static constexpr int word_count = N / per_word;
  Pack<Word, word_count> words;

  FW_DEVICE T get(int i) const {
    if constexpr (per_word == 1) {
      return words.at[i];
    } else {
      return T(words.at[i / per_word] >> (i % per_word * 8 * sizeof(T)));
    }
  }

  /// Drops the first element and appends this one, which a rolled loop can do without indexing registers.
  FW_DEVICE void shift_in(T value) {
    FW_EACH(i, word_count) {
      const Word next = i + 1 < word_count ? words.at[(i + 1) % word_count] : Word(value);
      if constexpr (per_word == 1) {
        words.at[i] = next;
      } else {
        words.at[i] = words.at[i] >> 8 * sizeof(T) | next << (32 - 8 * sizeof(T));
      }
    }
  }

  /// The element must still be zero.
  FW_DEVICE void set(int i, T value) {
    if constexpr (per_word == 1) {
      words.at[i] = value;
    } else {
      words.at[i / per_word] |= u32(value) << (i % per_word * 8 * sizeof(T));
    }
  }
};

/// Elements `at` and `at + step` of an array of vectors, at the start of each half of a word.
template <class T, int N>
FW_DEVICE u32 two_of(const Vector<T, N>* vectors, int at, int step) {
  constexpr int per_word = Vector<T, N>::per_word;
  const auto word = [&](int i) { return vectors[i / N].words.at[i % N / per_word]; };
  const auto bytes = [](int i) { return i % per_word * (sizeof(T) * 0x11) + (sizeof(T) - 1) * 0x10; };
  return choose_bytes(word(at), word(at + step), bytes(at) + (bytes(at + step) + 0x44) * 0x100);
}

/// Zeros unless `inside`.
template <int N, class T>
FW_DEVICE Vector<T, N> load_vector(const T* from, bool inside) {
  using V = Vector<T, N>;
  V vector{};
  if (inside) vector.words = load_global<V::word_count>(reinterpret_cast<const typename V::Word*>(from));
  return vector;
}

/// Reads only the first `count` elements. A part of a vector is rare, so its loop is kept rolled and out of the way.
template <int N, class T, class Count>
FW_DEVICE Vector<T, N> load_first(const T* from, Count count) {
  Vector<T, N> vector = load_vector<N>(from, count >= N);
  if (count > 0 && count < N) {
    FW_ROLLED for (int i = 0; i < N; ++i) vector.shift_in(load_vector<1>(from + i, i < count).get(0));
  }
  return vector;
}

template <int N, class T>
FW_DEVICE void store_vector(T* to, Vector<T, N> vector) {
  store_global(reinterpret_cast<typename Vector<T, N>::Word*>(to), vector.words);
}

template <int N, class T>
FW_DEVICE void store_first(T* to, Vector<T, N> vector, i64 count) {
  if (count >= N) return store_vector(to, vector);
  FW_EACH(i, N - 1) {
    if (i < count) store_global(to + i, Pack<T, 1>{{vector.get(i)}});
  }
}

template <class T, int N>
FW_DEVICE Vector<T, N> load_shared_vector(u32 from) {
  return {load_shared<Vector<T, N>::word_count, typename Vector<T, N>::Word>(from)};
}

/// Starts copying `count` elements to a 16-byte piece of shared memory, and zeros to its rest. An asynchronous copy
/// counts as reading all 16 bytes, so a piece that the buffer's end cuts short is copied by the thread itself.
template <i64 Span, class T, class Offset>
FW_DEVICE void copy_piece(u32 to, const T* buffer, Offset offset, int count) {
  constexpr int whole = 16 / sizeof(T);
  if (Span % whole != 0 && offset > Offset(Span - whole)) {
    store_shared(to, load_first<whole>(buffer + offset, count).words);
  } else {
    copy_async(to, buffer + offset, count * int(sizeof(T)));
  }
}

/// Sixteen bytes that start anywhere, held as the two aligned pieces around them.
template <class T>
struct Skewed {
  static constexpr int count = 16 / sizeof(T);
  Vector<T, count> low, high;
  int skew_bytes;

  FW_DEVICE Vector<T, count> aligned() const {
    u32 words[8];
    FW_EACH(i, 4) words[i] = low.words.at[i], words[i + 4] = high.words.at[i];
    FW_EACH(i, 6) words[i] = (skew_bytes & 8) != 0 ? words[i + 2] : words[i];
    FW_EACH(i, 5) words[i] = (skew_bytes & 4) != 0 ? words[i + 1] : words[i];
    Vector<T, count> result;
    FW_EACH(i, 4) result.words.at[i] = u32((u64(words[i + 1]) << 32 | words[i]) >> (skew_bytes & 3) * 8);
    return result;
  }
};

/// Reads nothing outside the buffer's `Span` elements. Unless `InBounds`, the offset itself may lie outside.
template <i64 Span, bool InBounds, class T, class Offset>
FW_DEVICE Skewed<T> load_skewed(const T* buffer, Offset offset, bool inside) {
  constexpr int count = Skewed<T>::count;
  const int skew = offset & (count - 1);
  const bool plain = (InBounds || offset >= 0) && offset - skew <= Offset(Span - 2 * count);
  Skewed<T> pieces{load_vector<count>(buffer + (offset - skew), inside && plain),
                   load_vector<count>(buffer + (offset - skew + count), inside && plain), skew * int(sizeof(T))};
  if (inside && !plain) {
    pieces.skew_bytes = 0;
    FW_ROLLED for (Offset at = offset; at < offset + count; ++at) {
      pieces.low.shift_in(load_vector<1>(buffer + at, at >= 0 && at < Span).get(0));
    }
  }
  return pieces;
}

/// Swaps the roles of one bit of the array's index and one bit of the lane's number.
template <int IndexBit, int LaneBit, int Count>
FW_DEVICE void trade_bits(Vector<u16, 2> (&pairs)[Count], int thread) {
  const bool upper = (thread & LaneBit) != 0;
  FW_EACH(i, Count) {
    if ((i & IndexBit) != 0) continue;
    u32& low = pairs[i].words.at[0];
    u32& high = pairs[i | IndexBit].words.at[0];
    const u32 received = shuffle_xor(upper ? low : high, LaneBit);
    low = upper ? received : low;
    high = upper ? high : received;
  }
}

/// The steps [first, last) of a loop that masks leave something to do in.
struct LiveSteps {
  i64 first, last;

  /// Keeps the steps s with `at_step_0 + PerStep * s >= 0`.
  template <i64 PerStep>
  FW_DEVICE void limit(i64 at_step_0) {
    if constexpr (PerStep < 0) {
      last = at_step_0 < 0 ? 0 : min_of(last, at_step_0 / -PerStep + 1);
    } else if (at_step_0 < 0) {
      first = max_of(first, (PerStep - 1 - at_step_0) / PerStep);
    }
    first = min_of(first, last);
  }
};

template <int SpanBytes>
FW_DEVICE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 3 & (SpanBytes - 16));
}

/// The same for the sum of two offsets that share no bit. A thread then needs a few addresses for all its registers,
/// and the rest of each is a constant in the instruction.
template <int SpanBytes>
FW_DEVICE u32 swizzle(u32 of_thread, u32 of_register) {
  constexpr u32 pieces = SpanBytes - 16;
  return (swizzle<SpanBytes>(of_thread) ^ (swizzle<SpanBytes>(of_register) & pieces)) + (of_register & ~pieces);
}

/// A matrix descriptor for `start + offset`. The offset is added last, so that a constant one takes one instruction.
template <u64 Fields>
FW_DEVICE u64 descriptor(u32 start, u32 offset) {
  return Fields >> 32 << 32 | u32(u32(Fields) + ((start & 0x3ffff) >> 4) + (offset >> 4));
}

/// Merges `Parts` values of shared memory, in order.
template <class T, int Parts, int StrideBytes, class Merge>
FW_DEVICE T merge_parts(u32 from, Merge merge) {
  constexpr int widest = StrideBytes == sizeof(T) ? 16 / sizeof(T) : 1;
  constexpr int width = Parts < widest ? Parts : widest;
  T parts[Parts];
  FW_EACH_BY(i, Parts, width) {
    const Pack<T, width> pack = load_shared<width, T>(from + i * StrideBytes);
    FW_EACH(j, width) parts[i + j] = pack.at[j];
  }
  FW_EACH(i, Parts - 1) parts[0] = merge(parts[0], parts[i + 1]);
  return parts[0];
}

}  // namespace fw
