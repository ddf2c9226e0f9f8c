#pragma once

#include <span>
#include <vector>

#include "driver/trials.h"

namespace fw {

/// Up to this budget a search takes the time that it needs. A larger one asks it to look further.
inline constexpr double default_budget_seconds = 60;

struct Tuning {
  /// Timed again in turns, the fastest first.
  std::vector<Trial> finalists;
  /// Whether a larger budget would have had more tried.
  bool cut_short = false;
};

/// Improves on a first correct trial: surveys the plans, looks deeper into the better ones, and climbs from their best
/// schedules until nothing gains. Leaves a part of the budget for the final checks.
Tuning tune(const Trial& first, std::span<const Contender> contenders, CandidatePool& pool, Trials& trials,
            Monitor& monitor, const Chip& chip);

}  // namespace fw
