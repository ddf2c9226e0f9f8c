#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "algebra/parse.h"
#include "codegen/cpu_kernels.h"
#include "support/format.h"
#include "support/hash.h"

namespace fw {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Edge cases, random bit patterns, and many values of ordinary size.
std::vector<double> float_samples() {
  std::vector<double> samples;
  for (const double size :
       {0.0,        0x1p-149, 0x1p-127, 0x1p-126, 0x1p-25, 0x1.8p-24,      0x1p-10,  0.5,         0.625, 1.0,
        1.00390625, 4.0,      87.5,     88.72,    88.73,   103.9,          104.1,    448.0,       464.0, 465.0,
        65504.0,    65519.0,  65520.0,  0x1p31,   0x1p63,  0x1.fffffep127, infinity, not_a_number}) {
    samples.insert(samples.end(), {size, -size});
  }
  Random random(1);
  for (int i = 0; i < 20000; ++i) {
    samples.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random.next())));
    samples.push_back((random.uniform() - 0.5) * std::exp2(random.below(10) - 1));
  }
  return values_of(vector_of(DType::Float32, samples));
}

/// In units of the last place of a float. Infinite if only one of the two is NaN or infinite.
double ulps(double result, double exact) {
  const double nearest = round_to(DType::Float32, exact);
  if (std::isnan(result) || std::isnan(exact)) return std::isnan(result) == std::isnan(exact) ? 0 : infinity;
  if (std::isinf(result) || std::isinf(nearest)) return result == nearest ? 0 : infinity;
  return std::abs(result - exact) / std::exp2(std::max(exact == 0 ? -126 : std::ilogb(exact), -126) - 23);
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

struct Column {
  DType dtype;
  std::string value;
};

/// Computes each column from the vectors x and y, in one kernel.
std::vector<HostTensor> columns_of(const HostTensor& x, const HostTensor& y, const std::vector<Column>& columns,
                                   int lanes) {
  const i64 length = x.type().elements();
  std::string text = format("input x: {}[{}]\ninput y: {}[{}]\n", x.type().dtype, length, y.type().dtype, length);
  for (const auto& [dtype, value] : columns) text += format("output {}[i < {}] = {}\n", dtype, length, value);
  Plan plan{.form = parse_program(text)};
  Step& step = plan.steps.emplace_back(Step{{.axes = axes_of({length}), .output_rank = 1}});
  for (const TensorType& type : plan.tensors()) {
    const int id = count_of(step.arguments);
    step.arguments.push_back(id);
    step.nest.buffers.push_back({type.dtype, length, id >= 2});
    if (id >= 2) step.nest.stores.push_back({id, step.nest.axes[0], plan.form.outputs[id - 2].value});
  }
  return run_on_cpu(plan, best_schedules(plan, host_with_lanes(lanes)), host_with_lanes(lanes), {x, y});
}

class CpuMath : public testing::TestWithParam<int> {};

TEST_P(CpuMath, FunctionsAreWithinTwoUlps) {
  const std::vector<Op> ops = {Op::Exp, Op::Log, Op::Tanh,   Op::Erf, Op::Sqrt, Op::Rsqrt, Op::Recip,
                               Op::Sin, Op::Cos, Op::Binade, Op::Max, Op::Min,  Op::Pow};
  const std::vector<double> x = float_samples();
  const std::vector<double> y(x.rbegin(), x.rend());
  std::vector<Column> columns;
  for (const Op op : ops)
    columns.push_back({DType::Float32, format(arity_of(op) == 1 ? "{}(x[i])" : "{}(x[i], y[i])", name_of(op))});
  const auto outputs = columns_of(vector_of(DType::Float32, x), vector_of(DType::Float32, y), columns, GetParam());
  for (int o = 0; o < count_of(ops); ++o) {
    const std::vector<double> results = values_of(outputs[o]);
    for (int i = 0; i < count_of(x); ++i) {
      ASSERT_LE(ulps(results[i], evaluate_real(ops[o], x[i], y[i])), 2) << name_of(ops[o]) << " of " << x[i];
    }
  }
}

TEST_P(CpuMath, CastsAndStoresRoundAsDefined) {
  std::vector<Column> columns;
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float8E4M3, DType::Int8, DType::UInt8, DType::Int32,
                            DType::Int64, DType::Bool}) {
    columns.push_back({dtype, format("cast(x[i], {})", dtype)});
  }
  const std::vector<double> x = float_samples();
  const auto outputs = columns_of(vector_of(DType::Float32, x), vector_of(DType::Float32, x), columns, GetParam());
  for (int c = 0; c < count_of(columns); ++c) {
    const std::vector<double> results = values_of(outputs[c]);
    for (int i = 0; i < count_of(x); ++i) {
      ASSERT_PRED2(same, results[i], round_to(columns[c].dtype, x[i])) << columns[c].value << " of " << x[i];
    }
  }
}

TEST_P(CpuMath, EveryCodeOfTheSmallFloatsIsLoadedExactly) {
  constexpr i64 codes = 1 << 16;
  const HostTensor halves({DType::Float16, {codes}, {1}});
  const HostTensor bytes({DType::Float8E4M3, {codes}, {1}});
  for (i64 code = 0; code < codes; ++code) {
    static_cast<std::uint16_t*>(halves.data())[code] = static_cast<std::uint16_t>(code);
    static_cast<std::uint8_t*>(bytes.data())[code] = static_cast<std::uint8_t>(code);
  }
  const auto outputs = columns_of(halves, bytes, {{DType::Float32, "x[i]"}, {DType::Float32, "y[i]"}}, GetParam());
  EXPECT_TRUE(std::ranges::equal(values_of(outputs[0]), values_of(halves), same));
  EXPECT_TRUE(std::ranges::equal(values_of(outputs[1]), values_of(bytes), same));
}

TEST_P(CpuMath, IntegersWrapAtSixtyFourBitsWhateverTheirTypeInMemory) {
  const std::vector<Op> ops = {Op::Add, Op::Mul, Op::Sub, Op::Max,       Op::Min,
                               Op::And, Op::Or,  Op::Xor, Op::ShiftLeft, Op::ShiftRight};
  std::vector<Column> columns;
  for (const Op op : ops) columns.push_back({DType::Int64, format("{}(x[i], y[i])", name_of(op))});
  constexpr i64 length = 1001;
  for (const DType dtype : {DType::Int32, DType::Int64}) {
    const HostTensor x({dtype, {length}, {1}});
    const HostTensor y({DType::Int8, {length}, {1}});
    Random random(1);
    for (i64 i = 0; i < length; ++i) {
      write_integer(dtype, x.data(), i, static_cast<i64>(random.next()));
      write_integer(DType::Int8, y.data(), i, static_cast<i64>(random.next()));
    }
    const auto outputs = columns_of(x, y, columns, GetParam());
    for (int o = 0; o < count_of(ops); ++o) {
      for (i64 i = 0; i < length; ++i) {
        ASSERT_EQ(read_integer(DType::Int64, outputs[o].data(), i),
                  evaluate_integer(ops[o], read_integer(dtype, x.data(), i), read_integer(DType::Int8, y.data(), i)))
            << name_of(ops[o]);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Lanes, CpuMath, testing::Values(4, 8, 16));

TEST(CpuArithmetic, SinesAreAccurateNextToTheirZeros) {
  std::vector<double> angles;
  for (i64 quarter = 1; quarter < 700000; quarter += 7)
    angles.push_back(static_cast<double>(quarter) * std::numbers::pi / 2);
  const HostTensor x = vector_of(DType::Float32, angles);
  angles = values_of(x);
  const auto outputs =
      columns_of(x, x, {{DType::Float32, "sin(x[i])"}, {DType::Float32, "cos(x[i])"}}, host_chip().lanes);
  const std::vector<double> sines = values_of(outputs[0]);
  const std::vector<double> cosines = values_of(outputs[1]);
  for (int i = 0; i < count_of(angles); ++i) {
    ASSERT_LE(std::max(ulps(sines[i], std::sin(angles[i])), ulps(cosines[i], std::cos(angles[i]))), 1) << angles[i];
  }
}

TEST(CpuArithmetic, WholePowersOfTwoAreExact) {
  std::vector<double> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  const HostTensor x = vector_of(DType::UInt8, bytes);
  const auto outputs = columns_of(
      x, x,
      {{DType::Float32, "pow(2, cast(x[i], float32) - 127)"}, {DType::Float32, "pow(2, cast(x[i], float32) - 256)"}},
      host_chip().lanes);
  for (int i = 0; i < 256; ++i) {
    EXPECT_EQ(values_of(outputs[0])[i], round_to(DType::Float32, std::exp2(i - 127)));
    EXPECT_EQ(values_of(outputs[1])[i], round_to(DType::Float32, std::exp2(i - 256)));
  }
}

TEST(CpuArithmetic, DividesAndDoesNotFuseMultiplications) {
  std::vector<double> values;
  for (int i = 1; i <= 200; ++i) values.push_back(i / 7.0);
  const HostTensor x = vector_of(DType::Float32, values);
  const auto outputs = columns_of(
      x, x, {{DType::Float32, "x[i] / y[i]"}, {DType::Float32, "x[i] * x[i] - y[i] * y[i]"}}, host_chip().lanes);
  EXPECT_EQ(values_of(outputs[0]), std::vector<double>(200, 1));
  EXPECT_EQ(values_of(outputs[1]), std::vector<double>(200, 0));
}

TEST(CpuArithmetic, ASumOfQuotientsDivides) {
  const Plan plan = one_kernel(R"(
      input x: float32[64, 64]; input y: float32[64, 64]
      output float32[m < 64, n < 64] = sum(k < 64: x[m, k] / y[k, n]))");
  const HostTensor subnormals = vector_of(DType::Float32, std::vector<double>(4096, 0x1p-140));
  const auto outputs = run_on_cpu(plan, best_schedules(plan, host_chip()), host_chip(), {subnormals, subnormals});
  EXPECT_EQ(values_of(outputs[0]), std::vector<double>(4096, 64));
}

TEST(CpuArithmetic, AMaximumPassesOnANanFromAnyPlace) {
  constexpr i64 length = 301;
  const Plan plan = one_kernel(format("input x: float32[{}, {}]\noutput float32[i < {}] = max(j < {}: x[i, j])", length,
                                      length, length, length));
  std::vector<double> values(length * length, -1);
  for (i64 i = 1; i < length; ++i) values[i * (length + 1)] = not_a_number;
  std::vector<double> expected(length, not_a_number);
  expected[0] = -1;
  const auto outputs =
      run_on_cpu(plan, best_schedules(plan, host_chip()), host_chip(), {vector_of(DType::Float32, values)});
  EXPECT_TRUE(std::ranges::equal(values_of(outputs[0]), expected, same));
}

}  // namespace
}  // namespace fw
