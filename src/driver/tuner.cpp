#include "driver/tuner.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "support/format.h"

namespace fw {
namespace {

/// One batch of candidates, compiled together and then timed.
struct Round {
  std::string_view name;
  /// Of the whole time for tuning.
  double share;
  /// The plans that take part: so many at most, within this factor of the fastest.
  int plans;
  double plan_ratio;
  int max_per_family;
  /// Whether candidates are neighbours of the best so far, rather than the model's next.
  bool climbs;
};

constexpr Round survey{"survey", 0.3, 7, never, 16, false};
constexpr Round glance{"glance", 0.1, 1, never, 2, false};
constexpr Round deepen{"deepen", 0.22, 3, 1.25, 16, false};
constexpr Round climb{"climb", 0.14, 2, 1.06, 24, true};

constexpr int climb_starts = 3;
constexpr double climb_start_ratio = 1.06;
/// Climbing ends after this many rounds and this many candidates in a row have gained nothing.
constexpr int max_dry_rounds = 2;
constexpr int max_dry_candidates = 24;
/// A candidate is timed again if its first timing is within this factor of the best.
constexpr double second_look_ratio = 1.1;
constexpr int max_finalists = 4;
constexpr int final_turns = 5;
/// On a CPU, plans that do the same work time this far apart, so another must beat the model's first by more.
constexpr double cpu_plan_noise = 0.08;
/// A CPU program faster than this is mostly its call, and gets only a glance.
constexpr double negligible_cpu_seconds = 3e-6;

/// A GPU program this long runs at the power limit when it is used, where the traffic that the model saves is time too.
constexpr double power_bound_seconds = 200e-6;

/// The time that tuning gives itself. More cores get through the same candidates sooner.
double natural_seconds(double budget, double run_seconds, int kernels) {
  return (std::max(7 * std::max(1.0, std::pow(kernels / 2.0, 0.75)), 64.0 / search_workers()) + (300 * run_seconds)) *
         std::max(1.0, budget / default_budget_seconds);
}

/// A plan's progress.
struct Entry {
  const Contender* contender = nullptr;
  /// Its best trial, once it has a correct one.
  std::optional<Trial> best;
  /// For each family, the candidates that were tried in this plan, by id, with their times as multiples of the best's.
  std::vector<std::map<int, std::pair<Candidate*, double>>> tried;

  [[nodiscard]] double seconds() const { return best && best->seconds > 0 ? best->seconds : never; }
  [[nodiscard]] double modelled_seconds() const { return contender->listed->plan.modelled_seconds; }
};

/// Candidates for one family of one plan.
struct Proposal {
  Entry* entry = nullptr;
  int family = 0;
  std::vector<Candidate*> candidates;
  double weight = 0;
  int taken = 0;
};

class Tuner {
 public:
  Tuner(CandidatePool& pool, Trials& trials, Monitor& monitor, const Chip& chip)
      : pool_(&pool), trials_(&trials), monitor_(&monitor), is_cpu_(chip.kind == ChipKind::Cpu) {}

  Tuning run(const Trial& first, std::span<const Contender> contenders) {
    const double budget = monitor_->options().max_search_seconds;
    hard_end_ = budget - std::min(0.15 * budget, 3.0);
    if (must_stop()) return {{first}, true};
    for (const Contender& contender : contenders) {
      if (&contender != first.contender && !contender.listed->worth_tuning) continue;
      entries_.push_back({.contender = &contender});
      entries_.back().tried.resize(contender.families.size());
    }
    Entry& opening = *std::ranges::find(entries_, first.contender, &Entry::contender);
    if (!enter(opening, first)) enter_correct(opening);
    if (!opening.best) return {{first}, true};
    set_pace(budget);

    const bool is_negligible = is_cpu_ && best_seconds() < negligible_cpu_seconds;
    play(is_negligible ? glance : survey);
    if (!is_negligible) {
      play(deepen);
      climb_until_dry();
    }
    std::vector<Trial> finalists = race_finalists();
    return {std::move(finalists), cut_short_};
  }

 private:
  /// The least gain that counts, given the noise of the device's timings.
  [[nodiscard]] double margin() const { return is_cpu_ || best_seconds() > power_bound_seconds ? 0.015 : 0.003; }
  [[nodiscard]] double best_seconds() const {
    return std::ranges::min_element(entries_, {}, &Entry::seconds)->seconds();
  }

  bool must_stop() {
    cut_short_ |= monitor_->poll() || monitor_->elapsed() > hard_end_;
    return monitor_->interrupted() || monitor_->elapsed() > hard_end_;
  }

  void set_pace(double budget) {
    const double now = monitor_->elapsed();
    const double natural = natural_seconds(budget, best_seconds(), count_of(entries_.front().tried));
    const double natural_end = std::max(natural, now + (0.75 * natural));
    hard_end_ -= 2 * best_seconds();
    const double budget_end = now + (0.92 * (hard_end_ - now));
    paced_by_budget_ = budget_end < natural_end;
    soft_end_ = std::min(natural_end, budget_end);
    tuning_seconds_ = soft_end_ - now;
  }

  /// Returns false if the trial hangs or faults when it is timed.
  bool enter(Entry& entry, Trial trial) {
    trial.seconds = trials_->time(trial, "first");
    if (trial.seconds == never) return false;
    for (std::size_t family = 0; family < trial.choice.size(); ++family) {
      entry.tried[family][trial.choice[family]->id] = {trial.choice[family], 1};
    }
    entry.best = std::move(trial);
    monitor_->set_best(best_seconds());
    return true;
  }

  void enter_correct(Entry& entry) {
    while (const auto trial = trials_->find_correct(*entry.contender, hard_end_)) {
      if (enter(entry, *trial)) return;
    }
  }

  /// Takes the plan's best as a race has left it. If it hung or faulted there, the next best takes its place.
  void update(Entry& entry, const Trial& raced) {
    entry.best = raced;
    if (raced.seconds != never) return;
    for (const Trial& trial : trials_->passed()) {
      if (trial.contender == entry.contender && trial.seconds > 0 && trial.seconds < entry.seconds())
        entry.best = trial;
    }
  }

  [[nodiscard]] double seconds_per_trial() const {
    return trials_run_ > 0 ? trial_seconds_ / trials_run_ : trials_->check_seconds() + (8 * best_seconds());
  }

  /// How many candidates the round has time for.
  [[nodiscard]] int allowance(const Round& round) const {
    const int cores = search_workers();
    const double seconds = std::min(round.share * tuning_seconds_, soft_end_ - monitor_->elapsed());
    const double each = (pool_->seconds_per_build() / cores) + seconds_per_trial();
    const auto count = static_cast<int>(std::clamp(std::round(seconds / each), 0.0, 1e4));
    if (count == 0 || seconds_per_trial() * cores >= pool_->seconds_per_build()) return count;
    // A part of a wave of compilers takes as long as a whole one.
    return std::max((count + (cores / 2)) / cores, 1) * cores;
  }

  std::vector<Entry*> leaders(int count, double ratio) {
    std::vector<Entry*> leaders;
    for (Entry& entry : entries_) {
      if (entry.seconds() <= ratio * best_seconds()) leaders.push_back(&entry);
    }
    std::ranges::stable_sort(leaders, {}, &Entry::seconds);
    leaders.resize(std::min(count, count_of(leaders)));
    return leaders;
  }

  /// The neighbours of the best few, interleaved so that the very best gives half.
  std::vector<Candidate*> neighbourhood(const Entry& entry, int family) {
    std::vector<std::pair<double, Candidate*>> starts;
    for (const auto& [candidate, ratio] : entry.tried[family] | std::views::values) {
      if (ratio <= climb_start_ratio)
        starts.emplace_back(candidate == entry.best->choice[family] ? 0 : ratio, candidate);
    }
    std::ranges::stable_sort(starts, {}, [](const auto& start) { return start.first; });
    std::multimap<int, Candidate*> by_turn;
    for (int start = 0; start < std::min(climb_starts, count_of(starts)); ++start) {
      int turn = 0;
      for (Candidate* neighbour : pool_->neighbours_of(*starts[start].second)) {
        if (!entry.tried[family].contains(neighbour->id)) by_turn.emplace(turn += start + 1, neighbour);
      }
    }
    const auto neighbours = by_turn | std::views::values;
    return {neighbours.begin(), neighbours.end()};
  }

  /// Plans share most of their kernels, so what has won in another comes first.
  std::vector<Candidate*> offers(const Round& round, const Entry& entry, int family) {
    const Family* own = entry.contender->families[family];
    std::vector<Candidate*> offered;
    for (const Entry& other : entries_) {
      if (!other.best) continue;
      std::ranges::copy_if(other.best->choice, std::back_inserter(offered),
                           [&](const Candidate* winner) { return winner->family == own; });
    }
    std::ranges::copy(round.climbs ? neighbourhood(entry, family) : own->ranked, std::back_inserter(offered));
    return offered;
  }

  /// A kernel gets more candidates the more of its plan's time it takes, and the better the plan stands.
  std::vector<Proposal> propose(const Round& round, const std::vector<Entry*>& field) {
    std::vector<Proposal> proposals;
    for (int place = 0; Entry* entry : field) {
      ++place;
      const double lag = entry->best ? entry->seconds() / field[0]->seconds()
                                     : std::max(1.0, entry->modelled_seconds() / field[0]->modelled_seconds());
      for (int family = 0; family < count_of(entry->tried); ++family) {
        const std::vector<Candidate*>& ranked = entry->contender->families[family]->ranked;
        if (ranked.empty()) continue;
        const auto uses = static_cast<double>(std::ranges::count(entry->contender->family_of_step, family));
        const double share = uses * ranked[0]->modelled_seconds / entry->modelled_seconds();
        Proposal proposal{.entry = entry,
                          .family = family,
                          .weight = std::sqrt(std::clamp(share, 1e-3, 1.0) / place) / std::pow(lag, 3)};
        for (Candidate* candidate : offers(round, *entry, family)) {
          if (candidate->fault.empty() && !entry->tried[family].contains(candidate->id) &&
              count_of(proposal.candidates) < round.max_per_family &&
              std::ranges::count(proposal.candidates, candidate) == 0) {
            proposal.candidates.push_back(candidate);
          }
        }
        proposals.push_back(std::move(proposal));
      }
    }
    return proposals;
  }

  /// Shares out the round's allowance by weight. Returns the candidates that were taken, the most wanted first.
  std::vector<Candidate*> apportion(std::vector<Proposal>& proposals, int allowance) {
    const auto claim = [](const Proposal& proposal) {
      return proposal.taken < count_of(proposal.candidates) ? proposal.weight / (proposal.taken + 1) : 0;
    };
    std::vector<Candidate*> taken;
    const auto take = [&](Proposal& proposal) {
      Candidate* candidate = proposal.candidates[proposal.taken++];
      if (std::ranges::count(taken, candidate) == 0) taken.push_back(candidate);
    };
    while (!proposals.empty()) {
      Proposal& next = *std::ranges::max_element(proposals, {}, claim);
      if (claim(next) == 0) break;
      if (count_of(taken) >= allowance) {
        cut_short_ |= paced_by_budget_;
        break;
      }
      take(next);
      // A plan that has not run yet needs a candidate for every kernel.
      for (Proposal& other : proposals) {
        if (other.entry == next.entry && !other.entry->best && other.taken == 0 && claim(other) > 0) take(other);
      }
    }
    return taken;
  }

  struct Outcome {
    int candidates = 0;
    bool gained = false;
  };

  void climb_until_dry() {
    for (int rounds = 0, candidates = 0; rounds < max_dry_rounds || candidates < max_dry_candidates;) {
      const Outcome outcome = play(climb);
      if (outcome.candidates == 0) return;
      rounds = outcome.gained ? 0 : rounds + 1;
      candidates = outcome.gained ? 0 : candidates + outcome.candidates;
    }
  }

  Outcome play(const Round& round) {
    if (must_stop()) return {};
    const std::vector<Entry*> field = leaders(round.plans, round.plan_ratio);
    std::vector<Family*> families;
    for (const Entry* entry : field)
      families.insert(families.end(), entry->contender->families.begin(), entry->contender->families.end());
    pool_->rank(families);

    std::vector<Proposal> proposals = propose(round, field);
    const std::vector<Candidate*> batch = apportion(proposals, allowance(round));
    if (batch.empty()) return {};
    monitor_->log(format("round\t{}\t{} plans\t{} candidates", round.name, field.size(), batch.size()));
    const double timing_seconds =
        std::min(count_of(batch) * seconds_per_trial(), (hard_end_ - monitor_->elapsed()) / 2);
    pool_->build(batch, hard_end_ - timing_seconds);
    cut_short_ |= std::ranges::any_of(batch, &Candidate::is_pending);

    const Charge charge(trial_seconds_);
    monitor_->begin("timing", count_of(batch));
    bool gained = false;
    for (const Proposal& proposal : proposals) {
      if (proposal.taken == 0 || must_stop()) continue;
      Entry& entry = *proposal.entry;
      if (!entry.best) enter_correct(entry);
      if (entry.best) gained |= improve(round, proposal);
    }
    // Each plan's time was taken at another moment.
    if (field.size() > 1) race_plans(leaders(max_finalists, deepen.plan_ratio), 1);
    return {count_of(batch), gained};
  }

  /// Checks each candidate in the plan, with the other kernels at their best, and times it once.
  std::vector<Trial> screen(const Round& round, const Proposal& proposal) {
    Entry& entry = *proposal.entry;
    std::vector<Trial> screened;
    for (Candidate* candidate : std::span(proposal.candidates).first(proposal.taken)) {
      if (!candidate->function || entry.tried[proposal.family].contains(candidate->id) || must_stop()) continue;
      Trial trial = *entry.best;
      trial.choice[proposal.family] = candidate;
      const Workbench::Check check = trials_->check(trial, Tolerance::Tuning);
      const bool is_hopeless = check.seconds > (4 * entry.seconds()) + 5e-3;
      if (check.comparison) {
        trial.seconds = is_hopeless ? check.seconds : trials_->time(trial, round.name, candidate);
        if (is_hopeless) monitor_->log(format("too slow to time\t{} s\t{}", check.seconds, candidate->label()));
      }
      const bool has_passed = check.comparison && trial.seconds != never;
      if (has_passed) {
        trials_->keep(trial);
        screened.push_back(trial);
      }
      entry.tried[proposal.family][candidate->id] = {candidate, has_passed ? trial.seconds / entry.seconds() : never};
      ++trials_run_;
      monitor_->advance();
    }
    return screened;
  }

  /// Successive halving: the best of the screened meet the plan's best, fewer each time and for longer.
  bool improve(const Round& round, const Proposal& proposal) {
    Entry& entry = *proposal.entry;
    auto& tried = entry.tried[proposal.family];
    std::vector<Trial> field = screen(round, proposal);
    for (const auto& [size, turns] : {std::pair{4, 1}, std::pair{2, 2}}) {
      std::ranges::stable_sort(field, {}, &Trial::seconds);
      field.resize(std::min(size, count_of(field)));
      if (field.empty()) return false;
      const double limit = second_look_ratio * std::min(entry.seconds(), field[0].seconds);
      std::erase_if(field, [&](const Trial& trial) { return trial.seconds > limit; });
      if (field.empty()) return false;

      field.push_back(*entry.best);
      trials_->race(field, turns, hard_end_);
      update(entry, field.back());
      field.pop_back();
      for (const Trial& trial : field)
        tried[trial.choice[proposal.family]->id].second = trial.seconds / entry.seconds();
    }
    const Trial& winner = *std::ranges::min_element(field, {}, &Trial::seconds);
    const double ratio = winner.seconds / entry.seconds();
    if (winner.seconds == never || ratio > 1 - margin()) return false;
    for (auto& standing : tried | std::views::values) standing.second /= ratio;
    entry.best = winner;
    monitor_->set_best(best_seconds());
    return true;
  }

  std::vector<Trial> race_plans(const std::vector<Entry*>& entries, int turns) {
    std::vector<Trial> field;
    field.reserve(entries.size());
    for (const Entry* entry : entries) field.push_back(*entry->best);
    trials_->race(field, turns, hard_end_);
    for (std::size_t i = 0; i < field.size(); ++i) {
      update(*entries[i], field[i]);
      field[i] = *entries[i]->best;
    }
    return field;
  }

  std::vector<Trial> race_finalists() {
    monitor_->begin("timing");
    std::vector<Entry*> field = leaders(max_finalists, second_look_ratio);
    Entry* const favourite = &entries_.front();
    if (is_cpu_ && favourite->seconds() < 2 * best_seconds() && std::ranges::count(field, favourite) == 0)
      field.push_back(favourite);
    std::vector<Trial> finalists = race_plans(field, final_turns);
    // Of two that time alike, the one with fewer launches costs the host less.
    std::ranges::stable_sort(finalists, {}, [&](const Trial& trial) {
      const double doubt = is_cpu_ && trial.contender != favourite->contender ? cpu_plan_noise : 0;
      return trial.seconds * (1 + doubt + (2 * margin() * count_of(trial.plan().steps)));
    });
    monitor_->set_best(finalists[0].seconds);
    return finalists;
  }

  CandidatePool* pool_;
  Trials* trials_;
  Monitor* monitor_;
  bool is_cpu_;
  std::vector<Entry> entries_;

  // Times since the search began. Rounds are sized to end by the soft one, and nothing starts after the hard one.
  double soft_end_ = 0;
  double hard_end_ = 0;
  double tuning_seconds_ = 0;
  bool paced_by_budget_ = false;
  bool cut_short_ = false;
  int trials_run_ = 0;
  double trial_seconds_ = 0;
};

}  // namespace

Tuning tune(const Trial& first, std::span<const Contender> contenders, CandidatePool& pool, Trials& trials,
            Monitor& monitor, const Chip& chip) {
  return Tuner(pool, trials, monitor, chip).run(first, contenders);
}

}  // namespace fw
