#pragma once

#include <string>
#include <vector>

#include "driver/trials.h"

// Saving a search as its timings, and going on from them.

namespace fw {

/// Gives the caller's `on_timing` each generated kernel of a trial.
void announce_timing(const Trial& trial, double seconds, const fusewright::Options& options);

/// The ways to the schedules of a kernel that an earlier search timed, the fastest first and each once.
std::vector<std::string> earlier_ways(const Family& family, const fusewright::Options& options);

/// Puts first the plan that an earlier search found fastest.
void favour_earlier_winner(std::vector<Contender>& contenders, const fusewright::Options& options);

}  // namespace fw
