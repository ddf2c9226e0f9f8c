#include "driver/library_rival.h"

#include <algorithm>

#include "support/format.h"

namespace fw {
namespace {

constexpr int race_turns = 3;
/// Of two that time alike the generated one is better: it costs the host less, and needs no library when it is loaded.
constexpr double gpu_margin = 0.005;
constexpr double cpu_margin = 0.02;

}  // namespace

LibraryRival::LibraryRival(CandidatePool& pool, Trials& trials, Monitor& monitor, const VendorLibrary& library,
                           bool on_host)
    : pool_(&pool), trials_(&trials), monitor_(&monitor), library_(&library), on_host_(on_host) {}

bool LibraryRival::must_stop() {
  return monitor_->poll() || monitor_->elapsed() > monitor_->options().max_search_seconds;
}

std::optional<double> LibraryRival::measure(Trial trial) {
  if (must_stop() || !trials_->check(trial, Tolerance::Tuning).comparison) return std::nullopt;
  try {
    trial.seconds = trials_->time(trial, "library");
  } catch (const DeviceLost&) {
    throw;
  } catch (const fusewright::BackendError& error) {
    monitor_->log(format("not timed\t{}\t{}", trial.label(), error.what()));
    return std::nullopt;
  }
  if (trial.seconds < (best_ ? best_->seconds : never)) best_ = trial;
  return trial.seconds;
}

void LibraryRival::vary(Trial trial) {
  for (std::size_t family = 0; family < trial.choice.size(); ++family) {
    for (Candidate* call : pool_->library_calls(*trial.contender->families[family], *library_)) {
      if (call == trial.choice[family]) continue;
      Trial varied = trial;
      varied.choice[family] = call;
      varied.seconds = measure(varied).value_or(never);
      if (varied.seconds < trial.seconds) trial = varied;
    }
  }
}

void LibraryRival::enter(std::span<const Contender> contenders) {
  for (const Contender& contender : contenders) {
    if (!contender.listed->is_for_library || must_stop()) continue;
    pool_->rank(contender.families);
    Trial trial{.contender = &contender};
    for (Family* family : contender.families) {
      const std::vector<Candidate*>& calls = pool_->library_calls(*family, *library_);
      if (!family->ranked.empty()) trial.choice.push_back(calls.empty() ? family->ranked[0] : calls[0]);
    }
    if (trial.choice.size() < contender.families.size() || !trial.calls_library()) continue;
    pool_->build(trial.choice, monitor_->options().max_search_seconds);
    if (!std::ranges::all_of(trial.choice, [](const Candidate* each) { return each->function != nullptr; })) continue;
    monitor_->begin("timing");
    trial.seconds = measure(trial).value_or(never);
    vary(trial);
  }
}

void LibraryRival::challenge(std::vector<Trial>& finalists) {
  Trial& generated = finalists[0];
  if (generated.choice.size() > 1 || !generated.contender->listed->is_for_library) vary(generated);
  if (!best_) return;
  if (generated.seconds == 0) generated.seconds = trials_->time(generated, "first");
  std::vector field = {generated, *best_};
  trials_->race(field, race_turns, monitor_->options().max_search_seconds);
  if (on_host_) {
    // A library's threads go on spinning after its call, and slow whatever is timed next.
    field[0].seconds = std::min(field[0].seconds, generated.seconds);
    field[1].seconds = std::min(field[1].seconds, best_->seconds);
  }
  if (field[1].seconds > (1 - (on_host_ ? cpu_margin : gpu_margin)) * field[0].seconds) return;
  monitor_->set_best(field[1].seconds);
  finalists.insert(finalists.begin(), field[1]);
}

}  // namespace fw
