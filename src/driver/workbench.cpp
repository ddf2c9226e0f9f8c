#include "driver/workbench.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

#include "driver/loaded_plan.h"
#include "runtime/device_turn.h"

namespace fw {
namespace {

constexpr i64 piece_bytes = i64{32} << 20;

constexpr int samples = 3;
/// A run this long needs no repeat to rise above the noise.
constexpr double long_run_seconds = 0.05;
constexpr double min_sample_seconds = 300e-6;
constexpr int max_runs_per_sample = 128;
/// In a GPU run this long, neither its launch nor what the cache holds counts for much.
constexpr double lone_run_seconds = 1e-3;
/// One this long is not even tried on all the copies, which could take many times the budget.
constexpr double very_long_run_seconds = 0.5;

/// A GPU that is kept busy reaches its power limit, and its clock then swings by far more than candidates differ. So a
/// timing this long is followed by a rest.
constexpr double tiring_seconds = 3e-3;
constexpr double rest_share = 1.5;
constexpr double max_rest_seconds = 0.05;

constexpr int runs_per_repeat = 2;
constexpr int max_repeats = 100;
constexpr double repeat_seconds = 0.02;
constexpr i64 max_repeat_bytes = i64{32} << 20;

/// Inputs too small to fill the cache with this many copies are bound by latency anyway.
constexpr i64 max_copies = 128;
constexpr i64 min_gpu_copies = 4;
constexpr i64 max_host_copies_bytes = i64{768} << 20;
constexpr i64 max_gpu_copies_bytes = i64{1536} << 20;

i64 copies_needed(i64 bytes, const Device& device) {
  if (bytes == 0 || device.cache_bytes() == 0) return 1;
  const i64 wanted =
      std::clamp(ceil_div(3 * device.cache_bytes(), bytes), device.is_host() ? 1 : min_gpu_copies, max_copies);
  return std::clamp<i64>((device.is_host() ? max_host_copies_bytes : max_gpu_copies_bytes) / bytes, 1, wanted);
}

constexpr double long_patience_seconds = 10;
constexpr double short_patience_seconds = 2;
constexpr double least_grace_seconds = 0.25;

DeviceTurn turn_at(const Device& device, Monitor& monitor) {
  return {device.shared_name(), [&] { return monitor.poll(); }};
}

}  // namespace

Workbench::Workbench(const Program& program, CheckData data, Sandbox& sandbox, Monitor& monitor)
    : data_(std::move(data)), program_(program), sandbox_(&sandbox), device_(&sandbox.device()), monitor_(&monitor) {
  for (const Output& output : program.outputs) {
    if (output.in_place && program.home_of(output.in_place.target->id) == output.in_place.target->id)
      updated_.push_back(output.in_place.target->id);
  }
  with_tensors([] {});
}

void Workbench::with_tensors(const std::function<void()>& work) {
  sandbox_->persist([&] {
    if (generation_ != sandbox_->generation()) place_tensors();
    work();
  });
}

void Workbench::place_tensors() {
  generation_ = 0;
  memory_.clear();
  inputs_.clear();
  outputs_.clear();
  results_.clear();
  copies_.clear();
  temporaries_ = nullptr;
  temporaries_bytes_ = 0;
  last_run_ = {};

  const bool is_own_memory = device_->is_host() && !sandbox_->is_isolated();
  for (int id = 0; id < count_of(data_.inputs); ++id) {
    const HostTensor& input = data_.inputs[id];
    // Plans reach a version through its home. The reference keeps reading the data, so that is never written.
    const bool is_copied = program_.home_of(id) == id && (!is_own_memory || std::ranges::count(updated_, id) != 0);
    inputs_.push_back(is_copied ? allocate(input.bytes()) : input.data());
    if (is_copied) in_pieces(&Sandbox::upload, inputs_.back(), input.data(), input.bytes());
  }
  for (int number = 0; number < count_of(program_.outputs); ++number) {
    const InPlace& in_place = program_.outputs[number].in_place;
    const TensorType& type = program_.stored_type(number);
    outputs_.push_back(in_place.is_partial() ? nullptr : allocate(type.span_bytes()));
    results_.push_back(in_place ? inputs_[program_.home_of(in_place.target->id)] : outputs_.back());
    if (!is_own_memory && number == count_of(downloads_)) downloads_.emplace_back(type);
  }
  generation_ = sandbox_->generation();
}

Patience Workbench::patience_for(const Plan& plan, int runs, bool is_new) const {
  const double usual = runs * shortest_run_seconds_;
  Patience patience{std::max({long_patience_seconds, 1000 * plan.modelled_seconds, 20 * usual})};
  if (stage_ == Stage::LastChecks || !sandbox_->is_isolated()) return patience;
  patience.grace_seconds = least_grace_seconds + (4 * usual);
  if (stage_ == Stage::FirstResult) return patience;
  patience.stop_seconds = monitor_->options().max_search_seconds;
  if (is_new) patience.limit_seconds = std::max(short_patience_seconds, 20 * usual);
  return patience;
}

void Workbench::restore_inputs() {
  for (const int id : updated_)
    in_pieces(&Sandbox::upload, inputs_[id], data_.inputs[id].data(), data_.inputs[id].bytes());
}

void* Workbench::allocate(i64 bytes) { return memory_.emplace_back(sandbox_->allocate(bytes)).get(); }

void Workbench::in_pieces(Transfer transfer, void* to, void* from, i64 bytes) {
  for (i64 done = 0; done < bytes; done += piece_bytes) {
    (sandbox_->*transfer)(advanced(to, done), advanced(from, done), std::min(piece_bytes, bytes - done));
    monitor_->poll();
  }
}

void Workbench::make_copies() {
  Arena arena;
  const auto bytes_at = [&](int id) { return program_.home_of(id) == id ? data_.inputs[id].bytes() : 0; };
  for (int id = 0; id < count_of(inputs_); ++id) arena.add(bytes_at(id));
  copies_ = {inputs_};
  const i64 more = copies_needed(arena.bytes, *device_) - 1;
  if (more == 0) return;
  void* first = nullptr;
  try {
    first = allocate(more * arena.bytes);
  } catch (const DeviceLost&) {
    throw;
  } catch (const sandbox::Fault&) {
    throw;
  } catch (const BackendError&) {
    monitor_->log("no memory for copies of the inputs: timing with warm caches");
    return;
  }
  for (int id = 0; id < count_of(inputs_); ++id)
    in_pieces(&Sandbox::copy, advanced(first, arena.offsets[id]), inputs_[id], bytes_at(id));
  for (i64 made = 1; made < more; made *= 2) {
    in_pieces(&Sandbox::copy, advanced(first, made * arena.bytes), first, std::min(made, more - made) * arena.bytes);
  }
  for (i64 copy = 0; copy < more; ++copy) {
    std::vector<void*>& inputs = copies_.emplace_back();
    for (const i64 offset : arena.offsets) inputs.push_back(advanced(first, (copy * arena.bytes) + offset));
  }
}

std::vector<void*> Workbench::tensors_for(const Plan& plan, Functions functions, std::vector<void*> inputs) {
  Arena arena;
  for (const Temporary& temporary : plan.temporaries) arena.add(temporary.type.span_bytes());
  i64 scratch_bytes = 0;
  for (const Function* function : functions) scratch_bytes = std::max(scratch_bytes, function->scratch_bytes());
  if (scratch_bytes > 0) arena.add(scratch_bytes);
  if (arena.bytes > temporaries_bytes_) {
    temporaries_ = nullptr;
    temporaries_bytes_ = 0;
    temporaries_ = sandbox_->allocate(arena.bytes);
    temporaries_bytes_ = arena.bytes;
  }
  std::vector<void*> tensors = std::move(inputs);
  tensors.insert(tensors.end(), outputs_.begin(), outputs_.end());
  for (const i64 offset : arena.offsets) tensors.push_back(advanced(temporaries_.get(), offset));
  return tensors;
}

double Workbench::run_on_filled(const Plan& plan, Functions functions) {
  const DeviceTurn turn = turn_at(*device_, *monitor_);
  const std::vector<void*> tensors = tensors_for(plan, functions, inputs_);
  const std::vector<TensorType> types = plan.tensors();
  restore_inputs();
  for (int i = count_of(inputs_); i < count_of(types); ++i) {
    if (plan.home_of(i) == i) sandbox_->fill(tensors[i], filling_, types[i].span_bytes());
  }

  std::vector<Call> calls;
  append_calls(calls, plan, functions, tensors);
  return sandbox_->run(calls, patience_for(plan, 1, true));
}

void Workbench::run_and_download(const Plan& plan, Functions functions, i64 earlier_poison) {
  last_run_ = {};
  filling_ = earlier_poison == 0 ? poison_byte : 0;
  with_tensors([&] {
    const double seconds = run_on_filled(plan, functions);
    for (std::size_t i = 0; i < downloads_.size(); ++i)
      in_pieces(&Sandbox::download, downloads_[i].data(), results_[i], downloads_[i].bytes());
    last_run_ = {&plan, {functions.begin(), functions.end()}, seconds, earlier_poison};
  });
}

Workbench::Check Workbench::judge_last_run(Tolerance tolerance) {
  Check result{.seconds = last_run_.seconds};
  std::vector<const void*> written(results_.begin(), results_.end());
  if (!downloads_.empty()) written = const_addresses_of(downloads_);
  monitor_->run(1, [&](int /*job*/) {
    result.comparison = data_.reference.compare(written, tolerance, last_run_.earlier_poison);
  });
  return result;
}

Workbench::Check Workbench::check(const Plan& plan, Functions functions, Tolerance tolerance) {
  // A run on a CPU may take longer than the budget, so one that is still in the outputs is only judged again.
  if (!device_->is_host() || last_run_.plan != &plan || !std::ranges::equal(last_run_.functions, functions))
    run_and_download(plan, functions, 0);
  Check result = judge_last_run(tolerance);
  if (result.comparison.poison > 0 && last_run_.earlier_poison == 0) {
    run_and_download(plan, functions, result.comparison.poison);
    result = judge_last_run(tolerance);
  }
  if (result.comparison && (shortest_run_seconds_ == 0 || result.seconds < shortest_run_seconds_))
    shortest_run_seconds_ = result.seconds;
  // A kernel that is wrong may also have written to the inputs, for which others would be blamed.
  if (!result.comparison && tolerance == Tolerance::Tuning && sandbox_->is_isolated()) generation_ = 0;
  return result;
}

bool Workbench::repeats(const Plan& plan, Functions functions) {
  if (device_->is_host()) return true;
  bool result = false;
  with_tensors([&] {
    if (last_run_.plan == nullptr) run_on_filled(plan, functions);  // The gaps of outputs are compared too.
    result = gives_same_bits(plan, functions);
  });
  return result;
}

bool Workbench::gives_same_bits(const Plan& plan, Functions functions) {
  const DeviceTurn turn = turn_at(*device_, *monitor_);
  std::vector<Call> calls;
  const bool changes_inputs = updated_.size() > program_.checks.size();
  for (int run = 0; run < (changes_inputs ? 1 : runs_per_repeat); ++run)
    append_calls(calls, plan, functions, tensors_for(plan, functions, inputs_));
  const Stopwatch watch;
  std::vector<char> again;
  for (int repeat = 0; repeat < max_repeats && watch.seconds() < repeat_seconds; ++repeat) {
    restore_inputs();
    sandbox_->run(calls, patience_for(plan, runs_per_repeat, false));
    for (std::size_t i = 0; i < downloads_.size(); ++i) {
      // Any of several indices that are out of range may be the one that is reported.
      if (const InPlace& in_place = program_.outputs[i].in_place; in_place && program_.is_check(in_place.target->id))
        continue;
      again.resize(std::min(downloads_[i].bytes(), max_repeat_bytes));
      sandbox_->download(again.data(), results_[i], std::ssize(again));
      if (std::memcmp(again.data(), downloads_[i].data(), again.size()) != 0) return false;
    }
  }
  return true;
}

std::vector<Call> Workbench::next_runs(const Plan& plan, Functions functions, int runs) {
  std::vector<Call> calls;
  for (int run = 0; run < runs; ++run) {
    next_copy_ = (next_copy_ + 1) % count_of(copies_);
    const std::vector<void*> tensors = tensors_for(plan, functions, copies_[next_copy_]);
    append_calls(calls, plan, functions, tensors);
    // A counter that advanced from run to run would change the work, so whole updates go beside their inputs.
    for (int step = 0; step < count_of(plan.steps); ++step) {
      Call& call = calls[calls.size() - plan.steps.size() + step];
      for (const Store& store : plan.steps[step].nest.stores) {
        if (store.in_place && !store.in_place.is_partial())
          call.arguments[store.buffer] = tensors[plan.steps[step].arguments[store.buffer]];
      }
    }
  }
  return calls;
}

double Workbench::time(const Plan& plan, Functions functions) {
  double seconds = 0;
  with_tensors([&] { seconds = measure(plan, functions); });
  return seconds;
}

double Workbench::measure(const Plan& plan, Functions functions) {
  const DeviceTurn turn = turn_at(*device_, *monitor_);
  const auto rounds_of = [&](int runs, int rounds) {
    return sandbox_->time(next_runs(plan, functions, runs), rounds, patience_for(plan, runs * (rounds + 1), false));
  };
  if (last_run_.plan != nullptr) restore_inputs();
  last_run_ = {};
  if (copies_.empty()) make_copies();
  if (!device_->is_host() && shortest_run_seconds_ > very_long_run_seconds) return rounds_of(1, 1)[0];
  if (runs_per_sample_ == 0) {
    // A GPU replays one graph for every sample, so that graph must pass over all the copies.
    const int pass = device_->is_host() ? 1 : count_of(copies_);
    const double seconds = rounds_of(pass, 1)[0];
    runs_per_sample_ = pass * static_cast<int>(std::clamp(std::ceil(min_sample_seconds / seconds), 1.0,
                                                          std::max(1.0, std::floor(1.0 * max_runs_per_sample / pass))));
    if (seconds > pass * lone_run_seconds) runs_per_sample_ = 1;
  }
  if (!device_->is_host()) {
    const double sample = summary(rounds_of(runs_per_sample_, samples));
    if (const double busy = (samples + 1) * sample; busy > tiring_seconds)
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(rest_share * busy, max_rest_seconds)));
    return sample / runs_per_sample_;
  }
  std::vector<double> seconds;
  do {
    seconds.push_back(rounds_of(runs_per_sample_, 1)[0]);
  } while (!monitor_->poll() && count_of(seconds) < samples && seconds.back() < long_run_seconds);
  return summary(seconds) / runs_per_sample_;
}

double Workbench::summary(std::vector<double> seconds) const {
  std::ranges::sort(seconds);
  const std::size_t last = seconds.size() - 1;
  return device_->is_host() ? seconds[0] : (seconds[last / 2] + seconds[(last + 1) / 2]) / 2;
}

}  // namespace fw
