// Schedules that random ones seldom reach, run on the emulator.

#include <gtest/gtest.h>

#include <algorithm>

#include "algebra/parse.h"
#include "codegen/generate.h"
#include "codegen/gpu_kernels.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"

namespace fw {
namespace {

/// Its axes are the rows, the columns and the depth. `p` is the product, which `more` may store in other ways.
Plan product(i64 m, i64 n, i64 k, std::string_view more = "") {
  return one_kernel(format(R"(input x: float16[{}, {}]; input w: float16[{}, {}]
                              let p[m < {}, n < {}] = sum(k < {}: x[m, k] * w[n, k])
                              output float16[m < {}, n < {}] = p[m, n]
                              {})",
                           m, k, n, k, m, n, k, m, n, more));
}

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

TEST(GpuGenerate, ABlockOfASplitThatMergesNothingReadsNothingPastTheTile) {
  const Plan plan = one_kernel(R"(
      input x: float16[8, 192]; input w: float16[64, 192]; input b: float16[64]
      output float16[m < 8, n < 64] = sum(k < 192: x[m, k] * w[n, k]) + b[n])");
  GpuMapping mapping = groups;
  mapping.scatter = true;
  EXPECT_EQ(placement_of(plan, {{8, 64, 64}, 3}, mapping).mergers, 2);
  expect_right(plan, {{8, 64, 64}, 3}, mapping);
}

TEST(GpuGenerate, PaddingOfATileIsNotStored) {
  const Plan plan = product(50, 100, 72);
  expect_right(plan, {{24, 56, 32}}, groups);
  expect_right(plan, {{24, 56, 32}}, warps, ampere());
}

TEST(GpuGenerate, MisalignedRowsAreReadAsShiftedVectorsUpToTheBuffersEnd) {
  const KernelSource source = expect_right(product(17, 37, 203), {{16, 32, 64}}, {.unit = MatrixUnit::Warp});
  EXPECT_GT(occurrences(source, "= load_skewed<"), 0);
}

TEST(GpuGenerate, AnAsynchronousCopyStopsAtTheBuffersEnd) {
  const Plan plan = one_kernel(R"(
      input x: float16[5, 61] strides [64, 1]; input w: float16[20, 61] strides [64, 1]
      output float16[m < 5, n < 20] = sum(k < 61: x[m, k] * w[n, k]))");
  expect_right(plan, {{16, 16, 32}}, warps, ampere());
}

/// So few multiprocessors that persistent blocks take several tiles of a small product.
Chip small_hopper() {
  Chip chip = hopper();
  chip.cores = 2;
  chip.local_bytes = 64 << 10;
  return chip;
}

TEST(GpuGenerate, PersistentBlocksShareTilesAndWalkTheGridInBands) {
  GpuMapping mapping = groups;
  mapping.persistent = true;
  mapping.sharers = 2;
  mapping.band = 4;
  const KernelSource source = expect_right(product(330, 344, 136), {{64, 128, 32}}, mapping, small_hopper());
  expect_compiles(source);
  EXPECT_EQ(source.launch.blocks, 2);
  EXPECT_EQ(occurrences(source, "multicast_box<2>("), 1);
  EXPECT_EQ(occurrences(source, "  trade_bits<"), 2);
}

std::string attention(i64 queries, i64 keys, std::string_view mask = "true") {
  return format(R"(input q: float16[{}, 40]; input k: float16[{}, 40]; input v: float16[{}, 24]; input n: int32[]
                   let s[i < {}, j < {}] = select({}, sum(e < 40: q[i, e] * k[j, e]) * 3, -inf)
                   let p[i < {}, j < {}] = exp(s[i, j] - max(l < {}: s[i, l]))
                   output float16[i < {}, c < 24] = sum(j < {}:
                       round(p[i, j] / sum(l < {}: p[i, l]), float16) * v[j, c]))",
                queries, keys, keys, queries, keys, mask, queries, keys, keys, queries, keys, keys);
}

TEST(GpuChain, TwoWarpGroupsKeepTheScoresInRegisters) {
  GpuMapping mapping = groups;
  mapping.warps = 8;
  const KernelSource source = expect_right(fused(attention(260, 260, "j <= i")), {{128, 128, 128, 64}}, mapping);
  expect_compiles(source);
  EXPECT_EQ(occurrences(source, "lend_registers<40>"), 1);
  EXPECT_EQ(occurrences(source, "group_multiply_held<"), 2) << "one for steps that the mask touches, one for the rest";
  EXPECT_EQ(occurrences(source, ".limit<-128>("), 1);
  EXPECT_EQ(source.contractions, (std::vector<std::string>{"wgmma", "wgmma"}));
}

TEST(GpuChain, ProductsLagByAStepUnderMasksSplitsAndPersistentBlocks) {
  GpuMapping mapping = groups;
  mapping.lag = true;
  const KernelSource source = expect_right(fused(attention(130, 300, "j <= i")), {{64, 32, 64, 64}}, mapping);
  expect_compiles(source);
  EXPECT_EQ(occurrences(source, "group_multiply_held<"), 2) << "one in the loop, and one after it";
  EXPECT_EQ(occurrences(source, "flushed_exp2(fmaf("), 2) << "one for steps that the mask touches, one for the rest";
  expect_right(fused(attention(100, 100, "j <= i & i < j + 9")), {{64, 32, 32, 64}, 3}, mapping);
  mapping.stages = 2;
  mapping.persistent = true;
  const Plan bounded = fused(attention(330, 200, "j < 100 + (n[] & 63)"));
  EXPECT_GT(occurrences(expect_right(bounded, {{64, 32, 32, 64}}, mapping, small_hopper()), ") prefetch_global("), 0)
      << "of the next tile's queries";
  mapping.warps = 8;
  mapping.sharers = 2;
  const KernelSource grouped = expect_right(fused(attention(500, 100)), {{128, 32, 32, 64}}, mapping, small_hopper());
  EXPECT_EQ(occurrences(grouped, "sync_group();"), 2) << "after the queries are written, and before the next are";
  EXPECT_EQ(occurrences(grouped, "sync_threads<"), 0);
}

TEST(GpuChain, WarpGroupsWriteTheirOwnQueriesInPaddedTilesAndInSplits) {
  const auto group_barriers = [](const Tiling& tiling, const GpuMapping& mapping) {
    Chip chip = hopper();
    chip.cores = 1;
    return occurrences(expect_right(fused(attention(500, 100)), tiling, mapping, chip), "sync_group();");
  };
  GpuMapping mapping = groups;
  mapping.warps = 8;
  EXPECT_EQ(group_barriers({{128, 32, 32, 64}, 3}, mapping), 1);
  mapping.persistent = true;
  EXPECT_EQ(group_barriers({{104, 32, 32, 64}}, mapping), 2);
  mapping.warps = 16;
  EXPECT_EQ(group_barriers({{256, 32, 32, 64}}, mapping), 2);
}

TEST(GpuChain, OneRowAndColumnOfEachThreadShowAnOverflowInAnyQueryOrKey) {
  // The scores that overflow are -inf, which the maximum would not show.
  const Plan plan = fused(R"(
      input q: float16[100, 16]; input k: float16[150, 16]; input v: float16[150, 16]
      let big_q[i < 100, e < 16] = select(i == 75 & e == 3, 1e5, select(e == 5, -1e-5, q[i, e]))
      let big_k[j < 150, e < 16] = select(j == 91 & e == 5, 1e5, select(e == 3, -1e-5, k[j, e]))
      let s[i < 100, j < 150] = sum(e < 16: round(big_q[i, e], float16) * round(big_k[j, e], float16)) * 0.1
      let p[i < 100, j < 150] = exp(s[i, j] - max(l < 150: s[i, l]))
      output float16[i < 100, c < 16] = sum(j < 150: round(p[i, j] / sum(l < 150: p[i, l]), float16) * v[j, c]))",
                          1);
  for (const GpuMapping& mapping : {warps, groups}) {
    const GpuMapping direct{.unit = mapping.unit};
    EXPECT_GT(occurrences(expect_right(plan, {{64, 16, 64, 16}}, direct), "may_have_overflowed(witnesses"), 0);
  }
}

TEST(GpuChain, AHugeMaximumIsSubtractedBeforeItIsScaled) {
  const Plan plan = fused(R"(
      input q: float16[64, 16]; input k: float16[128, 16]; input v: float16[128, 16]
      let s[i < 64, j < 128] = sum(e < 16: q[i, e] * k[j, e]) * select(i < 20, 1e12, 1)
      let p[i < 64, j < 128] = exp(s[i, j] - max(l < 128: s[i, l]))
      output float16[i < 64, c < 16] = sum(j < 128: round(p[i, j] / sum(l < 128: p[i, l]), float16) * v[j, c]))");
  EXPECT_EQ(occurrences(expect_right(plan, {{64, 16, 64, 16}}, groups), "flushed_exp2(fmaf("), 1);
}

TEST(GpuChain, EachBlockOfASplitMergesItsOwnRowsFromTheOthersFrames) {
  GpuMapping mapping = groups;
  mapping.scatter = true;
  const Plan plan = fused(attention(70, 300));
  EXPECT_EQ(occurrences(expect_right(plan, {{64, 32, 32, 64}, 4}, mapping), "if (part "), 0);
  EXPECT_EQ(occurrences(expect_right(plan, {{64, 32, 32, 64}, 6}, mapping), "if (part >= 4) return"), 1);
}

TEST(GpuChain, SingleWarpsChainTooAndAWindowMayLeaveABlockOfASplitNoStep) {
  const Plan plan = fused(attention(100, 100, "j <= i & i < j + 9"));
  EXPECT_GT(occurrences(expect_right(plan, {{64, 32, 32, 64}}, warps, ampere()), "pair_of<false>(v"), 0);
  expect_right(plan, {{16, 32, 32, 64}, 3}, {.warps = 1, .copy = Copy::Engine, .stages = 2, .unit = MatrixUnit::Warp});
}

TEST(GpuChain, FewRowsPutTheKeysOnTheWideSideAndALengthZeroesTheRingsTail) {
  const Plan plan = fused(attention(3, 300, "j < 170 + (n[] & 63)"));
  const Tiling tiling{{8, 64, 128, 64}, 2};
  EXPECT_TRUE(std::ranges::any_of(placement_of(plan, tiling, groups).staged,
                                  [](const StagedTile& tile) { return tile.guard != nullptr; }));
  expect_right(plan, tiling, groups);
}

TEST(GpuChain, AnOverflowIsSummedAgainInItsOwnBlocksFrameAlsoForRowsThatArePooledLater) {
  const Plan plan = fused(R"(
      input q: float16[16, 16]; input k: float16[96, 16]; input v: float32[96, 8]
      let s[h < 16, j < 96] = sum(e < 16: q[h, e] * k[j, e]) * 4
      let p[h < 16, j < 96] = round(exp(s[h, j] - max(l < 96: s[h, l])), float16)
      output float32[c < 8] = max(h < 16: sum(j < 96: p[h, j] * round(v[j, c] * 1e7, float16))))",
                          1);
  const Nest& nest = plan.steps[0].nest;
  Tiling tiling{.split = 3};
  for (const Axis axis : nest.axes) tiling.tiles.push_back(std::min<i64>(axis.extent, 16));
  EXPECT_EQ(expect_right(plan, tiling, warps).contractions, (std::vector<std::string>{"mma.sync", "mma.sync"}));
}

TEST(GpuChain, ALoopInsideTheMainOneHasItsOwnRing) {
  const Plan plan = fused(R"(
      input x: float16[200, 136]; input a: float16[150, 136]; input b: float16[150, 16]
      output float32[m < 200, c < 16] = sum(n < 150:
          round(max(sum(k < 136: x[m, k] * a[n, k]), 0) * select(m == 70, 1e7, 1), float16) * b[n, c]) )");
  GpuMapping mapping = groups;
  mapping.persistent = true;
  const Tiling tiling{{64, 16, 64, 32}};
  EXPECT_EQ(placement_of(plan, tiling, mapping).rings.size(), 2);
  expect_right(plan, tiling, mapping, small_hopper());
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
  const Plan plan = unfused_plan(parse_program(overflowing), hopper());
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
  Chip chip = ampere();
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
    for (const RankedSchedule& ranked : schedule_space(nest, hopper())->best(3)) {
      EXPECT_NO_THROW(generate(nest, ranked.schedule, hopper(), "kernel")) << to_string(ranked.schedule);
    }
  }
}

std::string refusal_of(const Tiling& tiling, const GpuMapping& mapping, const Chip& chip = hopper(), i64 depth = 4096) {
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
  EXPECT_EQ(refusal_of({{64, 64, 64}}, groups, ampere()),
            "sm_80 lacks the schedule's kind of copy, matrix unit or cluster");
  EXPECT_EQ(refusal_of({{64, 64, 64}}, groups, hopper(), 4095), "no tile of the main loop can be copied ahead");
  EXPECT_EQ(refusal_of({{256, 256, 64}}, {}), "a thread would have too much of a tile");
  EXPECT_EQ(refusal_of({{64, 64, 64}}, {.persistent = true}),
            "persistent blocks and multicast need the copy engine, and no split");
  EXPECT_EQ(refusal_of({{64, 64, 64}}, {.copy = Copy::Engine, .stages = 3, .unit = MatrixUnit::WarpGroup, .lag = true}),
            "only warp groups' chained products can lag, in a ring of several stages");
  EXPECT_TRUE(refusal_of({{128, 128, 64}}, {.copy = Copy::Engine, .stages = 8, .unit = MatrixUnit::WarpGroup})
                  .ends_with("bytes of shared memory, and sm_90a has 232448"));
}

TEST(GpuGenerate, TheLastTileCopiesOnlyTheRowsAndBoxesThatAreThere) {
  const Plan plan = fused(R"(
      input x: float16[70, 128]; input w: float16[128, 136]
      output float16[m < 70, n < 136] = sum(k < 128: x[m, k] * w[k, n]))");
  const KernelSource source = expect_right(plan, {{64, 128, 64}}, groups);
  ASSERT_EQ(source.launch.maps.size(), 3);
  EXPECT_EQ(source.launch.maps[2].box[1], 6);
  EXPECT_EQ(occurrences(source, "+ 64 < 136) copy_box"), 1);
  expect_compiles(source);
}

TEST(GpuGenerate, OneBoxTakesAllTheSpansOfWholeRows) {
  const KernelSource source = expect_right(product(8, 128, 576), {{8, 64, 256}}, groups);
  EXPECT_EQ(occurrences(source, ") copy_box<"), 2);
  EXPECT_EQ(source.launch.maps.at(0).box, (std::vector<i64>{64, 64, 4, 1}));
  EXPECT_EQ(occurrences(expect_right(product(8, 128, 568), {{8, 64, 256}}, groups), ") copy_box<"), 8);
}

TEST(GpuGenerate, ANarrowedTileTakesTheSideWhosePaddingIsNotMultiplied) {
  const Plan plan = product(72, 128, 128);
  const MatrixUse use = placement_of(plan, {{72, 128, 64}}, groups).uses.at(0);
  EXPECT_EQ(use.columns, 72);
  expect_right(plan, {{72, 128, 64}}, groups);
}

}  // namespace
}  // namespace fw
