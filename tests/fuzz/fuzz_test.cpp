#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "fuzz/matrix_share.h"
#include "fuzz/oracle.h"
#include "fuzz/trial.h"
#include "fuzz/walk.h"
#include "fuzz/workers.h"
#include "graph/operators.h"
#include "support/error.h"

namespace fw::fuzz {
namespace {

/// Expects the first cases to pass, and to use all of `features` among them.
void expect_clean(const std::string& name, int count, const std::vector<std::string>& features = {},
                  Family family = Family::Any) {
  std::set<std::string> used;
  for (int seed = 0; seed < count; ++seed) {
    const Outcome outcome = run_trial(random_recipe(seed, default_work(name), family), target_named(name, seed),
                                      {.seed = static_cast<u64>(seed)});
    EXPECT_TRUE(outcome.passed()) << format(
        "in {}: {}\nreplay: build/tests/fuzz --on {} --seed {} --count 1 --graphs {}", outcome.failed_in,
        outcome.reason, name, seed, family_names.at(static_cast<int>(family)));
    used.insert(outcome.features.begin(), outcome.features.end());
  }
  for (const std::string& feature : features) EXPECT_TRUE(used.contains(feature)) << feature;
}

TEST(Fuzz, Interpreter) { expect_clean("interpreter", 150, {"moves", "several kernels", "clusters"}); }
TEST(Fuzz, Cpu) { expect_clean("cpu", 10); }
TEST(Fuzz, EmulatedAmpere) { expect_clean("emulated-sm_80", 25, {"cp.async", "mma.sync"}); }
TEST(Fuzz, EmulatedHopper) { expect_clean("emulated-sm_90a", 40, {"TMA", "wgmma", "clusters"}); }

TEST(Fuzz, DependentReductionsInTheInterpreter) {
  expect_clean("interpreter", 40, {"rescaled sums", "shifted sums", "step limits", "frames for chunks"},
               Family::Dependent);
}

TEST(Fuzz, IndicesFromMemory) {
  expect_clean("interpreter", 40, {"partial updates", "indices out of range"}, Family::Indexed);
  expect_clean("emulated-sm_90a", 5, {"partial updates"}, Family::Indexed);
}

TEST(Fuzz, QuantizedWeights) {
  expect_clean("interpreter", 30, {"moves"}, Family::Quantized);
  expect_clean("cpu", 2, {}, Family::Quantized);
  expect_clean("emulated-sm_90a", 4, {}, Family::Quantized);
}

TEST(Fuzz, LargeContractionsReachTheMatrixUnits) {
  std::vector<std::string> units;
  for (u64 seed = 0; units.size() < 40; ++seed) {
    const auto more = units_of_large_contractions(random_recipe(seed, default_work("cuda")), chip_for_target("sm_90a"));
    units.insert(units.end(), more.begin(), more.end());
  }
  EXPECT_GE(10 * std::ranges::count_if(units, is_matrix_unit), 9 * count_of(units)) << join(units, "\n");
}

TEST(Recipes, RepeatAndUseNearlyEveryOperator) {
  EXPECT_EQ(to_string(random_recipe(7, 1 << 16)), to_string(random_recipe(7, 1 << 16)));
  std::set<std::string> used;
  for (const auto& [family, count] :
       {std::pair<Family, u64>{Family::Any, 1400}, {Family::Indexed, 100}, {Family::Quantized, 20}}) {
    for (u64 seed = 0; seed < count; ++seed) {
      for (const Operation& operation : random_recipe(seed, 1 << 13, family).operations) used.insert(operation.name);
    }
  }
  std::vector<std::string_view> unused;
  for (const Operator& op : operators()) {
    if (!used.contains(std::string(op.name))) unused.push_back(op.name);
  }
  EXPECT_EQ(join(unused), "full, bitwise_not, all_reduce, permute");
}

Recipe padded_product() {
  Recipe recipe{{{.name = "input", .dtype = DType::Float16, .shape = {100, 8}},
                 {.name = "input", .dtype = DType::Float16, .shape = {8, 64}, .filling = {1}},
                 {"matmul", {0, 1}},
                 {"tanh", {2}}},
                {{3, {72, 1}}}};
  build_graph(recipe);
  return recipe;
}

TEST(Oracle, PassesRoundingAndFailsAWrongRowAndAWrittenGap) {
  const Recipe recipe = padded_product();
  const std::vector<Values> values = evaluate(recipe);
  const HostTensor output({DType::Float16, {100, 64}, {72, 1}});
  const auto excess_with = [&](double last_row_scale, i64 zeroed) {
    output.poison();
    i64 i = 0;
    for (const i64 offset : offsets_of({100, 64}, {72, 1})) {
      write_element(DType::Float16, output.data(), offset, values[3].exact[i] * (i >= 99 * 64 ? last_row_scale : 1));
      ++i;
    }
    if (zeroed >= 0) write_element(DType::Float16, output.data(), zeroed, 0);
    return judge(recipe, values, {output}).excess;
  };
  EXPECT_LT(excess_with(1, -1), 1);
  EXPECT_GT(excess_with(1.01, -1), default_slack);
  EXPECT_GT(excess_with(1, 5), default_slack);
  EXPECT_GT(excess_with(1, 64), default_slack);
}

TEST(Shrinking, KeepsOnlyWhatFails) {
  // With no slack, every rounding is a failure.
  TrialOptions options{.slack = 0};
  const Recipe small = shrink(padded_product(), "comparison", target_named("interpreter", 0), options, Deadline());
  EXPECT_LE(small.operations.size(), 3);
  EXPECT_EQ(elements_in(small.operations.back().shape), 1);
}

TEST(Workers, ACrashOrAHangCostsOneJob) {
  std::map<i64, std::string> heard;
  const auto hear = [&](i64 job, const std::string& text) { heard[job] = text; };
  const auto run = [](i64 job, const Send& send) {
    if (job == 1) std::raise(SIGTERM);
    if (job == 2) pause();
    send("fine");
    return job != 3;
  };
  run_jobs({5, run, hear, hear, [] { return false; }}, 2, 2);
  EXPECT_EQ(join(heard | std::views::values),
            "fine, the process died: Terminated, no result after 2 seconds, fine, fine");
}

}  // namespace
}  // namespace fw::fuzz
