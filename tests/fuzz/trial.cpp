#include "fuzz/trial.h"

#include <algorithm>
#include <cmath>

#include "algebra/check.h"
#include "algebra/parse.h"
#include "algebra/print.h"
#include "algebra/scatter.h"
#include "codegen/generate.h"
#include "driver/loaded_plan.h"
#include "fuzz/oracle.h"
#include "graph/lower.h"
#include "runtime/nvrtc.h"
#include "search/forms.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "tile/check.h"
#include "tile/print.h"
#include "tile/step_limits.h"
#include "verify/interpreter.h"
#include "verify/plan_equivalence.h"
#include "verify/reference.h"

namespace fw::fuzz {
namespace {

/// What a GPU thread's part in one step costs the emulator, in simple steps.
constexpr double thread_overhead = 30;

double steps_of(const TileProgram& program, const std::vector<Loop>& loops, double overhead) {
  double total = 0;
  for (const Loop& loop : loops) {
    double step = overhead + steps_of(program, loop.inner, overhead);
    for (const int index : loop.reductions) {
      const Reduction& reduction = program.nest.reductions[index];
      step += static_cast<double>(program.tile_volume(set_union(reduction.axes, reduction.over)));
    }
    total += step * static_cast<double>(program.tile_count(loop.axes));
  }
  return total;
}

/// A rough count of the work of running a schedule on the host, with its recomputation and padding.
double steps_of(const Nest& nest, const Schedule& schedule, const Target& target) {
  const TileProgram program = tile_program(nest, schedule.tiling);
  const auto* gpu = target.action == Action::Run ? std::get_if<GpuMapping>(&schedule.mapping) : nullptr;
  const double overhead = thread_overhead * (gpu != nullptr ? gpu->warps * target.chip.lanes : 1);
  const double block = (overhead * schedule.tiling.split) + steps_of(program, program.loops, overhead);
  return block * static_cast<double>(program.tile_count(nest.output_axes()));
}

class Trial {
 public:
  Trial(Recipe recipe, const Target& target, const TrialOptions& options)
      : recipe_(std::move(recipe)), target_(target), options_(options), random_(options.seed) {}

  Outcome run() {
    try {
      lower();
      choose_plan(choose_form());
      for (int step = 0; step < count_of(plan_.steps); ++step) choose_schedule(step);
      verify();
      execute();
    } catch (const std::exception& error) {
      outcome_.failed_in = stage_;
      outcome_.reason = error.what();
      outcome_.device_lost = dynamic_cast<const DeviceLost*>(&error) != nullptr;
    }
    return outcome_;
  }

 private:
  void dump(const std::string& name, const std::string& text) const {
    if (!options_.dump.empty()) write_file(options_.dump / name, text);
  }

  void begin(const std::string& stage) {
    stage_ = stage;
    dump("case.txt", format("{}-- next: {}\n", outcome_.description, stage));
  }

  void describe(const std::string& title, const std::string& text) {
    outcome_.description += format("-- {}\n{}{}", title, text, text.ends_with('\n') ? "" : "\n");
  }

  void note(bool condition, const char* feature) {
    if (condition) outcome_.features.insert(feature);
  }

  void lower() {
    describe("graph", to_string(recipe_));
    begin("lowering");
    program_ = program_of(build_graph(recipe_));
    check_program(program_);
    values_ = evaluate(recipe_);
    inputs_ = input_tensors(recipe_, values_);
    for (int id = count_of(inputs_); id < count_of(program_.inputs); ++id) {
      inputs_.push_back(
          HostTensor(program_.is_check(id) ? HostTensor(program_.inputs[id]) : inputs_[program_.home_of(id)]));
      if (program_.is_check(id)) write_integer(DType::Int64, inputs_.back().data(), 0, 0);
    }
    note(!program_.versions.empty(), "partial updates");
    if (target_.action != Action::Interpret) return;
    check_meaning(program_);
    if (!program_.checks.empty())
      require<Rejection>(parse_program(to_string(program_)).outputs.size() == program_.outputs.size(),
                         "its text parses as another program");
  }

  /// Blames a wrong result on the algebra, if that is where it starts.
  void check_meaning(const Program& program) const {
    const auto outputs = evaluate_outputs(without_updates(program, false).program, const_addresses_of(inputs_));
    for (int i = 0; i < count_of(outputs); ++i) {
      const double error =
          relative_error(outputs[i], values_[recipe_.results[i].operation].exact, 0, count_of(outputs[i]));
      require<Rejection>(error < 1e-9, "in float64, output {} has the error {}", i, error);
    }
  }

  Program choose_form() {
    begin("forms");
    const Form form = random_.pick(derive_forms(program_, target_.chip, 6).forms);
    std::vector<std::string> moves;
    for (const MoveUse& move : form.derivation) moves.push_back(move.name);
    describe(format("form, by {}", moves), to_string(form.program));
    note(!moves.empty(), "moves");
    note(std::ranges::count(moves, "split-dependent") != 0, "frames for chunks");
    check_program(form.program);
    require<Rejection>(replay(program_, target_.chip, form.derivation).fingerprint() == form.program.fingerprint(),
                       "replaying the derivation gives another form");
    if (target_.action == Action::Interpret && !moves.empty()) check_meaning(form.program);
    return form.program;
  }

  void choose_plan(const Program& form) {
    begin("partition");
    plan_ =
        random_.chance(0.5) ? random_plan(form, target_.chip, random_) : random_.pick(partition(form, target_.chip, 3));
    dump("plan.txt", to_string(plan_));
    check_plan(plan_);
    note(plan_.steps.size() > 1, "several kernels");
  }

  /// False if the generator refuses the schedule.
  bool adopt(int step, const Schedule& schedule) {
    const Nest& nest = plan_.steps[step].nest;
    const std::string before = outcome_.description;
    const TileProgram program = tile_program(nest, schedule.tiling);
    describe(format("kernel {} for {}: {}", step, target_.chip.target, to_string(schedule)), to_string(program));
    begin("tiling");
    check_tile_program(program);
    if (target_.action != Action::Interpret) {
      begin("generation");
      try {
        sources_.push_back(generate(nest, schedule, target_.chip, kernel_name(nest)));
      } catch (const Rejection& rejection) {
        last_rejection_ = rejection.what();
        outcome_.description = before;
        return false;
      }
      dump(format("kernel{}.body", step), sources_.back().body);
      dump(format("kernel{}.{}", step, target_.chip.kind == ChipKind::Gpu ? "cu" : "cpp"), sources_.back().text());
      note_features(sources_.back(), schedule);
    }
    note(schedule.tiling.split > 1, "clusters");
    note_loops(program);
    schedules_.push_back(schedule);
    tilings_.push_back(schedule.tiling);
    return true;
  }

  void note_loops(const TileProgram& program) {
    const Nest& nest = program.nest;
    for (int id = 0; id < count_of(nest.reductions); ++id) {
      note(program.runs_with_leaders(id) && nest.reductions[id].scale, "rescaled sums");
      note(program.runs_with_leaders(id) && nest.reductions[id].shift, "shifted sums");
    }
    for (const Loop& loop : program.loops) note(!step_limits(program, loop).empty(), "step limits");
    for (const Store& store : nest.stores) note(count_of(store.offset.axes()) < nest.output_rank, "narrow stores");
  }

  void note_features(const KernelSource& source, const Schedule& schedule) {
    for (const std::string& unit : source.contractions) outcome_.features.insert(unit.substr(0, unit.find(':')));
    const auto* gpu = std::get_if<GpuMapping>(&schedule.mapping);
    note(!source.launch.maps.empty(), "TMA");
    note(gpu != nullptr && gpu->copy == Copy::Async && source.body.find("copy_async(") != std::string::npos,
         "cp.async");
    note(gpu != nullptr && gpu->lag, "lagging products");
    note(source.body.find("sync_group();") != std::string::npos, "barriers of warp groups");
    note(source.body.find("witnesses") != std::string::npos, "tests of one row and column");
    note(source.body.find("all_small") != std::string::npos, "fused exponents");
    note(gpu != nullptr && gpu->scatter && !is_pow2(schedule.tiling.split), "uneven scatters");
  }

  void choose_schedule(int step) {
    begin("scheduling");
    const Nest& nest = plan_.steps[step].nest;
    const auto space = schedule_space(nest, target_.chip);
    const int random_tries = random_.chance(0.2) ? 0 : 30;
    for (int i = 0; i < random_tries; ++i) {
      stage_ = "scheduling";
      const std::optional<Schedule> schedule = space->random(random_);
      if (schedule && steps_of(nest, *schedule, target_) <= target_.affordable_steps && adopt(step, *schedule)) return;
    }
    stage_ = "scheduling";
    std::vector<RankedSchedule> best = space->best(4);
    if (!best.empty()) std::swap(best[0], best[random_.below(count_of(best))]);
    for (const RankedSchedule& ranked : best) {
      if (!adopt(step, ranked.schedule)) continue;
      too_slow_ = too_slow_ || steps_of(nest, ranked.schedule, target_) > 20 * target_.affordable_steps;
      return;
    }
    describe(format("kernel {} for {}", step, target_.chip.target), to_string(nest));
    throw Rejection(format("kernel {} has no schedule that can be generated. {}", step, last_rejection_));
  }

  void verify() {
    begin("verification");
    const Verdict verdict = verify_plan(plan_, tilings_, options_.seed);
    require<Rejection>(verdict.outcome != Verdict::Outcome::Different, "{}", verdict.reason);
    note(!verdict, "not proved");
  }

  /// Checks that faults were reported rightly, and returns the tensor of each result.
  std::vector<HostTensor> results_among(const std::vector<HostTensor>& outputs) {
    std::vector<HostTensor> results;
    for (const auto& [output, element] : without_updates(program_, false).origins) results.push_back(outputs[output]);
    bool has_fault = false;
    for (int i = 0; i < count_of(outputs); ++i) {
      const InPlace& in_place = program_.outputs[i].in_place;
      has_fault |=
          in_place && program_.is_check(in_place.target->id) && read_integer(DType::Int64, outputs[i].data(), 0) != 0;
    }
    require<Rejection>(has_fault == std::ranges::any_of(values_, &Values::strays), "an index out of range was {}",
                       has_fault ? "made up" : "missed");
    note(has_fault, "indices out of range");
    return results;
  }

  void execute() {
    if (target_.action == Action::Compile) {
      begin("compilation");
      for (const KernelSource& source : sources_)
        std::ignore = target_.device ? target_.device->compile(source) : nvrtc_compile(source, target_.chip.target);
      return;
    }
    note(too_slow_, "too slow to run");
    if (too_slow_) return;
    std::vector<HostTensor> outputs;
    for (int i = 0; i < count_of(program_.outputs); ++i) outputs.emplace_back(program_.stored_type(i)).poison();
    if (target_.action == Action::Interpret) {
      begin("running");
      interpret(plan_, tilings_, const_addresses_of(inputs_), addresses_of(outputs));
    } else {
      begin("compilation");
      const LoadedPlan loaded(plan_, schedules_, *target_.device, target_.chip);
      begin("running");
      loaded.run(const_addresses_of(inputs_), addresses_of(outputs));
    }
    begin("comparison");
    const Judgement judgement = judge(recipe_, values_, results_among(outputs));
    require<Rejection>(judgement.excess <= options_.slack, "{}", judgement.detail);
    note(judgement.excess > 1, "past the contract, within the slack");
  }

  Recipe recipe_;
  const Target& target_;
  const TrialOptions& options_;
  Random random_;
  std::string stage_;
  Outcome outcome_;

  std::vector<Values> values_;
  std::vector<HostTensor> inputs_;
  Program program_;
  Plan plan_;
  std::vector<Schedule> schedules_;
  std::vector<Tiling> tilings_;
  std::vector<KernelSource> sources_;
  std::string last_rejection_;
  bool too_slow_ = false;
};

}  // namespace

Outcome run_trial(Recipe recipe, const Target& target, const TrialOptions& options) {
  if (!options.dump.empty()) std::filesystem::create_directories(options.dump);
  return Trial(std::move(recipe), target, options).run();
}

Recipe shrink(Recipe recipe, const std::string& stage, const Target& target, TrialOptions& options,
              const Deadline& deadline) {
  // A changed graph draws other schedules, so each gets a few chances to fail.
  constexpr int chances = 3;
  const auto still_fails = [&](const Recipe& candidate) {
    for (int chance = 0; chance < chances && !deadline.passed(); ++chance) {
      const TrialOptions attempt{options.seed + chance, options.slack};
      if (run_trial(candidate, target, attempt).failed_in != stage) continue;
      options.seed = attempt.seed;
      return true;
    }
    return false;
  };
  while (!deadline.passed()) {
    const std::vector<Recipe> candidates = simpler_recipes(recipe);
    const auto found = std::ranges::find_if(candidates, still_fails);
    if (found == candidates.end()) break;
    recipe = *found;
  }
  return recipe;
}

}  // namespace fw::fuzz
