#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/split.h"

namespace fw {
namespace {

/// The numbers in a control group's file. A word that is no number, such as "max", counts as 0.
std::vector<i64> numbers_in(const Path& path) {
  std::vector<i64> numbers;
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return numbers;
  try {
    for (const std::string& word : split(read_file(path), " \n"))
      numbers.push_back(std::strtoll(word.c_str(), nullptr, 10));
  } catch (const ValueError&) {
    numbers.clear();
  }
  return numbers;
}

/// 0 if there is no quota.
i64 cores_of_quota() {
  std::vector<i64> quota = numbers_in("/sys/fs/cgroup/cpu.max");
  if (quota.empty()) {
    quota = numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    for (const i64 period : numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us")) quota.push_back(period);
  }
  return quota.size() == 2 && quota[0] > 0 && quota[1] > 0 ? ceil_div(quota[0], quota[1]) : 0;
}

int count_cores() {
  cpu_set_t allowed;
  i64 cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                    : i64{std::thread::hardware_concurrency()};
  if (const i64 quota = cores_of_quota(); quota > 0) cores = std::min(cores, quota);
  return static_cast<int>(std::max<i64>(cores, 1));
}

class Batch {
 public:
  explicit Batch(int count) : count_(count) {}

  void work(const std::function<void(int)>& job) {
    std::unique_lock lock(mutex_);
    while (started_ < count_ && !failure_) {
      call(lock, job, started_++);
      ++finished_;
    }
    changed_.notify_all();
  }

  void watch(const std::function<void(int)>& poll) {
    std::unique_lock lock(mutex_);
    const auto ended = [&] { return finished_ == count_ || failure_; };
    while (!changed_.wait_for(lock, std::chrono::milliseconds(20), ended)) {
      if (poll) call(lock, poll, finished_);
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void call(std::unique_lock<std::mutex>& lock, const std::function<void(int)>& function, int argument) {
    std::exception_ptr failure;
    lock.unlock();
    try {
      function(argument);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int count_;
  int started_ = 0;
  int finished_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

int available_cores() {
  static const int cores = count_cores();
  return cores;
}

void parallel_for(int count, int workers, const std::function<void(int)>& job, const std::function<void(int)>& poll) {
  Batch batch(count);
  std::vector<std::thread> threads;
  try {
    while (count_of(threads) < std::min(count, std::max(workers, 1))) threads.emplace_back([&] { batch.work(job); });
  } catch (const std::system_error&) {
    if (threads.empty()) batch.work(job);
  }
  batch.watch(poll);
  for (std::thread& thread : threads) thread.join();
  batch.rethrow();
}

}  // namespace fw
