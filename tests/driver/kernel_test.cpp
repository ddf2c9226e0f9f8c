#include <bit>
#include <numeric>

#include "driver/executable.h"
#include "fusewright/dim.h"
#include "runtime/cpu_device.h"
#include "runtime/gpu_device.h"
#include "runtime/mock_gpu.h"
#include "runtime/strided_copy.h"
#include "runtime/testing.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

using fusewright::Kernel;
using fusewright::Memory;
using fusewright::TensorView;
using Values = std::array<float, 8>;

constexpr const char* fixture = "tests/driver/version_1.fwk";

/// Two steps that each double a float32[2, 4], with a temporary between them.
Bundle fixture_bundle() { return parse_bundle(read_file(fixture)); }

Kernel kernel_of(Bundle bundle, std::shared_ptr<Device> device) {
  return Kernel(std::make_shared<Executable>(std::move(bundle), std::move(device)));
}

/// The fixture, compiled for this machine.
const Bundle& native_bundle() {
  static const Bundle bundle = [] {
    Bundle native = fixture_bundle();
    native.features = cpu_device()->features();
    native.kernels[0].binary = cpu_device()->compile(native.kernels[0].source);
    return native;
  }();
  return bundle;
}

class KernelCall : public testing::Test {
 protected:
  void SetUp() override { std::iota(numbers.begin(), numbers.end(), 0.0F); }
  void run(const Kernel& kernel, const fusewright::RunOptions& options = {}) {
    kernel.run({&input, 1}, {&output, 1}, options);
  }
  Values result_for(const Kernel& kernel, int first, const Shape& strides) {
    input_strides = strides;
    input = {&numbers[first], DType::Float32, shape, input_strides};
    run(kernel);
    return result;
  }
  template <class Kind>
  testing::AssertionResult is_refused(const std::string& words) {
    return refuses<Kind>([&] { run(kernel_of(native_bundle(), cpu_device())); }, words);
  }

  alignas(16) std::array<float, 32> numbers{};
  alignas(16) Values result{};
  Shape shape = {2, 4};
  Shape input_strides = {4, 1};
  Shape output_strides = {4, 1};
  TensorView input{numbers.data(), DType::Float32, shape, input_strides};
  TensorView output{result.data(), DType::Float32, shape, output_strides};
};

TEST_F(KernelCall, TakesAnyStridesAndAlignment) {
  const Kernel kernel = kernel_of(native_bundle(), cpu_device());
  EXPECT_EQ(result_for(kernel, 0, {4, 1}), (Values{0, 4, 8, 12, 16, 20, 24, 28}));
  EXPECT_EQ(result_for(kernel, 1, {4, 1}), (Values{4, 8, 12, 16, 20, 24, 28, 32}));
  EXPECT_EQ(result_for(kernel, 1, {10, 1}), (Values{4, 8, 12, 16, 44, 48, 52, 56}));
  EXPECT_EQ(result_for(kernel, 8, {0, -2}), (Values{32, 24, 16, 8, 32, 24, 16, 8}));
}

TEST_F(KernelCall, StaysInsideTheWorkspaceThatItAsksFor) {
  const Kernel kernel = kernel_of(native_bundle(), cpu_device());
  const i64 without_copy = kernel.workspace_bytes({&input, 1});
  input.data = &numbers[1];
  EXPECT_EQ(kernel.workspace_bytes({&input, 1}), without_copy);
  input_strides[0] = 5;
  const i64 bytes = kernel.workspace_bytes({&input, 1});
  EXPECT_GT(bytes, without_copy);
  for (i64 start = 0; start <= 256; start += 16) {
    std::string memory(bytes + 512, '?');
    run(kernel, {.workspace = &memory[start]});
    EXPECT_EQ(result[7], 36);
    EXPECT_EQ(memory.erase(start, bytes), std::string(512, '?'));
  }
}

TEST_F(KernelCall, RunsOnManyThreadsAtOnce) {
  const Kernel kernel = kernel_of(native_bundle(), cpu_device());
  parallel_for(400, 4, [&](int job) {
    alignas(16) Values own{};
    const TensorView from{&numbers[job % 20], DType::Float32, shape, input_strides};
    const TensorView to{own.data(), DType::Float32, shape, output_strides};
    kernel.run({&from, 1}, {&to, 1});
    EXPECT_EQ(own[7], 4 * ((job % 20) + 7));
  });
}

TEST_F(KernelCall, RefusesWrongInputsAndShowsTheShapes) {
  EXPECT_TRUE(refuses<ValueError>([&] { kernel_of(native_bundle(), cpu_device()).run({}, {&output, 1}); },
                                  "expected 1 input, of shapes [[2, 4]], but got 0"));
  input.memory = Memory::Cuda;
  EXPECT_TRUE(is_refused<ValueError>("input 0 is on GPU 0, but this call needs it in host memory"));
  input.data = nullptr;
  EXPECT_TRUE(is_refused<ValueError>("its address is null"));
  input.dtype = DType::Float16;
  EXPECT_TRUE(is_refused<TypeError>("input 0 is float16 [2, 4], but was compiled as float32 [2, 4]"));
  shape[0] = 3;
  EXPECT_TRUE(is_refused<ValueError>("input 0 is float16 [3, 4], but was compiled as float32 [2, 4]"));
}

TEST_F(KernelCall, RefusesOutputsThatItCannotWrite) {
  output.data = &numbers[4];
  EXPECT_TRUE(is_refused<ValueError>("output 0 overlaps input 0"));
  output.data = &numbers[9];
  EXPECT_TRUE(is_refused<ValueError>("must start on 16 bytes"));
  output_strides[0] = 8;
  EXPECT_TRUE(is_refused<ValueError>("has strides [8, 1], but was compiled with [4, 1]"));
}

TEST_F(KernelCall, RefusesDistinctRowsWhereItWasCompiledForARepeatedOne) {
  Bundle bundle = native_bundle();
  bundle.inputs[0].strides = {0, 1};
  EXPECT_TRUE(refuses<ValueError>([&] { run(kernel_of(bundle, cpu_device())); }, "elements of shape [2, 4] overlap"));
}

class GpuKernelCall : public KernelCall {
 protected:
  static Bundle gpu_bundle() {
    Bundle bundle = fixture_bundle();
    bundle.backend = "cuda";
    bundle.features = {"sm_90a"};
    bundle.copy_kernel = {gpu_copy_kernel(1, ""), "binary"};
    return parse_bundle(bundle_text(bundle));
  }

  gpu::Driver driver = mock_driver();
  MockGpu& mock = mock_gpu();
  Kernel kernel = kernel_of(gpu_bundle(), make_gpu_device(driver, gpu_properties(driver, 0)));
};

TEST_F(GpuKernelCall, CopiesAndRunsOnTheCallersStreamWhileItIsCaptured) {
  i64 stream = 0;
  const std::size_t resources = mock.resources.size();
  input.memory = output.memory = Memory::Cuda;
  input.data = &numbers[1];
  mock.capturing = &stream;
  run(kernel, {.stream = &stream});

  ASSERT_EQ(mock.launches.size(), 3);
  EXPECT_EQ(mock.launches[0].parameters[1], std::bit_cast<u64>(input.data));
  EXPECT_EQ(mock.launches[1].parameters[0], mock.launches[0].parameters[0]);
  EXPECT_EQ(mock.launches[2].parameters[0], mock.launches[1].parameters[1]);
  EXPECT_EQ(mock.launches[2].parameters[1], std::bit_cast<u64>(output.data));
  EXPECT_EQ(mock.resources.size(), resources);
}

TEST_F(GpuKernelCall, StagesHostTensorsButNotAMixture) {
  run(kernel);
  ASSERT_EQ(mock.launches.size(), 2);
  EXPECT_NE(mock.launches[0].parameters[0], std::bit_cast<u64>(input.data));
  output.memory = Memory::Cuda;
  EXPECT_TRUE(refuses<ValueError>([&] { run(kernel); }, "output 0 is on GPU 0"));
  input.memory = Memory::Cuda;
  input.device_index = 1;
  EXPECT_TRUE(refuses<ValueError>([&] { run(kernel); }, "input 0 is on GPU 1, but this call needs it on GPU 0"));
}

class SavedKernel : public KernelCall {
 protected:
  Kernel load_text(const std::string& contents) {
    write_file(folder.path() / "saved", contents);
    return fusewright::load(folder.path() / "saved");
  }
  testing::AssertionResult does_not_load(const std::string& contents, const std::string& words) {
    return refuses<Error>([&] { load_text(contents); }, words);
  }
  [[nodiscard]] std::string changed(const std::string& from, const std::string& to) const {
    return std::string(text).replace(text.find(from), from.size(), to);
  }

  TemporaryDirectory folder;
  std::string text = bundle_text(native_bundle());
};

TEST_F(SavedKernel, OfVersionOneStillOpens) {
  EXPECT_EQ(fixture_bundle().report.kernels.at(1).name, "twice");
  if (cpu_device()->features()[0] != "x86_64") GTEST_SKIP() << "its binary is for x86-64";
  EXPECT_EQ(result_for(fusewright::load(fixture), 0, {4, 1})[7], 28);
}

// Its code is left out, and the rest is as it was saved.
TEST_F(SavedKernel, OfVersionThreeHasDimsUpdatesAndChecks) {
  const Bundle bundle = parse_bundle(read_file("tests/driver/version_3.fwk"));
  EXPECT_EQ(bundle.inputs.at(1).shape, Shape{fusewright::Dim("ids", 1)});
  EXPECT_EQ(bundle.updated_inputs, std::vector{0});
  EXPECT_EQ(bundle.rungs.at(0).index_checks.size(), 1);
}

TEST_F(SavedKernel, SavesAgainAsTheSameText) {
  load_text(text).save(folder.path() / "again");
  EXPECT_EQ(read_file(folder.path() / "again"), text);
}

TEST_F(SavedKernel, OpensWithAByteOrderMarkAndCarriageReturns) {
  std::string converted = "\xEF\xBB\xBF";
  for (const char c : text) converted += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(result_for(load_text(converted), 0, {4, 1})[7], 28);
}

TEST_F(SavedKernel, IsRefusedIfDamagedOrNewer) {
  EXPECT_TRUE(does_not_load("", "not a saved kernel"));
  EXPECT_TRUE(does_not_load(text.substr(0, text.size() / 2), "cut short"));
  EXPECT_TRUE(does_not_load(std::string(100000, '['), "not a saved kernel"));
  EXPECT_TRUE(does_not_load(changed("float32", "float16"), "checksum does not match"));
  EXPECT_TRUE(does_not_load(changed("\"version\": 3", "\"version\": 99"),
                            "version 99, and this Fusewright reads versions 1 to"));
  Bundle bundle = native_bundle();
  bundle.steps[0].arguments[0] = 7;
  EXPECT_TRUE(does_not_load(bundle_text(bundle), "steps do not fit"));
}

TEST_F(SavedKernel, IsRefusedOnAProcessorThatLacksAFeature) {
  Bundle bundle = native_bundle();
  bundle.features.emplace_back("avx4096");
  EXPECT_TRUE(does_not_load(bundle_text(bundle), "needs avx4096, which"));
}

TEST_F(SavedKernel, KeepsAReportThatHoldsAnyBytes) {
  Bundle bundle = native_bundle();
  bundle.report.rejected = {{"a \"candidate\"", "cut inside \xE2\x80"}};
  EXPECT_EQ(load_text(bundle_text(bundle)).report().rejected.at(0).candidate, "a \"candidate\"");
}

}  // namespace
}  // namespace fw
