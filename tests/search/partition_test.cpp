#include "search/partition.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "algebra/build.h"
#include "search/form_programs.h"
#include "search/schedule_space.h"
#include "search/values.h"
#include "support/format.h"
#include "tile/check.h"
#include "tile/print.h"

namespace fw {
namespace {

using programs::make_program;

const Chip hopper = chip_for_target("sm_90a");

/// The first few plans of every form, the model's best first.
std::vector<Plan> plans_of(const Program& program) {
  std::vector<Plan> plans;
  for (const Form& form : derive_forms(program, hopper, 6).forms) {
    for (Plan& plan : partition(form.program, hopper, 3)) plans.push_back(std::move(plan));
  }
  std::ranges::stable_sort(plans, {}, &Plan::modelled_seconds);
  return plans;
}

Schedule best_schedule(const Nest& nest) { return schedule_space(nest, hopper)->best(1).at(0).schedule; }

/// Whether a plan is one kernel whose main loop takes this many reductions at once.
bool has_one_pass(const std::vector<Plan>& plans, std::size_t reductions) {
  return std::ranges::any_of(plans, [&](const Plan& plan) {
    if (plan.steps.size() != 1) return false;
    const TileProgram program = tile_program(plan.steps[0].nest, best_schedule(plan.steps[0].nest).tiling);
    return program.loops[program.main_loop].reductions.size() == reductions;
  });
}

TEST(Partition, GateAndUpTakeOnePass) {
  const std::vector<Plan> plans = plans_of(make_program(R"(
      input x: $T[$M, $K]; input u: $T[$N, $K]; input v: $T[$N, $K]
      output $T[m < $M, n < $N] = tanh(sum(k < $K: x[m, k] * u[n, k])) * sum(k < $K: x[m, k] * v[n, k]))"));
  EXPECT_TRUE(has_one_pass({plans[0]}, 2)) << to_string(plans[0]);
}

TEST(Partition, ALowRankUpdateJoinsTheBaseWeightsPass) {
  EXPECT_TRUE(has_one_pass(plans_of(make_program(programs::low_rank + R"(input w: $T[$N, $K]
      let down[m < $M, r < 16] = operand(sum(k < $K: x[m, k] * a[k, r]))
      output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * w[n, k]) + sum(r < 16: down[m, r] * b[r, n]))")),
                           2));
}

TEST(Partition, ANormAndItsProductTakeOnePass) {
  EXPECT_TRUE(has_one_pass(plans_of(make_program(programs::rms_linear)), 2));
}

TEST(Partition, ScalingBeforeOrAfterAProductReachesTheSamePlan) {
  const std::string after = "output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * w[n, k]) / sqrt(square[m])";
  EXPECT_EQ(to_string(plans_of(make_program(programs::rms_linear))[0]),
            to_string(plans_of(make_program(programs::layer + after))[0]));
}

TEST(Partition, ALongReductionWithFewResultsIsSharedAmongManyBlocks) {
  const Plan plan =
      plans_of(parse_program("input x: float32[50000000]; output float32[] = sum(k < 50000000: x[k])"))[0];
  const Nest& nest = plan.steps[0].nest;
  const Tiling tiling = best_schedule(nest).tiling;
  EXPECT_GE(tile_program(nest, tiling).tile_count(nest.output_axes()) * tiling.split, hopper.cores / 2);
}

void expect_to_run_unfused(const Program& program) {
  for (const Chip& chip : {host_chip(), chip_for_target("sm_80"), hopper}) {
    const Plan plan = unfused_plan(program, chip);
    check_plan(plan);
    for (const Step& step : plan.steps) {
      EXPECT_LE(step.nest.reductions.size(), 1);
      EXPECT_FALSE(schedule_space(step.nest, chip)->best(1).empty()) << chip.target;
    }
  }
}

TEST(Partition, TheUnfusedPlanAlwaysHasSchedules) {
  for (const std::string& text : {programs::layer_norm_linear, programs::attention, programs::chain_from_right}) {
    expect_to_run_unfused(make_program(text, {.m = 1, .k = 100003, .n = 7}));
  }
}

TEST(Partition, ATermOfHundredsOfLoadsHasSchedules) {
  const Axis m{0, 300};
  const Axis k{1, 100001};
  Expr term = constant(0);
  for (int shift = 0; shift < 500; ++shift) term = add({term, load(0, DType::Float32, {m, Index(k) + shift})});
  const std::vector<TensorType> inputs{{DType::Float32, {300, 100501}, {100501, 1}}};
  expect_to_run_unfused({inputs, {{{DType::Float32, {300}, {1}}, reduce(Monoid::Sum, {k}, term)}}});
  expect_to_run_unfused({inputs, {{{DType::Float32, {300, 100001}, {100001, 1}}, term}}});
}

/// The most times that any of some random plans computes a sum over 64 terms.
i64 most_computations_of_scores(const std::string& output) {
  const Program program = make_program(programs::scores + output, {.k = 96, .n = 24});
  Random random(1);
  i64 most = 0;
  for (int trial = 0; trial < 20; ++trial) {
    i64 count = 0;
    for (const Step& step : random_plan(program, hopper, random).steps) {
      count += std::ranges::count(step.nest.reductions, 64, [](const Reduction& each) { return volume(each.over); });
    }
    most = std::max(most, count);
  }
  return most;
}

TEST(Partition, ASumUnderAStabilisingMaximumIsComputedOnce) {
  const std::string head = "output float32[m < $M, k < $K] = ";
  EXPECT_GT(most_computations_of_scores(head + "s[m, k] - max(j < $K: s[m, j])"), 1);
  EXPECT_EQ(most_computations_of_scores(head + "softmax[m, k]"), 1);
}

TEST(Partition, AlsoWhereThatMaximumIsTakenInStagesOrBehindADefinition) {
  const std::string head = "output float32[m < $M, k < $K] = ";
  EXPECT_EQ(most_computations_of_scores(head + "exp(s[m, k] - max(i < $M: max(j < $K: s[i, j])))"), 1);
  EXPECT_EQ(most_computations_of_scores("def below[m < $M, k < $K] = s[m, k] - max(j < $K: s[m, j])\n" + head +
                                        "exp(below[m, k])"),
            1);
}

TEST(Partition, SharedDefinitionsUnderAMaximumAreVisitedOnce) {
  std::string text = "input x: float32[8]; def a0[k < 8] = sin(x[k]); def b0[k < 8] = cos(x[k])\n";
  for (int i = 0; i < 60; ++i) {
    text += format("def a{}[k < 8] = a{}[k] + b{}[k]; def b{}[k < 8] = a{}[k] * b{}[k]\n", i + 1, i, i, i + 1, i, i);
  }
  const Program program = parse_program(text + "output float32[k < 8] = exp(a60[k] - max(j < 8: a60[j]))");
  EXPECT_EQ(values_of(program, hopper).definitions, 122);
}

/// The nodes of all the kernels that are priced to cut a chain, and the kernels of its best plan.
std::pair<int, int> work_to_cut_a_chain(int links) {
  std::string text = "input x: float32[256]; def t0[k < 256] = x[k] + 1\n";
  for (int i = 1; i < links; ++i) text += format("def t{}[k < 256] = sin(t{}[k] * {})\n", i, i - 1, i + 1);
  text += format("output float32[k < 256] = cos(t{}[k])", links - 1);
  int nodes = 0;
  const auto count = [&](const Nest& nest) {
    nodes += count_of(nodes_of(nest.roots()));
    return 1.0;
  };
  const Plan plan = partition(parse_program(text), hopper, 1, Deadline(), count)[0];
  return {nodes, count_of(plan.steps)};
}

TEST(Partition, AProductThatIsCutIntoHeadsIsStoredAsOneMatrixOnAGpu) {
  const Program program = parse_program(R"(
      input x: float16[512, 96]; input w: float16[256, 96]; input q: float16[4, 512, 64]
      let keys[j < 512, n < 256] = sum(k < 96: x[j, k] * w[n, k])
      output float16[h < 4, i < 512, j < 512] = sum(e < 64: q[h, i, e] * round(keys[j, 64 * h + e], float16)))");
  const auto extents_on = [&](const Chip& chip) {
    const TensorType type = values_of(program, chip).all.at(1).type;
    Shape extents;
    for (const int dimension : memory_order(type)) extents.push_back(type.shape[dimension]);
    return extents;
  };
  EXPECT_EQ(extents_on(hopper), (Shape{512, 4, 64}));
  EXPECT_EQ(extents_on(chip_for_target("cpu")), (Shape{4, 512, 64}));
}

TEST(Partition, ALongChainIsPricedAtFewPlaces) {
  const auto [nodes, kernels] = work_to_cut_a_chain(80);
  EXPECT_LT(nodes, 10 * work_to_cut_a_chain(8).first);
  EXPECT_EQ(kernels, 2);
}

TEST(Partition, AChainOfShufflesIsCutBeforeItsIndicesGrowLong) {
  std::string text = "input x: float32[210]; def t0[k < 210] = x[k] + 1\n";
  for (int i = 0; i < 30; ++i) {
    const int rows = std::array{6, 35, 10}.at(i % 3);
    text += format("def t{}[k < 210] = 1 + t{}[k % {} * {} + k / {}]\n", i + 1, i, rows, 210 / rows, rows);
  }
  const Plan plan = partition(parse_program(text + "output float32[k < 210] = t30[k]"), hopper, 1)[0];
  for (const Step& step : plan.steps) EXPECT_LT(to_string(step.nest).size(), 10000);
}

}  // namespace
}  // namespace fw
