#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "driver/candidates.h"
#include "driver/shortlist.h"
#include "driver/workbench.h"

namespace fw {

/// A plan of the shortlist, with the families of its nests.
struct Contender {
  int id = 0;
  const ListedPlan* listed = nullptr;
  /// Steps that have the same nest share a family, and so a schedule.
  std::vector<Family*> families;
  std::vector<int> family_of_step;
};

std::vector<Contender> contenders_of(const Shortlist& shortlist, CandidatePool& pool);

/// A whole program that can run: a plan, and a built candidate for each of its families.
struct Trial {
  const Contender* contender = nullptr;
  std::vector<Candidate*> choice;
  /// 0 until it is timed.
  double seconds = 0;

  [[nodiscard]] const Plan& plan() const { return contender->listed->plan; }
  [[nodiscard]] const Candidate& at_step(int step) const { return *choice[contender->family_of_step[step]]; }
  [[nodiscard]] std::string label() const;
  [[nodiscard]] bool calls_library() const;
};

/// Checks and times trials, and keeps those that passed. One that hangs or faults is reported, and never runs again.
class Trials {
 public:
  Trials(CandidatePool& pool, Workbench& bench, Monitor& monitor, fusewright::Report& report);

  /// Builds and checks the contender's likeliest trials that have not been tried, until one passes. Gives up after a
  /// few, or when the search is interrupted or has run for `stop_seconds`.
  std::optional<Trial> find_correct(const Contender& contender, double stop_seconds);

  /// A launch that fails is a check that fails. The reason goes into the report.
  Workbench::Check check(const Trial& trial, Tolerance tolerance);
  /// Whether the trial that was checked last gives the same bits again and again. If not, the report says so.
  bool repeats(const Trial& trial);
  /// For a trial that has passed its check. The log shows the candidate under test, if there is one.
  /// Infinite if it hung, faulted or was abandoned.
  double time(const Trial& trial, std::string_view stage, const Candidate* subject = nullptr);
  /// Times trials in turns, so that drift and noise fall on all alike, and sets their seconds.
  /// Stops when the search has run for `stop_seconds`; only whole turns count. One that hangs or faults gets infinity.
  void race(std::vector<Trial>& field, int turns, double stop_seconds);

  /// What the latest check cost, copying and comparing included.
  [[nodiscard]] double check_seconds() const { return check_seconds_; }

  void keep(const Trial& trial) { passed_.push_back(trial); }
  [[nodiscard]] const std::vector<Trial>& passed() const { return passed_; }

 private:
  std::optional<Trial> build_attempt(const Contender& contender, int attempt, double stop_seconds);

  /// Calls `work`, which runs the trial. Returns why that did not come to its end, or nothing.
  std::string survive(const Trial& trial, const std::function<void()>& work);
  void condemn(const Trial& trial, const std::string& reason);
  [[nodiscard]] bool is_condemned(const Trial& trial) const;

  CandidatePool* pool_;
  Workbench* bench_;
  Monitor* monitor_;
  fusewright::Report* report_;
  /// The number that `find_correct` has made, by contender.
  std::map<int, int> attempts_;
  std::set<std::string> attempted_;
  std::set<std::string> condemned_;
  /// Those that were part of a check that passed.
  std::set<const Candidate*> proven_;
  std::vector<Trial> passed_;
  double check_seconds_ = 0;
};

}  // namespace fw
