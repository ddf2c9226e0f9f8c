// Triton's real compiler in front of a mock of the card's driver, and the worker processes.

#include <bit>

#include "codegen/cpu_kernels.h"
#include "codegen/generate.h"
#include "runtime/gpu_device.h"
#include "runtime/mock_gpu.h"
#include "runtime/testing.h"
#include "runtime/triton_device.h"
#include "runtime/triton_workers.h"
#include "support/deadline.h"
#include "support/error.h"

namespace fw {
namespace {

TEST(TritonCard, TheCardsOwnRuntimeLaunchesWhatTritonCompiles) {
  const gpu::Driver driver = mock_driver();
  const auto card = make_gpu_device(driver, gpu_properties(driver, -1));
  const auto device = triton_device(card, "sm_90a", 200 << 10);
  const Plan plan = one_kernel(R"(input x: float16[128, 512]; input w: float16[192, 512]
      output float16[m < 128, n < 192] = sum(k < 512: x[m, k] * w[n, k]))");
  const KernelSource source =
      generate(plan.steps[0].nest, {{{64, 64, 128}}, GpuMapping{.stages = 3}}, triton_chip("triton:sm_90a"), "product");
  const std::string binary = device->compile(source);
  EXPECT_TRUE(binary.starts_with("\177ELF"));

  int stream = 0;
  const std::array arguments = {std::bit_cast<void*>(u64{0x100}), std::bit_cast<void*>(u64{0x200}),
                                std::bit_cast<void*>(u64{0x300})};
  device->load(binary, source.name, source.launch)->launch(arguments, {.stream = &stream});
  const MockGpu::Launch& launch = mock_gpu().launches.at(0);
  EXPECT_EQ(launch.config.grid[0], 6);
  EXPECT_EQ(launch.config.block[0], 128);
  EXPECT_EQ(launch.config.shared_bytes, 3 * 2 * 64 * 128 * 2);
  EXPECT_EQ(launch.config.stream, &stream);
  EXPECT_EQ(launch.attributes.size(), 1) << "a dependent launch";
  EXPECT_TRUE(launch.has_each_word);
  EXPECT_EQ(text_of(std::span(launch.parameters).first(5)), "[256, 512, 768, 0, 0]");

  EXPECT_EQ(device->features(), card->features());
  EXPECT_FALSE(device->is_host());
  const auto smaller = triton_device(card, "sm_90a", 64 << 10);
  EXPECT_TRUE(refuses<BackendError>([&] { smaller->load(binary, source.name, source.launch); },
                                    "needs 98304 bytes of shared memory"));
  EXPECT_TRUE(refuses<BackendError>([&] { device->load("\177ELF", source.name, source.launch); }, "damaged"));
}

TEST(TritonWorkers, AnErrorHasItsCauseAndAnAccessOutsideABufferIsOne) {
  const auto device = triton_interpreter();
  KernelSource source{.name = "k", .body = "import triton\nimport triton.language as tl\n", .launch = {.arguments = 1}};
  EXPECT_TRUE(refuses<BackendError>([&] { std::ignore = device->compile(source); }, "KeyError: 'k'"));
  source.body += R"(@triton.jit
def k(b0):
    tl.store(b0 + tl.arange(0, 4), 1.0)
launch_k = {"grid": (1,), "buffers": [(tl.float32, 3, "write")]}
)";
  const Allocation memory = device->allocate(12);
  const auto function = device->load(device->compile(source), source.name, source.launch);
  EXPECT_TRUE(refuses<BackendError>([&] { function->launch(std::array{memory.get()}, {}); }, "writes outside"));
}

TEST(TritonWorkers, OneThatIsMissingEndsOrHangsIsReported) {
  const TemporaryDirectory folder;
  const auto asking = [&](const Path& python) {
    return [python] {
      const ScopedVariable variable("FUSEWRIGHT_PYTHON", python);
      const Stopwatch watch;
      triton::ask(triton::Mode::Compile, {"identify"},
                  [&] { return python.filename() == "hangs" && watch.seconds() > 0.05; });
    };
  };
  EXPECT_TRUE(refuses<BackendError>(asking(folder.path() / "none"), "set FUSEWRIGHT_PYTHON"));
  EXPECT_TRUE(refuses<BackendError>(asking(write_script(folder.path() / "ends", "echo no memory")),
                                    "ended with status 0: no memory"));
  EXPECT_TRUE(refuses<BackendError>(asking(write_script(folder.path() / "hangs", "sleep 1000")), "was stopped"));
}

TEST(TritonWorkers, AnIdleOneThatHasEndedIsReplaced) {
  const TemporaryDirectory folder;
  // Answers once, with no error and no parts, and then retires as an idle worker does.
  const ScopedVariable variable("FUSEWRIGHT_PYTHON", write_script(folder.path() / "python", R"sh(head -c 24 >/dev/null
rm -r "$(dirname "$1")"; printf '\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0' >&0)sh"));
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(triton::ask(triton::Mode::Compile, {"identify"}).empty());
}

}  // namespace
}  // namespace fw
