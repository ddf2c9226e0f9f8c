#pragma once

#include <string>

#include "algebra/program.h"
#include "driver/backends.h"

namespace fw {

/// How well the model ranked the schedules of one kernel, by measured times.
struct RankingResult {
  /// The schedules that were built, found right and timed.
  int timed = 0;
  /// The fastest of the model's first few, and of all.
  double first_seconds = 0;
  double best_seconds = 0;
  std::string first_schedule;
  std::string best_schedule;
};

/// Times the model's `first` schedules, and a sweep of up to `width` in all: the rest of the model's list, random ones,
/// and then the neighbours of the fastest. The sweep ends early after `options.max_search_seconds`.
/// The program must be one that runs as a single kernel.
RankingResult measure_ranking(const Program& program, const Backend& backend, const fusewright::Options& options,
                              int first, int width);

}  // namespace fw
