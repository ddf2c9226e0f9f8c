#include "verify/equivalence.h"

#include <gtest/gtest.h>

#include "algebra/parse.h"
#include "support/format.h"

namespace fw {
namespace {

using Outcome = Verdict::Outcome;

/// A program over square matrices of a real size, with one output at [m, n].
Program square(std::string_view value) {
  return parse_program(format(R"(
    input x: float16[4096, 4096]; input w: float16[4096, 4096]; input u: float16[4096, 4096]; input v: float16[4096, 4096]
    let p[m < 4096, n < 4096] = sum(k < 4096: x[m, k] * w[k, n])
    let r[m < 4096] = sum(k < 4096: x[m, k] * x[m, k]) / 4096 + 1e-6
    let mean[m < 4096] = sum(k < 4096: x[m, k]) / 4096
    let act[m < 4096, n < 4096] = p[m, n] / (1 + exp(-p[m, n]))
    let s[m < 4096, k < 4096] = (x[m, k] + select(k <= m, 0, -inf)) / sqrt(128)
    let top[m < 4096] = max(k < 4096: s[m, k])
    output float16[m < 4096, n < 4096] = {})",
                              value));
}

Verdict compare(std::string_view a, std::string_view b) { return equivalent(square(a), square(b)); }

#define EXPECT_EQUAL(a, b) EXPECT_EQ(compare(a, b).outcome, Outcome::Equal)
#define EXPECT_DIFFERENT(a, b) EXPECT_EQ(compare(a, b).outcome, Outcome::Different)
#define EXPECT_NOT_PROVED(a, b) EXPECT_EQ(compare(a, b).outcome, Outcome::NotProved)

TEST(Equivalence, FactorsAndMeansMovePastAProduct) {
  EXPECT_EQUAL("sum(k < 4096: round(x[m, k] * rsqrt(r[m]), float16) * w[k, n])", "p[m, n] / sqrt(r[m])");
  EXPECT_EQUAL("sum(k < 4096: (x[m, k] - mean[m]) * w[k, n])", "p[m, n] - mean[m] * sum(k < 4096: w[k, n])");
  EXPECT_EQUAL("sum(k < 4096: pow(x[m, k] - mean[m], 2)) / 4096 + 1e-6", "r[m] - mean[m] * mean[m]");
}

TEST(Equivalence, ChainsReorder) {
  EXPECT_EQUAL("sum(j < 4096: p[m, j] * u[j, n])", "sum(k < 4096: x[m, k] * sum(j < 4096: w[k, j] * u[j, n]))");
  EXPECT_FALSE(
      compare("sum(j < 4096: p[m, j] * u[j, n])", "sum(k < 4096: x[m, k] * sum(j < 4096: u[k, j] * w[j, n]))"));
}

TEST(Equivalence, ANormalisedExponentTakesAnyShiftAndKeepsItsMask) {
  const std::string plain = "exp(s[m, n]) / sum(k < 4096: exp(s[m, k]))";
  EXPECT_EQUAL(plain, "exp(s[m, n] - top[m]) / sum(k < 4096: exp(s[m, k] - top[m]))");
  EXPECT_EQUAL("exp(s[m, n])", "select(n < m + 1, exp(x[m, n] * rsqrt(128)), 0)");
  EXPECT_DIFFERENT(plain, "exp(s[m, n] - top[m]) / sum(k < 4096: exp(s[m, k]))");
}

TEST(Equivalence, AnExponentMayHoldAnother) {
  EXPECT_EQUAL("tanh(exp(x[m, n]) * exp(w[m, n]))", "tanh(exp(x[m, n] + w[m, n]))");
  EXPECT_FALSE(compare("exp(exp(x[m, n]) + exp(w[m, n]))", "exp(exp(x[m, n] + w[m, n]))"));
}

TEST(Equivalence, KnowsTheIdentitiesOfFunctions) {
  EXPECT_EQUAL("tanh(x[m, n])", "2 / (1 + exp(-2 * x[m, n])) - 1");
  EXPECT_EQUAL("erf(-x[m, n]) * cos(-w[m, n])", "-erf(x[m, n]) * cos(w[m, n])");
  EXPECT_EQUAL("max(max(x[m, n], w[m, n]), 0) + u[m, n]", "max(max(w[m, n], 0), max(x[m, n], -1)) + u[m, n]");
  EXPECT_EQUAL("max(k < 4096: x[m, k] + w[m, n])", "max(k < 4096: x[m, k]) + w[m, n]");
  EXPECT_EQUAL("select(x[m, n] < w[m, n], 1, 2)", "select(x[m, n] >= w[m, n], 2, 1)");
}

TEST(Equivalence, ALogarithmUndoesAnExponential) {
  const std::string total = "log(sum(k < 4096: exp(x[m, k])))";
  const std::string shifted = "sum(k < 4096: exp(x[m, k] - mean[m]))";
  EXPECT_EQUAL("log(exp(x[m, n]) * exp(w[m, n]))", "x[m, n] + w[m, n]");
  EXPECT_EQUAL("exp(log(r[m]))", "r[m]");
  EXPECT_EQUAL(total, "mean[m] + log(" + shifted + ")");
  EXPECT_EQUAL("log(exp(x[m, n] - mean[m]) / " + shifted + ")", "x[m, n] - " + total);
  EXPECT_DIFFERENT(total, "log(" + shifted + ")");
  EXPECT_DIFFERENT("log(exp(x[m, n]) + exp(w[m, n]))", "x[m, n] + w[m, n]");
}

TEST(Equivalence, OnlyAPositiveScaleLeavesAMaximum) {
  EXPECT_EQUAL("max(k < 4096: x[m, k] / sqrt(128))", "max(k < 4096: x[m, k]) / sqrt(128)");
  EXPECT_EQUAL("min(3 * x[m, n], 3 * w[m, n])", "3 * min(x[m, n], w[m, n])");
  EXPECT_EQUAL("select(x[m, n] > 0, x[m, n], 0) / 3", "max(x[m, n] / 3, 0)");
  EXPECT_DIFFERENT("max(k < 4096: -2 * x[m, k])", "-2 * max(k < 4096: x[m, k])");
  EXPECT_DIFFERENT("max(w[m, n] * x[m, n], 0)", "w[m, n] * max(x[m, n], 0)");
  EXPECT_DIFFERENT("max(3 * x[m, n], 1)", "3 * max(x[m, n], 1)");
  EXPECT_DIFFERENT("select(x[m, n] < 0, x[m, n], 0)", "max(x[m, n], 0)");
}

TEST(Equivalence, RejectsTheUsualMistakes) {
  EXPECT_DIFFERENT("p[m, n] + u[m, n]", "p[m, n]");
  EXPECT_DIFFERENT("p[m, n]", "sum(k < 4096: x[m, k] * w[n, k])");
  EXPECT_DIFFERENT("p[m, n]", "sum(k < 4096: w[m, k] * x[k, n])");
  EXPECT_DIFFERENT("p[m, n]", "sum(k < 4095: x[m, k] * w[k, n])");
  EXPECT_DIFFERENT("max(p[m, n], 0)", "p[m, n]");
  EXPECT_DIFFERENT("sqrt(x[m, n] * x[m, n])", "x[m, n]");
  EXPECT_DIFFERENT("min(max(x[m, n], -2), 2)", "min(max(x[m, n], -2), 1)");
  EXPECT_DIFFERENT("max(x[m, n], 0) * -2", "max(x[m, n] * -2, 0)");
  EXPECT_DIFFERENT("cast(x[m, n], float8_e4m3)", "x[m, n]");
  EXPECT_FALSE(compare("1 / (1 + exp(-sum(k < 4096: act[m, k] * u[k, n])))",
                       "1 / (1 + exp(-sum(k < 4096: act[m, k] * v[k, n])))"));
}

TEST(Equivalence, NoMaskOrSubscriptEscapesByBeingRarelyDifferent) {
  EXPECT_FALSE(
      compare("sum(k < 4096: select(m - k < 512, x[m, k], 0))", "sum(k < 4096: select(m - k < 1024, x[m, k], 0))"));
  EXPECT_FALSE(compare("select(m == 1717 & n == 333, 0, x[m, n])", "x[m, n]"));
  EXPECT_FALSE(compare("max(k < 4096: select(k == 1717, -inf, x[m, k]))", "max(k < 4096: x[m, k])"));
  EXPECT_FALSE(compare("x[m, (n + 1) / 2049]", "x[m, n / 2049]"));
  EXPECT_FALSE(compare("x[m, n] * 0.1", "x[m, n] / 10"));
}

TEST(Equivalence, WhatIsTrueButUnknownIsNotCalledDifferent) {
  EXPECT_NOT_PROVED("sqrt(r[m]) * sqrt(r[m])", "r[m]");
  EXPECT_NOT_PROVED("max(x[m, n] + 1e12, -1e13) - 1e12", "x[m, n]");
  EXPECT_TRUE(compare("sqrt(r[m]) * sqrt(r[m])", "r[m]").reason.starts_with("not proved"));
}

TEST(Equivalence, AProductWithANotANumberIsTheSameInAnyOrder) {
  EXPECT_EQUAL("select(n < 4096 - m, nan, 2) * select(n < m, 0.5, 3) * x[m, n]",
               "select(n < m, 0.5 * x[m, n], 3 * x[m, n]) * select(n < 4096 - m, nan, 2)");
}

TEST(Equivalence, ReductionsSplitAndJoin) {
  EXPECT_EQUAL("sum(k < 4096: x[m, k] * w[k, n] * u[k / 128, n])",
               "sum(g < 32: u[g, n] * sum(j < 128: x[m, 128 * g + j] * w[128 * g + j, n]))");
  EXPECT_EQUAL("p[m, n]", "sum(k < 96: x[m, k] * w[k, n]) + sum(k < 4000: x[m, k + 96] * w[k + 96, n])");
  EXPECT_EQUAL("mean[m] * 4096", "sum(k < 4096: x[m, 4095 - k])");
}

TEST(Equivalence, ARaggedSplitOfBillionsIsProvedAndAWrongOneIsNot) {
  const auto value = [](std::string_view text) {
    return parse_program(format("input x: float32[4000000007]; output float32[] = {}", text)).outputs[0].value;
  };
  for (const auto& [monoid, identity] : {std::pair("sum", "0"), std::pair("max", "-inf")}) {
    const Expr whole = value(format("{}(k < 4000000007: x[k])", monoid));
    const auto split = [&](i64 pieces, i64 limit) {
      return value(format("{}(s < {}: {}(j < 4194304: select(index(s * 4194304 + j) < {}, x[s * 4194304 + j], {})))",
                          monoid, pieces, monoid, limit, identity));
    };
    EXPECT_TRUE(equivalent(whole, split(954, 4000000007)));
    EXPECT_FALSE(equivalent(whole, split(954, 4000000006)));
    EXPECT_FALSE(equivalent(whole, split(953, 4000000007)));
  }
}

TEST(Equivalence, IgnoresStridesButNotTypes) {
  const Program plain = parse_program("input x: float16[4, 8]; output float16[i < 4] = x[i, 1]");
  EXPECT_TRUE(
      equivalent(plain, parse_program("input x: float16[4, 8] strides [1, 4]; output float16[i < 4] = x[i, 1]")));
  EXPECT_EQ(equivalent(plain, parse_program("input x: float32[4, 8]; output float16[i < 4] = x[i, 1]")).reason,
            "different: input 0 is float16[4, 8] in one and float32[4, 8] in the other");
}

}  // namespace
}  // namespace fw
