// Schedules that random ones seldom reach, run on the emulator.

#include <gtest/gtest.h>

#include "algebra/parse.h"
#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "driver/loaded_plan.h"
#include "emulator/emulated_device.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "tile/gpu_placement.h"
#include "verify/reference.h"

namespace fw {
namespace {

const Chip hopper = chip_for_target("sm_90a");
const Chip ampere = chip_for_target("sm_80");

/// Returns the last kernel.
KernelSource expect_steps_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip = hopper) {
  const auto device = emulated_device({.target = chip.target, .lanes = chip.lanes});
  const LoadedPlan loaded(plan, schedules, *device, chip);
  const CheckData data = make_check_data(plan.form);
  std::vector<HostTensor> outputs;
  for (const Output& output : plan.form.outputs) outputs.emplace_back(output.type);
  loaded.run(const_addresses_of(data.inputs), addresses_of(outputs));
  const Comparison comparison = data.reference.compare(const_addresses_of(outputs), Tolerance::Tuning);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << text_of(schedules);
  return loaded.sources().back();
}

KernelSource expect_right(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping,
                          const Chip& chip = hopper) {
  return expect_steps_right(plan, {Schedule{tiling, mapping}}, chip);
}

/// Only its values may be read: what it points to is gone.
GpuPlacement placement_of(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping) {
  const Nest& nest = plan.steps[0].nest;
  return place_on_gpu(tile_program(nest, tiling), facts_of(nest), mapping, hopper.lanes);
}

int occurrences(const KernelSource& source, std::string_view text) {
  int count = 0;
  for (auto at = source.body.find(text); at != std::string::npos; at = source.body.find(text, at + 1)) ++count;
  return count;
}

/// Its axes are the rows, the columns and the depth. `p` is the product, which `more` may store in other ways.
Plan product(i64 m, i64 n, i64 k, std::string_view more = "") {
  return one_kernel(format(R"(input x: float16[{}, {}]; input w: float16[{}, {}]
                              let p[m < {}, n < {}] = sum(k < {}: x[m, k] * w[n, k])
                              output float16[m < {}, n < {}] = p[m, n]
                              {})",
                           m, k, n, k, m, n, k, m, n, more));
}

constexpr GpuMapping groups{.copy = Copy::Engine, .stages = 3, .unit = MatrixUnit::WarpGroup};
constexpr GpuMapping warps{.copy = Copy::Async, .stages = 2, .unit = MatrixUnit::Warp};

TEST(GpuGenerate, TwoWarpGroupsOverlapTheirStepsAroundTheRing) {
  const Plan plan = product(130, 72, 296);
  GpuMapping mapping = groups;
  mapping.warps = 8;
  EXPECT_TRUE(placement_of(plan, {{128, 128, 32}}, mapping).rings.at(0).overlaps_steps);
  EXPECT_EQ(expect_right(plan, {{128, 128, 32}}, mapping).contractions, std::vector<std::string>{"wgmma"});
}

TEST(GpuGenerate, TheRingTakesAClustersStatesAndThenRegroupsTwoStores) {
  const Plan plan = product(70, 61, 456, "output bfloat16[m < 70, n < 61] = tanh(p[m, n])");
  const Tiling tiling{{64, 64, 64}, 3};
  for (const GpuMapping& mapping : {groups, warps}) {
    EXPECT_TRUE(placement_of(plan, tiling, mapping).merges_in_ring);
    EXPECT_EQ(occurrences(expect_right(plan, tiling, mapping), "store_shared(shared + swizzle"), 2);
  }
}

TEST(GpuGenerate, PaddingOfATileIsNotStored) {
  const Plan plan = product(50, 100, 72);
  expect_right(plan, {{24, 56, 32}}, groups);
  expect_right(plan, {{24, 56, 32}}, warps, ampere);
}

TEST(GpuGenerate, MisalignedRowsAreReadAsShiftedVectorsUpToTheBuffersEnd) {
  const KernelSource source = expect_right(product(17, 37, 203), {{16, 32, 64}}, {.unit = MatrixUnit::Warp});
  EXPECT_GT(occurrences(source, "= load_skewed<"), 0);
}

TEST(GpuGenerate, AnAsynchronousCopyStopsAtTheBuffersEnd) {
  const Plan plan = one_kernel(R"(
      input x: float16[5, 61] strides [64, 1]; input w: float16[20, 61] strides [64, 1]
      output float16[m < 5, n < 20] = sum(k < 61: x[m, k] * w[n, k]))");
  expect_right(plan, {{16, 16, 32}}, warps, ampere);
}

/// Most of its left operand is past the range of float16.
constexpr std::string_view overflowing = R"(
    input x: float16[9, 200]; input w: float16[20, 200]
    output float32[m < 9, n < 20] = sum(k < 200: round(x[m, k] * 1e7, float16) * w[n, k]))";

TEST(GpuGenerate, AnOverflowIsSummedAgainByEachWarpAndEachBlockOfASplit) {
  const Plan plan = one_kernel(overflowing);
  const Tiling tiling{{16, 16, 64}, 2};
  EXPECT_EQ(placement_of(plan, tiling, warps).uses[0].depth_warps, 4);
  expect_right(plan, tiling, warps);
}

TEST(GpuGenerate, AnOverflowInATemporaryIsSummedAgainFromItsExactCopy) {
  const Plan plan = unfused_plan(parse_program(overflowing), hopper);
  ASSERT_EQ(plan.steps.size(), 3);
  const Schedule plain{{{256}}, GpuMapping{}};
  expect_steps_right(plan, {plain, {{{16, 16, 64}}, groups}, plain});
}

TEST(GpuGenerate, AnOverflowIsSummedAgainWhereOnlyAStrideOfZeroMakesAProduct) {
  const Plan plan = one_kernel(R"(
      input x: float16[20, 200]; input w: float16[20, 200] strides [0, 1]
      output float32[m < 20] = sum(k < 200: round(x[m, k] * 1e7, float16) * w[m, k]))");
  EXPECT_EQ(expect_right(plan, {{16, 64}}, warps).contractions, std::vector<std::string>{"mma.sync"});
}

TEST(GpuGenerate, ASmallOffsetMayBeADigitOfAnIndexPastTwoBillion) {
  expect_right(one_kernel("input x: float32[1000003]; output float32[m < 3000] = x[m * 999983 % 1000003]"), {{1024}},
               GpuMapping{});
}

TEST(GpuGenerate, AChipWithSixtyFourLanesAndNoMatrixUnitsRunsTheSamePrograms) {
  Chip chip = ampere;
  chip.lanes = 64;
  chip.has_warp_matrix = false;
  const Plan plan = one_kernel(R"(
      input x: float16[5, 200]; input w: float16[200, 72]
      output float16[m < 5, n < 72] = sum(k < 200: x[m, k] * w[k, n]) / max(k < 200: exp(x[m, k])))");
  const auto space = schedule_space(plan.steps[0].nest, chip);
  const KernelSource best = expect_steps_right(plan, {space->best(1).at(0).schedule}, chip);
  EXPECT_EQ(best.contractions, std::vector<std::string>{"vector: the schedule does not use them"});
  expect_right(plan, {{2, 8, 128}}, {.warps = 2, .copy = Copy::Async, .stages = 2}, chip);
}

TEST(GpuGenerate, TheModelsFirstChoicesFitWhereStatesAreWideOrMany) {
  for (const char* text : {R"(input x: int8[2, 131072]; input w: int8[131072, 64]
                              output int32[m < 2, n < 64] = sum(k < 131072: x[m, k] * w[k, n]))",
                           R"(input x: bfloat16[17, 4097]; input w: bfloat16[4097, 4097]
                              output bfloat16[m < 17, n < 4097] = max(k < 4097: x[m, k] + w[k, n]))"}) {
    const Nest nest = one_kernel(text).steps[0].nest;
    for (const RankedSchedule& ranked : schedule_space(nest, hopper)->best(3)) {
      EXPECT_NO_THROW(generate(nest, ranked.schedule, hopper, "kernel")) << to_string(ranked.schedule);
    }
  }
}

std::string refusal_of(const Tiling& tiling, const GpuMapping& mapping, const Chip& chip = hopper, i64 depth = 4096) {
  try {
    generate(product(256, 256, depth).steps[0].nest, {tiling, mapping}, chip, "kernel");
  } catch (const Rejection& rejection) {
    return rejection.what();
  }
  return "";
}

TEST(GpuGenerate, RefusalsSayWhy) {
  EXPECT_EQ(refusal_of({{64, 64, 48}}, groups), "a GPU cannot have a tile of 48 along i2");
  EXPECT_EQ(refusal_of({{64, 20, 64}}, groups), "a GPU cannot have a tile of 20 along i1");
  EXPECT_EQ(refusal_of({{16, 16, 16}}, {.warps = 3}), "warps come in powers of two, not 3");
  EXPECT_EQ(refusal_of({{64, 64, 64}}, groups, ampere),
            "sm_80 lacks the schedule's kind of copy, matrix unit or cluster");
  EXPECT_EQ(refusal_of({{64, 64, 64}}, groups, hopper, 4095), "no tile of the main loop can be copied ahead");
  EXPECT_EQ(refusal_of({{256, 256, 64}}, {}), "a thread would have too much of a tile");
  EXPECT_TRUE(refusal_of({{128, 128, 64}}, {.copy = Copy::Engine, .stages = 8, .unit = MatrixUnit::WarpGroup})
                  .ends_with("bytes of shared memory, and sm_90a has 232448"));
}

}  // namespace
}  // namespace fw
