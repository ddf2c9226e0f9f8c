#include <gtest/gtest.h>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/parse.h"
#include "algebra/print.h"
#include "support/format.h"

namespace fw {
namespace {

Expr expr_of(std::string_view text) {
  return parse_program(format(R"(input x: float16[4, 8]; input w: float16[8, 6]; input g: float32[8]
                                 let a[m < 4] = x[m, 0]; let b[m < 4] = x[m, 1]; let c[m < 4] = x[m, 2]
                                 output float32[m < 4, n < 6] = {})",
                              text))
      .outputs[0]
      .value;
}

testing::AssertionResult meet(std::string_view one, std::string_view other) {
  return testing::AssertionResult(expr_of(one) == expr_of(other))
         << to_string(expr_of(one)) << " and " << to_string(expr_of(other));
}

TEST(NormalForm, SumsAndProductsIgnoreOrderAndGrouping) {
  EXPECT_TRUE(meet("(a[m] + b[m]) + c[m]", "c[m] + (b[m] + a[m])"));
  EXPECT_TRUE(meet("a[m] / c[m] * b[m]", "b[m] * a[m] / c[m]"));
  EXPECT_TRUE(meet("max(a[m], b[m])", "max(b[m], a[m])"));
  EXPECT_TRUE(meet("a[m] + a[m]", "2 * a[m]"));
  EXPECT_TRUE(meet("a[m] + -1 * b[m]", "a[m] - b[m]"));
  EXPECT_TRUE(meet("a[m] / sqrt(b[m])", "a[m] * rsqrt(b[m])"));
}

TEST(NormalForm, ConstantsFoldOnlyWhereThatIsExact) {
  EXPECT_TRUE(meet("a[m] / 4 * 2", "0.5 * a[m]"));
  EXPECT_TRUE(meet("a[m] * 6 / 3 + 0", "2 * a[m]"));
  EXPECT_FALSE(meet("a[m] / 3", "a[m] * 0.3333333333333333"));
  EXPECT_FALSE(meet("a[m] + 1e30 + 1", "a[m] + 1e30"));
}

TEST(NormalForm, AFoldedConstantStaysWithinFloat32) {
  const Expr product = mul({constant(0x1p100), constant(0x1p100), expr_of("a[m]")});
  EXPECT_EQ(product->operands.size(), 3);
}

TEST(NormalForm, NothingFoldsThatWouldLoseANaN) {
  for (const char* text : {"a[m] * 0", "a[m] - a[m]", "a[m] + -1 * a[m]", "a[m] / a[m]", "exp(a[m]) / exp(a[m])",
                           "max(a[m], inf)", "select(a[m] == a[m], 1, 0)", "sum(k < 8: x[m, k] * 0)"}) {
    EXPECT_FALSE(expr_of(text)->axes.empty()) << text;
  }
}

TEST(NormalForm, ADifferenceIsNotMergedWithTheSumsAroundIt) {
  EXPECT_FALSE(meet("(a[m] - b[m]) + c[m]", "(a[m] + c[m]) - b[m]"));
  EXPECT_FALSE(meet("(a[m] + 1e30) - 1e30", "a[m]"));
}

TEST(NormalForm, AQuotientIsTakenBeforeItIsSquared) {
  EXPECT_FALSE(meet("(a[m] / b[m]) * (a[m] / b[m])", "a[m] * a[m] / b[m] / b[m]"));
  EXPECT_EQ(expr_of("(a[m] / b[m]) * (a[m] / b[m])")->operands.size(), 2);
}

TEST(NormalForm, AConditionOnPositionsFoldsOnlyWhereTheirRangeDecides) {
  EXPECT_TRUE(meet("select(m < 4, a[m], b[m])", "a[m]"));
  EXPECT_TRUE(meet("select(m + 6 <= n, a[m], b[m])", "b[m]"));
  EXPECT_EQ(expr_of("select(m < 3, a[m], b[m])")->op, Op::Select);
  EXPECT_EQ(expr_of("select(m + 5 == n, a[m], b[m])")->op, Op::Select);
}

TEST(NormalForm, OnlyCastsThatChangeARealValueStay) {
  const Expr value = expr_of("a[m] * b[m]");
  EXPECT_EQ(cast(value, DType::BFloat16), value);
  EXPECT_NE(cast(value, DType::Float8E4M3), value);
  EXPECT_NE(cast(cast(value, DType::Int32), DType::Float32), value);
  EXPECT_EQ(cast(constant(200, Kind::Integer), DType::Int8), constant(-56, Kind::Integer));
  EXPECT_EQ(cast(position(Axis{0, 128}), DType::Int8)->op, Op::Position);
  EXPECT_EQ(cast(position(Axis{0, 129}), DType::Int8)->op, Op::Cast);
}

TEST(NormalForm, RepeatedSquaringStaysSmall) {
  Expr power = expr_of("a[m]");
  for (int i = 0; i < 60; ++i) power = mul({power, power});
  for (const Expr& node : nodes_of({power})) EXPECT_LE(node->operands.size(), 64);
}

TEST(Reductions, NamesOfAxesConstantFactorsAndUnusedAxesLeaveTheDefinition) {
  EXPECT_TRUE(meet("sum(k < 8: x[m, k] * w[k, n] * 3)", "3 * sum(j < 8: w[j, n] * x[m, j])"));
  EXPECT_TRUE(meet("sum(k < 8, j < 5: x[m, k])", "5 * sum(k < 8: x[m, k])"));
  EXPECT_TRUE(meet("max(k < 8: a[m])", "a[m]"));
  EXPECT_FALSE(meet("max(k < 8: -2 * x[m, k])", "-2 * max(k < 8: x[m, k])"));
}

std::optional<Contraction> contraction_of(std::string_view term) {
  const Def def = expr_of(format("sum(k < 8: {})", term))->def;
  return as_contraction(def->monoid, def->bound, def->body);
}

TEST(Contractions, NeedASideThatIsUsedManyTimes) {
  EXPECT_TRUE(contraction_of("x[m, k] * g[k]"));
  EXPECT_FALSE(contraction_of("x[m, k] * x[m, k]"));
  EXPECT_FALSE(contraction_of("x[m, k] + w[k, n]"));
  EXPECT_FALSE(contraction_of("a[m] * w[k, n]"));
}

TEST(Contractions, TakeMatrixUnitsOnlyWhereBothSidesHaveOneHalfType) {
  EXPECT_EQ(contraction_of("x[m, k] * w[k, n]")->half_type, DType::Float16);
  EXPECT_EQ(contraction_of("round(x[m, k] * g[k], float16) * w[k, n]")->half_type, DType::Float16);
  EXPECT_FALSE(contraction_of("x[m, k] * g[k] * w[k, n]")->half_type);
  EXPECT_FALSE(contraction_of("round(x[m, k], bfloat16) * w[k, n]")->half_type);
}

}  // namespace
}  // namespace fw
