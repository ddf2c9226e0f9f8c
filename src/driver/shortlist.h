#pragma once

#include <vector>

#include "chip/chip.h"
#include "driver/monitor.h"
#include "search/forms.h"
#include "tile/plan.h"

namespace fw {

class VendorLibrary;

struct ListedPlan {
  Form form;
  Plan plan;
  /// False for a plan that is kept only in case the others fail.
  bool worth_tuning = true;
  /// Whether it was cut so that a library can run its contractions.
  bool is_for_library = false;
};

struct Shortlist {
  /// Distinct, with the model's best first. One comes from the starting form, and one is unfused.
  std::vector<ListedPlan> plans;
  /// The program with only the moves that the contract demands.
  Program starting_form;
  int forms = 0;
  std::vector<RefusedMove> refused;
  /// Whether the budget ended this stage early.
  bool cut_short = false;
};

/// Derives forms, partitions each, and keeps the few plans that are worth compiling, with those that a
/// library needs. Throws Interrupted.
Shortlist make_shortlist(const Program& program, const Chip& chip, Monitor& monitor,
                         const VendorLibrary* library = nullptr);

}  // namespace fw
