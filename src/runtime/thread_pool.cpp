#include "runtime/thread_pool.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "support/deadline.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

constexpr i64 line_bytes = 64;
/// Long enough to bridge the gap between two calls from Python, short enough not to be felt by other programs.
constexpr double spin_seconds = 200e-6;

/// The calling thread's scratch memory, or null if there is not enough.
void* thread_scratch(i64 bytes) {
  thread_local std::unique_ptr<void, void (*)(void*)> memory(nullptr, std::free);
  thread_local i64 capacity = 0;
  if (!memory || bytes > capacity) {
    capacity = round_up(bytes + 1, line_bytes);
    memory.reset(std::aligned_alloc(line_bytes, capacity));
  }
  return memory.get();
}

struct Job {
  BlockFunction function;
  void* const* arguments;
  i64 blocks;
  i64 scratch_bytes;
  int threads;
  alignas(line_bytes) std::atomic<i64> next = 0;
};

/// Takes runs of blocks that shrink toward the end: long runs keep memory streaming, and short ones even out the
/// finish.
void work_on(void* address) {
  Job& job = *static_cast<Job*>(address);
  void* scratch = thread_scratch(job.scratch_bytes);
  if (scratch == nullptr) return;
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  const i64 parts = job.threads == 1 ? 1 : 4 * i64{job.threads};
  for (i64 first = job.next.load(); first < job.blocks;) {
    const i64 last = first + ceil_div(job.blocks - first, parts);
    if (!job.next.compare_exchange_weak(first, last)) continue;
    job.function(job.arguments, first, last, scratch);
    first = job.next.load();
  }
  std::fesetenv(&environment);
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins at first, since waking a thread takes longer than a small kernel.
unsigned await_change(const std::atomic<unsigned>& word, unsigned old, bool spin = true) {
  const Stopwatch watch;
  while (spin && word.load() == old && watch.seconds() < spin_seconds) relax();
  word.wait(old);
  return word.load();
}

/// Some schedulers wake a thread on its waker's core and leave it there, though other cores are idle.
void keep_off(int core, cpu_set_t allowed) {
  if (core < 0 || ::sched_getcpu() != core) return;
  CPU_CLR(core, &allowed);
  if (CPU_COUNT(&allowed) > 0) ::sched_setaffinity(0, sizeof allowed, &allowed);
}

/// Offers each job's seats to its helpers. The caller withdraws the seats that are still free when the blocks run out,
/// so it never waits for a helper to wake.
class Pool {
 public:
  void run(Job& job) {
    const std::scoped_lock lock(one_job_);
    const int seats = hire(static_cast<int>(std::min<i64>(job.threads, job.blocks)) - 1);
    job_ = &job;
    callers_core_ = ::sched_getcpu();
    finished_ = 0;
    seats_ = seats;
    free_seats_ = seats;
    ++generation_;
    generation_.notify_all();
    work_on(&job);
    const auto taken = static_cast<unsigned>(seats - free_seats_.exchange(0));
    for (unsigned done = finished_; done != taken;) done = await_change(finished_, done);
  }

 private:
  int hire(int wanted) {
    try {
      for (; helpers_ < wanted; ++helpers_) {
        std::thread(&Pool::help, this, helpers_, generation_.load()).detach();
      }
    } catch (const std::system_error&) {
      return helpers_;
    }
    return wanted;
  }

  bool take_seat() {
    for (int seats = free_seats_; seats > 0;) {
      if (free_seats_.compare_exchange_weak(seats, seats - 1)) return true;
    }
    return false;
  }

  [[noreturn]] void help(int number, unsigned seen) {
    cpu_set_t allowed{};
    ::sched_getaffinity(0, sizeof allowed, &allowed);
    while (true) {
      // Helpers beyond the number that was asked for keep off the cores.
      seen = await_change(generation_, seen, number < seats_);
      keep_off(callers_core_, allowed);
      if (number >= seats_ || !take_seat()) continue;
      work_on(job_);
      ++finished_;
      finished_.notify_all();
    }
  }

  std::mutex one_job_;
  int helpers_ = 0;
  Job* job_ = nullptr;
  alignas(line_bytes) std::atomic<unsigned> generation_ = 0;
  std::atomic<int> callers_core_ = -1;
  std::atomic<int> seats_ = 0;
  std::atomic<int> free_seats_ = 0;
  alignas(line_bytes) std::atomic<unsigned> finished_ = 0;
};

using OpenMpParallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

struct Threads {
  /// Never deleted: its helpers outlive the destructors of static objects.
  std::atomic<Pool*> pool = nullptr;
  std::atomic<OpenMpParallel> openmp = nullptr;
  std::atomic<bool> forked = false;
};

Threads& process_threads() {
  static Threads threads;
  return threads;
}

/// A child has none of its parent's threads, and GNU OpenMP would wait for them for ever.
void forget_threads() {
  process_threads().pool = nullptr;
  process_threads().openmp = nullptr;
  process_threads().forked = true;
}

[[maybe_unused]] const int fork_handler = ::pthread_atfork(nullptr, nullptr, forget_threads);

Pool& shared_pool() {
  Pool* pool = process_threads().pool;
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<Pool>();
  return process_threads().pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

}  // namespace

void run_blocks(BlockFunction function, void* const* arguments, i64 blocks, i64 scratch_bytes, int threads) {
  if (thread_scratch(scratch_bytes) == nullptr)
    throw BackendError(format("cpu: out of memory for {} bytes of scratch", scratch_bytes));
  threads = std::clamp(threads, 0, available_cores());
  Job job{function, arguments, blocks, scratch_bytes, threads == 0 ? available_cores() : threads};
  if (blocks == 1 || job.threads == 1) {
    work_on(&job);
  } else if (const OpenMpParallel parallel = process_threads().openmp) {
    // Not cut down to the blocks: a team that changes size ends threads and starts them again.
    parallel(work_on, &job, threads, 0);
  } else {
    shared_pool().run(job);
  }
}

void adopt_openmp() {
  Threads& threads = process_threads();
  if (threads.forked || threads.openmp != nullptr) return;
  void* entry = ::dlsym(RTLD_DEFAULT, "GOMP_parallel");
  if (entry == nullptr) {
    if (void* library = ::dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD)) entry = ::dlsym(library, "GOMP_parallel");
  }
  threads.openmp = reinterpret_cast<OpenMpParallel>(entry);
}

}  // namespace fw
