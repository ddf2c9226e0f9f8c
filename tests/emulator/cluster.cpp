#include "emulator/cluster.h"

#include <utility>

#include "support/error.h"

namespace fw::emulator {
namespace {

thread_local Cluster* active = nullptr;

constexpr u32 previous_kernel_agent = 0;

/// Passes control to a random ready thread, or to the host if there is none.
void yield_from(Context* suspended) {
  Cluster& state = cluster();
  if (state.ready.empty() || state.failure) {
    switch_context(suspended, state.host);
    return;
  }
  std::swap(state.ready[state.random.below(count_of(state.ready))], state.ready.back());
  state.current = state.ready.back();
  state.ready.pop_back();
  switch_context(suspended, state.current->context);
}

void finish(Thread& thread) {
  enter("the end of the kernel", 0);
  check(thread.accumulators.empty(), "products are still in flight; wait for them");
  check(thread.transfers.empty(), "asynchronous copies are still in flight; wait for them");
  thread.exited = true;
  thread.block->ending.release(thread.view);
  excuse(thread);
}

void thread_main() {
  Cluster& state = cluster();
  Thread& thread = *state.current;
  try {
    state.grid.module.enter(state.grid.parameter);
    finish(thread);
  } catch (...) {
    state.failure = std::current_exception();
  }
  yield_from(&thread.context);
}

void set_up_block(Cluster& state, Block& block, const SharedClock& nothing) {
  const Launch& launch = state.grid.launch;
  const int lanes = state.grid.options.lanes;
  block.running = launch.threads;
  block.shared.assign(launch.shared_bytes, 0xff);
  block.histories.resize(ceil_div(launch.shared_bytes, 16));
  block.warps.resize(ceil_div(launch.threads, lanes));
  const u32 warp_agents = std::exchange(state.agents, state.agents + (2 * count_of(block.warps)));
  for (int index = 0; index < launch.threads; ++index) {
    const int id = (block.rank * launch.threads) + index;
    const u32 warp = index / lanes;
    Thread& thread = state.threads[id];
    thread.block = &block;
    thread.warp = &block.warps[warp];
    thread.index = index;
    thread.id = static_cast<u16>(id);
    thread.context = make_context(id, thread_main);
    thread.view.learned = nothing;
    thread.view.own = {{{state.agents, 1},
                        {state.agents + 1, 0},
                        {warp_agents + (2 * warp), 0},
                        {warp_agents + (2 * warp) + 1, 0},
                        {previous_kernel_agent, launch.dependent ? 0U : 1U}}};
    state.agents += 2;
    if (thread.warp->running++ == 0) thread.warp->lanes = &thread;
    state.ready.push_back(&thread);
  }
}

[[noreturn]] void fail(const Cluster& state, const std::string& cause) {
  throw BackendError(format("emulator: kernel {}: {}", state.grid.name, cause));
}

[[noreturn]] void report_deadlock(const Cluster& state) {
  std::map<std::string, std::pair<const Thread*, int>> places;
  for (const Thread& thread : state.threads) {
    if (thread.exited) continue;
    ++places.try_emplace(format("{} on line {}", thread.doing, thread.line), &thread, 0).first->second.second;
  }
  std::string cause = "deadlock";
  for (const auto& [place, who] : places)
    cause += format("\n  {} wait in {}, such as {}", who.second, place, *who.first);
  for (const auto& [offset, barrier] : places.begin()->second.first->block->barriers) {
    if (barrier.waiting.empty()) continue;
    cause += format("\n  phase {} of the barrier at offset {} lacks {} arrivals and {} bytes", barrier.phase, offset,
                    barrier.missing_arrivals, barrier.expected_bytes - barrier.transferred_bytes);
  }
  fail(state, cause);
}

void check_ending(const Cluster& state, Block& block) {
  View known{std::make_shared<const Clock>(), {}};
  block.ending.close();
  block.ending.acquire(known);
  for (const auto& [id, use] : block.remote_uses) {
    if (known.follows(use.moment)) continue;
    fail(state, format("{}, in {} on line {}: block {} may already have ended", state.threads[id], use.instruction,
                       use.line, block.index));
  }
  for (const auto& [offset, barrier] : block.barriers) {
    if (barrier.transfers.empty()) continue;
    fail(state, format("block {} ends with a copy in flight on the barrier at offset {}", block.index, offset));
  }
  for (int warp = 0; warp < count_of(block.warps); ++warp) {
    if (block.warps[warp].products_issued == block.warps[warp / 4 * 4].products_issued) continue;
    fail(state, format("warps {} and {} of block {} form a group, but issued different products", warp / 4 * 4, warp,
                       block.index));
  }
}

void run_cluster(const Grid& grid, int first_block) {
  Cluster state{grid, Random(hash_of(grid.options.seed, first_block))};
  active = &state;
  state.agents = previous_kernel_agent + 1;
  state.running = grid.launch.cluster * grid.launch.threads;
  state.blocks.resize(grid.launch.cluster);
  state.threads.resize(state.running);
  const auto nothing = std::make_shared<const Clock>();
  for (int rank = 0; rank < grid.launch.cluster; ++rank) {
    state.blocks[rank].index = first_block + rank;
    state.blocks[rank].rank = rank;
    set_up_block(state, state.blocks[rank], nothing);
  }
  yield_from(&state.host);
  active = nullptr;
  if (state.failure) std::rethrow_exception(state.failure);
  if (state.running > 0) report_deadlock(state);
  for (Block& block : state.blocks) check_ending(state, block);
}

}  // namespace

void run_grid(const Grid& grid) {
  // Blocks have no order on the card, so odd seeds run them backwards.
  const int size = grid.launch.cluster;
  const int blocks = static_cast<int>(grid.launch.blocks);
  for (int at = 0; at < blocks; at += size) run_cluster(grid, grid.options.seed % 2 == 0 ? at : blocks - size - at);
}

Cluster& cluster() { return *active; }

Thread& enter(const char* instruction, int line) {
  Thread& thread = *active->current;
  thread.doing = instruction;
  thread.line = line;
  return thread;
}

void sleep_in(Gathering& gathering) {
  gathering.waiting.push_back(active->current);
  yield_from(&active->current->context);
}

void wake_all(Gathering& gathering) {
  active->ready.insert(active->ready.end(), gathering.waiting.begin(), gathering.waiting.end());
  gathering.waiting.clear();
}

std::string to_string(const Thread& thread) {
  return format("thread {} of block {}", thread.index, thread.block->index);
}

void fault_with(const std::string& cause) {
  const Thread& thread = *active->current;
  const std::string line = thread.line > 0 ? format(" on line {}", thread.line) : "";
  fail(*active, format("{}, in {}{}: {}", thread, thread.doing, line, cause));
}

}  // namespace fw::emulator
