#include "driver/objectives.h"

#include "algebra/parse.h"
#include "driver/fake_device.h"
#include "driver/superoptimize.h"
#include "search/partition.h"

namespace fw {
namespace {

TEST(Objectives, EachWeightFavoursThePlanThatSavesItsResource) {
  const Chip chip = chip_for_target("sm_90a");
  const Program program = parse_program(R"(
    input x: float32[4096, 256]
    def s[m < 4096] = sum(k < 256: x[m, k])
    output float32[m < 4096, n < 256] = x[m, n] - s[m])");
  ListedPlan fused{.plan = partition(program, chip, 1)[0]};
  ListedPlan unfused{.plan = unfused_plan(program, chip)};
  ASSERT_TRUE(fused.plan.temporaries.empty());
  unfused.plan.modelled_seconds = 0.99 * fused.plan.modelled_seconds;
  const auto favourite = [&](const fusewright::Objectives& objectives) {
    std::vector<Contender> contenders = {{.listed = &unfused}, {.listed = &fused}};
    favour_by_objectives(contenders, objectives, chip);
    return contenders[0].listed;
  };
  EXPECT_EQ(favourite({.latency = 1}), &unfused);
  EXPECT_EQ(favourite({.latency = 0, .memory = 1}), &fused);
  EXPECT_EQ(favourite({.latency = 0, .energy = 1}), &fused);
  EXPECT_EQ(favourite({.latency = 0.999, .energy = 0.001}), &unfused);
}

TEST(Objectives, ASearchForLeastMemoryKeepsNoPartialSums) {
  const Program program = parse_program(R"(
    input x: float32[65536]
    output float32[m < 1] = sum(k < 65536: x[k] * x[k]))");
  Chip chip = host_chip();
  chip.cores = 2;
  const auto bytes = [&](double seconds, const fusewright::Objectives& objectives) {
    const auto device = std::make_shared<FakeDevice>(program, chip);
    const fusewright::Options options{.max_search_seconds = seconds, .use_cache = false, .objectives = objectives};
    return superoptimize(program, options, device, chip).report().temporary_bytes;
  };
  EXPECT_EQ(bytes(0, {.latency = 0, .memory = 1}), 0);
  EXPECT_EQ(bytes(2, {.latency = 0, .memory = 1}), 0);
  EXPECT_GT(bytes(0, {}), 0);
}

}  // namespace
}  // namespace fw
