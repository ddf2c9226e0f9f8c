#include "runtime/cpu_device.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <cstring>
#include <thread>

#include "runtime/strided_copy.h"
#include "runtime/testing.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace fw {
namespace {

/// Adds 1 to each block's counter, by way of the scratch memory.
void count_blocks(void* const* arguments, i64 first, i64 last, void* scratch) {
  auto* own = static_cast<volatile i64*>(scratch);
  for (i64 block = first; block < last; ++block) {
    *own = block;
    static_cast<int*>(arguments[0])[*own] += 1;
  }
}

bool runs_each_block_once(i64 blocks, int threads) {
  std::vector<int> counts(blocks);
  void* argument = counts.data();
  run_blocks(count_blocks, &argument, blocks, sizeof(i64), threads);
  return counts == std::vector<int>(blocks, 1);
}

TEST(ThreadPool, RunsEachBlockOnceForConcurrentCallers) {
  parallel_for(200, 4, [](int job) { EXPECT_TRUE(runs_each_block_once(1 + (job * job), job % 4)); });
}

TEST(ThreadPool, WorksInAForkedChild) {
  ASSERT_TRUE(runs_each_block_once(1000, 0));
  EXPECT_EXIT(::_exit(runs_each_block_once(100000, 0) ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(ThreadPool, IgnoresAndKeepsTheCallersRounding) {
  std::atomic<int> unusual = 0;
  void* argument = &unusual;
  const auto observe = [](void* const* arguments, i64, i64, void*) {
    if (std::fegetround() != FE_TONEAREST) ++*static_cast<std::atomic<int>*>(arguments[0]);
  };
  std::fesetround(FE_UPWARD);
  run_blocks(observe, &argument, 100, 0, 0);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(unusual, 0);
}

/// Exits with the OpenMP nesting level at which blocks run.
[[noreturn]] void exit_with_openmp_level() {
  void* library = ::dlopen("libgomp.so.1", RTLD_NOW);
  if (library == nullptr) ::_exit(0);
  adopt_openmp();
  std::atomic<int> level = 0;
  std::array<void*, 2> arguments = {::dlsym(library, "omp_get_level"), &level};
  const auto observe = [](void* const* given, i64, i64, void*) {
    *static_cast<std::atomic<int>*>(given[1]) = reinterpret_cast<int (*)()>(given[0])();
  };
  run_blocks(observe, arguments.data(), 8, 0, 0);
  ::_exit(runs_each_block_once(1000, 2) ? level.load() : 0);
}

TEST(ThreadPool, RunsOnALoadedOpenMp) {
  if (available_cores() == 1) GTEST_SKIP() << "one core needs no threads";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, since a forked one keeps away from OpenMP.
  EXPECT_EXIT(exit_with_openmp_level(), testing::ExitedWithCode(1), "");
}

TEST(ParallelFor, PollsOnTheCallerAndPassesOnAnException) {
  std::atomic<bool> polled = false;
  const std::thread::id caller = std::this_thread::get_id();
  const auto job = [&](int /*job*/) {
    while (!polled) std::this_thread::yield();
    throw ValueError("from a job");
  };
  const auto poll = [&](int /*finished*/) { polled = std::this_thread::get_id() == caller; };
  EXPECT_TRUE(refuses<ValueError>([&] { parallel_for(9, 2, job, poll); }, "from a job"));
}

TEST(CpuDevice, CompilesAndRunsWithoutFusingMultiplyAdds) {
  const KernelSource source{.name = "entry",
                            .body = R"(
    extern "C" void entry(void* const* arguments, long first, long last, void*) {
      float* x = static_cast<float*>(arguments[0]);
      for (long i = first; i < last; ++i) x[i] = x[i] * x[i] - 1;
    })",
                            .launch = {.arguments = 1, .blocks = 2}};
  std::array values = {3.0F, 1 + 0x1p-12F};
  void* argument = values.data();
  cpu_device()->load(cpu_device()->compile(source), source.name, source.launch)->launch({&argument, 1}, {});
  EXPECT_EQ(values, (std::array{8.0F, 0x1p-11F}));
}

TEST(CpuDevice, ErrorsNameTheCompiler) {
  const TemporaryDirectory folder;
  const auto compile = [] { return cpu_device()->compile({}); };
  const ScopedVariable failing("FUSEWRIGHT_CXX",
                               write_script(folder.path() / "odd; name", "echo out of order; exit 1"));
  EXPECT_TRUE(refuses<BackendError>(compile, "odd; name ended with status 1"));
  EXPECT_TRUE(refuses<BackendError>(compile, "out of order"));
  const ScopedVariable missing("FUSEWRIGHT_CXX", "no-such-compiler -O3");
  EXPECT_TRUE(refuses<BackendError>(compile, "'no-such-compiler -O3', which FUSEWRIGHT_CXX names"));
}

TEST(CpuDevice, ACancelledCompilerIsEnded) {
  const TemporaryDirectory folder;
  const ScopedVariable endless("FUSEWRIGHT_CXX", write_script(folder.path() / "endless", "sleep 20"));
  EXPECT_TRUE(
      refuses<BackendError>([] { return cpu_device()->compile_unless({}, [] { return true; }); }, "status 143"));
}

/// The GPU's copy kernel as a CPU kernel, with a block for each of its threads.
std::shared_ptr<const Function> gpu_copy_on_host() {
  const KernelSource source{.name = "entry",
                            .prelude = R"(
    #define FW_DEVICE
    #define FW_KERNEL(threads, blocks) void
    #define FW_PARAMETER const
    thread_local long place;
    namespace fw { int thread_index() { return place % 256; } int block_index() { return place / 256; } }
    )",
                            .body = gpu_copy_kernel(1, "").body + R"(
    extern "C" void entry(void* const* arguments, long first, long last, void*) {
      Copy copy;
      __builtin_memcpy(&copy, arguments, __builtin_offsetof(Copy, dimensions) + sizeof copy.dimensions);
      for (place = first; place < last; ++place) strided_copy(copy);
    })"};
  return cpu_device()->load(cpu_device()->compile(source), source.name, {.blocks = 2048});
}

TEST(StridedCopy, MovesEveryElementOnTheHostAndInTheGpusKernel) {
  const auto kernel = gpu_copy_on_host();
  Random random(1);
  std::vector<char> from(1 << 14);
  for (char& byte : from) byte = static_cast<char>(random.next());
  for (int round = 0; round < 200; ++round) {
    const int size = random.pick(std::array{1, 2, 4, 8});
    const std::array<i64, 3> shape = {1 + random.below(4), 1 + random.below(4), 1 + random.below(4)};
    const i64 row = shape[2] + random.below(2);
    const auto to_strides =
        random.chance(0.5) ? std::array<i64, 3>{row * shape[1], row, 1} : std::array<i64, 3>{1, 4, 16};
    auto from_strides = to_strides;
    for (i64& stride : from_strides) stride = random.chance(0.5) ? stride : random.below(41) - 20;
    const char* start = &from[8000 + random.below(8)];

    std::vector<char> expected(1024);
    for (i64 i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      const std::array<i64, 3> at = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
      const auto offset = [&](const auto& strides) {
        return size * ((at[0] * strides[0]) + (at[1] * strides[1]) + (at[2] * strides[2]));
      };
      std::memcpy(&expected[offset(to_strides)], start + offset(from_strides), size);
    }
    const StridedCopy copy(size, shape, to_strides, from_strides);
    ASSERT_TRUE(copy.is_possible());
    std::vector<char> on_host(1024);
    std::vector<char> by_kernel(1024);
    copy.run_on_host(on_host.data(), start);
    copy.launch(*kernel, by_kernel.data(), start, {});
    ASSERT_EQ(on_host, expected) << round;
    ASSERT_EQ(by_kernel, expected) << round;
  }
}

TEST(StridedCopy, IntoOverlappingStridesNeedsASourceThatOverlapsAlike) {
  const auto possible = [](std::vector<i64> to, std::vector<i64> from) {
    return StridedCopy(4, std::array<i64, 2>{3, 4}, to, from).is_possible();
  };
  EXPECT_TRUE(possible({0, 1}, {0, -2}));
  EXPECT_TRUE(possible({1, 1}, {1, 1}));
  EXPECT_FALSE(possible({0, 1}, {4, 1}));
  EXPECT_FALSE(possible({1, 1}, {4, 1}));
}

}  // namespace
}  // namespace fw
