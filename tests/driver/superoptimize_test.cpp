#include "driver/superoptimize.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "algebra/parse.h"
#include "algebra/print.h"
#include "driver/backends.h"
#include "driver/fake_device.h"
#include "driver/self_test.h"
#include "emulator/emulated_device.h"
#include "runtime/mock_gpu.h"
#include "runtime/testing.h"
#include "search/forms.h"
#include "support/error.h"

namespace fw {
namespace {

using fusewright::Kernel;
using fusewright::Options;
using fusewright::Report;
using Fault = FakeDevice::Fault;

constexpr std::string_view product = R"(
  input x: float16[8, 64]
  input w: float16[64, 64]
  output float16[m < 8, n < 64] = sum(k < 64: x[m, k] * w[k, n]))";

constexpr std::string_view scaled_product = R"(
  input x: float16[4, 64]
  input w: float16[64, 48]
  let r[m < 4] = rsqrt(sum(k < 64: x[m, k] * x[m, k]) / 64 + 1e-6)
  output float16[m < 4, n < 48] = sum(k < 64: x[m, k] * r[m] * w[k, n]))";

class Superoptimize : public testing::Test {
 protected:
  void use(std::string_view text, const Chip& chip = host_chip()) {
    program = parse_program(text);
    device = std::make_shared<FakeDevice>(program, chip);
  }
  void SetUp() override { use(product); }
  Kernel search(const Options& options = {}) { return superoptimize(program, options, device, device->chip()); }

  TemporaryDirectory folder;
  ScopedVariable cache{"FUSEWRIGHT_CACHE_DIR", folder.path() / "cache"};
  Program program;
  std::shared_ptr<FakeDevice> device;
};

TEST_F(Superoptimize, WithNoBudgetCompilesOneChoiceAndTimesNothing) {
  const Kernel kernel = search({.max_search_seconds = 0});
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_EQ(device->compiles(), kernel.report().kernels.size());
  EXPECT_TRUE(device->timed().empty());
  EXPECT_EQ(kernel.report().stop_reason, "untimed");
  EXPECT_EQ(kernel.report().checks.size(), 3);
  EXPECT_EQ(kernel.source(), emit(program, "cpu"));
}

TEST_F(Superoptimize, WithNoBudgetRunsAProcessorsProgramOnce) {
  const Kernel kernel = search({.max_search_seconds = 0});
  EXPECT_EQ(device->launches(), kernel.report().kernels.size());
}

TEST_F(Superoptimize, ConvergesOnTheFastestThatItTimed) {
  for (const Chip& chip : {host_chip(), chip_for_target("sm_90a")}) {
    use(product, chip);
    const Kernel kernel = search();
    EXPECT_TRUE(computes(kernel, program));
    EXPECT_EQ(kernel.report().stop_reason, "converged");
    EXPECT_GT(device->timed().size(), 4);
    EXPECT_LE(kernel.report().measured_seconds, 1.02 * std::ranges::min(device->timed() | std::views::values));
    EXPECT_EQ(device->compiles(), device->distinct_sources());
  }
}

TEST_F(Superoptimize, ReplayingTheDerivationGivesTheForm) {
  use(scaled_product, chip_for_target("sm_90a"));
  const Report report = search({.max_search_seconds = 0}).report();
  std::vector<MoveUse> derivation;
  for (std::size_t i = 0; i < report.derivation.size(); ++i)
    derivation.push_back({report.derivation[i], report.derivation_sites[i]});
  EXPECT_EQ(to_string(replay(program, device->chip(), derivation)), report.form);
  EXPECT_TRUE(mentions(report.to_string(), report.kernels[0].schedule));

  const Report plain = search({.max_search_seconds = 0, .algebraic_moves = false}).report();
  EXPECT_EQ(plain.forms, 1);
  EXPECT_EQ(plain.form, to_string(starting_form(program, device->chip()).program));
}

TEST_F(Superoptimize, ABadFirstChoiceCostsOnlyItself) {
  const std::map<Fault, std::string> reasons = {{Fault::DoesNotCompile, "the fake compiler refuses this"},
                                                {Fault::DoesNotLaunch, "the fake cannot launch this"},
                                                {Fault::WritesNothing, "wrong against float64"}};
  for (const auto& [fault, reason] : reasons) {
    use(product);
    device->fault_of = [fault](int order) { return order == 0 ? fault : Fault::None; };
    const Kernel kernel = search({.max_search_seconds = 0, .use_cache = false});
    EXPECT_TRUE(computes(kernel, program));
    EXPECT_TRUE(mentions(kernel.report().rejected.at(0).reason, reason));
  }
}

TEST_F(Superoptimize, NoBadCandidateWinsInAnyPlan) {
  use(scaled_product);
  device->fault_of = [](int order) {
    return std::array{Fault::WritesNothing, Fault::None, Fault::DoesNotCompile, Fault::None}[order % 4];
  };
  const Kernel kernel = search();
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_GT(kernel.report().rejected.size(), 2);
}

TEST_F(Superoptimize, SaysWhyIfNothingIsCorrect) {
  device->fault_of = [](int /*order*/) { return Fault::WritesNothing; };
  EXPECT_TRUE(refuses<BackendError>([&] { search(); }, "wrong against float64"));
  device->fault_of = [](int /*order*/) { return Fault::LosesTheDevice; };
  EXPECT_TRUE(refuses<BackendError>([&] { search(); }, "the fake has faulted, in plan 0 with kernel_"));
}

TEST_F(Superoptimize, ASpentBudgetStillGivesACorrectKernel) {
  const Kernel kernel = search({.max_search_seconds = 1e-9});
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_EQ(kernel.report().stop_reason, "budget");
  EXPECT_TRUE(device->timed().empty());
}

TEST_F(Superoptimize, AnInterruptKeepsTheBestSoFarAndCachesNothing) {
  EXPECT_THROW(search({.should_stop = [] { return true; }}), Interrupted);
  const Kernel kernel = search({.should_stop = [&] { return device->timed().size() > 2; }});
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_EQ(kernel.report().stop_reason, "interrupted");
  EXPECT_FALSE(search({.max_search_seconds = 0}).report().from_cache);
}

TEST_F(Superoptimize, CallsBackOnTheSearchingThread) {
  std::set<std::string> stages;
  const std::thread::id searcher = std::this_thread::get_id();
  search({.on_progress = [&](const fusewright::Progress& progress) {
    EXPECT_EQ(std::this_thread::get_id(), searcher);
    stages.insert(progress.stage);
  }});
  EXPECT_EQ(stages,
            (std::set<std::string>{"deriving forms", "partitioning", "compiling", "checking", "timing", "verifying"}));
  const auto fail = [](const fusewright::Progress& progress) {
    require(progress.stage != "timing", "the caller's own");
  };
  EXPECT_TRUE(refuses<ValueError>([&] { search({.use_cache = false, .on_progress = fail}); }, "the caller's own"));
}

TEST_F(Superoptimize, TheCacheAnswersNoLargerBudgetThanItsSearchHad) {
  const auto is_cached = [&](double budget) { return search({.max_search_seconds = budget}).report().from_cache; };
  EXPECT_FALSE(is_cached(0));
  EXPECT_TRUE(is_cached(0));
  EXPECT_FALSE(is_cached(1e-9));
  EXPECT_FALSE(is_cached(60));
  const int compiles = device->compiles();
  EXPECT_TRUE(is_cached(60));
  EXPECT_TRUE(is_cached(0));
  EXPECT_TRUE(computes(search(), program));
  EXPECT_EQ(device->compiles(), compiles);
  EXPECT_FALSE(search({.max_search_seconds = 0, .use_cache = false}).report().from_cache);
}

TEST_F(Superoptimize, TheCacheTellsApartWiringConstantsStridesTypesAndCompilers) {
  for (const char* text :
       {"input a: float32[4]; input b: float32[4]; output float32[i < 4] = a[i] - b[i] * 2",
        "input a: float32[4]; input b: float32[4]; output float32[i < 4] = b[i] - a[i] * 2",
        "input a: float32[4]; input b: float32[4]; output float32[i < 4] = a[i] - b[i] * 2.0000001",
        "input a: float32[4] strides [2]; input b: float32[4]; output float32[i < 4] = a[i] - b[i] * 2",
        "input a: float16[4]; input b: float32[4]; output float32[i < 4] = a[i] - b[i] * 2"}) {
    use(text);
    const Kernel kernel = search({.max_search_seconds = 0});
    EXPECT_FALSE(kernel.report().from_cache) << text;
    EXPECT_TRUE(computes(kernel, program));
  }
  device->compiler = "another";
  EXPECT_FALSE(search({.max_search_seconds = 0}).report().from_cache);
}

TEST_F(Superoptimize, ADamagedCacheIsSearchedAgain) {
  search();
  for (const auto& entry : std::filesystem::recursive_directory_iterator(fusewright::cache_directory())) {
    if (entry.is_regular_file()) std::filesystem::resize_file(entry, entry.file_size() - 3);
  }
  EXPECT_FALSE(search().report().from_cache);
  EXPECT_TRUE(search().report().from_cache);
}

TEST_F(Superoptimize, ANestThatRecursStartsFromItsTunedSchedule) {
  use(product, chip_for_target("sm_90a"));
  const Report tuned = search().report();
  const Report again = search({.max_search_seconds = 0, .seed = 1}).report();
  EXPECT_FALSE(again.from_cache);
  EXPECT_EQ(again.kernels[0].schedule, tuned.kernels[0].schedule);
}

TEST_F(Superoptimize, DebugFilesShowEachStageAndTiming) {
  const ScopedVariable debug("FUSEWRIGHT_DEBUG", folder.path() / "debug");
  const Report report = search().report();
  const Path files = *std::filesystem::directory_iterator(folder.path() / "debug");
  EXPECT_EQ(read_file(files / "program.txt"), report.program);
  EXPECT_TRUE(mentions(read_file(files / "forms.txt"), report.form));
  EXPECT_TRUE(mentions(read_file(files / "tuning.log"), report.kernels[0].schedule));
}

TEST_F(Superoptimize, RefusesBadOptionsAndAbsentBackEnds) {
  const auto with = [&](const Options& options) { return [this, options] { superoptimize(program, options); }; };
  EXPECT_TRUE(refuses<ValueError>(with({.backend = "tpu"}), "no back end 'tpu'; use auto, cpu, cuda"));
  const ScopedVariable sdk("MACA_PATH", folder.path() / "absent");
  EXPECT_TRUE(refuses<BackendError>(with({.backend = "maca"}), "there is no MACA SDK in"));
  EXPECT_TRUE(refuses<ValueError>(with({.max_search_seconds = -1}), "0 or more seconds"));
  EXPECT_TRUE(refuses<ValueError>(with({.max_search_seconds = std::nan("")}), "0 or more seconds"));
  EXPECT_EQ(fusewright::get_available_backends().at(0), "cpu");
}

TEST_F(Superoptimize, NamesACompilerThatFails) {
  const ScopedVariable compiler("FUSEWRIGHT_CXX", write_script(folder.path() / "stand-in", "exit 1"));
  EXPECT_TRUE(
      refuses<BackendError>([&] { superoptimize(program, {.backend = "cpu"}); }, "stand-in ended with status 1"));
}

TEST_F(Superoptimize, OnTheCpuAWarmStartRunsNoCompiler) {
  const Path runs = folder.path() / "runs";
  const ScopedVariable compiler("FUSEWRIGHT_CXX",
                                write_script(folder.path() / "counted", R"(echo >> "${0%/*}/runs"; exec c++ "$@")"));
  program = parse_program(scaled_product);
  superoptimize(program, {.backend = "cpu", .max_search_seconds = 0}).save(folder.path() / "saved");
  std::filesystem::remove(runs);
  EXPECT_TRUE(computes(superoptimize(program, {.backend = "cpu", .max_search_seconds = 0}), program));
  EXPECT_TRUE(computes(fusewright::load(folder.path() / "saved"), program));
  EXPECT_FALSE(std::filesystem::exists(runs));
}

TEST_F(Superoptimize, FindsAGpuKernelThatRunsOnHostTensors) {
  program = parse_program(scaled_product);
  const Kernel kernel = superoptimize(program, {.max_search_seconds = 0}, emulated_device(), chip_for_target("sm_90a"));
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_EQ(kernel.memory(), fusewright::Memory::Cuda);
}

TEST(SelfTest, PassesOnTheEmulatorOfNvidia) {
  for (const Probe& probe : self_test(*emulated_device({.target = "sm_80"}), chip_for_target("sm_80")))
    EXPECT_TRUE(probe.passed) << probe.name << ": " << probe.detail;
}

TEST(ChipOfGpu, HasTheDevicesOwnSizes) {
  GpuProperties gpu = gpu_properties(mock_driver(), 0);
  EXPECT_EQ(chip_of(gpu).target, "sm_90a");
  EXPECT_LT(chip_of(gpu).memory_bytes_per_second, chip_for_target("sm_90a").memory_bytes_per_second);
  gpu.capability = 120;
  gpu.shared_bytes_per_block = 99 << 10;
  EXPECT_EQ(chip_of(gpu).target, "sm_80");
  EXPECT_EQ(chip_of(gpu).local_bytes, 99 << 10);
}

}  // namespace
}  // namespace fw
