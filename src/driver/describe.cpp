#include "driver/describe.h"

#include <algorithm>

#include "algebra/print.h"
#include "driver/objectives.h"
#include "driver/units.h"
#include "support/error.h"
#include "tile/print.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

std::vector<std::string> forms_on_the_way(const Program& written, std::vector<MoveUse> moves, const Chip& chip) {
  std::vector<std::string> texts;
  try {
    while (moves.size() > 1) {
      moves.pop_back();
      texts.insert(texts.begin(), to_string(replay(written, chip, moves)));
    }
  } catch (const ValueError&) {
    texts.clear();  // They are only for people, and must not cost a search its result.
  }
  return texts;
}

std::string partition_fact(const Plan& plan, i64 bytes) {
  if (plan.temporaries.empty()) return counted(plan.steps.size(), "kernel") + ", and no intermediate tensor in memory";
  return format("{}, with {} of {} bytes in memory", counted(plan.steps.size(), "kernel"),
                counted(plan.temporaries.size(), "intermediate tensor"), bytes);
}

std::vector<std::string> tensor_labels(const Plan& plan, const Step& step, bool written) {
  const std::vector<TensorType> types = plan.tensors();
  const int inputs = count_of(plan.form.inputs);
  const int outputs = count_of(plan.form.outputs);
  std::vector<std::string> labels;
  for (int buffer = 0; buffer < count_of(step.nest.buffers); ++buffer) {
    if (step.nest.buffers[buffer].written != written) continue;
    const int tensor = plan.home_of(step.arguments[buffer]);
    std::string name = format("intermediate {}", tensor - inputs - outputs);
    if (tensor < inputs + outputs) name = format("output {}", tensor - inputs);
    if (tensor < inputs) name = plan.form.is_check(tensor) ? "index out of range" : format("input {}", tensor);
    labels.push_back(format("{}: {}{}", name, types[tensor].dtype, types[tensor].shape));
  }
  return labels;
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

void describe(const Program& written, const Trial& winner, const Chip& chip, fusewright::Report& report) {
  const Plan& plan = winner.plan();
  const Form& form = winner.contender->listed->form;
  report.form = to_string(form.program);
  for (const MoveUse& move : form.derivation) {
    report.derivation.push_back(move.name);
    report.derivation_sites.push_back(move.site);
  }
  report.derivation_forms = forms_on_the_way(written, form.derivation, chip);
  report.temporary_bytes = plan.temporary_bytes();
  report.modelled_joules = modelled_joules(plan, winner.seconds > 0 ? winner.seconds : plan.modelled_seconds, chip);
  report.structure = {partition_fact(plan, report.temporary_bytes)};
  for (int step = 0; step < count_of(plan.steps); ++step) {
    const Candidate& candidate = winner.at_step(step);
    const std::string& name = candidate.source.name;
    const LeastWork work = least_work(plan.steps[step].nest, chip);
    report.kernels.push_back({.name = name,
                              .origin = candidate.library ? "library" : "generated",
                              .schedule = candidate.schedule_text,
                              .contractions = candidate.source.contractions,
                              .reads = tensor_labels(plan, plan.steps[step], false),
                              .writes = tensor_labels(plan, plan.steps[step], true),
                              .modelled_seconds = candidate.modelled_seconds,
                              .bytes = work.bytes,
                              .flops = work.flops,
                              .memory_seconds = work.memory_seconds,
                              .arithmetic_seconds = work.arithmetic_seconds});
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
