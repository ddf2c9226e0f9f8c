#include "verify/reference.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "algebra/parse.h"
#include "support/error.h"
#include "verify/sample.h"

namespace fw {
namespace {

constexpr std::string_view product = R"(
  input x: float16[20, 300]; input w: float16[300, 600] strides [1, 304]
  output float16[m < 20, n < 600] = sum(k < 300: x[m, k] * w[k, n]))";

/// A program with one row-major output, its check data, and an output that starts right.
struct Trial {
  explicit Trial(std::string_view text, const ReferenceOptions& options = {})
      : program(parse_program(text)), data(make_check_data(program, options)), output(program.outputs[0].type) {
    write_as(program);
  }

  void write_as(const Program& other) {
    values = evaluate_outputs(other, const_addresses_of(data.inputs))[0];
    for (int i = 0; i < count_of(values); ++i) set(i, values[i]);
  }
  void set(i64 offset, double value) const { write_element(output.type().dtype, output.data(), offset, value); }
  [[nodiscard]] double input(int id, i64 offset) const {
    return read_element(program.inputs[id].dtype, data.inputs[id].data(), offset);
  }
  [[nodiscard]] Comparison compare(Tolerance tolerance = Tolerance::Contract) const {
    return data.reference.compare(const_addresses_of({&output, 1}), tolerance);
  }

  Program program;
  CheckData data;
  HostTensor output;
  std::vector<double> values;
};

TEST(Reference, AgreesWithPlainLoops) {
  const Trial trial(product);
  for (int i = 0; i < 20 * 600; i += 7) {
    double sum = 0;
    for (int k = 0; k < 300; ++k) sum += trial.input(0, (i / 600 * 300) + k) * trial.input(1, k + (i % 600 * 304));
    ASSERT_NEAR(trial.values[i], sum, 1e-12);
  }
}

TEST(Reference, FollowsDigitsMasksAndLongSums) {
  const Trial trial(R"(input x: float32[300, 500]
    output float32[i < 3] = sum(k < 150000: select(k + i < 149990, x[(k + i) / 500, (k + i) % 500], 1))
    )");
  for (int i = 0; i < 3; ++i) {
    double sum = 10 + i;
    for (int k = i; k < 149990; ++k) sum += trial.input(0, k);
    EXPECT_NEAR(trial.values[i], sum, 1e-8);
  }
}

TEST(Reference, ReadsEveryFloat16) {
  const Program program = parse_program("input x: float16[65536]; output float32[i < 65536] = x[i]");
  std::vector<std::uint16_t> bits(65536);
  for (int i = 0; i < 65536; ++i) bits[i] = i;
  const std::vector<double> values = evaluate_outputs(program, std::vector<const void*>{bits.data()})[0];
  for (int i = 0; i < 65536; ++i) {
    const double wanted = read_element(DType::Float16, bits.data(), i);
    ASSERT_TRUE(values[i] == wanted || (std::isnan(wanted) && std::isnan(values[i]))) << i;
  }
}

TEST(Reference, ASampleHasTheValuesOfTheWhole) {
  const Program program = parse_program(R"(input x: float32[90, 4, 16]; input w: float32[64, 200]
    def e[m < 90, h < 4, d < 16] = exp(x[m, h, d]) / sum(j < 16: exp(x[89 - m, h, j]))
    output float32[m < 90, n < 200] = sum(k < 64: e[m, k / 16, k % 16] * w[k, n]) + e[(m + n) % 90, n % 4, 1])");
  const std::vector<HostTensor> inputs = random_inputs(program, 1);
  const std::vector<double> whole = evaluate_outputs(program, const_addresses_of(inputs))[0];
  for (const double seconds : {0.0, 2e-5, 2e-4}) {
    const Sample sample = choose_sample(program, seconds, 1);
    EXPECT_LT(size_of(sample[0]), 90 * 200);
    const Table table = evaluate_sample(program, const_addresses_of(inputs), sample, Precision::Float64)[0];
    int place = 0;
    for_each_point(sample[0],
                   [&](const Shape& at) { ASSERT_NEAR(table.reals[place++], whole[(at[0] * 200) + at[1]], 1e-12); });
  }
}

TEST(Reference, RejectsAWrongElementRowOrNotANumber) {
  Trial trial(product);
  EXPECT_TRUE(trial.compare());
  EXPECT_NEAR(trial.compare().error, 2e-4, 1e-4);
  for (int i = 600; i < 1200; ++i) trial.set(i, trial.values[i] * 1.0025);
  EXPECT_TRUE(trial.compare().reason.starts_with("output 0: in row [1], the relative error is 0.00"));
  EXPECT_TRUE(trial.compare(Tolerance::Tuning));
  trial.set(5, trial.values[5] + 1);
  EXPECT_FALSE(trial.compare(Tolerance::Tuning));
  trial.set(5, NAN);
  EXPECT_TRUE(trial.compare().reason.starts_with("output 0: element [0, 5] is nan instead of"));
}

TEST(Reference, FindsPoisonOutsideItsSample) {
  const Trial trial(product, {.seconds = 0});
  EXPECT_FALSE(trial.data.reference.is_whole());
  EXPECT_TRUE(trial.compare());
  std::memset(static_cast<char*>(trial.output.data()) + 4322, 0xFF, 2);
  EXPECT_EQ(trial.compare().reason, "part of an output was never written");
  EXPECT_EQ(trial.compare().poison, 1);
  const std::vector<const void*> outputs = {trial.output.data()};
  EXPECT_TRUE(trial.data.reference.compare(outputs, Tolerance::Contract, 1));
  EXPECT_FALSE(trial.data.reference.compare(outputs, Tolerance::Contract, 2));
  std::memset(trial.output.data(), 0xFF, trial.output.bytes());
  EXPECT_EQ(trial.compare().poison, 0) << "values that are wrong earn no second run";
}

TEST(Reference, IntegersAreExact) {
  const Trial trial("input x: int8[70, 50]; output int64[i < 70] = sum(k < 50: x[i, k] * x[0, k])");
  EXPECT_TRUE(trial.compare());
  trial.set(69, trial.values[69] + 1);
  EXPECT_FALSE(trial.compare(Tolerance::Tuning));
}

TEST(Reference, ANotANumberMustArrive) {
  const Trial trial("input x: float32[100]; output float32[i < 100] = max(sqrt(x[i] - 0.5), 0) * 2");
  EXPECT_TRUE(trial.compare());
  trial.set(std::ranges::find_if(trial.values, [](double value) { return std::isnan(value); }) - trial.values.begin(),
            0);
  EXPECT_FALSE(trial.compare(Tolerance::Tuning));
}

TEST(Reference, NextToAPoleOrAJumpOtherRoundingIsExcusedButAMistakeIsNot) {
  const auto text = [](std::string_view output, std::string_view operand) {
    return format(R"(input x: float16[30, 64]; input w: float16[64, 200]
      let y[m < 30, n < 200] = sum(k < 64: {} * w[k, n])
      output {})",
                  operand, output);
  };
  for (const std::string_view output :
       {"float16[m < 30, n < 200] = 1 / y[m, n]", "int8[m < 30, n < 200] = cast(y[m, n] * 9, int8)",
        "float16[m < 30, n < 200] = select(y[m, n] < 0.25, 1, 5)", "float16[] = sum(m < 30, n < 200: y[m, n])"}) {
    for (u64 seed = 0; seed < 3; ++seed) {
      Trial trial(text(output, "round(x[m, k] * 1.1, float16)"), {.seed = seed});
      const Program other = parse_program(text(output, "round(x[m, k] * 1.43, float16) / 1.3"));
      const Table rounded =
          evaluate_sample(other, const_addresses_of(trial.data.inputs), whole_sample(other), Precision::Kernel)[0];
      for (int i = 0; i < count_of(trial.values); ++i) trial.set(i, rounded.number(i));
      EXPECT_TRUE(trial.compare(Tolerance::Tuning)) << output << trial.compare(Tolerance::Tuning).reason;
      trial.write_as(parse_program(text(output, "x[m, 63 - k]")));
      EXPECT_FALSE(trial.compare(Tolerance::Tuning)) << output;
    }
  }
}

TEST(CheckData, IsScaledAndPositiveWhereNeeded) {
  const Trial trial(product);
  double squares = 0;
  for (const double value : trial.values) squares += value * value;
  EXPECT_NEAR(squares / count_of(trial.values), 1, 0.2);
  EXPECT_EQ(Trial("input x: float16[99]; output float16[i < 99] = log(x[i])").data.reference.finite_share(), 1);
}

TEST(CheckData, StopsWhenInterrupted) {
  const Program program =
      parse_program("input x: int8[99999, 99999] strides [1, 1]; output int64[] = sum(a < 99999, b < 99999: x[a, b])");
  EXPECT_THROW(make_check_data(program, {.deadline = Deadline(1, [] { return true; })}), Interrupted);
}

}  // namespace
}  // namespace fw
