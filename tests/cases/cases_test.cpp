#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "cases/bench.h"
#include "cases/table.h"
#include "fuzz/walk.h"
#include "graph/lower.h"
#include "support/files.h"
#include "verify/reference.h"

namespace fw::cases {
namespace {

using fusewright::Kernel;

const std::vector<std::string> devices = {"cpu",  "emulated_sm_80", "emulated_sm_90a",
                                          "cuda", "cuda_sm_80",     "triton_interpreter"};

/// For a dense tensor. Writes one period, and copies it over the rest.
HostTensor filled(const TensorType& type, const Pattern& pattern) {
  const HostTensor tensor(type);
  const i64 period = std::min(type.elements(), pattern.run * count_of(pattern.values));
  for (i64 i = 0; i < period; ++i) write_element(type.dtype, tensor.data(), i, pattern.at(i));
  for (i64 done = period * bytes_of(type.dtype); done < tensor.bytes(); done *= 2) {
    std::memcpy(advanced(tensor.data(), done), tensor.data(), std::min(done, tensor.bytes() - done));
  }
  return tensor;
}

std::vector<HostTensor> data_of(const Sheet& sheet) {
  std::vector<HostTensor> inputs;
  for (const TensorType& type : sheet.graph.inputs()) inputs.push_back(filled(type, sheet.data[inputs.size()]));
  return inputs;
}

void expect_values(const HostTensor& output, const Pattern& expected) {
  const TensorType& type = output.type();
  i64 element = 0;
  for (const i64 offset : fuzz::offsets_of(type.shape, type.strides)) {
    const double actual = read_element(type.dtype, output.data(), offset);
    const double right = expected.at(element++);
    // Poison is a NaN too, but one that no arithmetic makes.
    const auto* bytes = static_cast<const unsigned char*>(output.data()) + (offset * bytes_of(type.dtype));
    const bool agrees = std::isnan(right)
                            ? std::isnan(actual) && (bytes[0] & bytes[1]) != 0xff
                            : std::fabs(actual - right) <= 4 * unit_roundoff(type.dtype) * std::fabs(right);
    ASSERT_TRUE(agrees) << "element " << element - 1 << " is " << actual << ", not " << right;
  }
}

void expect_untouched_gaps(const HostTensor& output) {
  const TensorType& type = output.type();
  std::string bytes(static_cast<const char*>(output.data()), output.bytes());
  for (const i64 offset : fuzz::offsets_of(type.shape, type.strides)) {
    std::memset(&bytes[offset * bytes_of(type.dtype)], 0xff, bytes_of(type.dtype));
  }
  EXPECT_EQ(bytes.find_first_not_of('\xff'), std::string::npos);
}

void expect_contract(const Bench& bench, const Kernel& kernel, const Program& program,
                     const std::vector<HostTensor>& inputs) {
  const std::vector<HostTensor> outputs = bench.run(kernel, inputs);
  const Reference reference(program, const_addresses_of(inputs), {.seconds = 0.2});
  const Comparison comparison = reference.compare(const_addresses_of(outputs), Tolerance::Contract);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << kernel.report().to_string();
}

class Table : public testing::TestWithParam<std::tuple<std::string, int>> {};

TEST_P(Table, GivesTheRightValues) {
  const std::optional<Bench> bench = bench_named(std::get<0>(GetParam()));
  if (!bench) GTEST_SKIP() << "no such device here";
  const Case& row = all_cases()[std::get<1>(GetParam())];
  const bool is_spared = row.is_costly && bench->emulated && std::get<0>(GetParam()) != "emulated_sm_90a";
  if (is_spared && environment("FUSEWRIGHT_LARGE_TESTS") != "1") GTEST_SKIP() << "needs FUSEWRIGHT_LARGE_TESTS=1";
  Sheet sheet{bench->emulated};
  row.write(sheet);
  const Program program = program_of(sheet.graph);
  const Kernel kernel = bench->compile(sheet.graph);
  for (const fusewright::Rejected& rejected : kernel.report().rejected) {
    EXPECT_EQ(rejected.reason.find("emulator:"), std::string::npos) << rejected.reason;
  }
  if (sheet.results.empty()) {
    expect_contract(*bench, kernel, program, data_of(sheet));
    return;
  }
  const std::vector<HostTensor> outputs = bench->run(kernel, data_of(sheet));
  for (int i = 0; i < count_of(outputs); ++i) {
    SCOPED_TRACE(testing::Message() << "output " << i);
    expect_values(outputs[i], sheet.results[i]);
    expect_untouched_gaps(outputs[i]);
  }
  // Constant data hides faults of indexing.
  expect_contract(*bench, kernel, program, random_inputs(program, 17));
}

INSTANTIATE_TEST_SUITE_P(Cases, Table,
                         testing::Combine(testing::ValuesIn(devices), testing::Range(0, count_of(all_cases()))),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + all_cases()[std::get<1>(test.param)].name;
                         });

class Calls : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    bench_ = bench_named(GetParam());
    if (!bench_) GTEST_SKIP() << "no such device here";
  }

  std::optional<Bench> bench_;
};

TEST_P(Calls, AMisalignedSliceGivesTheResultOfItsCopy) {
  Graph graph;
  const Tensor x = graph.new_input({6, 72});
  graph.mark_output(graph.matmul(x, graph.new_input({72, 64})));
  const Kernel kernel = bench_->compile(graph);
  const std::vector<HostTensor> dense = random_inputs(program_of(graph), 1);
  const HostTensor slice({DType::Float16, {6, 72}, {146, 1}});
  slice.poison();
  for (i64 row = 0; row < 6; ++row)
    std::memcpy(advanced(slice.data(), row * 292), advanced(dense[0].data(), row * 144), 144);

  const HostTensor expected = bench_->run(kernel, dense)[0];
  EXPECT_EQ(std::memcmp(bench_->run(kernel, {slice, dense[1]}, 1)[0].data(), expected.data(), expected.bytes()), 0);
  expect_contract(*bench_, kernel, program_of(graph), dense);
}

TEST_P(Calls, GraphsThatDifferInOneDetailDoNotShareACachedKernel) {
  const TemporaryDirectory cache;
  setenv("FUSEWRIGHT_CACHE_DIR", cache.path().c_str(), 1);
  struct Variant {
    bool swapped = false;
    double scale = 2;
    Shape strides;
    DType dtype = DType::Float16;
  };
  const std::vector<Variant> variants = {
      {}, {.swapped = true}, {.scale = 3}, {.strides = {1, 8}}, {.dtype = DType::BFloat16}, {}};
  for (const Variant& variant : variants) {
    Graph graph;
    const Tensor a = graph.new_input({8, 8}, variant.strides, variant.dtype);
    const Tensor b = graph.new_input({8, 8}, variant.dtype);
    graph.mark_output((variant.swapped ? b - a : a - b) * variant.scale);
    const Kernel kernel = bench_->compile(graph, true);
    EXPECT_EQ(kernel.report().from_cache, &variant == &variants.back());
    expect_contract(*bench_, kernel, program_of(graph), random_inputs(program_of(graph), 1));
  }
  unsetenv("FUSEWRIGHT_CACHE_DIR");
}

TEST_P(Calls, IndicesPassFourBillion) {
  if (bench_->emulated || environment("FUSEWRIGHT_LARGE_TESTS") != "1") {
    GTEST_SKIP() << "needs a real device, 13 GB of memory and FUSEWRIGHT_LARGE_TESTS=1";
  }
  Sheet sheet;
  sheet.expect(sheet.graph.reduction(sheet.input({65537, 65536}, {{0}}, DType::Int8), Shape{0, 1}), {{1}});
  const Kernel kernel = bench_->compile(sheet.graph);
  const std::vector<HostTensor> inputs = data_of(sheet);
  write_integer(DType::Int8, inputs[0].data(), inputs[0].type().elements() - 1, 1);
  expect_values(bench_->run(kernel, inputs)[0], sheet.results[0]);
}

INSTANTIATE_TEST_SUITE_P(Cases, Calls, testing::ValuesIn(devices), [](const auto& test) { return test.param; });

}  // namespace
}  // namespace fw::cases
