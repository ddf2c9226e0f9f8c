#include "driver/resume.h"

#include <algorithm>

namespace fw {
namespace {

using fusewright::Timing;

std::vector<Timing> earlier_timings_of(const Family& family, const fusewright::Options& options) {
  std::vector<Timing> timings = options.earlier_timings;
  std::erase_if(timings, [&](const Timing& timing) { return timing.kernel != family.name; });
  std::ranges::stable_sort(timings, {}, &Timing::seconds);
  return timings;
}

}  // namespace

void announce_timing(const Trial& trial, double seconds, const fusewright::Options& options) {
  if (!options.on_timing) return;
  for (const Candidate* candidate : trial.choice) {
    if (!candidate->library) options.on_timing({candidate->family->name, candidate->way(), seconds});
  }
}

std::vector<std::string> earlier_ways(const Family& family, const fusewright::Options& options) {
  std::vector<std::string> ways;
  for (const Timing& timing : earlier_timings_of(family, options)) {
    if (std::ranges::count(ways, timing.schedule) == 0) ways.push_back(timing.schedule);
  }
  return ways;
}

void favour_earlier_winner(std::vector<Contender>& contenders, const fusewright::Options& options) {
  // Every kernel of the fastest plan has the fastest time. Any other plan has a kernel that does not.
  const auto best = std::ranges::min_element(contenders, {}, [&](const Contender& contender) {
    double seconds = 0;
    for (const Family* family : contender.families) {
      const std::vector<Timing> timings = earlier_timings_of(*family, options);
      seconds = std::max(seconds, timings.empty() ? never : timings[0].seconds);
    }
    return seconds;
  });
  std::rotate(contenders.begin(), best, best + 1);
}

}  // namespace fw
