#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "algebra/parse.h"
#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "runtime/cpu_device.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "verify/reference.h"

namespace fw {
namespace {

void expect_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip) {
  const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
  const std::vector<HostTensor> outputs = run_on_cpu(plan, schedules, chip, inputs);
  const Comparison comparison =
      Reference(plan.form, const_addresses_of(inputs)).compare(const_addresses_of(outputs), Tolerance::Tuning);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << chip.lanes << " lanes, " << text_of(schedules);
}

/// With the model's schedule on this machine, and a random one at another vector width.
void expect_right(std::string_view text, int other_lanes) {
  const Plan plan = one_kernel(text);
  expect_right(plan, best_schedules(plan, host_chip()), host_chip());
  Random random(hash_text(text));
  const Chip chip = host_with_lanes(other_lanes);
  expect_right(plan, {cpu_schedule_space(plan.steps[0].nest, chip)->random(random).value()}, chip);
}

/// Axes 0, 1 and 2 are the rows, the columns and the depth.
constexpr std::string_view odd_product = R"(
    input x: float32[11, 203]
    input w: float16[203, 77]
    output float32[m < 11, n < 77] = sum(k < 203: x[m, k] * w[k, n]))";

Schedule in_registers(std::vector<i64> tiles, int vector_axis, const RegisterTile& tile) {
  return {{.tiles = std::move(tiles)}, CpuMapping{.updates = {{vector_axis, tile}}, .store_axis = 1}};
}

TEST(CpuGenerate, RegisterTilesAreRightOnRaggedEdges) {
  const Plan plan = one_kernel(odd_product);
  for (const int lanes : {4, 8, 16}) {
    for (const int vector_axis : {1, 2}) {
      const bool keep_panel = (lanes == 8) == (vector_axis == 1);
      const RegisterTile tile{1, 2, 4, 2, 3, keep_panel, true};
      expect_right(plan, {in_registers({9, 50, 150}, vector_axis, tile)}, host_with_lanes(lanes));
    }
  }
}

TEST(CpuGenerate, TheDefaultMappingIsRight) {
  expect_right(one_kernel(odd_product), {{{.tiles = {4, 100, 1}}, CpuMapping()}}, host_chip());
}

TEST(CpuGenerate, SiblingsShareALoopAndFeedASecondContraction) {
  expect_right(R"(
      input x: bfloat16[5, 70]; input w: bfloat16[45, 70]; input a: float32[70, 6]; input b: float32[6, 45]
      let t[m < 5, r < 6] = sum(k < 70: x[m, k] * a[k, r])
      output float32[m < 5, n < 45] = (sum(k < 70: x[m, k] * w[n, k]) + sum(r < 6: t[m, r] * b[r, n])) / sqrt(sum(k < 70: x[m, k] * x[m, k])))",
               16);
}

TEST(CpuGenerate, NestedLoopsWithBatchesAndComputedOperands) {
  expect_right(R"(
      input q: float32[2, 9, 20]; input k: float32[2, 300, 20]; input v: float32[2, 300, 12]
      output float32[b < 2, i < 9, e < 12] = sum(j < 300: tanh(sum(d < 20: q[b, i, d] * k[b, j, d])) * v[b, j, e]))",
               4);
}

TEST(CpuGenerate, TheStreamedSideMayBeDecodedFromBits) {
  expect_right(R"(
      input x: float32[3, 64]; input w: uint8[21, 32]; input s: float16[21, 2]
      let code[n < 21, k < 64] = shift_right(cast(w[n, k / 2], int64), index(k % 2) * 4) & 15
      output float32[m < 3, n < 21] = sum(k < 64: x[m, k] * cast(code[n, k], float32) * s[n, k / 32]))",
               16);
}

TEST(CpuGenerate, SubscriptsOutOfRangeUnderASelectAreNotRead) {
  expect_right(R"(
      input a: float32[37]; input b: float16[30]
      output float32[i < 67] = select(i < 37, a[i], b[i - 37]) + select(i < 12, a[3 * i], 0))",
               4);
}

TEST(CpuGenerate, SeveralStridedOutputs) {
  expect_right(R"(
      input x: float32[13, 19] strides [1, 16]
      output float16[i < 13, j < 19] strides [40, 2] = x[i, j] - max(k < 19: x[i, k])
      output bool[i < 13, j < 19] = x[i, j] < 0)",
               16);
}

TEST(CpuGenerate, RankZeroWithIntegerAndBooleanStates) {
  expect_right(R"(
      input x: int32[5, 41]
      output int64[] = select(max(i < 5, j < 41: x[i, j] < 1), sum(i < 5, j < 41: x[i, j] * 5000000000), 1) + max(i < 5, j < 41: x[i, j] - 9))",
               4);
}

TEST(CpuGenerate, LongSumsKeepTheirAccuracy) {
  constexpr i64 length = 1 << 20;
  const Plan plan = one_kernel(format(R"(
      input x: float32[{}]; input w: float32[2, {}] strides [0, 1]
      output float32[m < 1, n < 2] = sum(k < {}: x[k] * w[n, k]))",
                                      length, length, length));
  const HostTensor tenths = vector_of(DType::Float32, std::vector<double>(length, 0.1));
  const double exact = length * static_cast<double>(0.1F) * 0.1F;
  const int depth = plan.steps[0].nest.axes.back().id;
  std::vector<Schedule> schedules = best_schedules(plan, host_chip());
  for (const i64 tile : {i64{8}, length}) {
    schedules.push_back({schedules[0].tiling, CpuMapping{.updates = {{.vector_axis = depth}}}});
    schedules.back().tiling.tiles[depth] = tile;
  }
  for (const Schedule& schedule : schedules) {
    const std::vector<HostTensor> outputs = run_on_cpu(plan, {schedule}, host_chip(), {tenths, tenths});
    EXPECT_NEAR(values_of(outputs[0])[1] / exact, 1, 2e-6) << to_string(schedule);
  }
}

TEST(CpuGenerate, BitsDoNotDependOnTheThreads) {
  const Plan plan = one_kernel(odd_product);
  const std::vector<Schedule> schedules = {in_registers({4, 16, 64}, 1, {1, 2, 4, 2, 8})};
  const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
  EXPECT_EQ(values_of(run_on_cpu(plan, schedules, host_chip(), inputs, 1)[0]),
            values_of(run_on_cpu(plan, schedules, host_chip(), inputs, 2)[0]));
}

TEST(CpuGenerate, OffsetsMayPassThirtyTwoBits) {
  const Plan plan = one_kernel(R"(
      input x: int8[3, 20] strides [2147483647, 1]
      output int64[] = sum(i < 3, j < 20: x[i, j] * (i + 1)))");
  const i64 span = plan.form.inputs[0].span();
  auto* x = static_cast<char*>(
      ::mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(x, MAP_FAILED);
  x[span - 1] = 5;
  const Schedule schedule = best_schedules(plan, host_chip())[0];
  const KernelSource source = generate_cpu(tile_program(plan.steps[0].nest, schedule.tiling),
                                           std::get<CpuMapping>(schedule.mapping), host_chip(), "kernel");
  i64 sum = 0;
  std::vector<void*> arguments;
  for (const int tensor : plan.steps[0].arguments) arguments.push_back(tensor == 0 ? static_cast<void*>(x) : &sum);
  cpu_device()->load(cpu_device()->compile(source), source.name, source.launch)->launch(arguments, {});
  ::munmap(x, span);
  EXPECT_EQ(sum, 15);
}

TEST(CpuGenerate, RejectsMappingsThatDoNotFit) {
  const Nest nest = one_kernel(odd_product).steps[0].nest;
  const auto reason = [&](const Schedule& schedule) -> std::string {
    try {
      generate_cpu(tile_program(nest, schedule.tiling), std::get<CpuMapping>(schedule.mapping), host_with_lanes(8),
                   "kernel");
    } catch (const Rejection& rejection) {
      return rejection.what();
    }
    return "";
  };
  EXPECT_EQ(reason(in_registers({11, 77, 203}, 1, {1, 2, 4, 4, 8})),
            "cpu: 4 by 4 vectors of sums do not fit 16 registers");
  EXPECT_EQ(reason(in_registers({11, 77, 203}, 1, {1, 2, 4, 2, 300})), "cpu: a chain has 1 to 256 terms, not 300");
  EXPECT_EQ(reason(in_registers({11, 77, 203}, 0, {1, 2, 4, 2, 8})),
            "cpu: reduction 0 is no contraction with columns i1, depth i2 and lanes along one of them");
  EXPECT_EQ(reason({{.tiles = {11, 77, 203}}, CpuMapping{.store_axis = 2}}),
            "cpu: the vector axis i2 is not among [i0, i1]");
  EXPECT_EQ(reason({{.tiles = {11, 77, 50}, .split = 2}, CpuMapping()}), "cpu: a loop cannot be split among blocks");
}

}  // namespace
}  // namespace fw
