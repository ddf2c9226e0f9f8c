// Schedules and nests that random ones seldom reach. Each runs under Triton's interpreter, and Triton's compiler, which
// is stricter about types and shapes, must take it too.

#include <gtest/gtest.h>

#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "driver/loaded_plan.h"
#include "fuzz/trial.h"
#include "runtime/cpu_device.h"
#include "runtime/testing.h"
#include "runtime/triton_device.h"
#include "support/error.h"
#include "verify/reference.h"

namespace fw {
namespace {

const Chip any_card = triton_chip("triton");

void expect_compiles(const KernelSource& source) {
  EXPECT_NO_THROW(std::ignore = triton_device(cpu_device(), "sm_90", 0)->compile(source)) << source.body;
}

KernelSource expect_right(const Plan& plan, const Tiling& tiling) {
  const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
  const auto device = triton_interpreter();
  const LoadedPlan loaded(plan, std::vector{Schedule{tiling, GpuMapping{.stages = 2}}}, *device, any_card);
  std::vector<HostTensor> outputs;
  for (const Output& output : plan.form.outputs) outputs.emplace_back(output.type);
  loaded.run(const_addresses_of(inputs), addresses_of(outputs));
  const Reference reference(plan.form, const_addresses_of(inputs), {.seconds = 0.2});
  const Comparison comparison = reference.compare(const_addresses_of(outputs), Tolerance::Tuning);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << loaded.sources()[0].body;
  expect_compiles(loaded.sources()[0]);
  return loaded.sources()[0];
}

TEST(TritonPrinter, AxesShareTheDimensionsOfADot) {
  const Plan plan =
      one_kernel(R"(input x: bfloat16[3, 2, 7, 11]; input w: bfloat16[11, 2, 21, 3]; input s: float32[7, 3]
      let p[a < 3, m < 7, n < 21] = sum(g < 2, k < 11: x[a, g, m, k] * w[k, g, n, 1])
      output float32[a < 3, m < 7, n < 21] = p[a, m, n] + s[m, a] * max(j < 11: x[a, 0, m, j]))");
  Tiling tiling;
  for (const Axis axis : plan.steps[0].nest.axes)
    tiling.tiles.push_back(axis.extent == 21 ? 16 : ceil_pow2(axis.extent));
  const KernelSource source = expect_right(plan, tiling);
  EXPECT_EQ(source.contractions, std::vector<std::string>{"tl.dot: bfloat16"});
  EXPECT_TRUE(mentions(source.body, "tl.reshape"));
}

TEST(TritonPrinter, PaddingOfATileIsNotStored) {
  const Plan plan = one_kernel(R"(input x: float32[50, 72]; input w: float32[100, 72]
      output float32[m < 50, n < 100] = sum(k < 72: x[m, k] * w[n, k]))");
  EXPECT_TRUE(mentions(expect_right(plan, {{24, 56, 24}}).body, R"(input_precision="ieee")"));
  EXPECT_TRUE(refuses<Rejection>(
      [&] { generate(plan.steps[0].nest, {{{16, 16, 16}, 2}, GpuMapping{}}, any_card, "k"); }, "no clusters"));
}

TEST(TritonPrinter, IndicesPastTwoBillionHave64Bits) {
  const Plan small = one_kernel(R"(input x: int8[5, 9]
      output int64[m < 5] = sum(k < 9: x[m, k] + index(3000000000 * k + m)))");
  expect_right(small, {{2, 4}});
  const Plan large = one_kernel("input x: int8[65537, 65536]; output int64[m < 65537] = sum(k < 65536: x[m, k])");
  const KernelSource source = generate(large.steps[0].nest, {{{1, 4096}}, GpuMapping{}}, any_card, "k");
  EXPECT_TRUE(mentions(source.body, "tl.cast(tl.program_id(0), tl.int64)"));
  expect_compiles(source);
}

/// Returns the features that the cases used.
std::set<std::string> expect_clean(const std::string& target, fuzz::Family family, u64 count) {
  std::set<std::string> used;
  for (u64 seed = 0; seed < count; ++seed) {
    const fuzz::Outcome outcome =
        fuzz::run_trial(fuzz::random_recipe(seed, 1 << 15, family), fuzz::target_named(target, seed), {.seed = seed});
    EXPECT_TRUE(outcome.passed()) << format("--on {} --work 32768 --seed {}: {}", target, seed, outcome.reason);
    used.insert(outcome.features.begin(), outcome.features.end());
  }
  return used;
}

TEST(TritonFuzz, AnyGraphs) {
  expect_clean("triton-interpreter", fuzz::Family::Any, 12);
  expect_clean("triton-compiler", fuzz::Family::Any, 2);
}

TEST(TritonFuzz, DependentReductions) {
  EXPECT_TRUE(expect_clean("triton-interpreter", fuzz::Family::Dependent, 8).contains("rescaled sums"));
  expect_clean("triton-compiler", fuzz::Family::Dependent, 1);
}

}  // namespace
}  // namespace fw
