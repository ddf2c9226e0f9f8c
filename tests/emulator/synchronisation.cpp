// Shuffles, and the barriers of warps, blocks and clusters. As on the card, a thread that has ended holds up no
// barrier.

#include <cstring>

#include "emulator/cluster.h"

namespace fw::emulator {
namespace {

constexpr const char* warp_barrier = "sync_warp";

int lane_count() { return cluster().grid.options.lanes; }

void open_barrier(Gathering& gathering) {
  gathering.channel.close();
  wake_all(gathering);
}

void pass_barrier(Thread& thread, Gathering& gathering, int threads) {
  gathering.channel.release(thread.view);
  if (count_of(gathering.waiting) + 1 == threads) {
    open_barrier(gathering);
  } else {
    sleep_in(gathering);
  }
  gathering.channel.acquire(thread.view);
}

void check_converged(const Thread& thread, const Thread& other, bool same_line) {
  check(thread.doing == other.doing && (!same_line || thread.line == other.line),
        "the warp has diverged: {} is in {} on line {}", other, other.doing, other.line);
}

/// `bar.sync` counts whole warps, so their lanes must reach the same one.
void pass_block_barrier(Thread& thread, Gathering& gathering, int threads) {
  const auto mate = std::find_if(gathering.waiting.rbegin(), gathering.waiting.rend(),
                                 [&](const Thread* other) { return other->warp == thread.warp; });
  if (mate != gathering.waiting.rend()) check_converged(thread, **mate, true);
  pass_barrier(thread, gathering, threads);
}

void sync_warp(int line) {
  Thread& thread = enter(warp_barrier, line);
  if (!thread.warp->waiting.empty()) check_converged(thread, *thread.warp->waiting.front(), false);
  pass_barrier(thread, *thread.warp, thread.warp->running);
}

void sync_block(int line) {
  Thread& thread = enter("sync_block", line);
  pass_block_barrier(thread, thread.block->all_threads, thread.block->running);
}

void sync_threads(int line, int threads) {
  Thread& thread = enter("sync_threads", line);
  check(threads % lane_count() == 0, "{} threads are not whole warps", threads);
  check(thread.index < threads, "the barrier is for the first {} threads only", threads);
  pass_block_barrier(thread, thread.block->first_threads, threads);
}

void sync_group(int line) {
  constexpr int threads = 128;
  Thread& thread = enter("sync_group", line);
  pass_block_barrier(thread, thread.block->groups[thread.index / threads], threads);
}

struct Shuffle {
  void* value = nullptr;
  int lanes = 0;
  u64 offered = 0;
};

void shuffle_xor(int line, void* value, int bytes, int lanes) {
  Thread& thread = enter("shuffle_xor", line);
  check(lanes >= 0 && lanes < lane_count(), "the mask {} leaves a warp of {} lanes", lanes, lane_count());
  Shuffle mine{value, lanes};
  std::memcpy(&mine.offered, value, bytes);
  if (!gather_warp(thread, &mine)) return;
  const auto of = [&](int lane) { return static_cast<const Shuffle*>(thread.warp->lanes[lane].operands); };
  for (int lane = 0; lane < lane_count(); ++lane) {
    std::memcpy(of(lane)->value, &of(lane ^ of(lane)->lanes)->offered, bytes);
  }
}

void open_cluster_barrier_if_full() {
  Cluster& state = cluster();
  if (state.barrier_arrivals == 0 || state.barrier_arrivals < state.running) return;
  state.barrier_arrivals = 0;
  ++state.barrier_phase;
  open_barrier(state.barrier);
}

void cluster_arrive(int line) {
  Thread& thread = enter("cluster_arrive", line);
  check(thread.cluster_arrivals++ == thread.cluster_waits, "it arrives twice with no cluster_wait in between");
  cluster().barrier.channel.release(thread.view);
  ++cluster().barrier_arrivals;
  open_cluster_barrier_if_full();
}

void cluster_wait(int line) {
  Thread& thread = enter("cluster_wait", line);
  check(thread.cluster_arrivals == thread.cluster_waits + 1, "it waits without having arrived");
  if (cluster().barrier_phase < thread.cluster_arrivals) sleep_in(cluster().barrier);
  ++thread.cluster_waits;
  cluster().barrier.channel.acquire(thread.view);
}

}  // namespace

bool gather_warp(Thread& thread, void* operands) {
  Warp& warp = *thread.warp;
  check(warp.running == lane_count(), "it needs a whole warp, and only {} lanes are running", warp.running);
  if (!warp.waiting.empty()) check_converged(thread, *warp.waiting.front(), true);
  thread.operands = operands;
  const bool last = count_of(warp.waiting) + 1 == warp.running;
  if (last) {
    wake_all(warp);
  } else {
    sleep_in(warp);
  }
  return last;
}

void excuse(Thread& thread) {
  Warp& warp = *thread.warp;
  --warp.running;
  if (!warp.waiting.empty()) {
    const Thread& other = *warp.waiting.front();
    check(other.doing == warp_barrier, "the warp has diverged: {} is in {} on line {}", other, other.doing, other.line);
    if (count_of(warp.waiting) == warp.running) open_barrier(warp);
  }
  Block& block = *thread.block;
  if (--block.running > 0 && count_of(block.all_threads.waiting) == block.running) open_barrier(block.all_threads);
  Cluster& state = cluster();
  --state.running;
  if (thread.cluster_arrivals > state.barrier_phase) --state.barrier_arrivals;
  open_cluster_barrier_if_full();
}

void install_synchronisation(Hooks& hooks) {
  hooks.thread_index = [] { return cluster().current->index; };
  hooks.block_index = [] { return cluster().current->block->index; };
  hooks.shuffle_xor = shuffle_xor;
  hooks.sync_warp = sync_warp;
  hooks.sync_block = sync_block;
  hooks.sync_threads = sync_threads;
  hooks.sync_group = sync_group;
  hooks.cluster_arrive = cluster_arrive;
  hooks.cluster_wait = cluster_wait;
}

}  // namespace fw::emulator
