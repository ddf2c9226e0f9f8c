#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "algebra/parse.h"
#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/format.h"

namespace fw {
namespace {

/// The same on every machine.
Chip test_chip(int cores) {
  return {.kind = ChipKind::Cpu,
          .target = "cpu",
          .cores = cores,
          .lanes = 8,
          .registers = 16,
          .local_bytes = 32 << 10,
          .l2_bytes = 512 << 10,
          .memory_bytes_per_second = 15e9 * cores,
          .l2_bytes_per_second = 40e9 * cores,
          .vector_flops = 80e9 * cores,
          .launch_seconds = 2e-6};
}

/// Axes 0, 1 and 2 are the rows, the columns and the depth.
Nest product(i64 rows, i64 depth, i64 columns, bool transposed) {
  return one_kernel(format(R"(
      input x: float32[{}, {}]; input w: float32[{}, {}] strides [{}, {}]
      output float32[m < {}, n < {}] = sum(k < {}: x[m, k] * w[k, n]))",
                           rows, depth, depth, columns, transposed ? 1 : columns, transposed ? depth : 1, rows, columns,
                           depth))
      .steps[0]
      .nest;
}

Schedule first_choice(const Nest& nest, int cores) {
  return cpu_schedule_space(nest, test_chip(cores))->best(1).at(0).schedule;
}

TEST(CpuSchedules, LanesFollowTheLargeOperandThroughMemory) {
  for (const bool transposed : {false, true}) {
    const CpuUpdate update =
        std::get<CpuMapping>(first_choice(product(7, 3001, 5003, transposed), 2).mapping).updates[0];
    ASSERT_TRUE(update.registers);
    EXPECT_EQ(update.registers->column_axis, 1);
    EXPECT_EQ(update.vector_axis, transposed ? 2 : 1);
  }
}

TEST(CpuSchedules, OneRowStillTakesARegisterTile) {
  for (const DType dtype : {DType::Float32, DType::Float16, DType::BFloat16}) {
    const Plan plan = one_kernel(format(R"(
        input x: {}[3000]; input w: {}[9000, 3000]
        output float32[n < 9000] = sum(k < 3000: x[k] * w[n, k]))",
                                        dtype, dtype));
    for (const int cores : {1, 2, 16}) {
      EXPECT_TRUE(std::get<CpuMapping>(first_choice(plan.steps[0].nest, cores).mapping).updates[0].registers) << cores;
    }
  }
}

TEST(CpuSchedules, EachCoreGetsABlockUnlessTheWorkIsTiny) {
  const auto blocks = [](const Nest& nest, int cores) {
    return tile_program(nest, first_choice(nest, cores).tiling).tile_count(nest.output_axes());
  };
  for (const int cores : {2, 6, 16}) EXPECT_GE(blocks(product(20, 3000, 9000, false), cores), cores);
  EXPECT_EQ(blocks(product(4, 8, 16, false), 16), 1);
}

TEST(CpuSchedules, TheEstimateIsNearTheLimitOfMemoryOrOfArithmetic) {
  const Chip chip = test_chip(2);
  for (const i64 rows : {2, 500}) {
    const double elements = 3000.0 * 5000;
    const double limit = std::max(4 * elements / chip.memory_bytes_per_second,
                                  2 * static_cast<double>(rows) * elements / chip.vector_flops);
    const double estimate = cpu_schedule_space(product(rows, 3000, 5000, false), chip)->estimate();
    EXPECT_GT(estimate, limit);
    EXPECT_LT(estimate, 1.5 * limit);
  }
}

TEST(CpuSchedules, CheapWorkIsFusedButALargeProductIsNotRepeated) {
  const auto kernels = [](std::string_view text) {
    return partition(parse_program(text), test_chip(2), 1)[0].steps.size();
  };
  EXPECT_EQ(kernels(R"(
      input x: float32[6, 3000]
      output float32[i < 6, j < 3000] = x[i, j] / sum(k < 3000: x[i, k]))"),
            1);
  EXPECT_EQ(kernels(R"(
      input x: float32[6, 3000]; input a: float32[3000, 3000]; input b: float32[3000, 3000]
      output float32[m < 6, n < 3000] = sum(j < 3000: tanh(sum(k < 3000: x[m, k] * a[k, j])) * b[j, n]))"),
            2);
}

TEST(CpuSchedules, AttentionWithABiasInMemoryKeepsNoScores) {
  const Program program = parse_program(R"(
      input q: float32[4096, 64]; input key: float32[4096, 64]; input v: float32[4096, 64]
      input bias: float32[4096, 4096]
      let s[m < 4096, k < 4096] = sum(d < 64: q[m, d] * key[k, d]) + bias[m, k]
      let e[m < 4096, k < 4096] = exp(s[m, k] - max(j < 4096: s[m, j]))
      output float32[m < 4096, n < 64] = sum(k < 4096: e[m, k] * v[k, n]) / sum(k < 4096: e[m, k]))");
  EXPECT_EQ(partition(program, test_chip(2), 1)[0].steps.size(), 1);
}

TEST(CpuSchedules, EveryCandidateIsDistinctRankedAndGenerates) {
  const Nest nest = product(13, 1003, 301, true);
  const auto space = cpu_schedule_space(nest, test_chip(2));
  const std::vector<RankedSchedule> best = space->best(12);
  EXPECT_EQ(best.size(), 12);
  const auto generates = [&](const Schedule& schedule) {
    EXPECT_NO_THROW(generate_cpu(tile_program(nest, schedule.tiling), std::get<CpuMapping>(schedule.mapping),
                                 test_chip(2), "kernel"))
        << to_string(schedule);
  };
  for (const std::vector<RankedSchedule>& list : {best, space->neighbours(best[0].schedule)}) {
    EXPECT_TRUE(std::ranges::is_sorted(list, {}, &RankedSchedule::modelled_seconds));
    std::set<std::string> names;
    for (const RankedSchedule& ranked : list) {
      EXPECT_TRUE(names.insert(to_string(ranked.schedule)).second);
      generates(ranked.schedule);
    }
  }
  Random random(1);
  for (int i = 0; i < 200; ++i) generates(space->random(random).value());
}

TEST(CpuSchedules, OneReductionRunsAtAnySize) {
  for (const auto& [rows, depth, columns] : {std::array<i64, 3>{2, 1 << 28, 2}, {1 << 20, 2, 1 << 20}}) {
    EXPECT_TRUE(std::isfinite(cpu_schedule_space(product(rows, depth, columns, true), test_chip(2))->estimate()));
  }
}

}  // namespace
}  // namespace fw
