// Loads and stores, with their bounds, alignment and races.

#include <cstring>

#include "emulator/cluster.h"

namespace fw::emulator {
namespace {

const char* wrapper_of(Instruction instruction) {
  constexpr const char* names[] = {"load_shared", "store_shared",  "send_remote",    "copy_async",
                                   "copy_box",    "load_matrices", "group_multiply", "init_barrier"};
  return names[static_cast<int>(instruction)];
}

std::string describe(const Access& access) {
  return format("{} on line {} by {}", wrapper_of(access.instruction), u32{access.line},
                cluster().threads[access.thread]);
}

bool uses_async_proxy(Instruction instruction) {
  return instruction == Instruction::BoxCopy || instruction == Instruction::Product;
}

u16 mask_of(u32 offset, int bytes) { return static_cast<u16>(((1U << static_cast<u32>(bytes)) - 1) << (offset % 16)); }

void check_order(const Thread& thread, u32 offset, const Access& earlier) {
  if (thread.view.follows(earlier.moment)) return;
  fault_with(format("race at offset {} of shared memory with {}, which is in flight or not synchronised with this",
                    offset, describe(earlier)));
}

/// The copy engine and the matrix units are ordered after a thread's read or write only if that thread has passed a
/// proxy fence since.
void check_fence(const Thread& thread, u32 offset, const Access& earlier) {
  if (uses_async_proxy(earlier.instruction)) return;
  const Thread& other = cluster().threads[earlier.thread];
  const u32 known = thread.view.time_of(other.view.own[View::Self].agent);
  const auto fence = std::find_if(other.fences.rbegin(), other.fences.rend(),
                                  [&](const ProxyFence& candidate) { return candidate.time <= known; });
  if (fence != other.fences.rend()) {
    u32 covered = fence->time - 1;
    if (earlier.instruction == Instruction::AsyncCopy) covered = fence->finished_copies;
    if (earlier.instruction == Instruction::MatrixLoad) covered = fence->matrix_loads;
    if (covered >= earlier.moment.time) return;
  }
  fault_with(
      format("offset {} of shared memory was last used by {}, with no fence_async_proxy of that thread in between",
             offset, describe(earlier)));
}

void check_pack(int bytes) { check(bytes <= 16, "a pack has {} bytes, and at most 16 are allowed", bytes); }

void load_global(int line, void* to, const void* from, int bytes) {
  const Thread& thread = enter("load_global", line);
  check_pack(bytes);
  check_global(thread, from, bytes, bytes);
  std::memcpy(to, from, bytes);
}

void store_global(int line, void* to, const void* from, int bytes) {
  const Thread& thread = enter("store_global", line);
  check_pack(bytes);
  check_global(thread, to, bytes, bytes);
  std::memcpy(to, from, bytes);
}

void load_shared(int line, void* to, u32 from, int bytes) {
  const Thread& thread = enter("load_shared", line);
  check_pack(bytes);
  const u32 offset = shared_offset(*thread.block, from, bytes, bytes);
  note_read(thread, offset, bytes, Instruction::Load, thread.view.own[View::Self]);
  std::memcpy(to, &thread.block->shared[offset], bytes);
}

void store_shared(int line, u32 to, const void* from, int bytes) {
  const Thread& thread = enter("store_shared", line);
  check_pack(bytes);
  const u32 offset = shared_offset(*thread.block, to, bytes, bytes);
  note_write(thread, *thread.block, offset, bytes, Instruction::Store, thread.view.own[View::Self], from);
  std::memcpy(&thread.block->shared[offset], from, bytes);
}

void fence_async_proxy(int line) {
  Thread& thread = enter("fence_async_proxy", line);
  thread.fences.push_back({++thread.view.own[View::Self].time, thread.view.own[View::Copies].time,
                           thread.view.own[View::MatrixLoads].time});
}

void wait_for_previous_kernel(int line) {
  enter("wait_for_previous_kernel", line).view.own[View::PreviousKernel].time = 1;
}

[[noreturn]] void report_stray(const u8* address, i64 bytes) {
  const std::vector<Region>& regions = cluster().grid.regions;
  const auto distance = [&](const Region& region) { return std::max(region.begin - address, address - region.end); };
  const auto nearest = std::ranges::min_element(regions, {}, distance);
  fault_with(format("out of bounds: {} bytes at offset {} of the allocation of argument {}, which has {}", bytes,
                    address - nearest->begin, nearest - regions.begin(), nearest->end - nearest->begin));
}

}  // namespace

void check_global(const Thread& thread, const void* address, i64 bytes, int alignment) {
  const Moment previous = thread.view.own[View::PreviousKernel];
  check(previous.time > 0 || thread.view.follows({previous.agent, 1}),
        "a dependent kernel touches global memory before wait_for_previous_kernel");
  const auto excess = reinterpret_cast<std::uintptr_t>(address) & static_cast<std::uintptr_t>(alignment - 1);
  check(excess == 0, "misaligned: the global address is {} past a multiple of {}", excess, alignment);
  if (bytes == 0) return;
  const auto* first = static_cast<const u8*>(address);
  for (const Region& region : cluster().grid.regions) {
    if (first >= region.begin && first + bytes <= region.end) return;
  }
  report_stray(first, bytes);
}

u32 shared_offset(const Block& block, u32 address, i64 bytes, int alignment) {
  const i64 offset = i64{address} - block.shared_base();
  check(offset >= 0 && offset + bytes <= count_of(block.shared),
        "out of bounds: {} bytes at offset {} of shared memory, which has {}", bytes, offset, block.shared.size());
  check((offset & (alignment - 1)) == 0, "misaligned: offset {} of shared memory is no multiple of {}", offset,
        alignment);
  return static_cast<u32>(offset);
}

void note_read(const Thread& thread, u32 offset, int bytes, Instruction instruction, Moment moment) {
  if (!cluster().grid.options.detect_races) return;
  History& history = thread.block->histories[offset / 16];
  const u16 mask = mask_of(offset, bytes);
  for (const Access& write : history.writes) {
    if ((write.byte_mask & mask) == 0) continue;
    check_order(thread, offset, write);
    if (uses_async_proxy(instruction)) check_fence(thread, offset, write);
  }
  std::vector<Access>& reads = history.reads;
  if (!reads.empty() && reads.size() == reads.capacity()) {
    // A write that follows this read also follows the reads before it, so they can go.
    std::erase_if(reads, [&](const Access& read) {
      const bool before = read.moment.agent == moment.agent || thread.view.follows(read.moment);
      return before && (read.byte_mask & ~mask) == 0;
    });
    reads.reserve(2 * reads.size());
  }
  reads.push_back({moment, thread.id, mask, static_cast<u32>(thread.line), instruction});
}

void note_write(const Thread& thread, Block& block, u32 offset, int bytes, Instruction instruction, Moment moment,
                const void* value) {
  if (!cluster().grid.options.detect_races) return;
  History& history = block.histories[offset / 16];
  const u16 mask = mask_of(offset, bytes);
  // Threads that hold copies of one value may all store it.
  const bool repeated = value != nullptr && std::memcmp(value, &block.shared[offset], bytes) == 0;
  for (Access& write : history.writes) {
    if ((write.byte_mask & mask) == 0) continue;
    if (!repeated || write.instruction != instruction) check_order(thread, offset, write);
    if (uses_async_proxy(instruction)) check_fence(thread, offset, write);
    write.byte_mask &= static_cast<u16>(~mask);
  }
  for (Access& read : history.reads) {
    if ((read.byte_mask & mask) == 0) continue;
    check_order(thread, offset, read);
    if (uses_async_proxy(instruction)) check_fence(thread, offset, read);
    read.byte_mask &= static_cast<u16>(~mask);
  }
  const auto replaced = [](const Access& access) { return access.byte_mask == 0; };
  std::erase_if(history.writes, replaced);
  std::erase_if(history.reads, replaced);
  history.writes.push_back({moment, thread.id, mask, static_cast<u32>(thread.line), instruction});
}

Block& reach(const Thread& thread, int rank) {
  std::vector<Block>& blocks = cluster().blocks;
  check(rank >= 0 && rank < count_of(blocks), "there is no rank {} in a cluster of {}", rank, blocks.size());
  Block& target = blocks[rank];
  if (&target != thread.block) {
    check(thread.cluster_waits > 0, "block {} may not have started; pass a cluster_wait first", target.index);
    target.remote_uses[thread.id] = {thread.view.own[View::Self], thread.doing, thread.line};
  }
  return target;
}

void check_barrier_is_set_up(const Thread& thread, const Block& block, u32 offset, bool by_copy_engine) {
  check(block.barriers.contains(offset), "no barrier has been initialised at offset {}", offset);
  for (const Access& write : block.histories[offset / 16].writes) {
    if ((write.byte_mask & mask_of(offset, 8)) == 0) continue;
    if (write.instruction != Instruction::BarrierInit) {
      fault_with(format("the barrier at offset {} was overwritten in {}", offset, describe(write)));
    }
    check_order(thread, offset, write);
    if (by_copy_engine) check_fence(thread, offset, write);
  }
}

void install_memory(Hooks& hooks) {
  hooks.shared_base = [] { return cluster().current->block->shared_base(); };
  hooks.load_global = load_global;
  hooks.store_global = store_global;
  hooks.load_shared = load_shared;
  hooks.store_shared = store_shared;
  hooks.fence_async_proxy = fence_async_proxy;
  hooks.wait_for_previous_kernel = wait_for_previous_kernel;
}

}  // namespace fw::emulator
