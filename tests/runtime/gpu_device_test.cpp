#include "runtime/gpu_device.h"

#include <bit>

#include "driver/executable.h"
#include "runtime/gpu_platform.h"
#include "runtime/gpu_replay.h"
#include "runtime/mock_gpu.h"
#include "runtime/nvrtc.h"
#include "runtime/strided_copy.h"
#include "runtime/testing.h"
#include "support/error.h"

namespace fw {
namespace {

class GpuDevice : public testing::Test {
 protected:
  gpu::Driver driver = mock_driver();
  MockGpu& mock = mock_gpu();
  std::shared_ptr<Device> device = make_gpu_device(driver, gpu_properties(driver, -1));
};

TEST_F(GpuDevice, ReadsItsProperties) {
  const GpuProperties properties = gpu_properties(driver, 0);
  EXPECT_EQ(properties.architecture, "sm_90a");
  EXPECT_EQ(gpu::cuda_architecture(0, 8, 6), "sm_86");
  EXPECT_NEAR(properties.peak_bytes_per_second, 3.35e12, 0.01e12);
  EXPECT_TRUE(refuses<BackendError>([&] { gpu_properties(driver, 3); }, "no GPU 3; this process sees 1"));
}

TEST_F(GpuDevice, LaunchesWithMapsThenPointersInOneParameter) {
  const TensorMapLayout map{.argument = 1,
                            .offset_bytes = 32,
                            .element_bytes = 2,
                            .extents = {100, 7},
                            .stride_bytes = {2, 208},
                            .box = {64, 8},
                            .swizzle_bytes = 128};
  const Launch launch{.arguments = 2,
                      .blocks = 192,
                      .threads = 160,
                      .cluster = 2,
                      .shared_bytes = 100000,
                      .dependent = true,
                      .prefers_shared = true,
                      .maps = {map}};
  const std::array arguments = {std::bit_cast<void*>(u64{0x1000}), std::bit_cast<void*>(u64{0x2000})};
  int stream = 0;
  device->load("binary", "entry", launch)->launch(arguments, {.stream = &stream});

  const MockGpu::Launch& seen = mock.launches.at(0);
  EXPECT_EQ(seen.config.grid, (std::array{192U, 1U, 1U}));
  EXPECT_EQ(seen.config.block, (std::array{160U, 1U, 1U}));
  EXPECT_EQ(seen.config.shared_bytes, 100000);
  EXPECT_EQ(seen.config.stream, &stream);
  ASSERT_EQ(seen.attributes.size(), 2);
  EXPECT_EQ(std::pair(seen.attributes[0].id, seen.attributes[0].value[0]), std::pair(gpu::launch_cluster, 2U));
  EXPECT_EQ(std::pair(seen.attributes[1].id, seen.attributes[1].value[0]), std::pair(gpu::launch_dependent, 1U));
  EXPECT_EQ((std::array{seen.parameters[0], seen.parameters[16], seen.parameters[17]}),
            (std::array<u64, 3>{0x2020, 0x1000, 0x2000}));
  EXPECT_EQ(mock.function_attributes,
            (std::map<int, int>{{gpu::function_max_shared_bytes, 100000}, {gpu::function_shared_carveout, 100}}));

  EXPECT_TRUE(seen.has_each_word) << "Triton's kernels take each word as a parameter, and two more";

  const MockGpu::Map& encoded = mock.maps.at(0);
  EXPECT_EQ(encoded.extents, (std::array<u64, 4>{100, 7, 1, 1}));
  EXPECT_EQ(encoded.stride_bytes, (std::array<u64, 3>{208, 1456, 1456}));
  EXPECT_EQ(encoded.box, (std::array{64U, 8U, 1U, 1U}));
  EXPECT_EQ(std::pair(encoded.element_type, encoded.swizzle),
            std::pair(gpu::map_element_types[1], gpu::map_swizzles[3]));
}

TEST_F(GpuDevice, PutsTheCallersContextBackAndFreesWhatItMade) {
  int callers = 0;
  mock.current_context = &callers;
  {
    const Allocation memory = device->allocate(8);
    std::string text = "abcdefgh";
    device->upload(memory.get(), text.data(), 8);
    device->fill(memory.get(), '-', 2);
    device->copy(advanced(memory.get(), 6), memory.get(), 2);
    device->download(text.data(), memory.get(), 8);
    EXPECT_EQ(text, "--cdef--");
    device->load("binary", "entry", {})->launch({}, {});
  }
  EXPECT_EQ(mock.current_context, &callers);
  EXPECT_TRUE(mock.resources.empty());
  device->load("binary", "entry", {})->keep_loaded();
  EXPECT_EQ(mock.resources.size(), 1);
}

TEST_F(GpuDevice, TimesCallsAsOneGraph) {
  const auto function = device->load("binary", "entry", {});
  const std::vector<Call> calls(5, {function.get()});
  const std::vector<double> seconds = device->time(calls, 3, 0);
  ASSERT_EQ(seconds.size(), 3);
  for (const double round : seconds) EXPECT_NEAR(round, 5e-6, 1e-9);
  EXPECT_EQ(mock.launches.size(), 5);

  mock.launch_status = 701;
  EXPECT_TRUE(refuses<BackendError>([&] { device->time(calls, 3, 0); },
                                    "launching a kernel failed: the mock's words (error 701)"));
  EXPECT_EQ(mock.capturing, nullptr);
  EXPECT_EQ(mock.resources.size(), 1);
}

TEST_F(GpuDevice, AFaultOrAnEndlessKernelLosesTheDevice) {
  mock.stream_status = 700;
  EXPECT_THROW(device->finish({}, 1), DeviceLost);

  Allocation memory = device->allocate(8);
  mock.stream_status = gpu::not_ready;
  EXPECT_TRUE(refuses<DeviceLost>([&] { device->finish({}, 0); }, "has not ended"));
  memory = nullptr;
  EXPECT_EQ(mock.resources.size(), 1) << "freeing would wait for the kernel";
}

/// A program of three kernels on the mock. The second is a dependent launch, and the third has clusters.
class Replay : public GpuDevice {
 protected:
  void load() {
    Bundle bundle{.inputs = {type}, .outputs = {type}};
    for (const Launch& launch : {Launch{.dependent = true}, Launch{.dependent = true}, Launch{.cluster = 2}}) {
      bundle.steps.push_back({count_of(bundle.kernels), {0, 1}});
      bundle.kernels.push_back({.source = {.launch = launch}});
    }
    program.emplace(std::move(bundle), device);
  }

  /// Returns how many of the calls were replays.
  int call(int times, u64 input = 0x1000, void* stream = nullptr) {
    const auto view = [&](u64 address) {
      return std::array{fusewright::TensorView{std::bit_cast<void*>(address), type.dtype, type.shape, type.strides,
                                               fusewright::Memory::Cuda}};
    };
    const int before = mock.graph_launches;
    mock.launches.clear();
    for (int i = 0; i < times; ++i) program->run(view(input), view(0x100), {.stream = stream});
    const int replays = mock.graph_launches - before;
    EXPECT_EQ(mock.launches.size(), 3 * (times - replays));
    return replays;
  }

  static constexpr int warm = gpu::calls_before_replay;
  TensorType type{DType::Float32, {4}, {1}};
  std::optional<Executable> program;
};

TEST_F(Replay, AddressesThatRecurGetAGraphWithTheSameLaunches) {
  load();
  EXPECT_EQ(call(warm - 1), 0);
  EXPECT_EQ(call(5), 5);
  ASSERT_EQ(mock.nodes.size(), 3);
  EXPECT_EQ(mock.nodes[0].previous, nullptr);
  EXPECT_EQ(mock.nodes[1].previous, &mock.nodes[0]);
  EXPECT_EQ(mock.nodes[2].previous, &mock.nodes[1]);
  EXPECT_EQ(mock.nodes[1].edge.type, gpu::dependent_edge.type);
  EXPECT_EQ(mock.nodes[2].edge.type, 0);
  const MockGpu::Launch& last = mock.nodes[2].launch;
  EXPECT_EQ(std::pair(last.attributes.at(0).id, last.attributes.at(0).value[0]), std::pair(gpu::launch_cluster, 2U));
  EXPECT_EQ((std::array{last.parameters[0], last.parameters[1]}), (std::array<u64, 2>{0x1000, 0x100}));
  EXPECT_EQ(mock.capture_mode, 0);

  int stream = 0;
  EXPECT_EQ(call(1, 0x2000), 0);
  EXPECT_EQ(call(1, 0x1000, &stream), 0);
  program.reset();
  EXPECT_EQ(mock.resources.size(), 3) << "only the kernels' code stays";
}

TEST_F(Replay, ACapturedCallLaunchesItsKernels) {
  load();
  i64 stream = 0;
  EXPECT_EQ(call(warm, 0x1000, &stream), 1);
  mock.capturing = &stream;
  EXPECT_EQ(call(1, 0x1000, &stream) + call(warm, 0x2000, &stream), 0);
}

TEST_F(Replay, GraphsAreBoundedAndUnusedOnesMakeRoom) {
  load();
  for (u64 i = 1; i <= gpu::max_replay_graphs; ++i) EXPECT_EQ(call(warm, 0x1000 * i), 1);
  EXPECT_EQ(call(2 * warm, 0x800), 0);
  call(2 * gpu::replay_period_calls);
  EXPECT_EQ(call(warm, 0x800), 1);
  EXPECT_EQ(mock.resources.size(), 3 + 2);
}

TEST_F(Replay, KernelsAreLaunchedOneByOneIfAGraphFailsOrIsTurnedOff) {
  {
    const ScopedVariable off("FUSEWRIGHT_REPLAY", "0");
    load();
    EXPECT_EQ(call(2 * warm), 0);
  }
  load();
  mock.edge_status = 801;
  EXPECT_EQ(call(2 * warm), 0);
  EXPECT_EQ(mock.nodes.size(), 2) << "it is tried once";

  driver.add_edges = nullptr;
  EXPECT_EQ(make_gpu_device(driver, gpu_properties(driver, -1))->make_replayer(), nullptr);
}

class Nvrtc : public testing::Test {
 protected:
  void SetUp() override {
    try {
      nvrtc_version();
    } catch (const BackendError& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(Nvrtc, CompilesTheCopyKernelWithNoGpu) {
  for (const char* architecture : {"sm_80", "sm_90a"}) {
    EXPECT_TRUE(nvrtc_compile(gpu_copy_kernel(1, cuda_platform().prelude), architecture).starts_with("\177ELF"));
  }
}

TEST_F(Nvrtc, ErrorsHoldTheCompilersMessage) {
  const KernelSource source{.name = "entry", .body = "__global__ void entry() { nonsense(); }"};
  EXPECT_TRUE(refuses<BackendError>([&] { nvrtc_compile(source, "sm_80"); }, "\"nonsense\" is undefined"));
}

}  // namespace
}  // namespace fw
