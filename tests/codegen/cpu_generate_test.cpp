#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "algebra/parse.h"
#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "graph/lower.h"
#include "runtime/cpu_device.h"
#include "search/cpu_costs.h"
#include "search/forms.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "verify/reference.h"

namespace fw {
namespace {

/// Returns the outputs.
std::vector<HostTensor> expect_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip,
                                     const std::vector<HostTensor>& inputs) {
  std::vector<HostTensor> outputs = run_on_cpu(plan, schedules, chip, inputs);
  const Comparison comparison =
      Reference(plan.form, const_addresses_of(inputs)).compare(const_addresses_of(outputs), Tolerance::Tuning);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << chip.lanes << " lanes, " << text_of(schedules);
  return outputs;
}

void expect_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip) {
  expect_right(plan, schedules, chip, random_inputs(plan.form, 1));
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

/// Axes 0 to 3 are the rows, the columns, the groups and the codes of a group.
Plan grouped_product(i64 group, std::string_view value) {
  return one_kernel(format(R"(
      input x: float32[3, 11, {}]; input w: uint8[21, 11, {}]; input s: float16[21, 11]; input z: float32[21, 11]
      let code[n < 21, g < 11, k < {}] = shift_right(cast(w[n, g, k / 2], int64), index(k % 2) * 4) & 15
      output float32[m < 3, n < 21] = sum(g < 11, k < {}: x[m, g, k] * s[n, g] * ({})))",
                           group, group / 2, group, group, value));
}

TEST(CpuGenerate, BundlesOfCodesAreRightAtEachLengthAndWidth) {
  constexpr std::string_view less_zero = "cast(code[n, g, k], float32) - z[n, g]";
  constexpr std::string_view is_signed = "cast((code[n, g, k] ^ 8) - 8, float32)";
  constexpr std::string_view short_table = "cast(code[n, g, k] * code[n, g, k] - 9, float32)";
  constexpr std::string_view long_table = "sqrt(cast(code[n, g, k], float32))";
  struct Case {
    int lanes;
    i64 group;
    std::string_view value;
    int rows;
  };
  for (const auto& [lanes, group, value, rows] :
       {Case{8, 128, less_zero, 3}, Case{4, 16, less_zero, 2}, Case{16, 32, is_signed, 1}, Case{8, 32, short_table, 3},
        Case{8, 16, short_table, 2}, Case{8, 64, long_table, 3}}) {
    const Plan plan = grouped_product(group, value);
    const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
    // Some strips have only whole zero points, and some do not.
    for (i64 i = 0; i < 100; ++i) write_element(DType::Float32, inputs[3].data(), i, static_cast<double>(i % 17));
    const RegisterTile tile{1, 3, rows, 2, static_cast<int>(3 * group / lanes), rows == 2, true, 2};
    expect_right(plan, {in_registers({3, 16, 10, group}, 3, tile)}, host_with_lanes(lanes), inputs);
  }
}

TEST(CpuGenerate, SidesAndStoresMayBeTurned) {
  const Plan plan = one_kernel(R"(
      input x: float32[37, 53] strides [1, 37]; input w: bfloat16[45, 53]; input b: float16[45, 37]
      output float32[m < 37, n < 45] = b[n, m] + sum(k < 53: x[m, k] * w[n, k]))");
  for (const int lanes : {4, 8, 16}) {
    Schedule schedule = in_registers({20, 40, 35}, 1, {1, 2, 4, 2, 16, false, false, -1, 0, 2});
    std::get<CpuMapping>(schedule.mapping).store_axis = lanes == 16 ? 0 : 1;
    expect_right(plan, {schedule}, host_with_lanes(lanes));
  }
}

/// A plan of one kernel with a running sum.
Plan running_plan(const Graph& graph) {
  for (const Form& form : derive_forms(program_of(graph), host_chip(), 8).forms) {
    for (Plan& plan : partition(form.program, host_chip(), 50)) {
      if (plan.steps.size() == 1 && std::ranges::any_of(plan.steps[0].nest.reductions, &Reduction::is_running))
        return std::move(plan);
    }
  }
  bug("no plan is one kernel with a running sum");
}

/// The cheapest mapping, with each axis of this extent cut into tiles.
Schedule cut_along(const Plan& plan, i64 extent, i64 tile, const Chip& chip) {
  std::vector<i64> tiles;
  for (const Axis axis : plan.steps[0].nest.axes) tiles.push_back(axis.extent == extent ? tile : axis.extent);
  CpuCosts costs(plan.steps[0].nest, chip);
  CpuMapping mapping;
  ensure(costs.set_tiles(tiles) && std::isfinite(costs.choose(mapping)), "the tiles are not legal");
  return {{.tiles = tiles}, mapping};
}

constexpr i64 tokens = 150;

Plan attention_where(const std::function<Tensor(Graph&, const Tensor& query, const Tensor& key)>& is_visible) {
  Graph graph;
  const Tensor q = graph.new_input({tokens, 24}, DType::Float32);
  const Tensor k = graph.new_input({tokens, 24}, DType::Float32);
  const Tensor v = graph.new_input({tokens, 20}, DType::Float32);
  const Tensor visible = is_visible(graph, graph.iota({tokens, 1}, 0), graph.iota({tokens}));
  const Tensor scores = graph.where(visible, graph.matmul(q, graph.transpose(k, 0, 1)), -HUGE_VAL);
  graph.mark_output(graph.matmul(graph.softmax(scores), v));
  return running_plan(graph);
}

TEST(CpuGenerate, AWindowSkipsStepsAndKeepsMaskedNansOut) {
  const Plan plan = attention_where([](Graph& graph, const Tensor& query, const Tensor& key) {
    return graph.bitwise_and(graph.less_equal(key, query), graph.less(query, graph.add(key, 40)));
  });
  const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
  // Logits of about 1e4.
  for (i64 i = 0; i < 24; ++i) write_element(DType::Float32, inputs[0].data(), (9 * 24) + i, 3000);
  for (const int lanes : {4, host_chip().lanes}) {
    const Chip chip = host_with_lanes(lanes);
    const Schedule schedule = cut_along(plan, tokens, 32, chip);
    const KernelSource source = generate_cpu(tile_program(plan.steps[0].nest, schedule.tiling),
                                             std::get<CpuMapping>(schedule.mapping), chip, "kernel");
    EXPECT_NE(source.body.find("LiveSteps"), std::string::npos);

    constexpr i64 spoilt_key = 70;
    write_element(DType::Float32, inputs[2].data(), (spoilt_key * 20) + 3, 0);
    const std::vector<double> clean = values_of(expect_right(plan, {schedule}, chip, inputs)[0]);
    write_element(DType::Float32, inputs[2].data(), (spoilt_key * 20) + 3, NAN);
    const std::vector<double> spoilt = values_of(run_on_cpu(plan, {schedule}, chip, inputs)[0]);
    for (i64 i = 0; i < tokens * 20; ++i) {
      if (i % 20 == 3 && i / 20 >= spoilt_key && i / 20 < spoilt_key + 40) {
        ASSERT_TRUE(std::isnan(spoilt[i])) << i;
      } else {
        ASSERT_NEAR(spoilt[i], clean[i], 1e-5) << i;
      }
    }
  }
}

TEST(CpuGenerate, AMaskInMemoryIsReadInWholeVectors) {
  const Plan plan = attention_where(
      [](Graph& graph, const Tensor&, const Tensor&) { return graph.new_input({tokens, tokens}, DType::Bool); });
  const Schedule schedule = cut_along(plan, tokens, 64, host_chip());
  const KernelSource source = generate_cpu(tile_program(plan.steps[0].nest, schedule.tiling),
                                           std::get<CpuMapping>(schedule.mapping), host_chip(), "kernel");
  EXPECT_NE(source.body.find("load<Bool>"), std::string::npos);
  expect_right(plan, {schedule}, host_chip());
}

TEST(CpuGenerate, ALengthInMemoryMayHaveAnyValue) {
  const Plan plan = attention_where([](Graph& graph, const Tensor&, const Tensor& key) {
    return graph.less(key, graph.new_input({1}, DType::Int64));
  });
  const std::vector<HostTensor> inputs = random_inputs(plan.form, 1);
  const Schedule schedule = cut_along(plan, tokens, 48, host_chip());
  for (const i64 length : {i64{49}, std::numeric_limits<i64>::max()}) {
    write_integer(DType::Int64, inputs[3].data(), 0, length);
    expect_right(plan, {schedule}, host_chip(), inputs);
  }
  write_integer(DType::Int64, inputs[3].data(), 0, std::numeric_limits<i64>::min());
  const std::vector<HostTensor> outputs = run_on_cpu(plan, {schedule}, host_chip(), inputs);
  EXPECT_TRUE(std::ranges::all_of(values_of(outputs[0]), [](double x) { return std::isnan(x); }));
}

TEST(CpuGenerate, ARunningVarianceBearsALargeMeanOverManySteps) {
  constexpr i64 length = 100003;
  Graph graph;
  const Tensor x = graph.new_input({length}, DType::Float32);
  graph.mark_output(graph.mean(graph.square(graph.sub(x, graph.mean(x, 0))), 0));
  const Plan plan = running_plan(graph);
  std::vector<double> values(length);
  for (i64 i = 0; i < length; ++i) values[i] = 1000 + static_cast<double>((i % 7) - 3) / 2;
  const auto outputs =
      run_on_cpu(plan, {cut_along(plan, length, 40, host_chip())}, host_chip(), {vector_of(DType::Float32, values)});
  EXPECT_NEAR(values_of(outputs[0])[0], 1, 1e-4);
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
