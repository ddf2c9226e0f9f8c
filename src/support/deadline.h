#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <utility>

namespace fw {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// When long work must stop: after a time, or when the user interrupts. Ask it on the thread that made it.
class Deadline {
 public:
  explicit Deadline(double seconds = std::numeric_limits<double>::infinity(), std::function<bool()> interrupted = {})
      : seconds_(seconds), interrupted_(std::move(interrupted)) {}

  [[nodiscard]] double seconds_left() const { return seconds_ - watch_.seconds(); }
  [[nodiscard]] bool interrupted() const { return interrupted_ && interrupted_(); }
  [[nodiscard]] bool passed() const { return seconds_left() <= 0 || interrupted(); }
  /// A deadline at most `seconds` from now, for one stage of the work.
  [[nodiscard]] Deadline within(double seconds) const {
    return Deadline(seconds < seconds_left() ? seconds : seconds_left(), interrupted_);
  }

 private:
  Stopwatch watch_;
  double seconds_;
  std::function<bool()> interrupted_;
};

}  // namespace fw
