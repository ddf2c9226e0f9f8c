#include "driver/describe.h"

#include <algorithm>

#include "algebra/print.h"
#include "driver/units.h"
#include "tile/print.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

std::string partition_fact(const Plan& plan) {
  if (plan.temporaries.empty()) return counted(plan.steps.size(), "kernel") + ", and no intermediate tensor in memory";
  i64 bytes = 0;
  for (const Temporary& temporary : plan.temporaries) bytes += temporary.type.span_bytes();
  return format("{}, with {} of {} bytes in memory", counted(plan.steps.size(), "kernel"),
                counted(plan.temporaries.size(), "intermediate tensor"), bytes);
}

void add_loop_facts(const TileProgram& program, const std::vector<Loop>& loops, const std::string& kernel,
                    std::vector<std::string>& facts) {
  for (const Loop& loop : loops) {
    if (loop.reductions.size() > 1)
      facts.push_back(format("{}: {} reductions share one loop", kernel, loop.reductions.size()));
    if (!loop.inner.empty())
      facts.push_back(format("{}: a reduction is computed inside the loop that uses it", kernel));
    const auto running = std::ranges::count_if(loop.reductions, [&](int id) { return program.runs_with_leaders(id); });
    if (running > 0) {
      facts.push_back(format("{}: a derived merge rescales {} at each step, and is associative with an identity",
                             kernel, counted(running, "running sum")));
    }
    if (!step_limits(program, loop).empty()) facts.push_back(format("{}: a mask limits the steps of a loop", kernel));
    add_loop_facts(program, loop.inner, kernel, facts);
  }
}

}  // namespace

void describe(const Trial& winner, fusewright::Report& report) {
  const Plan& plan = winner.plan();
  const Form& form = winner.contender->listed->form;
  report.form = to_string(form.program);
  for (const MoveUse& move : form.derivation) {
    report.derivation.push_back(move.name);
    report.derivation_sites.push_back(move.site);
  }
  report.structure = {partition_fact(plan)};
  for (int step = 0; step < count_of(plan.steps); ++step) {
    const Candidate& candidate = winner.at_step(step);
    const std::string& name = candidate.source.name;
    report.kernels.push_back({.name = name,
                              .origin = candidate.library ? "library" : "generated",
                              .schedule = candidate.schedule_text,
                              .contractions = candidate.source.contractions,
                              .modelled_seconds = candidate.modelled_seconds});
    if (candidate.library) continue;
    const TileProgram program = tile_program(plan.steps[step].nest, candidate.schedule.tiling);
    report.kernels.back().tile_program = to_string(program);
    add_loop_facts(program, program.loops, name, report.structure);
    if (program.tiling.split > 1) {
      report.structure.push_back(format("{}: the main reduction is split over {} blocks", name, program.tiling.split));
    }
  }
  report.measured_seconds = winner.seconds;
}

}  // namespace fw
