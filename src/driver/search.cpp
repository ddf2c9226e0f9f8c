#include "driver/search.h"

#include <algorithm>

#include "algebra/print.h"
#include "driver/describe.h"
#include "driver/library_rival.h"
#include "driver/objectives.h"
#include "driver/resume.h"
#include "driver/tuner.h"
#include "driver/units.h"
#include "support/error.h"
#include "tile/check.h"
#include "verify/plan_equivalence.h"

namespace fw {
namespace {

/// The times that each plan may look for a correct trial.
constexpr int max_passes = 3;
/// After this many trials that are neither cleared nor shown wrong, more are not likely to fare better.
constexpr int max_doubtful = 3;

/// What the final checks say of a trial.
struct Finding {
  Trial trial;
  Verdict tiles;
  Comparison comparison;

  [[nodiscard]] bool is_cleared() const { return tiles && comparison; }
};

class Search {
 public:
  Search(const Program& program, Device& device, const Chip& chip, const VendorLibrary* library, Monitor& monitor,
         std::optional<DiskCache> schedule_memory, std::string memory_key)
      : program_(&program),
        device_(&device),
        chip_(&chip),
        library_(library),
        monitor_(&monitor),
        sandbox_(device, monitor),
        pool_(sandbox_, chip, monitor, report_, std::move(schedule_memory), std::move(memory_key)) {}

  Bundle run() {
    list_plans();
    prepare();
    const std::optional<Trial> first = find_correct();
    if (!first) give_up();

    Tuning tuning = budget() > 0 ? improve(*first) : Tuning{.finalists = {*first}};
    const bool interrupted = monitor_->interrupted();
    bench_->set_stage(Workbench::Stage::LastChecks);
    const Finding winner = choose_winner(std::move(tuning.finalists));

    report_.stop_reason = "converged";
    if (tuning.cut_short || shortlist_.cut_short) report_.stop_reason = "budget";
    if (interrupted) report_.stop_reason = "interrupted";
    if (budget() == 0) report_.stop_reason = "untimed";
    if (winner.trial.seconds > 0) {
      for (const Candidate* candidate : winner.trial.choice) pool_.remember(*candidate);
    }
    return package(winner);
  }

 private:
  [[nodiscard]] double budget() const { return monitor_->options().max_search_seconds; }

  void list_plans() {
    const Charge charge(report_.search_seconds);
    shortlist_ = make_shortlist(*program_, *chip_, *monitor_, budget() > 0 ? library_ : nullptr);
    contenders_ = contenders_of(shortlist_, pool_);
    favour_earlier_winner(contenders_, monitor_->options());
    favour_by_objectives(contenders_, monitor_->options().objectives, *chip_);
  }

  /// The model's first choices, and as many of its next as the idle cores can build beside them.
  std::vector<Candidate*> first_batch(int idle_cores) {
    const std::vector<Family*>& families = contenders_[0].families;
    pool_.rank(families);
    std::vector<Candidate*> batch;
    for (int rank = 0; rank < (budget() > 0 ? ranked_schedule_count : 1); ++rank) {
      for (const Family* family : families) {
        if (rank < count_of(family->ranked) && (rank == 0 || count_of(batch) < idle_cores))
          batch.push_back(family->ranked[rank]);
      }
    }
    return batch;
  }

  /// Computes the reference while the first kernels compile.
  void prepare() {
    std::optional<CheckData> data;
    // The reference keeps its deadline, and must still answer after an interrupt.
    const Deadline deadline(never, [this] { return !bench_ && monitor_->interrupted(); });
    const ReferenceOptions options{.seconds = std::clamp(0.1 * budget(), 0.2, 0.5),
                                   .seed = monitor_->options().seed,
                                   .deadline = deadline,
                                   .stable_form = &shortlist_.starting_form};
    std::vector<std::function<void()>> errands = {[&] { data = make_check_data(*program_, options); }};
    if (const std::optional<KernelSource> source = device_->copy_kernel()) {
      errands.emplace_back([this, source] { copy_kernel_ = {*source, device_->compile(*source)}; });
    }
    pool_.build(first_batch(search_workers() - count_of(errands)), never, errands);
    monitor_->stop_if_interrupted();

    monitor_->begin("checking");
    const Charge charge(report_.verify_seconds);
    bench_.emplace(*program_, std::move(*data), sandbox_, *monitor_);
    trials_.emplace(pool_, *bench_, *monitor_, report_);
  }

  /// The next trial that agrees with the reference, however long that takes.
  std::optional<Trial> find_correct() {
    for (; turn_ < max_passes * count_of(contenders_); ++turn_) {
      if (auto trial = trials_->find_correct(contenders_[turn_ % contenders_.size()], never)) return trial;
      if (monitor_->interrupted()) break;
    }
    return std::nullopt;
  }

  Tuning improve(const Trial& first) {
    bench_->set_stage(Workbench::Stage::Tuning);
    std::optional<LibraryRival> rival;
    if (library_ != nullptr) rival.emplace(pool_, *trials_, *monitor_, *library_, device_->is_host());
    if (rival) rival->enter(contenders_);
    Tuning tuning = tune(first, contenders_, pool_, *trials_, *monitor_, *chip_);
    if (rival) rival->challenge(tuning.finalists);
    tuning.finalists = rank_by_objectives(std::move(tuning.finalists), *trials_, monitor_->options(), *chip_);
    return tuning;
  }

  [[noreturn]] void give_up() {
    monitor_->stop_if_interrupted();
    if (pool_.compiler_only_fails(1)) throw BackendError(pool_.first_compiler_error());
    ensure(!report_.rejected.empty(), "no plan of this program has a schedule on {}", device_->name());
    throw BackendError(format("superoptimize: none of {} gave a correct program on {}. The first to fail was {}: {}",
                              counted(report_.candidates, "candidate"), device_->name(), report_.rejected[0].candidate,
                              report_.rejected[0].reason));
  }

  Verdict verify_tiles(const Trial& trial) {
    const Charge charge(report_.verify_seconds);
    const Plan& plan = trial.plan();
    try {
      check_plan(plan);
    } catch (const Rejection& fault) {
      return {Verdict::Outcome::Different, fault.what()};
    }
    std::vector<Verdict> verdicts(plan.steps.size());
    monitor_->run_stage("verifying", count_of(verdicts), [&](int step) {
      const TileProgram program = tile_program(plan.steps[step].nest, trial.at_step(step).schedule.tiling);
      verdicts[step] = verify_step(plan, step, program, monitor_->options().seed);
    });
    for (const Verdict::Outcome outcome : {Verdict::Outcome::Different, Verdict::Outcome::NotProved}) {
      if (const auto found = std::ranges::find(verdicts, outcome, &Verdict::outcome); found != verdicts.end())
        return *found;
    }
    return {Verdict::Outcome::Equal, ""};
  }

  /// Returns nothing for a trial that is shown to be wrong.
  std::optional<Finding> examine(const Trial& trial) {
    Finding finding{.trial = trial, .tiles = verify_tiles(trial)};
    if (!finding.tiles) record_rejection(report_, *monitor_, trial.label(), "tile programs: " + finding.tiles.reason);
    if (finding.tiles.outcome == Verdict::Outcome::Different) return std::nullopt;
    finding.comparison = trials_->check(trial, Tolerance::Contract).comparison;
    if (!finding.comparison && !trials_->check(trial, Tolerance::Tuning).comparison) return std::nullopt;
    if (!trials_->repeats(trial)) return std::nullopt;
    return finding;
  }

  /// The fastest trial that has passed its check and has not been examined. Faults at this stage are mostly those of a
  /// plan, so plans take turns.
  std::optional<Trial> next_best(const std::set<std::string>& examined, std::map<int, int>& failures) {
    const auto standing = [&](const Trial& trial) {
      return std::pair(failures[trial.contender->id], trial.seconds > 0 ? trial.seconds : never);
    };
    std::optional<Trial> best;
    for (const Trial& trial : trials_->passed()) {
      if (examined.contains(trial.label()) || failures[trial.contender->id] >= max_passes) continue;
      if (!best || standing(trial) < standing(*best)) best = trial;
    }
    if (best && failures[best->contender->id] == 0) return best;
    ++turn_;
    const std::optional<Trial> fresh = find_correct();
    return fresh ? fresh : best;
  }

  Finding choose_winner(std::vector<Trial> finalists) {
    std::set<std::string> examined;
    std::map<int, int> failures;
    std::vector<Finding> doubtful;
    for (std::size_t i = 0; count_of(doubtful) < max_doubtful; ++i) {
      const std::optional<Trial> trial = i < finalists.size() ? finalists[i] : next_best(examined, failures);
      if (!trial) break;
      if (!examined.insert(trial->label()).second) continue;
      const std::optional<Finding> finding = examine(*trial);
      if (finding && finding->is_cleared()) return *finding;
      if (finding) doubtful.push_back(*finding);
      ++failures[trial->contender->id];
      if (!doubtful.empty() && (monitor_->interrupted() || (budget() > 0 && monitor_->elapsed() > budget()))) break;
    }
    if (doubtful.empty()) give_up();
    return doubtful[0];
  }

  [[nodiscard]] std::vector<std::string> checks_of(const Finding& finding) const {
    const std::size_t moves = finding.trial.contender->listed->form.derivation.size();
    return {moves == 0 ? "form: the program as written"
                       : format("form: proved equal to the program by {}, and stable", counted(moves, "checked move")),
            finding.tiles ? "tile programs: well formed, and equal to the form in a finite field at sampled elements"
                          : "tile programs: NOT PROVED equal to the form: " + finding.tiles.reason,
            format("compiled code: error {} against float64 on {} of the outputs, with memory poisoned first; {}",
                   digits_text(finding.comparison.error, 2), bench_->reference().is_whole() ? "all" : "a sample",
                   finding.comparison ? "within the numerical contract"
                                      : "OUTSIDE the numerical contract on this data, as were the others tried")};
  }

  Bundle package(const Finding& winner) {
    const Trial& trial = winner.trial;
    const Plan& plan = trial.plan();
    Bundle bundle{.backend = device_->backend(), .features = device_->features(), .copy_kernel = copy_kernel_};
    for (const Temporary& temporary : plan.temporaries) bundle.temporary_bytes.push_back(temporary.type.span_bytes());
    for (const Candidate* candidate : trial.choice)
      bundle.kernels.push_back({candidate->source, candidate->binary, candidate->library});
    // Steps that need scratch memory share a last temporary.
    i64 scratch_bytes = 0;
    for (int step = 0; step < count_of(plan.steps); ++step) {
      bundle.steps.push_back({trial.contender->family_of_step[step], plan.steps[step].arguments});
      const i64 bytes = trial.at_step(step).function->scratch_bytes();
      if (bytes > 0) bundle.steps.back().arguments.push_back(count_of(plan.tensors()));
      scratch_bytes = std::max(scratch_bytes, bytes);
    }
    if (scratch_bytes > 0) bundle.temporary_bytes.push_back(scratch_bytes);
    const std::vector<int> numbers = describe_tensors(*program_, bundle);
    for (BundleStep& step : bundle.steps) {
      for (int& tensor : step.arguments) tensor = numbers[tensor];
    }

    for (const RefusedMove& refused : shortlist_.refused)
      record_rejection(report_, *monitor_, "move " + refused.move, refused.reason);
    report_.backend = device_->backend();
    report_.device = device_->name();
    report_.program = to_string(*program_);
    report_.forms = shortlist_.forms;
    report_.plans = count_of(shortlist_.plans);
    report_.checks = checks_of(winner);
    if (!sandbox_.why_not_isolated().empty())
      report_.checks.push_back("candidates: NOT ISOLATED, but run in the caller's process: " +
                               sandbox_.why_not_isolated());
    report_.error = winner.comparison.error;
    describe(*program_, trial, *chip_, report_);
    bundle.report = report_;
    return bundle;
  }

  const Program* program_;
  Device* device_;
  const Chip* chip_;
  const VendorLibrary* library_;
  Monitor* monitor_;
  fusewright::Report report_;
  Sandbox sandbox_;
  CandidatePool pool_;
  Shortlist shortlist_;
  std::vector<Contender> contenders_;
  std::optional<CompiledKernel> copy_kernel_;
  std::optional<Workbench> bench_;
  std::optional<Trials> trials_;
  /// Counts the plans' turns at `find_correct`.
  int turn_ = 0;
};

}  // namespace

Bundle search_bundle(const Program& program, Device& device, const Chip& chip, const VendorLibrary* library,
                     Monitor& monitor, std::optional<DiskCache> schedule_memory, std::string memory_key) {
  return Search(program, device, chip, library, monitor, std::move(schedule_memory), std::move(memory_key)).run();
}

}  // namespace fw
