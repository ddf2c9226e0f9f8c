#include "driver/trials.h"

#include <algorithm>

#include "driver/resume.h"
#include "driver/units.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int attempts_per_call = 3;
/// A compiler that has failed this often with no success is given up. Once the budget is spent, sooner.
constexpr int max_compiler_failures = 48;
constexpr int max_late_compiler_failures = 8;

std::vector<const Function*> functions_of(const Trial& trial) {
  std::vector<const Function*> functions(trial.plan().steps.size());
  for (int step = 0; step < count_of(functions); ++step) functions[step] = trial.at_step(step).function.get();
  return functions;
}

/// A wrong result does not say which kernel is at fault. So after the first choices come all the second ones, then
/// each second one alone, then all the third ones, and so on.
int rank_in_attempt(int attempt, int family, int families) {
  if (attempt == 0 || families == 1) return attempt;
  const int rank = 1 + ((attempt - 1) / (families + 1));
  const int changed = ((attempt - 1) % (families + 1)) - 1;
  return changed == -1 || changed == family ? rank : 0;
}

/// Counts only those that are not known to fail. Past their end, gives the last.
Candidate* at_rank(const Family& family, int rank) {
  Candidate* found = nullptr;
  for (Candidate* candidate : family.ranked) {
    if (candidate->fault.empty() && rank-- >= 0) found = candidate;
  }
  return found;
}

std::string microseconds(double seconds) { return digits_text(seconds * 1e6, 5); }

}  // namespace

std::vector<Contender> contenders_of(const Shortlist& shortlist, CandidatePool& pool) {
  std::vector<Contender> contenders;
  for (const ListedPlan& listed : shortlist.plans) {
    Contender contender{.id = count_of(contenders), .listed = &listed};
    for (const Step& step : listed.plan.steps) {
      Family* family = &pool.family_of(step.nest);
      const auto position =
          static_cast<int>(std::ranges::find(contender.families, family) - contender.families.begin());
      if (position == count_of(contender.families)) contender.families.push_back(family);
      contender.family_of_step.push_back(position);
    }
    contenders.push_back(std::move(contender));
  }
  return contenders;
}

std::string Trial::label() const {
  std::vector<std::string> labels;
  labels.reserve(choice.size());
  for (const Candidate* candidate : choice) labels.push_back(candidate->label());
  return format("plan {} with {}", contender->id, join(labels));
}

bool Trial::calls_library() const {
  return std::ranges::any_of(choice, [](const Candidate* candidate) { return candidate->library.has_value(); });
}

Trials::Trials(CandidatePool& pool, Workbench& bench, Monitor& monitor, fusewright::Report& report)
    : pool_(&pool), bench_(&bench), monitor_(&monitor), report_(&report) {}

std::optional<Trial> Trials::build_attempt(const Contender& contender, int attempt, double stop_seconds) {
  const int families = count_of(contender.families);
  while (true) {
    Trial trial{.contender = &contender};
    for (int family = 0; family < families; ++family) {
      trial.choice.push_back(at_rank(*contender.families[family], rank_in_attempt(attempt, family, families)));
      if (trial.choice.back() == nullptr) return std::nullopt;
    }
    if (std::ranges::none_of(trial.choice, &Candidate::is_pending)) return trial;
    const bool is_late = monitor_->elapsed() > monitor_->options().max_search_seconds;
    if (monitor_->interrupted() || monitor_->elapsed() > stop_seconds ||
        pool_->compiler_only_fails(is_late ? max_late_compiler_failures : max_compiler_failures)) {
      return std::nullopt;
    }
    pool_->build(trial.choice, stop_seconds);
  }
}

std::optional<Trial> Trials::find_correct(const Contender& contender, double stop_seconds) {
  pool_->rank(contender.families);
  for (int i = 0; i < attempts_per_call && !monitor_->poll() && monitor_->elapsed() <= stop_seconds; ++i) {
    const std::optional<Trial> trial = build_attempt(contender, attempts_[contender.id], stop_seconds);
    if (!trial) break;
    ++attempts_[contender.id];
    if (attempted_.insert(trial->label()).second && check(*trial, Tolerance::Tuning).comparison) {
      keep(*trial);
      return trial;
    }
  }
  return std::nullopt;
}

bool Trials::is_condemned(const Trial& trial) const {
  return std::ranges::any_of(trial.choice, [](const Candidate* each) { return !each->fault.empty(); }) ||
         (!condemned_.empty() && condemned_.contains(trial.label()));
}

void Trials::condemn(const Trial& trial, const std::string& reason) {
  condemned_.insert(trial.label());
  std::vector<Candidate*> suspects = trial.choice;
  if (suspects.size() > 1) std::erase_if(suspects, [&](const Candidate* each) { return proven_.contains(each); });
  if (suspects.size() == 1) suspects[0]->fault = reason;
  std::erase_if(passed_, [&](const Trial& other) { return is_condemned(other); });
  // At the front, where a report's text shows it, and whatever the number of others.
  const std::string culprit = suspects.size() == 1 ? suspects[0]->label() : trial.label();
  monitor_->log(format("rejected\t{}\t{}", culprit, reason));
  report_->rejected.insert(report_->rejected.begin(), {culprit, reason});
}

std::string Trials::survive(const Trial& trial, const std::function<void()>& work) {
  if (is_condemned(trial)) return "it has hung or faulted before";
  try {
    work();
    return "";
  } catch (const sandbox::Fault& fault) {
    condemn(trial, fault.what());
    return fault.what();
  } catch (const Abandoned& error) {
    record_rejection(*report_, *monitor_, trial.label(), error.what());
    return error.what();
  } catch (const DeviceLost& error) {
    throw DeviceLost(
        format("{}, in {}. The GPU cannot be used again in this process; please report this, with the files that "
               "FUSEWRIGHT_DEBUG=DIR writes",
               error.what(), trial.label()));
  }
}

Workbench::Check Trials::check(const Trial& trial, Tolerance tolerance) {
  const Charge charge(report_->verify_seconds);
  const Stopwatch watch;
  Workbench::Check result;
  try {
    const std::string mishap =
        survive(trial, [&] { result = bench_->check(trial.plan(), functions_of(trial), tolerance); });
    if (!mishap.empty()) return {{.passed = false, .reason = mishap}};
    if (!result.comparison) result.comparison.reason = "wrong against float64: " + result.comparison.reason;
  } catch (const DeviceLost&) {
    throw;
  } catch (const BackendError& error) {
    result.comparison = {.passed = false, .reason = error.what()};
  }
  check_seconds_ = watch.seconds();
  if (result.comparison) proven_.insert(trial.choice.begin(), trial.choice.end());
  if (!result.comparison) record_rejection(*report_, *monitor_, trial.label(), result.comparison.reason);
  return result;
}

bool Trials::repeats(const Trial& trial) {
  const Charge charge(report_->verify_seconds);
  bool is_steady = false;
  if (!survive(trial, [&] { is_steady = bench_->repeats(trial.plan(), functions_of(trial)); }).empty()) return false;
  if (!is_steady) record_rejection(*report_, *monitor_, trial.label(), "its result differs from run to run");
  return is_steady;
}

double Trials::time(const Trial& trial, std::string_view stage, const Candidate* subject) {
  const Charge charge(report_->tune_seconds);
  double seconds = never;
  if (!survive(trial, [&] { seconds = bench_->time(trial.plan(), functions_of(trial)); }).empty()) return seconds;
  announce_timing(trial, seconds, monitor_->options());
  if (monitor_->is_debugging()) {
    double modelled = 0;
    for (int step = 0; step < count_of(trial.plan().steps); ++step) modelled += trial.at_step(step).modelled_seconds;
    monitor_->log(
        format("{}\tmeasured {} us\tmodelled {} us\t{}", stage, microseconds(seconds), microseconds(modelled),
               subject == nullptr ? trial.label() : format("plan {} with {}", trial.contender->id, subject->label())));
  }
  return seconds;
}

void Trials::race(std::vector<Trial>& field, int turns, double stop_seconds) {
  std::vector<std::vector<double>> samples(field.size());
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < field.size(); ++i) {
      if (monitor_->poll() || monitor_->elapsed() > stop_seconds) return;
      samples[i].push_back(time(field[i], "race"));
      if (is_condemned(field[i])) {
        field[i].seconds = never;
      } else if (samples[i].back() == never) {
        return;
      }
    }
    for (std::size_t i = 0; i < field.size(); ++i) {
      if (!is_condemned(field[i])) field[i].seconds = bench_->summary(samples[i]);
    }
  }
}

}  // namespace fw
