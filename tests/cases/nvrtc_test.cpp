#include <gtest/gtest.h>

#include "fuzz/trial.h"
#include "runtime/nvrtc.h"
#include "support/error.h"

namespace fw {
namespace {

TEST(Nvrtc, CompilesGeneratedKernelsWithEveryKindOfInstruction) {
  try {
    nvrtc_version();
  } catch (const BackendError& error) {
    GTEST_SKIP() << error.what();
  }
  const std::pair<const char*, std::set<std::string>> targets[] = {{"sm_80", {"cp.async", "mma.sync", "vector"}},
                                                                   {"sm_90a", {"TMA", "wgmma", "clusters"}}};
  for (auto [name, missing] : targets) {
    const fuzz::Target target{fuzz::Action::Compile, chip_for_target(name), nullptr, 1e12};
    for (u64 seed = 0; seed < 5 || (seed < 60 && !missing.empty()); ++seed) {
      const fuzz::Outcome outcome = run_trial(fuzz::random_recipe(seed, fuzz::default_work("nvrtc")), target, {seed});
      ASSERT_TRUE(outcome.passed()) << outcome.reason << "\n" << outcome.description;
      for (const std::string& feature : outcome.features) missing.erase(feature);
    }
    EXPECT_EQ(join(missing), "") << name;
  }
}

}  // namespace
}  // namespace fw
