// One kernel under a server's load: many threads at once, and a million calls.

#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <latch>
#include <thread>

#include "driver/executable.h"
#include "runtime/cpu_device.h"
#include "runtime/gpu_device.h"
#include "runtime/mock_gpu.h"
#include "support/files.h"

namespace fw::many_calls {
namespace {

using gpu::Handle;

/// What the fixture's one kernel does.
struct Doubling {
  const float* from;
  float* to;

  void run() const {
    for (int i = 0; i < 8; ++i) to[i] = 2 * from[i];
  }
};
using Doublings = std::vector<Doubling>;

/// What all threads have done to the driver below.
struct Tally {
  std::atomic<int> held = 0;
  std::atomic<int> replays = 0;
};
Tally& tally() {
  static Tally all;
  return all;
}

/// Each thread has a context and a stream of its own.
struct Caller {
  Handle context = nullptr;
  int stream = 0;
};
Caller& caller() {
  thread_local Caller own;
  return own;
}

gpu::Status status_on(Handle stream) { return caller().context == &mock_gpu() && stream == &caller().stream ? 0 : 1; }

gpu::Status hold(Handle* handle, Handle resource) {
  ++tally().held;
  *handle = resource;
  return gpu::success;
}

/// The mock, changed so that any thread may call it, it keeps no record, and its kernels run.
gpu::Driver running_driver() {
  gpu::Driver driver = mock_driver();
  mock_gpu().current_context = &mock_gpu();
  driver.get_context = [](Handle* context) { return *context = caller().context, gpu::success; };
  driver.set_context = [](Handle context) { return caller().context = context, gpu::success; };
  driver.swap_capture_mode = [](int*) { return gpu::success; };
  driver.allocate_on_stream = [](gpu::Address* address, std::size_t bytes, Handle, Handle stream) {
    hold(reinterpret_cast<Handle*>(address), std::aligned_alloc(256, round_up(static_cast<i64>(bytes), 256)));
    return status_on(stream);
  };
  driver.release_on_stream = [](gpu::Address address, Handle stream) {
    --tally().held;
    std::free(std::bit_cast<void*>(address));
    return status_on(stream);
  };
  driver.launch = [](const gpu::LaunchConfig* config, Handle, void** parameters, void**) {
    static_cast<Doubling*>(parameters[0])->run();
    return status_on(config->stream);
  };
  driver.create_graph = [](Handle* graph, unsigned) { return hold(graph, new Doublings); };
  driver.add_node = [](Handle*, Handle graph, const Handle*, std::size_t, const gpu::KernelNode* node) {
    static_cast<Doublings*>(graph)->push_back(*static_cast<Doubling*>(node->parameters[0]));
    return gpu::success;
  };
  driver.set_node_attribute = [](Handle, int, const void*) { return gpu::success; };
  driver.add_edges = [](Handle, const Handle*, const Handle*, const gpu::GraphEdge*, std::size_t) {
    return gpu::success;
  };
  driver.instantiate_graph = [](Handle* instance, Handle graph, unsigned long long) {
    return hold(instance, new Doublings(*static_cast<Doublings*>(graph)));
  };
  driver.destroy_graph = driver.destroy_graph_instance = [](Handle graph) {
    --tally().held;
    delete static_cast<Doublings*>(graph);
    return gpu::success;
  };
  driver.launch_graph = [](Handle instance, Handle stream) {
    ++tally().replays;
    for (const Doubling& step : *static_cast<Doublings*>(instance)) step.run();
    return status_on(stream);
  };
  return driver;
}

class ManyCalls : public testing::TestWithParam<std::string> {
 protected:
  /// Two doublings of a float32[2, 4], with a temporary between them.
  ManyCalls() {
    Bundle bundle = parse_bundle(read_file("tests/driver/version_1.fwk"));
    const auto device = on_gpu ? make_gpu_device(driver, gpu_properties(driver, 0)) : cpu_device();
    bundle.features.clear();
    if (!on_gpu) bundle.kernels[0].binary = device->compile(bundle.kernels[0].source);
    executable = std::make_shared<Executable>(std::move(bundle), device);
  }

  /// Returns how many calls were wrong. Their tensors go round `places` addresses, staying at each for a while.
  [[nodiscard]] int call(int calls, int places, int first_value, int threads) const {
    struct alignas(16) Place {
      std::array<float, 8> input;
      std::array<float, 8> output;
    };
    std::vector<Place> memory(places);
    const Shape shape = {2, 4};
    const Shape strides = {4, 1};
    const fusewright::Kernel kernel(executable);
    int wrong = 0;
    for (int i = 0; i < calls; ++i) {
      auto& [input, output] = memory[i / 50 % places];
      input.fill(static_cast<float>(first_value + i));
      const fusewright::TensorView from{input.data(), DType::Float32, shape, strides, kernel.memory()};
      const fusewright::TensorView to{output.data(), DType::Float32, shape, strides, kernel.memory()};
      kernel.run({&from, 1}, {&to, 1}, {.stream = &caller().stream, .threads = threads});
      wrong += std::ranges::count(output, 4 * input[0]) == 8 ? 0 : 1;
    }
    return wrong;
  }

  bool on_gpu = GetParam() == "gpu";
  gpu::Driver driver = running_driver();
  std::shared_ptr<Executable> executable;
};

/// A call is replayed once its addresses recur, and ASan holds freed memory back.
#ifdef __SANITIZE_ADDRESS__
constexpr bool reuses_addresses = false;
#else
constexpr bool reuses_addresses = true;
#endif

TEST_P(ManyCalls, SixteenThreadsGetTheirOwnResults) {
  constexpr int threads = 16;
  const int replays = tally().replays;
  std::latch start(threads);
  std::vector<std::jthread> callers;
  callers.reserve(threads);
  for (int t = 0; t < threads; ++t) {
    callers.emplace_back([&, t] {
      start.arrive_and_wait();
      EXPECT_EQ(call(on_gpu ? 20000 : 2000, 20, t << 16, 0), 0);
    });
  }
  callers.clear();
  if (reuses_addresses) {
    EXPECT_EQ(tally().replays > replays, on_gpu);
  }
  executable.reset();
  EXPECT_EQ(tally().held, 0);
}

TEST_P(ManyCalls, AMillionLeakNothing) {
  const auto heap_bytes = [] { return static_cast<i64>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  // There are more addresses than the graphs that a kernel keeps.
  ASSERT_EQ(call(100'000, 1000, 0, 1), 0);
  const i64 before = heap_bytes();
  EXPECT_EQ(call(1'000'000, 20'000, 0, 1), 0);
  EXPECT_LT(heap_bytes() - before, 100'000);
  executable.reset();
  EXPECT_EQ(tally().held, 0);
}

INSTANTIATE_TEST_SUITE_P(Kernel, ManyCalls, testing::Values("cpu", "gpu"), [](const auto& test) { return test.param; });

}  // namespace
}  // namespace fw::many_calls
