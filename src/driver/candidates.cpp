#include "driver/candidates.h"

#include <algorithm>

#include "codegen/generate.h"
#include "driver/library_steps.h"
#include "driver/loaded_plan.h"
#include "driver/resume.h"
#include "support/error.h"
#include "support/sha256.h"
#include "support/split.h"
#include "tile/print.h"

namespace fw {
namespace {

constexpr int max_rejections = 100;
/// One timing may have been lucky, so a resumed search times this many of the best again.
constexpr int max_recalled = 3;

std::string extension_for(const std::string& backend) {
  const std::map<std::string, std::string> usual = {{"cpu", ".cpp"}, {"cuda", ".cu"}, {"triton", ".py"}};
  return usual.contains(backend) ? usual.at(backend) : "." + backend;
}

Candidate* find_by_text(const std::vector<Candidate*>& candidates, const std::string& text) {
  const auto found = std::ranges::find(candidates, text, &Candidate::schedule_text);
  return found == candidates.end() ? nullptr : *found;
}

}  // namespace

std::string Candidate::label() const { return format("{} #{} ({})", family->name, id, schedule_text); }

std::string Candidate::way() const { return (parent == nullptr ? "" : parent->way()) + schedule_text + "\n"; }

void record_rejection(fusewright::Report& report, const Monitor& monitor, std::string candidate, std::string reason) {
  monitor.log(format("rejected\t{}\t{}", candidate, reason));
  if (count_of(report.rejected) < max_rejections) report.rejected.push_back({std::move(candidate), std::move(reason)});
}

CandidatePool::CandidatePool(Sandbox& sandbox, const Chip& chip, Monitor& monitor, fusewright::Report& report,
                             std::optional<DiskCache> memory, std::string memory_key)
    : sandbox_(&sandbox),
      device_(&sandbox.device()),
      chip_(&chip),
      monitor_(&monitor),
      report_(&report),
      memory_(std::move(memory)),
      memory_key_(std::move(memory_key)) {}

Family& CandidatePool::family_of(const Nest& nest) {
  const auto [place, is_new] = families_.try_emplace(nest.fingerprint());
  if (is_new) place->second = {.nest = nest, .name = kernel_name(nest)};
  return place->second;
}

Candidate* CandidatePool::add(Family& family, RankedSchedule ranked, const Candidate* parent) {
  const auto [place, is_new] = family.members.try_emplace(to_string(ranked.schedule));
  if (is_new) {
    place->second = {.id = candidates_++,
                     .family = &family,
                     .schedule = std::move(ranked.schedule),
                     .schedule_text = place->first,
                     .modelled_seconds = ranked.modelled_seconds,
                     .parent = parent};
  }
  return &place->second;
}

void CandidatePool::rank(std::vector<Family*> families) {
  std::vector<Family*> fresh;
  for (Family* family : families) {
    if (!family->space && std::ranges::count(fresh, family) == 0) fresh.push_back(family);
  }
  const Charge charge(report_->search_seconds);
  std::vector<std::vector<RankedSchedule>> best(fresh.size());
  monitor_->run(count_of(fresh), [&](int i) {
    fresh[i]->space = schedule_space(fresh[i]->nest, *chip_);
    best[i] = fresh[i]->space->best(ranked_schedule_count);
  });
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    for (RankedSchedule& ranked : best[i]) fresh[i]->ranked.push_back(add(*fresh[i], std::move(ranked), nullptr));
    recall(*fresh[i]);
  }
}

std::vector<Candidate*> CandidatePool::neighbours_of(const Candidate& candidate) {
  std::vector<Candidate*> neighbours;
  for (RankedSchedule& ranked : candidate.family->space->neighbours(candidate.schedule)) {
    neighbours.push_back(add(*candidate.family, std::move(ranked), &candidate));
  }
  monitor_->poll();
  return neighbours;
}

const std::vector<Candidate*>& CandidatePool::library_calls(Family& family, const VendorLibrary& library) {
  if (family.calls) return *family.calls;
  std::vector<Candidate*>& calls = family.calls.emplace();
  const std::optional<LibraryProduct> product = library_product(family.nest, library);
  if (!product || family.ranked.empty()) return calls;
  try {
    for (const LibraryCall& call : library.calls_for(*product)) {
      const std::string text = format("{}: {}, algorithm {}", library.name(), *product, calls.size() + 1);
      const int arguments = count_of(family.nest.buffers) + (call.scratch_bytes > 0 ? 1 : 0);
      // Not in the initializer, whose members GCC 12 destroys twice if a later one throws.
      const std::shared_ptr<const Function> function = sandbox_->load({.library = call});
      calls.push_back(&(family.members[text] = {.id = candidates_++,
                                                .family = &family,
                                                .schedule = family.ranked[0]->schedule,
                                                .schedule_text = text,
                                                .modelled_seconds = family.ranked[0]->modelled_seconds,
                                                .source = {.name = family.name,
                                                           .body = format("// {} is {}\n", family.name, text),
                                                           .launch = {.arguments = arguments},
                                                           .contractions = {library.name()}},
                                                .library = call,
                                                .function = function}));
      ++report_->candidates;
    }
  } catch (const BackendError& error) {
    record_rejection(*report_, *monitor_, format("{} by {}", family.name, library.name()), error.what());
  }
  return calls;
}

std::string CandidatePool::memory_key_of(const Family& family) const { return memory_key_ + to_string(family.nest); }

void CandidatePool::remember(const Candidate& winner) const {
  if (memory_ && !winner.library) memory_->store(memory_key_of(*winner.family), winner.way());
}

Candidate* CandidatePool::follow(Family& family, const std::string& way) {
  Candidate* reached = nullptr;
  for (const std::string& text : split(way, "\n")) {
    reached = find_by_text(reached == nullptr ? family.ranked : neighbours_of(*reached), text);
    if (reached == nullptr) break;
  }
  return reached;
}

void CandidatePool::recall(Family& family) {
  std::vector<std::string> ways = earlier_ways(family, monitor_->options());
  if (const auto way = memory_ && ways.empty() ? memory_->find(memory_key_of(family)) : std::nullopt)
    ways.push_back(*way);
  std::vector<Candidate*> best;
  for (const std::string& way : ways) {
    Candidate* reached = follow(family, way);
    if (reached == nullptr || std::ranges::count(best, reached) > 0) continue;
    if (count_of(best) < max_recalled) {
      best.push_back(reached);
    } else {
      reached->fault = "it lost in the search that this one resumes";
    }
  }
  std::erase_if(family.ranked, [&](Candidate* candidate) { return std::ranges::count(best, candidate) > 0; });
  family.ranked.insert(family.ranked.begin(), best.begin(), best.end());
}

void CandidatePool::build(std::span<Candidate* const> candidates, double stop_seconds,
                          const std::vector<std::function<void()>>& errands) {
  std::vector<Candidate*> pending;
  for (Candidate* candidate : candidates) {
    if (candidate->is_pending() && std::ranges::count(pending, candidate) == 0) pending.push_back(candidate);
  }
  if (pending.empty() && errands.empty()) return;

  const Charge charge(report_->compile_seconds);
  const auto cancelled = [&] { return monitor_->interrupted() || monitor_->elapsed() > stop_seconds; };
  monitor_->run_stage("compiling", count_of(errands) + count_of(pending), [&](int job) {
    if (job < count_of(errands)) {
      errands[job]();
    } else if (!cancelled()) {
      compile(*pending[job - errands.size()], cancelled);
    }
  });
  for (Candidate* candidate : pending) {
    if (!candidate->binary.empty()) load(*candidate);
    if (!candidate->is_pending()) ++report_->candidates;
    if (!candidate->fault.empty()) record_rejection(*report_, *monitor_, candidate->label(), candidate->fault);
    monitor_->poll();
  }
}

void CandidatePool::compile(Candidate& candidate, const std::function<bool()>& cancelled) {
  const Stopwatch watch;
  const std::string stem = format("{}-{}", candidate.family->name, candidate.id);
  try {
    candidate.source = generate(candidate.family->nest, candidate.schedule, *chip_, candidate.family->name);
    monitor_->dump(stem + extension_for(device_->backend()), candidate.source.text());
    candidate.binary = compile_once(candidate.source, cancelled);
    if (device_->backend() == "cuda") monitor_->dump(stem + ".cubin", candidate.binary);
    const std::scoped_lock lock(mutex_);
    ++built_;
    build_seconds_ += watch.seconds();
  } catch (const BackendError& error) {
    if (cancelled()) return;
    candidate.fault = error.what();
    const std::scoped_lock lock(mutex_);
    if (compiler_failures_++ == 0) first_compiler_error_ = candidate.fault;
  } catch (const std::exception& error) {
    // A bug of the generator, too, costs only this candidate.
    candidate.fault = format("not generated: {}", error.what());
  }
}

std::string CandidatePool::compile_once(const KernelSource& source, const std::function<bool()>& cancelled) {
  const std::string digest = sha256(source.text());
  std::packaged_task<std::string()> task([&] { return device_->compile_unless(source, cancelled); });
  std::unique_lock lock(mutex_);
  const auto [place, is_new] = binaries_.try_emplace(digest, task.get_future());
  const std::shared_future<std::string> binary = place->second;
  lock.unlock();
  if (is_new) task();
  if (is_new && cancelled()) {
    lock.lock();
    binaries_.erase(digest);  // It may have been given up, and be wanted again.
    lock.unlock();
  }
  return binary.get();
}

void CandidatePool::load(Candidate& candidate) {
  try {
    candidate.function =
        sandbox_->load({{.name = candidate.source.name, .launch = candidate.source.launch}, candidate.binary});
  } catch (const DeviceLost&) {
    throw;
  } catch (const Error& error) {
    candidate.fault = error.what();
  }
}

}  // namespace fw
