
// The operations of algebra/op.h on vectors. The polynomials are minimax fits, lowest power first.

namespace fw_kernel {
namespace {

// Integers wrap.

FW_INLINE Ints add(Ints a, Ints b) { return (Ints)((Bits)a + (Bits)b); }
FW_INLINE Ints sub(Ints a, Ints b) { return (Ints)((Bits)a - (Bits)b); }
FW_INLINE Ints mul(Ints a, Ints b) { return (Ints)((Bits)a * (Bits)b); }
FW_INLINE Longs add(Longs a, Longs b) { return (Longs)((LongBits)a + (LongBits)b); }
FW_INLINE Longs sub(Longs a, Longs b) { return (Longs)((LongBits)a - (LongBits)b); }
FW_INLINE Longs mul(Longs a, Longs b) { return (Longs)((LongBits)a * (LongBits)b); }
FW_INLINE Ints shift_left(Ints a, Ints count) { return (Ints)((Bits)a << (Bits)(count & 31)); }
FW_INLINE Ints shift_right(Ints a, Ints count) { return a >> (count & 31); }
FW_INLINE Longs shift_left(Longs a, Longs count) { return (Longs)((LongBits)a << (LongBits)(count & 63)); }
FW_INLINE Longs shift_right(Longs a, Longs count) { return a >> (count & 63); }
template <class V>
FW_INLINE V max(V a, V b) {
  return a > b ? a : b;
}
template <class V>
FW_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

/// Rounds toward zero and saturates; NaN gives 0.
inline Longs truncate(Reals x) {
  Longs result{};
  for (int lane = 0; lane < lanes; ++lane) {
    const float y = x[lane];
    if (y == y) result[lane] = y >= 0x1p63f ? ~0ULL >> 1 : y <= -0x1p63f ? 1ULL << 63 : (i64)y;
  }
  return result;
}

// Reals.

FW_INLINE Reals add(Reals a, Reals b) { return a + b; }
FW_INLINE Reals sub(Reals a, Reals b) { return a - b; }
FW_INLINE Reals mul(Reals a, Reals b) { return a * b; }
FW_INLINE Reals recip(Reals x) { return 1.0f / x; }
#if defined(FW_AVX2)
// The instructions give `b` if either is NaN, and a comparison that holds is one too.
FW_INLINE Reals max(Reals a, Reals b) { return (Reals)((Ints)__builtin_ia32_maxps256(a, b) | (a != a)); }
FW_INLINE Reals min(Reals a, Reals b) { return (Reals)((Ints)__builtin_ia32_minps256(a, b) | (a != a)); }
FW_INLINE Reals at_most(float limit, Reals x) { return __builtin_ia32_minps256(splat(limit), x); }
FW_INLINE Reals at_least(float limit, Reals x) { return __builtin_ia32_maxps256(splat(limit), x); }
#elif defined(FW_AVX512)
// The same instructions, in the lanes where `a` is a number.
FW_INLINE u16 is_number(Reals x) { return __builtin_ia32_cmpps512_mask(x, x, 7, 0xffff, 4); }
FW_INLINE Reals max(Reals a, Reals b) {
  asm("vmaxps %1, %0, %0%{%2%}" : "+v"(a) : FW_SOURCE(b), "Yk"(is_number(a)));
  return a;
}
FW_INLINE Reals min(Reals a, Reals b) {
  asm("vminps %1, %0, %0%{%2%}" : "+v"(a) : FW_SOURCE(b), "Yk"(is_number(a)));
  return a;
}
FW_INLINE Reals at_most(float limit, Reals x) {
  asm("vminps %0, %1, %0" : "+v"(x) : "v"(splat(limit)));
  return x;
}
FW_INLINE Reals at_least(float limit, Reals x) {
  asm("vmaxps %0, %1, %0" : "+v"(x) : "v"(splat(limit)));
  return x;
}
#else
FW_INLINE Reals max(Reals a, Reals b) { return ((a > b) | (a != a)) ? a : b; }
FW_INLINE Reals min(Reals a, Reals b) { return ((a < b) | (a != a)) ? a : b; }
/// These two keep a NaN.
FW_INLINE Reals at_most(float limit, Reals x) { return limit < x ? splat(limit) : x; }
FW_INLINE Reals at_least(float limit, Reals x) { return limit > x ? splat(limit) : x; }
#endif
FW_INLINE Reals magnitude(Reals x) { return (Reals)((Bits)x & 0x7fffffffU); }
FW_INLINE Reals with_sign_of(Reals x, Reals size) { return (Reals)((Bits)size | ((Bits)x & 0x80000000U)); }

FW_INLINE Reals polynomial(Reals, float last) { return splat(last); }
template <class... Rest>
FW_INLINE Reals polynomial(Reals x, float first, Rest... rest) {
  return multiply_add(polynomial(x, rest...), x, splat(first));
}

FW_INLINE Reals sqrt(Reals x) {
#if defined(FW_X86)
  asm("vsqrtps %0, %0" : "+v"(x));
#else
  for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
#endif
  return x;
}

FW_INLINE Reals rsqrt(Reals x) { return 1.0f / sqrt(x); }

FW_INLINE Reals binade(Reals x) {
  return (Reals)min(max((Ints)x & 0x7f800000, (Ints)splat(0x1p-60f)), (Ints)splat(0x1p60f));
}

// The high part has so few bits that its product with an exponent is exact.
constexpr float ln2_high = 0x1.62e4p-1f;
constexpr float ln2_low = 0x1.7f7d1cp-20f;

/// `y * 2^(e - 254)`, for the number `e` in the lowest nine bits. Two factors reach the subnormals and infinity, which
/// one could not.
FW_INLINE Reals times_power(Reals y, Bits e) { return y * (Reals)(e >> 1 << 23) * (Reals)((e - (e >> 1)) << 23); }

/// For a whole `n`.
FW_INLINE Reals power_of_two(Reals n) {
  return times_power(splat(1.0f), (Bits)(min(max(convert<Ints>(n), splat(-254)), splat(200)) + 254));
}

/// Each operation waits for the one before it, so several vectors take turns.
template <int Count>
FW_INLINE void exp_of_each(Reals (&x)[Count]) {
  const auto each = [](auto operation) FW_LAMBDA {
    FW_UNROLL for (int i = 0; i < Count; ++i) operation(i);
  };
  const Reals rounder = splat(0x1.8p23f + 254);
  Reals shifted[Count], y[Count];
  // At the lower limit both factors are 0, so what is masked never underflows, which is slow on some processors.
  each([&](int i) FW_LAMBDA { x[i] = at_least(-176.0f, at_most(89.0f, x[i])); });
  each([&](int i) FW_LAMBDA { shifted[i] = multiply_add(x[i], splat(1.44269504f), rounder); });
  each([&](int i) FW_LAMBDA { x[i] = multiply_add(shifted[i] - rounder, splat(-ln2_high), x[i]); });
  each([&](int i) FW_LAMBDA { x[i] = multiply_add(shifted[i] - rounder, splat(-ln2_low), x[i]); });
  each([&](int i) FW_LAMBDA { y[i] = splat(0.0013820742f); });
  constexpr float coefficients[] = {1.0f, 1.0f, 0.49999994f, 0.16666521f, 0.041668266f, 0.008368676f};
  FW_UNROLL for (int power = 5; power >= 0; --power) {
    each([&](int i) FW_LAMBDA { y[i] = multiply_add(y[i], x[i], splat(coefficients[power])); });
  }
#if defined(FW_AVX512)
  each([&](int i) FW_LAMBDA {
    const Reals power = shifted[i] - rounder;
    const u16 counts = __builtin_ia32_cmpps512_mask(power, splat(-152.0f), 5, 0xffff, 4);  // Not below, or NaN.
    asm("vscalefps %2, %1, %0%{%3%}%{z%}" : "=v"(x[i]) : "v"(y[i]), "v"(power), "Yk"(counts));
  });
#else
  each([&](int i) FW_LAMBDA { x[i] = times_power(y[i], (Bits)shifted[i]); });
#endif
}

FW_INLINE Reals exp(Reals x) {
  Reals one[] = {x};
  exp_of_each(one);
  return one[0];
}

FW_INLINE Reals log(Reals x) {
  // x = 2^n (1 + f) with 1 + f between the roots of 1/2 and 2, and log(1 + f) = 2 atanh(s) with s = f / (2 + f).
  const Ints subnormal = x < 0x1p-126f;
  const Bits bits = (Bits)(subnormal ? x * 0x1p23f : x);
  const Ints exponent = (Ints)(bits - 0x3f3504f3U) >> 23;
  const Reals f = (Reals)(bits - ((Bits)exponent << 23)) - 1.0f;
  const Reals n = convert<Reals>(exponent - (subnormal & 23));
  const Reals s = f / (2.0f + f);
  const Reals half_square = 0.5f * f * f;
  const Reals tail = multiply_add(s * s, polynomial(s * s, 0.66666776f, 0.39977583f, 0.29870808f), half_square);
  const Reals y = multiply_add(n, splat(ln2_high), f - (half_square - multiply_add(s, tail, n * ln2_low)));
  const Reals special = x == 0.0f ? splat(-FW_INFINITY) : x < 0.0f ? splat(FW_NAN) : x;
  return ((x > 0.0f) & (x < FW_INFINITY)) ? y : special;
}

FW_INLINE Reals tanh(Reals x) {
  const Reals a = magnitude(x);
  const Reals tail = polynomial(a * a, -0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f, -0.005716203f);
  const Reals near = multiply_add(a * a * tail, a, a);
  const Reals far = 1.0f - 2.0f / (exp(at_most(20.0f, a + a)) + 1.0f);
  return with_sign_of(x, a < 0.625f ? near : far);
}

FW_INLINE Reals erf(Reals x) {
  const Reals a = at_most(4.0f, magnitude(x));
  const Reals tail = polynomial(a * a, 0.12837917f, -0.3761263f, 0.11283618f, -0.026855126f, 0.005190734f,
                                -0.00080307614f, 7.920368e-05f);
  const Reals log_of_rest = polynomial(a - 1.0f, -1.8496056f, -2.638963f, -0.8431686f, -0.041279726f, 0.00948553f,
                                       -0.0015070288f, 9.724207e-05f);
  return with_sign_of(x, a < 1.0f ? multiply_add(tail, a, a) : 1.0f - exp(log_of_rest));
}

/// The C library's, a lane at a time.
inline Reals pow(Reals x, Reals y) {
  for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_powf(x[lane], y[lane]);
  return x;
}

/// Past this, single precision does not find the nearest multiple of pi.
constexpr float largest_angle = 0x1p19f;
constexpr double pi_high = 0x1.921fb544p1;
constexpr double pi_low = 0x1.0b4611a626331p-33;

template <bool Cosine>
__attribute__((noinline)) Reals with_large_angles(Reals x, Reals y) {
  for (int lane = 0; lane < lanes; ++lane) {
    if (__builtin_fabsf(x[lane]) > largest_angle) y[lane] = Cosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
  }
  return y;
}

/// x = n pi + r for the sine, and (n - 1/2) pi + r for the cosine; either is (-1)^n sin(r). Taylor's series goes up to
/// the 13th power, and only its last terms do without double precision.
template <bool Cosine>
FW_INLINE Reals wave(Reals x) {
  constexpr float rounder = 0x1.8p23f;
  const Reals shifted = multiply_add(x, splat(0.318309886f), splat(Cosine ? 0.5f : 0.0f)) + rounder;
  const Doubles multiple = to_doubles(shifted - rounder - (Cosine ? 0.5f : 0.0f));
  const Doubles r = pairwise([](Half angle, Half n) FW_LAMBDA { return (angle - n * pi_high) - n * pi_low; },
                             to_doubles(x), multiple);
  const Reals near = to_reals(r);
  const Reals tail = polynomial(near * near, 1.0f / 120, -1.0f / 5040, 1.0f / 362880, -1.0f / 39916800, 1.6059044e-10f);
  const Doubles sine = pairwise([](Half a, Half t) FW_LAMBDA { return a * (1 + a * a * (a * a * t - 1.0 / 6)); }, r,
                                to_doubles(tail));
  const Reals y = (Reals)((Bits)to_reals(sine) ^ (Bits)shifted << 31);
  return __builtin_expect(any(less(splat(largest_angle), magnitude(x))), 0) ? with_large_angles<Cosine>(x, y) : y;
}

FW_INLINE Reals sin(Reals x) { return wave<false>(x); }
FW_INLINE Reals cos(Reals x) { return wave<true>(x); }

}  // namespace
}  // namespace fw_kernel
