#pragma once

#include <functional>

namespace fw {

/// The cores that this process may use, given its affinity and its container's quota.
int available_cores();

/// Runs `job(0)` to `job(count - 1)` on up to `workers` new threads, starting them in order, and waits for them.
/// Meanwhile the calling thread calls `poll`, with the number of finished jobs, every 20 ms.
/// After an exception from either, no further job starts, and it is rethrown once the running ones have ended.
void parallel_for(int count, int workers, const std::function<void(int)>& job,
                  const std::function<void(int)>& poll = {});

}  // namespace fw
