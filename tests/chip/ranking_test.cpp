#include "driver/ranking.h"

#include <gtest/gtest.h>

#include "algebra/parse.h"
#include "emulator/emulated_device.h"

namespace fw {
namespace {

TEST(Ranking, SweepsBeyondTheFirstSchedulesOnAGpu) {
  const Program product = parse_program(R"(
    input x: float16[8, 128]
    input w: float16[64, 128]
    def y[i < 8, j < 64] = sum(k < 128: x[i, k] * w[j, k])
    output float16[i < 8, j < 64] = y[i, j])");
  const RankingResult result = measure_ranking(product, {emulated_device(), chip_for_target("sm_90a")}, {}, 1, 3);
  EXPECT_EQ(result.timed, 3);
  EXPECT_GT(result.best_seconds, 0);
  EXPECT_LE(result.best_seconds, result.first_seconds);
}

}  // namespace
}  // namespace fw
