#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "fusewright/kernel.h"
#include "support/deadline.h"
#include "support/files.h"

namespace fw {

/// The threads that a search keeps busy. More compilers at once would take too much memory.
int search_workers();

/// A search's link to its caller: the clock, the callbacks, and the files of FUSEWRIGHT_DEBUG.
/// Callbacks run only on the searching thread, so long work goes to other threads while that one polls.
class Monitor {
 public:
  /// `label` names this search's folder of debug files.
  Monitor(fusewright::Options options, const std::string& label);

  // For any thread.

  [[nodiscard]] const fusewright::Options& options() const { return options_; }
  [[nodiscard]] double elapsed() const { return watch_.seconds(); }
  /// Whether the caller had asked to stop at the last poll.
  [[nodiscard]] bool interrupted() const { return interrupted_; }
  [[nodiscard]] Deadline deadline(double seconds_from_now) const;
  [[nodiscard]] bool is_debugging() const { return !debug_folder_.empty(); }
  /// Writes a debug file, if they are wanted.
  void dump(const std::string& name, std::string_view contents) const;

  // For the searching thread.

  /// Asks the caller whether to stop, and now and then tells of the progress. Returns `interrupted()`.
  bool poll();
  /// Polls, and throws Interrupted if the caller wants to stop. For work that comes before any kernel is ready.
  void stop_if_interrupted();
  void begin(const std::string& stage, int total = 0);
  void advance() { ++progress_.done; }
  void set_best(double seconds) { progress_.best_seconds = seconds; }
  /// Runs jobs on the workers and polls until they have ended.
  void run(int count, const std::function<void(int)>& job);
  /// The same, as a stage whose progress is the number of jobs that have ended.
  void run_stage(const std::string& stage, int count, const std::function<void(int)>& job);
  /// Adds a line to the debug log at once, so that it is there after a crash.
  void log(const std::string& line) const;

 private:
  fusewright::Options options_;
  Stopwatch watch_;
  Path debug_folder_;
  std::atomic<bool> interrupted_ = false;
  fusewright::Progress progress_;
  double next_progress_seconds_ = 0;
};

/// Adds the time that it lives to a total.
class Charge {
 public:
  explicit Charge(double& total_seconds) : total_seconds_(&total_seconds) {}
  ~Charge() { *total_seconds_ += watch_.seconds(); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

 private:
  double* total_seconds_;
  Stopwatch watch_;
};

}  // namespace fw
