// The C library's functions, which Clang has only in part on AMD's GPUs. Doubles are fast on those that we target.

FW_DEVICE float expf(float x) { return __builtin_expf(x); }
FW_DEVICE float exp2f(float x) { return __builtin_exp2f(x); }
FW_DEVICE float logf(float x) { return __builtin_logf(x); }
FW_DEVICE float sqrtf(float x) { return __builtin_sqrtf(x); }
FW_DEVICE float rsqrtf(float x) { return 1.0f / __builtin_sqrtf(x); }
FW_DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

namespace fw {

/// Lowest power first.
template <class... Rest>
FW_DEVICE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) > 0) first = __builtin_fmaf(polynomial(x, rest...), x, first);
  return first;
}

/// sin(x + pi * half_turns). A float times a piece of 1 / pi is exact, so whole turns drop out at any size.
FW_DEVICE float shifted_sine(float x, double half_turns) {
  constexpr double pieces[] = {0x517cc1bp-28, 0x727220ap-56, 0x94fe13ap-84, 0xbe8fa9ap-112, 0x6ee06dbp-140, 0x14acc9ep-168, 0x21c820fp-196};
  _Pragma("unroll") for (const double piece : pieces) {
    const double part = x * piece;
    half_turns += part - 2 * __builtin_rint(part / 2);
  }
  const double whole = __builtin_rint(half_turns);
  const double angle = (half_turns - whole) * 3.141592653589793;
  double series = 1;
  _Pragma("unroll") for (int n = 14; n > 0; n -= 2) series = 1 - series * angle * angle * (1.0 / (n * (n + 1)));
  return float(whole == 2 * __builtin_rint(whole / 2) ? angle * series : -angle * series);
}

/// For a finite x above 0, by the series of atanh.
FW_DEVICE double precise_log2(float x) {
  const double exponent = __builtin_rint(__builtin_logf(x) * 1.442695f);
  const double rest = __builtin_ldexp(x, -int(exponent));
  const double s = (rest - 1) / (rest + 1);
  double series = 0;
  _Pragma("unroll") for (int n = 15; n > 0; n -= 2) series = series * s * s + 1.0 / n;
  return exponent + 2.8853900817779268 * s * series;
}

}  // namespace fw

FW_DEVICE float sinf(float x) { return fw::shifted_sine(x, 0); }
FW_DEVICE float cosf(float x) { return fw::shifted_sine(x, 0.5); }

FW_DEVICE float powf(float x, float y) {
  const float size = __builtin_fabsf(x);
  const bool is_whole = y == __builtin_rintf(y);
  if (y == 0 || x == 1 || (x == -1 && __builtin_isinf(y))) return 1;
  if (x != x || y != y || (x < 0 && !is_whole && !__builtin_isinf(x))) return __builtin_nanf("");
  const double power = y * (size == 0 || __builtin_isinf(size) ? double(logf(size)) : fw::precise_log2(size));
  const double bounded = power < -200 ? -200 : power > 200 ? 200 : power;
  const double whole = __builtin_rint(bounded);
  const float result = __builtin_ldexpf(exp2f(float(bounded - whole)), int(whole));
  return is_whole && y != 2 * __builtin_rintf(y / 2) ? __builtin_copysignf(result, x) : result;
}

// These two use the fits of the CPU's prelude.

FW_DEVICE float tanhf(float x) {
  const float a = __builtin_fabsf(x);
  const float tail = fw::polynomial(a * a, -0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f, -0.005716203f);
  return __builtin_copysignf(a < 0.625f ? fmaf(a * a * tail, a, a) : 1 - 2 / (expf(a + a) + 1), x);
}

FW_DEVICE float erff(float x) {
  const float a = __builtin_fabsf(x) > 4 ? 4 : __builtin_fabsf(x);
  const float tail = fw::polynomial(a * a, 0.12837917f, -0.3761263f, 0.11283618f, -0.026855126f, 0.005190734f,
                                    -0.00080307614f, 7.920368e-05f);
  const float log_of_rest = fw::polynomial(a - 1, -1.8496056f, -2.638963f, -0.8431686f, -0.041279726f, 0.00948553f,
                                           -0.0015070288f, 9.724207e-05f);
  return __builtin_copysignf(a < 1 ? fmaf(tail, a, a) : 1 - expf(log_of_rest), x);
}
