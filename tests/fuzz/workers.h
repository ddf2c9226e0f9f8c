#pragma once

#include <functional>
#include <string>

#include "support/numbers.h"

namespace fw::fuzz {

/// Hands a message to the collector.
using Send = std::function<void(const std::string&)>;

struct Jobs {
  i64 count = 0;
  /// Runs one job. False says that its process is spoiled and must be replaced.
  std::function<bool(i64 job, const Send& send)> run;
  /// These two are called in the caller's process.
  std::function<void(i64 job, const std::string& message)> collect;
  std::function<void(i64 job, const std::string& cause)> lost;
  /// Once it returns true, no further job starts.
  std::function<bool()> enough;
};

/// Runs the jobs in forked processes, so that a crash costs one job, and so does silence for `timeout_seconds`.
/// The caller must have started no thread and opened no device. With no workers, all runs in this process, unguarded.
void run_jobs(const Jobs& jobs, int workers, double timeout_seconds);

}  // namespace fw::fuzz
