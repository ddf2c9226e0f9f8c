#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "algebra/parse.h"
#include "search/forms.h"

// Programs for the tests of the form search. In their text $M, $K and $N are extents, $T is the element type, and
// `operand(...)` is what a matrix product of that type does to an operand.

namespace fw::programs {

struct Sizes {
  i64 m = 8;
  i64 k = 4096;
  i64 n = 4096;
  std::string type = "float16";
};

inline void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

inline Program make_program(std::string text, const Sizes& sizes = {}) {
  const std::string_view marker = "operand(";
  for (auto at = text.find(marker); at != std::string::npos; at = text.find(marker, at)) {
    auto end = at + marker.size();
    for (int depth = 1; depth > 0; ++end) depth += (text[end] == '(' ? 1 : 0) - (text[end] == ')' ? 1 : 0);
    if (sizes.type != "float32") text.insert(end - 1, ", $T");
    text.replace(at, marker.size(), sizes.type == "float32" ? "(" : "round(");
  }
  replace_all(text, "$M", std::to_string(sizes.m));
  replace_all(text, "$K", std::to_string(sizes.k));
  replace_all(text, "$N", std::to_string(sizes.n));
  replace_all(text, "$T", sizes.type);
  return parse_program(text);
}

inline std::vector<std::string> names_of(const Form& form) {
  std::vector<std::string> names;
  for (const MoveUse& use : form.derivation) names.push_back(use.name);
  return names;
}

/// The inputs are numbered x, w, g, b.
inline const std::string layer = R"(
  input x: $T[$M, $K]; input w: $T[$N, $K]; input g: $T[$K]; input b: $T[$K]
  let square[m < $M] = sum(k < $K: x[m, k] * x[m, k]) / $K + 1e-6
  let mean[m < $M] = sum(k < $K: x[m, k]) / $K
  let centred[m < $M, k < $K] = x[m, k] - mean[m]
  let deviation[m < $M] = sqrt(sum(k < $K: centred[m, k] * centred[m, k]) / $K + 1e-5)
)";

inline std::string times_weights(const std::string& operand) {
  return layer + "output $T[m < $M, n < $N] = sum(k < $K: operand(" + operand + ") * w[n, k])";
}

inline const std::string rms_linear = times_weights("x[m, k] * rsqrt(square[m])");
inline const std::string rms_gain_linear = times_weights("x[m, k] * rsqrt(square[m]) * g[k]");
inline const std::string layer_norm_linear = times_weights("centred[m, k] / deviation[m] * g[k] + b[k]");
inline const std::string layer_norm = layer + "output $T[m < $M, k < $K] = centred[m, k] / deviation[m]";
inline const std::string biased_linear = times_weights("x[m, k] + b[k]");

inline const std::string scores = R"(
  input q: $T[$M, 64]; input key: $T[$K, 64]; input v: $T[$K, $N]
  let s[m < $M, k < $K] = sum(d < 64: q[m, d] * key[k, d])
  let e[m < $M, k < $K] = exp(s[m, k])
  let z[m < $M] = sum(k < $K: e[m, k])
  let shifted[m < $M, k < $K] = exp(s[m, k] - max(j < $K: s[m, j]))
  let softmax[m < $M, k < $K] = shifted[m, k] / sum(j < $K: shifted[m, j])
)";
inline const std::string attention =
    scores + "output $T[m < $M, n < $N] = sum(k < $K: operand(softmax[m, k]) * v[k, n])";
inline const std::string attention_unshifted =
    scores + "output $T[m < $M, n < $N] = sum(k < $K: operand(e[m, k] / z[m]) * v[k, n])";
inline const std::string attention_divided_last =
    scores + "output $T[m < $M, n < $N] = sum(k < $K: operand(e[m, k]) * v[k, n]) / z[m]";

/// Scaled scores under a mask, which may use `m`, `k` and `length[0]`, and their weights before the division.
inline std::string masked_scores(const std::string& mask) {
  return R"(input q: $T[$M, 64]; input key: $T[$K, 64]; input v: $T[$K, $N]; input length: int64[1]
    let s[m < $M, k < $K] = select()" +
         mask + R"(, sum(d < 64: q[m, d] * key[k, d]) / 8, -inf)
    let below[m < $M, k < $K] = s[m, k] - max(j < $K: s[m, j])
    let z[m < $M] = sum(k < $K: exp(below[m, k]))
  )";
}

inline std::string masked_attention(const std::string& mask) {
  return masked_scores(mask) + "output $T[m < $M, n < $N] = sum(k < $K: operand(exp(below[m, k]) / z[m]) * v[k, n])";
}

inline const std::string logits = R"(
  input x: $T[$M, $K]; input w: $T[$N, $K]; input label: int64[$M]
  let s[m < $M, n < $N] = sum(k < $K: x[m, k] * w[n, k])
  let below[m < $M, n < $N] = s[m, n] - max(j < $N: s[m, j])
  let share[m < $M, n < $N] = exp(below[m, n]) / sum(j < $N: exp(below[m, j]))
)";
inline const std::string cross_entropy =
    logits + "output float32[m < $M] = -sum(n < $N: select(n == label[m], log(share[m, n]), 0))";

inline const std::string low_rank = "input x: $T[$M, $K]; input a: $T[$K, 16]; input b: $T[16, $N]\n";
/// X (A B), where the rank is 16.
inline const std::string chain_from_right = low_rank + R"(
  output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * operand(sum(r < 16: a[k, r] * b[r, n])))
)";
/// (X A) B, where the rank is 16.
inline const std::string chain_from_left = low_rank + R"(
  output $T[m < $M, n < $N] = sum(r < 16: operand(sum(k < $K: x[m, k] * a[k, r])) * b[r, n])
)";

inline const std::string two_weights = R"(
  input x: $T[$M, $K]; input u: $T[$K, $N]; input v: $T[$K, $N]
  output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * u[k, n]) + 0.3 * sum(k < $K: x[m, k] * v[k, n])
)";

/// Weights of 4 bits with a scale and a zero point for every 77, which divides only some extents. The inputs are x, w,
/// the scales and the zero points.
inline const std::string grouped_linear = R"(
  input x: $T[$M, $K]; input w: uint8[$N, $K]; input s: $T[$N, 64]; input z: $T[$N, 64]
  let weight[n < $N, k < $K] = (cast(w[n, k] & 15, float32) - z[n, k / 77]) * s[n, k / 77]
  output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * operand(weight[n, k]))
)";

inline const std::string plain_product = R"(
  input x: $T[$M, $K]; input w: $T[$N, $K]
  output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * w[n, k])
)";

}  // namespace fw::programs
