#include "cases/table.h"

#include <algorithm>
#include <cmath>

#include "support/dtype.h"

namespace fw::cases {
namespace {

using fusewright::Tensor;

constexpr DType f16 = DType::Float16;
constexpr DType bf16 = DType::BFloat16;
constexpr DType f32 = DType::Float32;

Pattern all(double value) { return {{value}}; }

/// Roughly normal values. The period is a prime, so no two nearby rows are alike.
Pattern noise(const Sheet& sheet, double mean, double deviation) {
  Random random(sheet.data.size());
  Pattern pattern{std::vector<double>(65521)};
  for (double& value : pattern.values) {
    value = mean + (deviation * 2 * (random.uniform() + random.uniform() + random.uniform() - 1.5));
  }
  return pattern;
}

Tensor noisy(Sheet& s, const Shape& shape, double mean, double deviation, DType dtype = f16) {
  return s.input(shape, noise(s, mean, deviation), dtype);
}

Tensor weights(Sheet& s, i64 depth, i64 width, DType dtype = f16) {
  return noisy(s, {depth, width}, 0, 1 / std::sqrt(depth), dtype);
}

void normalised_product(Sheet& s, const Shape& x_shape, double x_value, i64 width, double result, DType dtype) {
  const Tensor x = s.input(x_shape, all(x_value), dtype);
  const Tensor w = s.input({x_shape[1], width}, all(result / static_cast<double>(x_shape[1])), dtype);
  s.expect(s.graph.matmul(s.graph.rms_norm(x), w), all(result));
}

void product_of_ones(Sheet& s, i64 rows, i64 depth, i64 width) {
  const Tensor a = s.input({rows, depth}, all(1));
  s.expect(s.graph.matmul(a, s.input({depth, width}, all(1))), all(static_cast<double>(depth)));
}

void exponential_without_a_maximum(Sheet& s) {
  const i64 keys = s.size(4096, 192);
  const Tensor q = s.input({2, s.size(256, 24), 64}, all(2));
  const Tensor e = s.graph.exp(s.graph.matmul(q, s.input({2, 64, keys}, all(2))));
  s.expect(s.graph.matmul(e / s.graph.reduction(e, 2), s.input({2, keys, 64}, all(3))), all(3));
}

void batches(Sheet& s) {
  const Tensor a = s.input({2, 64, 64}, {{1, 2}, 4096});
  s.expect(s.graph.matmul(a, s.input({2, 64, 64}, all(1))), {{64, 128}, 4096});
}

void activations(Sheet& s) {
  s.expect(s.graph.silu(s.input({5}, {{-2, -1, 0, 1, 2}})), {{-0.2384, -0.2689, 0, 0.7311, 1.7616}});
  s.expect(s.graph.clamp(s.input({3}, {{-3, 0.5, 3}}), -2, 2), {{-2, 0.5, 2}});
}

void three_products(Sheet& s) {
  const i64 depth = s.size(4096, 256);
  const Tensor x = s.input({8, depth}, all(1));
  const Tensor gate = s.graph.silu(s.graph.matmul(x, s.input({depth, 64}, all(2 / static_cast<double>(depth)))));
  const Tensor hidden = gate * s.graph.matmul(x, s.input({depth, 64}, all(3 / static_cast<double>(depth))));
  s.expect(s.graph.matmul(hidden, s.input({64, 64}, all(1.0 / 64))), all(5.285));
}

void negative_scales(Sheet& s) {
  s.expect(s.graph.softmax(s.input({3}, {{1, 2, 3}}, f32) * -1.7e14), {{1, 0, 0}});
  s.expect(s.graph.relu(s.input({2}, {{-1, 1}}, f32)) * -2, {{0, -2}});
}

void nans(Sheet& s) {
  const Tensor x = s.input({3}, all(NAN));
  for (const Tensor& y : {s.graph.tanh(x), s.graph.relu(x), s.graph.gelu(x), s.graph.clamp(x, -1, 1)})
    s.expect(y, all(NAN));
  s.expect(s.input({3}, {{HUGE_VAL, NAN, 1}}) * 0, {{NAN, NAN, 0}});
}

void padded_output(Sheet& s) {
  const Tensor x = s.input({16, 8}, all(1));
  s.expect(x + x, all(2), {16, 1});
}

/// A norm with a weight, and for LayerNorm a bias, before a matmul.
void norm_and_product(Sheet& s, const std::function<Pattern()>& data, DType dtype, bool centred, double eps = 1e-6) {
  const i64 depth = s.size(4096, 512);
  const Tensor x = s.input({8, depth}, data(), dtype);
  const Tensor scale = noisy(s, {depth}, 1, 0.25, dtype);
  const Tensor y = centred ? s.graph.layer_norm(x, {}, scale, noisy(s, {depth}, 0, 0.25, dtype), eps)
                           : s.graph.rms_norm(x, {}, scale, eps);
  s.graph.mark_output(s.graph.matmul(y, weights(s, depth, s.size(1024, 128), dtype)));
}

Case large_mean(const std::string& name, DType dtype) {
  return {name, [=](Sheet& s) { norm_and_product(s, [&] { return noise(s, 1000, 1); }, dtype, true); }};
}

/// Times a weight above 1, these overflow float16.
Case outliers(const std::string& name, bool centred) {
  return {name, [=](Sheet& s) {
            const auto data = [&] {
              Pattern pattern = noise(s, 0, 1);
              for (int i = 3; i < count_of(pattern.values); i += 397) pattern.values[i] = i % 2 == 0 ? 60000 : -60000;
              return pattern;
            };
            norm_and_product(s, data, f16, centred);
          }};
}

Case tiny_values(const std::string& name, DType dtype, double deviation) {
  return {name, [=](Sheet& s) {
            norm_and_product(s, [&] { return noise(s, 0, deviation); }, dtype, false, deviation * deviation * 1e-3);
          }};
}

void overflowing_squares(Sheet& s) {
  const i64 depth = s.size(4096, 256);
  const Tensor x = noisy(s, {8, depth}, 0, 1000);
  const Tensor y = x * s.graph.rsqrt(s.graph.mean(x * x, 1));
  s.graph.mark_output(s.graph.matmul(y, weights(s, depth, 128)));
}

void overflowing_operand(Sheet& s) {
  const i64 depth = s.size(1024, 256);
  const Tensor x = noisy(s, {8, depth}, 0, 400);
  const Tensor y = x * noisy(s, {8, depth}, 0, 400);
  s.graph.mark_output(s.graph.matmul(y, noisy(s, {depth, 128}, 0, 1e-3)));
}

void overflowing_chain(Sheet& s) {
  const i64 depth = s.size(1024, 256);
  const Tensor x = noisy(s, {8, depth}, 0, 100);
  const Tensor y = s.graph.matmul(x, noisy(s, {depth, 64}, 0, 100));
  s.graph.mark_output(s.graph.matmul(y, noisy(s, {64, 128}, 0, 1e-3)));
}

/// Scores with rows and keys as their last axes.
using Mask = std::function<Tensor(Sheet&, const Tensor& scores)>;

Tensor key_of(Sheet& s, const Tensor& scores) { return s.graph.iota(scores.shape(), -1); }
Tensor row_of(Sheet& s, const Tensor& scores) { return s.graph.iota(scores.shape(), -2); }

Tensor scores_of(Sheet& s, const Tensor& q, const Tensor& k) {
  return s.graph.matmul(q, s.graph.transpose(k, -2, -1)) * 0.125;
}

void attention(Sheet& s, const std::function<Pattern()>& data, const Mask& mask) {
  const Shape keys{2, s.size(1100, 300), 64};
  const Tensor q = s.input({2, s.size(200, 24), 64}, data());
  const Tensor weights = s.graph.softmax(mask(s, scores_of(s, q, s.input(keys, data()))));
  s.graph.mark_output(s.graph.matmul(weights, noisy(s, keys, 0, 1)));
}

/// Whole numbers, so that no rounding of the scores decides which key wins.
void large_logits(Sheet& s) {
  const auto data = [&] {
    Pattern pattern = noise(s, 0, 60);
    for (double& value : pattern.values) value = std::round(value);
    return pattern;
  };
  attention(s, data, [](Sheet&, const Tensor& scores) { return scores; });
}

void outlier_channels(Sheet& s) {
  const auto data = [&] {
    Pattern pattern = noise(s, 0, 1);
    pattern.values.resize(std::size_t{64} * 1021);
    for (int i = 5; i < count_of(pattern.values); i += 64) pattern.values[i] += 40;
    return pattern;
  };
  attention(s, data, [](Sheet& t, const Tensor& scores) {
    return t.graph.where(t.graph.less_equal(key_of(t, scores), row_of(t, scores) + 270), scores, -HUGE_VAL);
  });
}

/// The mask comes from memory, so no step is skipped.
void leading_tiles_masked(Sheet& s) {
  attention(
      s, [&] { return noise(s, 0, 1); },
      [](Sheet& t, const Tensor& scores) {
        Pattern bias{std::vector<double>(scores.shape().back())};
        std::fill_n(bias.values.begin(), 280, -HUGE_VAL);
        return scores + t.input({scores.shape().back()}, bias);
      });
}

/// Odd rows see no key. Keys come in pairs with the values 1 and 3.
void masked_rows(Sheet& s, double hidden, bool guarded, double result) {
  const Shape keys{s.size(1100, 300), 64};
  const Tensor q = s.input({24, 64}, all(0.5));
  const Tensor k = s.input(keys, {{0.5, 1}, 64});
  const Tensor bias = s.graph.where(s.input({24, 1}, {{1, 0}}, DType::Bool), s.graph.full({1}, 0, f16), hidden);
  const Tensor scores = scores_of(s, q, k) + bias;
  Tensor weights = s.graph.softmax(scores);
  if (guarded) weights = s.graph.where(s.graph.equal(s.graph.reduce_max(scores, -1), -HUGE_VAL), 0.0, weights);
  s.expect(s.graph.matmul(weights, s.input(keys, {{1, 3}, 64})), {{3 - (2 / (1 + std::exp(2))), result}, 64});
}

/// From the 200th key on, the cache holds NaN.
void nan_in_a_cache(Sheet& s, i64 rows, const Mask& is_visible) {
  const Shape keys{s.size(4100, 600), 64};
  Pattern cache{std::vector<double>(keys[0], NAN), 64};
  std::fill_n(cache.values.begin(), 200, 1);
  const Tensor q = s.input({rows, 64}, all(1));
  const Tensor scores = scores_of(s, q, s.input(keys, cache));
  const Tensor weights = s.graph.softmax(s.graph.where(is_visible(s, scores), scores, -HUGE_VAL));
  s.expect(s.graph.matmul(weights, s.input(keys, cache)), all(1));
}

void variance_after_a_product(Sheet& s) {
  const i64 width = s.size(4100, 600);
  const Tensor x = noisy(s, {8, 64}, 0, 1);
  const Tensor y = s.graph.matmul(x, weights(s, 64, width)) + noisy(s, {width}, 1000, 0.1, f32);
  s.graph.mark_output(s.graph.mean(s.graph.square(y - s.graph.mean(y, 1)), 1));
}

void logsumexp_of_large_logits(Sheet& s) {
  const i64 width = s.size(4100, 1100);
  const Tensor x = s.input({8, 512}, all(4));
  const Tensor logits = s.graph.cast(s.graph.matmul(x, s.input({512, width}, {{-5, 5}})), f32);
  s.expect(s.graph.log(s.graph.reduction(s.graph.exp(logits), 1)), all(10240 + std::log(width / 2)));
}

}  // namespace

Tensor Sheet::input(const Shape& shape, Pattern pattern, DType dtype) {
  data.push_back(std::move(pattern));
  return graph.new_input(shape, dtype);
}

void Sheet::expect(const Tensor& t, Pattern pattern, const Shape& strides) {
  results.push_back(std::move(pattern));
  graph.mark_output(t, strides);
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = {
      {"FastButWrongFloat16",
       [](Sheet& s) { normalised_product(s, {2, s.size(4096, 512)}, 2, s.size(6144, 192), 1, f16); }},
      {"FastButWrongBFloat16",
       [](Sheet& s) { normalised_product(s, {2, s.size(4096, 512)}, 2, s.size(6144, 192), 1, bf16); }},
      {"NarrowAccumulator", [](Sheet& s) { product_of_ones(s, 1, 4096, 1); }},
      {"OverflowInAnIntermediate", exponential_without_a_maximum},
      {"WidthThatIsNoPowerOfTwo",
       [](Sheet& s) { normalised_product(s, {1, s.size(7168, 448)}, 1, s.size(16384, 256), 7, f16); }},
      {"TileDeeperThanTheDepth", [](Sheet& s) { product_of_ones(s, 32, 8, 64); }},
      {"TileWiderThanTheWidth", [](Sheet& s) { product_of_ones(s, 16, 16, 1); }},
      {"TileThatDoesNotDivideTheWidth", [](Sheet& s) { product_of_ones(s, 16, 32, 96); }},
      {"RaggedEdge", [](Sheet& s) { product_of_ones(s, s.size(12544, 196), 147, 64); }},
      {"BatchAxis", batches},
      {"Activations", activations},
      {"ThreeMatmuls", three_products},
      {"ScaleThroughAMaximum", negative_scales},
      {"NaNIsNotSwallowed", nans},
      {"ZeroRows", [](Sheet& s) { s.expect(s.graph.rms_norm(s.input({3, 5}, all(0))), all(0)); }},
      {"ScalarIsNotNarrowed", [](Sheet& s) { s.expect(65535 * s.input({4}, all(0)), all(0)); }},
      {"OutputStrides", padded_output},

      large_mean("LargeMeanFloat16", f16),
      large_mean("LargeMeanFloat32", f32),
      outliers("OutliersInRmsNorm", false),
      outliers("OutliersInLayerNorm", true),
      tiny_values("TinyFloat16", f16, 1e-6),
      tiny_values("TinyBFloat16", bf16, 1e-15),
      {"SquaresThatOverflowAsWritten", overflowing_squares},
      {"OperandThatOverflowsAsWritten", overflowing_operand},
      {"ChainThatOverflowsAsWritten", overflowing_chain},

      {"LogitsOfTenThousand", large_logits},
      {"LogsumexpOfTenThousand", logsumexp_of_large_logits, true},
      {"OutlierChannelsInAttention", outlier_channels},
      {"TilesThatAreAllMasked", leading_tiles_masked},
      {"MaskedRowIsNaN", [](Sheet& s) { masked_rows(s, -HUGE_VAL, false, NAN); }, true},
      {"MaskedRowIsZeroUnderAGuard", [](Sheet& s) { masked_rows(s, -HUGE_VAL, true, 0); }, true},
      {"MaskedRowIsTheMeanUnderTheLowestNumber", [](Sheet& s) { masked_rows(s, -65504, false, 2); }, true},
      {"NaNPastALength",
       [](Sheet& s) {
         nan_in_a_cache(s, 4, [](Sheet& t, const Tensor& scores) {
           return t.graph.less(key_of(t, scores), t.input({1}, all(200), DType::Int32));
         });
       },
       true},
      {"NaNBehindACausalMask",
       [](Sheet& s) {
         nan_in_a_cache(s, 24, [](Sheet& t, const Tensor& scores) {
           return t.graph.less_equal(key_of(t, scores), row_of(t, scores) + 176);
         });
       },
       true},
      {"LargeMeanAfterAProduct", variance_after_a_product},
  };
  return cases;
}

}  // namespace fw::cases
