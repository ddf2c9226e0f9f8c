#include "verify/range.h"

#include <gtest/gtest.h>

#include <string>

#include "algebra/parse.h"

namespace fw {
namespace {

Interval range(const std::string& value) {
  const Program program = parse_program(R"(
    input x: float16[4, 256]; input y: float32[4, 256]; input q: int8[4, 256]
    let e[m < 4, k < 256] = exp(y[m, k] - max(j < 256: y[m, j]))
    output float32[m < 4, k < 256] = )" +
                                        value);
  return range_of(program.outputs[0].value);
}

void expect_range(const std::string& value, double low, double high) {
  EXPECT_DOUBLE_EQ(range(value).low, low) << value;
  EXPECT_DOUBLE_EQ(range(value).high, high) << value;
}

TEST(Range, FollowsTypesAndOperations) {
  expect_range("x[m, k]", -65504, 65504);
  expect_range("x[m, k] * x[m, k]", 0, 65504.0 * 65504);
  expect_range("cast(q[m, k], float32) - 8", -136, 119);
  expect_range("cast(q[m, k] & 15, float32)", 0, 15);
  expect_range("1 / (1 + exp(y[m, k]))", 0, 1);
  expect_range("min(max(y[m, k], -2), 3)", -2, 3);
  expect_range("sum(j < 256: tanh(y[m, j]))", -256, 256);
}

TEST(Range, AnInfiniteOperandLetsTheOtherThrough) { EXPECT_GT(range("min(x[m, k], y[m, k])").high, 1e38); }

TEST(Range, RelatesATermToItsReduction) {
  expect_range("e[m, k]", 0, 1);
  expect_range("e[m, k] / sum(j < 256: e[m, j])", 0, 1);
  expect_range("x[m, k] * rsqrt(sum(j < 256: x[m, j] * x[m, j]) / 256 + 1e-6)", -32, 32);
  EXPECT_EQ(range("y[m, k] - max(c < 4: max(j < 64: y[m, 64 * c + j]))").high, 0);
  EXPECT_EQ(range("y[m, k / 2] - max(i < 4, j < 256: y[i, j])").high, 0);
}

TEST(Range, AMaximumOfOtherTermsBoundsNothing) {
  for (const std::string peak : {"max(j < 255: y[m, j])", "max(j < 256: y[0, j])", "max(j < 256: x[m, j])",
                                 "max(j < 128: y[m, 2 * j])", "3 * max(j < 256: y[m, j])", "sum(j < 256: y[m, j])"}) {
    EXPECT_GT(range("y[m, k] - " + peak).high, 0) << peak;
  }
  EXPECT_GT(range("y[m, k] / sum(j < 256: y[m, j])").high, 1);
}

}  // namespace
}  // namespace fw
