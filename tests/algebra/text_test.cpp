#include <gtest/gtest.h>

#include "algebra/build.h"
#include "algebra/check.h"
#include "algebra/parse.h"
#include "algebra/print.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace fw {
namespace {

constexpr std::string_view every_construct = R"(
input x: float16[8, 64]
input w: bfloat16[64, 6] strides [1, 64]
input q: int8[8]
let r[m < 8] = rsqrt(sum(k < 64: x[m, k] * x[m, k]) / 63 + 1e-6)   # A comment.
def h[m < 8, k < 64] = round(x[m, k] * r[m], bfloat16)
let top = max(m < 8, k < 64: select(k <= m + 3 & q[m] > -2, x[m, k], -inf))
output float32[m < 8, n < 6] strides [8, 1] = sum(k < 64: h[m, k] * w[k, n]) - (top - 0.1) / (1 + exp(-top))
output int32[i < 512] = shift_left(cast(x[i / 64, 63 - i % 64], int32), 2) * q[(i + 1) / 3 % 8] ^ index(2 * i - 7)
output int64[m < 8] = select(x[m, 0] == nan | false, integer(1), 2)
output bool[] = true
)";

std::string error_of(std::string_view text) {
  try {
    parse_program(text);
  } catch (const ValueError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Text, PrintedProgramsReadBackTheSame) {
  const Program program = parse_program(every_construct);
  const Program again = parse_program(to_string(program));
  EXPECT_EQ(again.values(), program.values()) << to_string(program);
  EXPECT_EQ(again.fingerprint(), program.fingerprint());
}

TEST(Text, LookupsAndUpdatesReadBackTheSame) {
  const Program program = parse_program(R"(
    input cache: float32[9]
    input ids: int64[2]
    input slot: int64[] fault(scatter, 4, 0, 9)
    input written: float32[9] after(0)
    output float32[i < 2] = 1 into cache[at(ids[i], 9)] if ids[i] < 9
    output int64[i < 2] = ids[i] into slot[] if ids[i] >= 9
    output float32[i < 2] = written[at(ids[i] + 1, 9)])");
  EXPECT_EQ(parse_program(to_string(program)).fingerprint(), program.fingerprint()) << to_string(program);
  EXPECT_EQ(program.home_of(3), 0);
  EXPECT_TRUE(program.is_check(2));
  EXPECT_NE(error_of("input t: float32[9]; input n: int64[]; output float32[] = t[at(n[], 10)]"), "accepted");
}

TEST(Text, NamesSharedPartsAndDefinitions) {
  const Program program = parse_program(
      "input a: float32[4, 8] strides [16, 1]; let e[m < 4, k < 8] = exp(a[m, k]);"
      "output float32[m < 4] = sum(k < 8: e[m, k] / (0.1 - e[m, k]))");
  EXPECT_EQ(to_string(program),
            "input x0: float32[4, 8] strides [16, 1]\n"
            "let t0[i0 < 4, i1 < 8] = exp(x0[i0, i1])\n"
            "def d0[i0 < 4] = sum(i1 < 8: t0[i0, i1] / (0.1 - t0[i0, i1]))\n"
            "output float32[i0 < 4] = d0[i0]\n");
}

TEST(Text, ADeepSharedExpressionPrintsInLinearSize) {
  Expr value = load(0, DType::Float32, {});
  for (int i = 0; i < 300; ++i) value = sub(make(Op::Sin, {value}), i < 150 ? make(Op::Cos, {value}) : constant(i));
  const Program program{{{DType::Float32, {}, {}}}, {{{DType::Float32, {}, {}}, value}}};
  EXPECT_LT(to_string(program).size(), 300U * 40);
  EXPECT_EQ(parse_program(to_string(program)).values(), program.values());
}

TEST(Text, ReadsAByteOrderMarkAndCarriageReturns) {
  EXPECT_EQ(parse_program("\xEF\xBB\xBFinput x: int8[2]\r\noutput int8[i < 2] = x[i]\r\n").fingerprint(),
            parse_program("input x: int8[2]\noutput int8[i < 2] = x[i]").fingerprint());
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  const std::string head = "input x: float16[4]\n\noutput float16[i < 4] = ";
  EXPECT_EQ(error_of(head + "y[i]\n"), "line 3: 'y' is not defined; declare it on an earlier line");
  EXPECT_EQ(error_of(head + "x[i, i]\n"), "line 3: 'x' takes 1 subscripts, not 2");
  EXPECT_EQ(error_of(head + "x[i] +\n"), "line 3: expected a value, found the end");
  EXPECT_EQ(error_of(head + "x[i] + i"), "line 3: add mixes real and integer operands; cast one");
  EXPECT_EQ(error_of(head + "x[i / 0]"), "line 3: an index may be divided only by a positive whole number");
  EXPECT_EQ(error_of(head + "relu(x[i])"), "line 3: there is no function 'relu'");
  EXPECT_EQ(error_of(head + "x[i + 1]"),
            "output 0: subscript i0 + 1 runs from 1 to 4 in a dimension of 4; guard it with a select");
  EXPECT_EQ(error_of(head + "select(i < 3, x[i + 1], 0)"), "accepted");
}

TEST(Text, RefusesWhatIsTooDeepOrTooLarge) {
  EXPECT_NE(error_of("output float32[] = " + std::string(100000, '(')).find("nested more than"), std::string::npos);
  EXPECT_NE(error_of("input x: int8[4294967296, 4294967296]").find("2^56"), std::string::npos);
  std::string chain = "input x: float32[]; output float32[] = x";
  for (int i = 0; i < 5000; ++i) chain += " - x";
  EXPECT_NE(error_of(chain).find("deep"), std::string::npos);
}

TEST(Text, DamagedTextIsReadOrRefusedAsBadInput) {
  Random random(1);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string text(every_construct);
    text[random.below(count_of(text))] = random.pick(every_construct);
    refused += error_of(text) != "accepted" ? 1 : 0;
  }
  EXPECT_GT(refused, 250);
}

TEST(CheckProgram, RefusesStrayAxesAndMismatchedLoads) {
  const Program good = parse_program("input x: float16[4]; output float16[i < 4] = x[i]");
  for (const Expr& bad :
       {load(0, DType::Float16, {Axis{1, 4}}), load(1, DType::Float16, {0}), load(0, DType::Float16, {}),
        load(0, DType::Float32, {0}), position(Axis{0, 4}), state(0, Kind::Real, {})}) {
    Program program = good;
    program.outputs[0].value = bad;
    EXPECT_THROW(check_program(program), ValueError) << to_string(bad);
  }
}

TEST(Text, TheManualsProgramReads) {
  constexpr std::string_view opening = "```text\n";
  const std::string page = read_file("docs/verification.md");
  const std::size_t start = page.find(opening) + opening.size();
  const Program program = parse_program(page.substr(start, page.find("```", start) - start));
  EXPECT_EQ(program.outputs.at(0).type.shape, (Shape{8, 6144}));
}

}  // namespace
}  // namespace fw
