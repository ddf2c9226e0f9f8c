#include "driver/ranking.h"

#include <algorithm>

#include "driver/trials.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int finalists = 3;
constexpr int final_turns = 5;
/// What was built in time is still timed for so long.
constexpr double timing_grace_seconds = 0.5;

class Sweep {
 public:
  Sweep(const Contender& contender, CandidatePool& pool, Trials& trials, Monitor& monitor)
      : contender_(contender), pool_(pool), trials_(trials), monitor_(monitor) {}

  [[nodiscard]] int tried() const { return count_of(tried_); }
  /// The fastest first.
  [[nodiscard]] const std::vector<Trial>& timed() const { return timed_; }

  /// Builds, checks and times up to `count` of the candidates that have not been tried. Returns whether there were any.
  bool add(const std::vector<Candidate*>& candidates, int count, double stop_seconds) {
    std::vector<Candidate*> batch;
    for (Candidate* candidate : candidates) {
      if (count_of(batch) < count && tried_.insert(candidate).second) batch.push_back(candidate);
    }
    pool_.build(batch, stop_seconds);
    for (Candidate* candidate : batch) {
      if (monitor_.poll() || monitor_.elapsed() > stop_seconds + timing_grace_seconds) break;
      Trial trial{&contender_, {candidate}};
      if (!candidate->function || !trials_.check(trial, Tolerance::Tuning).comparison) continue;
      trial.seconds = trials_.time(trial, "sweep", candidate);
      timed_.push_back(trial);
    }
    std::ranges::stable_sort(timed_, {}, &Trial::seconds);
    return !batch.empty();
  }

 private:
  const Contender& contender_;
  CandidatePool& pool_;
  Trials& trials_;
  Monitor& monitor_;
  std::set<const Candidate*> tried_;
  std::vector<Trial> timed_;
};

/// The ends of random walks from the model's list. The model only keeps them from the hopeless schedules.
std::vector<Candidate*> random_candidates(Family& family, CandidatePool& pool, int count, u64 seed) {
  Random random(seed);
  const double limit = 3 * family.ranked.front()->modelled_seconds;
  std::vector<Candidate*> found;
  for (int walk = 0; walk < 4 * count && count_of(found) < count; ++walk) {
    Candidate* at = random.pick(family.ranked);
    for (int step = 0; step < 4; ++step) {
      std::vector<Candidate*> next = pool.neighbours_of(*at);
      std::erase_if(next, [&](const Candidate* each) { return each->modelled_seconds > limit; });
      if (!next.empty()) at = random.pick(next);
    }
    if (std::ranges::count(found, at) + std::ranges::count(family.ranked, at) == 0) found.push_back(at);
  }
  return found;
}

}  // namespace

RankingResult measure_ranking(const Program& program, const Backend& backend, const fusewright::Options& options,
                              int first, int width) {
  require(first >= 1 && width >= first, "ranking: a sweep of {} schedules cannot hold the first {}", width, first);
  Monitor monitor(options, "ranking");
  fusewright::Report report;
  Sandbox sandbox(*backend.device, monitor);
  CandidatePool pool(sandbox, backend.chip, monitor, report, std::nullopt, "");
  const Shortlist shortlist = make_shortlist(program, backend.chip, monitor);
  const std::vector<Contender> contenders = contenders_of(shortlist, pool);
  const auto contender =
      std::ranges::find(contenders, 1, [](const Contender& each) { return count_of(each.family_of_step); });
  require(contender != contenders.end(), "ranking: the program does not run as one kernel");
  Family& family = *contender->families.front();
  pool.rank({&family});

  Workbench bench(program, make_check_data(program, {.seconds = 0.1, .seed = options.seed}), sandbox, monitor);
  Trials trials(pool, bench, monitor, report);
  Sweep sweep(*contender, pool, trials, monitor);
  sweep.add(family.ranked, first, never);
  monitor.stop_if_interrupted();
  if (sweep.timed().empty()) {
    throw BackendError("ranking: none of the model's first schedules ran: " +
                       (report.rejected.empty() ? "there are none" : report.rejected.front().reason));
  }
  std::vector<Trial> field = sweep.timed();
  field.resize(std::min(count_of(field), finalists));
  const int from_first = count_of(field);

  const double stop = options.max_search_seconds;
  std::vector<Candidate*> wide = family.ranked;
  for (Candidate* candidate : random_candidates(family, pool, width / 6, options.seed)) wide.push_back(candidate);
  sweep.add(wide, (width / 2) - sweep.tried(), stop);
  while (sweep.tried() < width && monitor.elapsed() < stop && !monitor.interrupted()) {
    std::vector<Candidate*> near;
    for (int i = 0; i < std::min(count_of(sweep.timed()), 2 * finalists); ++i) {
      for (Candidate* candidate : pool.neighbours_of(*sweep.timed()[i].choice[0])) near.push_back(candidate);
    }
    if (!sweep.add(near, std::min(std::max(search_workers(), 8), width - sweep.tried()), stop)) break;
  }

  // The least of many noisy times is too small, so the leaders of both sides are timed afresh, in turns.
  for (int i = 0; i < std::min(count_of(sweep.timed()), finalists); ++i) {
    const Trial& leader = sweep.timed()[i];
    if (std::ranges::find(field, leader.choice, &Trial::choice) == field.end()) field.push_back(leader);
  }

  trials.race(field, final_turns, never);
  monitor.stop_if_interrupted();
  const Trial ours = std::ranges::min(std::span(field).first(from_first), {}, &Trial::seconds);
  const Trial best = std::ranges::min(field, {}, &Trial::seconds);
  return {count_of(sweep.timed()), ours.seconds, best.seconds, ours.choice[0]->schedule_text,
          best.choice[0]->schedule_text};
}

}  // namespace fw
