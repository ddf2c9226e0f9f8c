#include "driver/objectives.h"

#include <algorithm>
#include <cmath>

#include "algebra/contraction.h"
#include "algebra/packed.h"
#include "chip/spec.h"

namespace fw {
namespace {

using fusewright::Objectives;

constexpr int objective_turns = 3;

const ChipSpec& described_like(const Chip& chip) {
  for (const auto& spec : builtin_specs()) {
    if (spec->gpu.target == chip.target) return *spec;
  }
  return *load_spec(chip.kind == ChipKind::Cpu ? "xeon_8380" : "a100");
}

/// What a call allocates.
double allocated_bytes(const Plan& plan) {
  i64 bytes = 1 + plan.temporary_bytes();
  for (const Output& output : plan.form.outputs) bytes += output.type.span_bytes();
  return static_cast<double>(bytes);
}

/// A weighted sum of logarithms, so that only ratios count and no unit does.
double penalty_of(const Plan& plan, double seconds, const Objectives& objectives, const Chip& chip) {
  return (objectives.latency * std::log(seconds)) + (objectives.memory * std::log(allocated_bytes(plan))) +
         (objectives.energy * std::log(modelled_joules(plan, seconds, chip)));
}

bool weighs_more_than_time(const Objectives& objectives) { return objectives.memory > 0 || objectives.energy > 0; }

}  // namespace

LeastWork least_work(const Nest& nest, const Chip& chip) {
  const auto points = [](const Axes& axes) { return static_cast<double>(volume(axes)); };
  std::vector<double> touched(nest.buffers.size());
  for (const Expr& load : nodes_of(nest.roots(), Op::Load)) touched[load->id] += distinct_points(load);
  LeastWork work;
  for (const Store& store : nest.stores) {
    if (store.only_if_overflowing) continue;
    touched[store.buffer] += points(store.offset.axes());
    work.flops += points(store.offset.axes());
  }
  work.arithmetic_seconds = work.flops / chip.vector_flops;
  for (const Reduction& reduction : nest.reductions) {
    const auto contraction = as_contraction(reduction.monoid, reduction.over, reduction.term);
    const double flops = (contraction ? 2 : 1) * points(reduction.axes) * points(reduction.over);
    const bool on_matrix_units = contraction && contraction->half_type && chip.matrix_flops > 0;
    work.flops += flops;
    work.arithmetic_seconds += flops / (on_matrix_units ? chip.matrix_flops : chip.vector_flops);
  }
  for (std::size_t i = 0; i < touched.size(); ++i)
    work.bytes += std::min(touched[i], static_cast<double>(nest.buffers[i].span)) * bytes_of(nest.buffers[i].dtype);
  work.memory_seconds = work.bytes / chip.memory_bytes_per_second;
  return work;
}

double modelled_joules(const Plan& plan, double seconds, const Chip& chip) {
  const ChipSpec& spec = described_like(chip);
  double joules = seconds * spec.idle_watts * chip.cores / static_cast<double>(spec.cores());
  for (const Step& step : plan.steps) {
    const LeastWork work = least_work(step.nest, chip);
    joules += (work.bytes * spec.memory.joules_per_byte) + (work.flops / 2 * spec.joules_per_mac);
  }
  return joules;
}

void favour_by_objectives(std::vector<Contender>& contenders, const Objectives& objectives, const Chip& chip) {
  if (!weighs_more_than_time(objectives)) return;
  const auto best = std::ranges::min_element(contenders, {}, [&](const Contender& contender) {
    const Plan& plan = contender.listed->plan;
    return contender.listed->worth_tuning ? penalty_of(plan, plan.modelled_seconds, objectives, chip) : never;
  });
  std::rotate(contenders.begin(), best, best + 1);
}

std::vector<Trial> rank_by_objectives(std::vector<Trial> finalists, Trials& trials, const fusewright::Options& options,
                                      const Chip& chip) {
  if (!weighs_more_than_time(options.objectives) || finalists[0].seconds == 0) return finalists;
  std::vector<Trial> others = trials.passed();
  std::ranges::stable_sort(others, {}, [](const Trial& trial) { return std::pair(trial.seconds == 0, trial.seconds); });
  for (const Trial& trial : others) {
    if (std::ranges::count(finalists, trial.contender, &Trial::contender) == 0) finalists.push_back(trial);
  }
  trials.race(finalists, objective_turns, options.max_search_seconds);
  std::erase_if(finalists, [](const Trial& trial) { return trial.seconds == 0; });
  std::ranges::stable_sort(finalists, {}, [&](const Trial& trial) {
    return penalty_of(trial.plan(), trial.seconds, options.objectives, chip);
  });
  return finalists;
}

}  // namespace fw
