#pragma once

#include <set>
#include <string>

#include "fuzz/recipe.h"
#include "fuzz/target.h"
#include "support/deadline.h"
#include "support/files.h"

namespace fw::fuzz {

/// With few elements, or in fp32, chance alone takes a right kernel a little past the contract.
constexpr double default_slack = 4;

struct TrialOptions {
  /// Picks the form, the plan and the schedules.
  u64 seed = 0;
  /// How many times the contract's error still passes.
  double slack = default_slack;
  /// If set, each stage is described in this folder before the next starts, so that a crash leaves a trace.
  Path dump;
};

struct Outcome {
  /// The stage that failed, or empty.
  std::string failed_in;
  std::string reason;
  /// What the kernels used, such as "wgmma", and remarks on the case, such as "past the contract".
  std::set<std::string> features;
  /// The graph, the form and the schedules, as far as they were reached.
  std::string description;
  /// The device can run nothing more in this process.
  bool device_lost = false;

  [[nodiscard]] bool passed() const { return failed_in.empty(); }
};

/// Takes a recipe through a random form, plan and schedules, verifies them, runs them and judges the outputs.
Outcome run_trial(Recipe recipe, const Target& target, const TrialOptions& options);

/// The simplest recipe found, before the deadline, that fails in the same stage. `options.seed` becomes its seed.
Recipe shrink(Recipe recipe, const std::string& stage, const Target& target, TrialOptions& options,
              const Deadline& deadline);

}  // namespace fw::fuzz
