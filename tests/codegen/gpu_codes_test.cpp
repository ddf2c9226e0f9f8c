// Narrow codes on their way into the GPU's matrix units.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "codegen/gpu_kernels.h"
#include "support/dtype.h"
#include "support/format.h"
#include "verify/interpreter.h"

namespace fw {
namespace {

constexpr GpuMapping decoding{.warps = 2, .copy = Copy::Engine, .stages = 2, .unit = MatrixUnit::Warp};

constexpr std::string_view nibbles = R"(
    input w: uint8[64, 32]
    let c[n < 64, k < 64] = 15 & shift_right(w[n, k / 2], index(4 * (k % 2)))
    let f[n < 64, k < 64] = cast(15 & shift_right(integer(-932957680), 4 * (7 & c[n, k])), float32))";
constexpr std::string_view float4 = "select(c[n, k] < 8, 0.5 * f[n, k], -0.5 * f[n, k])";

/// Multiplies each of `weights` by the identity, with every value of a byte at every place of a word, and compares
/// with the interpreter exactly. `inputs` declares what they read.
KernelSource expect_exact(std::string_view inputs, std::string_view type, const std::vector<std::string>& weights,
                          const Chip& chip = hopper()) {
  std::string text = format("input x: {}[64, 64]\n{}\n", type, inputs);
  for (const std::string& weight : weights)
    text += format("output float32[m < 64, n < 64] = sum(k < 64: x[m, k] * round({}, {}))\n", weight, type);
  const Plan plan = fused(text);
  std::vector<HostTensor> data;
  for (const TensorType& input : plan.form.inputs) {
    auto* bytes = static_cast<std::uint8_t*>(data.emplace_back(input).data());
    for (i64 i = 0; i < input.span(); ++i) {
      if (is_half(input.dtype)) {
        write_element(input.dtype, bytes, i, i % 65 == 0 ? 1 : 0);
      } else {
        bytes[i] = static_cast<std::uint8_t>((i / 4) + (i % 4 * 3));
      }
    }
  }
  const Tiling tiling{{16, 32, 64}};
  GpuMapping mapping = decoding;
  if (!chip.has_copy_engine) mapping.copy = Copy::Async;
  EmulatedRun run = run_on_emulator(plan, {{tiling, mapping}}, chip, data);
  std::vector<HostTensor> expected;
  for (const Output& output : plan.form.outputs) expected.emplace_back(output.type);
  interpret(plan, std::span(&tiling, 1), const_addresses_of(data), addresses_of(expected));
  for (std::size_t output = 0; output < expected.size(); ++output) {
    const std::vector<double> ours = values_of(run.outputs[output]);
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    EXPECT_TRUE(std::ranges::equal(ours, values_of(expected[output]), same)) << type << " " << weights[output];
  }
  EXPECT_EQ(occurrences(run.last_kernel, "[r + 1])"), 0) << "an operand took the way through fp32";
  return std::move(run.last_kernel);
}

TEST(GpuCodes, EveryNibbleIsDecodedInPairs) {
  const std::vector<std::string> weights{"cast(c[n, k], float32) - 8", "cast(c[n, k] ^ 8, float32) - 8",
                                         std::string(float4)};
  expect_exact(nibbles, "float16", weights);
  expect_compiles(expect_exact(nibbles, "bfloat16", weights, ampere()));
}

TEST(GpuCodes, PowersOfTwoAreFoldedIntoScalesOnlyWhereNoBitIsLost) {
  for (const DType type : {DType::Float16, DType::BFloat16}) {
    for (const std::string& code : {std::string("(cast(c[n, k], float32) - z[n])"), std::string(float4)}) {
      const Plan plan = fused(format(R"(input x: {}[64, 64]; input s: {}[64]; input z: {}[64] {}
          output float32[m < 64, n < 64] = sum(k < 64: x[m, k] * round({} * s[n], {})))",
                                     type, type, type, nibbles, code, type),
                              1);
      std::vector<HostTensor> data(plan.form.inputs.begin(), plan.form.inputs.end());
      for (int i = 0; i < 64 * 64; ++i) write_element(type, data[0].data(), i, i % 65 == 0 ? 1 : 0);
      for (int i = 0; i < 64 * 32; ++i) write_element(DType::UInt8, data[3].data(), i, i % 32 == 0 ? 0 : i % 251);
      // Each block of 16 rows chooses for itself. The third has one large scale.
      for (int n = 0; n < 64; ++n) {
        write_element(type, data[1].data(), n, n == 35 ? (type == DType::Float16 ? 0x1p10 : 0x1p123) : 0.5);
        write_element(type, data[2].data(), n, n == 60 ? 0x1p-15 : 7.5);
      }
      const Tiling tiling{{16, 16, 64}};
      const EmulatedRun run = run_on_emulator(plan, {{tiling, decoding}}, hopper(), data);
      EXPECT_EQ(occurrences(run.last_kernel, "all_in_warp(") - occurrences(run.last_kernel, "all_in_warp(!overflowed"),
                1);
      std::vector<HostTensor> expected;
      expected.emplace_back(plan.form.outputs[0].type);
      interpret(plan, std::span(&tiling, 1), const_addresses_of(data), addresses_of(expected));
      EXPECT_EQ(values_of(run.outputs[0]), values_of(expected[0])) << format("{} {}", type, code);
    }
  }
}

TEST(GpuCodes, EveryByteIsDecodedInPairs) {
  const std::vector<std::string> whole{"cast(a[n, k], float32)", "cast(b[n, k], float32)"};
  for (const char* type : {"float16", "bfloat16"})
    expect_exact("input a: int8[64, 64]; input b: uint8[64, 64]", type, whole);
  expect_compiles(expect_exact("input w: float8_e4m3[64, 64]", "float16", {"w[n, k]"}));
}

TEST(GpuCodes, ATileSpansSeveralGroupsWhoseScalesComeThroughTheRing) {
  const Plan plan = fused(R"(
      input x: float16[5, 640]; input w: uint8[40, 320]; input s: float16[40, 20] strides [24, 1]
      input z: uint8[40, 20] strides [32, 1]
      let c[n < 40, k < 640] = cast(15 & shift_right(w[n, k / 2], index(4 * (k % 2))), float32)
      output float32[m < 5, n < 40] = sum(k < 640:
          x[m, k] * round((c[n, k] - cast(z[n, k / 32], float32)) * s[n, k / 32], float16)))",
                          1);
  const Tiling tiling{{8, 32, 128}, 2};
  EXPECT_EQ(std::ranges::count(placement_of(plan, tiling, decoding).staged, true, &StagedTile::widened), 2);
  EXPECT_GT(occurrences(expect_right(plan, tiling, decoding), "multiply_pairs<false>(subtract_pairs<false>("), 0);
}

TEST(GpuCodes, TheScalesOfLargeGroupsGoOnTheirSumsButNotPastTheDepthsEnd) {
  for (const char* type : {"float16", "bfloat16"}) {
    const Plan plan = fused(format(R"(
        input x: {}[5, 640]; input w: uint8[40, 320]; input s: float32[40, 5] strides [8, 1]
        input z: {}[40, 5] strides [8, 1]
        let c[n < 40, k < 640] = cast(15 & shift_right(w[n, k / 2], index(4 * (k % 2))), float32)
        output float32[m < 5, n < 40] = sum(k < 640:
            x[m, k] * round((c[n, k] - z[n, k / 128]) / (1 / exp(s[n, k / 128]) + 1), {})))",
                                   type, type, type),
                            1);
    const KernelSource source = expect_right(plan, {{8, 32, 512}}, decoding);
    EXPECT_EQ(occurrences(source, "float group_sums"), 2);
    EXPECT_EQ(occurrences(source, "[r + 1])"), 0) << "an operand took the way through fp32";
    expect_compiles(source);
  }
}

/// The first of 8 x 32 sums of 256 terms `x * weight`, where each input is filled with one value: x, w, s and z.
double uniform_sum(std::string_view type, std::string_view weight, const std::vector<double>& values) {
  const Plan plan = fused(format(R"(
      input x: {}[8, 256]; input w: uint8[32, 128]; input s: {}[32, 8]; input z: {}[32, 8]
      let c[n < 32, k < 256] = cast(15 & shift_right(w[n, k / 2], index(4 * (k % 2))), float32)
      output float32[m < 8, n < 32] = sum(k < 256: x[m, k] * round({}, {})))",
                                 type, type, type, weight, type),
                          1);
  std::vector<HostTensor> data(plan.form.inputs.begin(), plan.form.inputs.end());
  for (std::size_t id = 0; id < data.size(); ++id) {
    for (i64 i = 0; i < data[id].type().span(); ++i)
      write_element(data[id].type().dtype, data[id].data(), i, values[id]);
  }
  return values_of(run_on_emulator(plan, {{Tiling{{8, 32, 256}}, decoding}}, hopper(), data).outputs[0])[0];
}

TEST(GpuCodes, ScalingSumsKeepsTheRangeOfTheWholeWeight) {
  EXPECT_EQ(uniform_sum("float16", "c[n, k] * 8192 / (exp(s[n, k / 128]) + 127)", {1, 255, 0, 0}), 256 * 15 * 64);
  constexpr std::string_view weight = "(c[n, k] - z[n, k / 128]) * s[n, k / 128]";
  EXPECT_EQ(uniform_sum("bfloat16", weight, {0x1p-30, 255, 0x1p123, 14}), 0x1p101);
  EXPECT_EQ(uniform_sum("bfloat16", weight, {1, 255, 0x1p123, 15}), 0);
  EXPECT_EQ(uniform_sum("bfloat16", "c[n, k] * s[n, k / 128]", {0x1p120, 255, 0x1p-20, 0}), 15 * 0x1p108);
  EXPECT_TRUE(std::isnan(uniform_sum("bfloat16", "c[n, k] * s[n, k / 128]", {1, 15, INFINITY, 0})));
}

TEST(GpuCodes, EveryExponentFieldGivesItsPowerOfTwo) {
  const Plan plan = fused("input e: uint8[256]; output float32[i < 256] = pow(2, cast(e[i], float32) - 127)");
  std::vector<HostTensor> data(plan.form.inputs.begin(), plan.form.inputs.end());
  for (int i = 0; i < 256; ++i) write_element(DType::UInt8, data[0].data(), i, i);
  const EmulatedRun run = run_on_emulator(plan, {{Tiling{{256}}, GpuMapping{}}}, hopper(), data);
  EXPECT_EQ(occurrences(run.last_kernel, "= power_of_field("), 1);
  const std::vector<double> powers = values_of(run.outputs[0]);
  for (int i = 0; i < 256; ++i) EXPECT_EQ(powers[i], std::ldexp(1.0F, i - 127)) << i;
}

TEST(GpuCodes, APaddedTileMayStartOffAVectorOfWords) {
  const Plan plan = fused(R"(
      input x: float16[8, 64]; input z: int32[64, 24]
      output float32[m < 8, n < 192] = sum(k < 64:
          x[m, k] * round(cast(15 & shift_right(z[k, n / 8], index(4 * (n % 8))), float32), float16)))",
                          1);
  expect_right(plan, {{8, 56, 64}}, {.warps = 1, .unit = MatrixUnit::Warp});
}

TEST(GpuCodes, AScaledCodeIsNotRoundedBeforeAnOffsetIsTakenFromIt) {
  const Plan plan = fused(R"(
      input x: bfloat16[8, 64]; input w: uint8[32, 64]; input s: bfloat16[32]; input z: bfloat16[32]
      output float32[m < 8, n < 32] = sum(k < 64: x[m, k] * round(cast(w[n, k], float32) * s[n] - z[n], bfloat16)))",
                          1);
  EXPECT_EQ(occurrences(expect_right(plan, {{8, 32, 64}}, decoding), "multiply_pairs<"), 0);
}

TEST(GpuCodes, Fp8OnBothSidesStaysFp8AndItsSumsMoveOnEvery128Terms) {
  const Plan plan = fused(R"(
      input x: float8_e4m3[20, 720]; input w: float8_e4m3[70, 720]
      output float16[m < 20, n < 70] = sum(k < 720: round(x[m, k], float16) * round(w[n, k], float16)))");
  const KernelSource source = expect_right(plan, {{32, 64, 256}}, groups);
  expect_compiles(source);
  EXPECT_EQ(occurrences(source, "group_multiply_fp8<32, true>"), 2);
}

}  // namespace
}  // namespace fw
