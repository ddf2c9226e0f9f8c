#include <algorithm>

#include "algebra/parse.h"
#include "driver/fake_device.h"
#include "driver/superoptimize.h"
#include "runtime/testing.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr const char* planted_hang = "for (volatile int spin = 1; spin;) {}\n";
constexpr const char* planted_crash = "*(volatile int*)8 = 1;\n";

/// Searches on the real processor, with faults planted in the source of some candidates.
class PlantedFaults : public testing::Test {
 protected:
  void plant(int order, const std::string& code) const { write_file(folder.path() / text_of(order), code); }

  fusewright::Report search(fusewright::Options options) const {
    options.backend = "cpu";
    options.use_cache = false;
    options.allow_library = false;
    const fusewright::Kernel kernel = superoptimize(program, options);
    EXPECT_TRUE(computes(kernel, program));
    return kernel.report();
  }

  /// Tunes until this many candidates have hung or faulted, and one has been timed.
  fusewright::Report search_until_rejected(int count) const {
    const Path debug = folder.path() / "debug";
    const ScopedVariable variable("FUSEWRIGHT_DEBUG", debug);
    return search({.max_search_seconds = 600, .should_stop = [&] {
                     const std::string log =
                         read_file(std::filesystem::directory_iterator(debug)->path() / "tuning.log");
                     int found = 0;
                     for (std::size_t at = 0; (at = log.find("\tit ", at)) != std::string::npos; ++at) ++found;
                     return found >= count && mentions(log, "measured");
                   }});
  }

  TemporaryDirectory folder;
  Program program = parse_program(R"(
    input x: float32[32, 256]
    input w: float32[256, 128]
    output float32[m < 32, n < 128] = sum(k < 256: x[m, k] * w[k, n]))");
  ScopedVariable plants{"PLANTS", folder.path()};
  ScopedVariable real_compiler{"PLANTED_COMPILER", "c++"};
  ScopedVariable compiler{"FUSEWRIGHT_CXX", std::filesystem::absolute("tests/driver/planting_compiler.sh")};
};

TEST_F(PlantedFaults, AFirstChoiceThatCrashesOrWritesToItsInputCostsOnlyItself) {
  plant(0, planted_crash);
  plant(1, "((float*)arguments[0])[0] = ((float*)arguments[1])[0] = 1e9f;\n");
  const fusewright::Report report = search({.max_search_seconds = 0});
  ASSERT_EQ(report.rejected.size(), 2);
  EXPECT_TRUE(mentions(report.rejected[0].candidate, " #0 ("));
  EXPECT_TRUE(mentions(report.rejected[0].reason, "it faulted: its process ended"));
  EXPECT_TRUE(mentions(report.rejected[1].reason, "wrong against float64"));
  EXPECT_EQ(report.checks.size(), 3);
}

TEST_F(PlantedFaults, TuningOutlastsAHangAndACrashWhileTiming) {
  plant(0, "static int runs = 0; if (first == 0 && ++runs == 2) __builtin_trap();\n");
  plant(1, planted_hang);
  const fusewright::Report report = search_until_rejected(2);
  EXPECT_TRUE(mentions(report.to_string(), "it hung: it was stopped after"));
  EXPECT_TRUE(mentions(report.to_string(), "it faulted: its process ended by signal"));
  EXPECT_GT(report.measured_seconds, 0);
}

TEST_F(PlantedFaults, AnInterruptEndsAFirstChoiceThatHangs) {
  const Path mark = folder.path() / "running";
  plant(0, format("extern int make_folder(const char*, int) asm(\"mkdir\"); make_folder(\"{}\", 0700);\n{}",
                  mark.string(), planted_hang));
  EXPECT_THROW(search({.max_search_seconds = 0, .should_stop = [&] { return std::filesystem::exists(mark); }}),
               Interrupted);
}

TEST_F(PlantedFaults, TheReportSaysIfCandidatesRanInTheCallersProcess) {
  const ScopedVariable off("FUSEWRIGHT_ISOLATE", "0");
  plant(0, format("extern int own_process() asm(\"getpid\"); if (own_process() != {}) return;\n", ::getpid()));
  const fusewright::Report report = search({.max_search_seconds = 0});
  EXPECT_TRUE(report.rejected.empty());
  EXPECT_TRUE(mentions(report.checks.back(), "NOT ISOLATED, but run in the caller's process: FUSEWRIGHT_ISOLATE is 0"));
}

}  // namespace
}  // namespace fw
