#pragma once

#include <vector>

#include "driver/trials.h"

namespace fw {

/// The least that a kernel must do: move each element that it touches once, and do its arithmetic once.
struct LeastWork {
  double bytes = 0;
  double flops = 0;
  double memory_seconds = 0;
  double arithmetic_seconds = 0;
};

LeastWork least_work(const Nest& nest, const Chip& chip);

/// Modelled, with the energies of the described chip that is most like this one.
double modelled_joules(const Plan& plan, double seconds, const Chip& chip);

/// Puts first the plan that the model expects to serve the objectives best.
void favour_by_objectives(std::vector<Contender>& contenders, const fusewright::Objectives& objectives,
                          const Chip& chip);

/// The finalists, and the best trial of each plan that lost on time alone, in the order of the objectives.
std::vector<Trial> rank_by_objectives(std::vector<Trial> finalists, Trials& trials, const fusewright::Options& options,
                                      const Chip& chip);

}  // namespace fw
