// Asynchronous copies: cp.async, and the copy engine with its barriers. A copy poisons its destination when it is
// issued, and lands only when it is waited for.

#include <cstring>

#include "emulator/cluster.h"
#include "support/error.h"

namespace fw::emulator {
namespace {

/// The range of an mbarrier's arrival and byte counts.
constexpr i64 largest_count = (1 << 20) - 1;

void start(const Thread& thread, Block& block, const Transfer& transfer, Instruction instruction, Moment landing) {
  note_write(thread, block, transfer.offset, transfer.size, instruction, landing);
  std::memset(&block.shared[transfer.offset], 0xff, transfer.size);
}

void land(Block& block, const Transfer& transfer) {
  std::memcpy(&block.shared[transfer.offset], transfer.bytes.data(), transfer.size);
}

void copy_async(int line, u32 to, const void* from, int bytes) {
  Thread& thread = enter("copy_async", line);
  check(bytes >= 0 && bytes <= 16, "it copies {} bytes, which is not within 0 to 16", bytes);
  check_global(thread, from, bytes > 0 ? 16 : 0, 16);  // compute-sanitizer counts the whole piece as read.
  Transfer transfer{shared_offset(*thread.block, to, 16, 16), thread.committed_copies + 1};
  if (bytes > 0) std::memcpy(transfer.bytes.data(), from, bytes);
  start(thread, *thread.block, transfer, Instruction::AsyncCopy, {thread.view.own[View::Copies].agent, transfer.group});
  thread.transfers.push_back(transfer);
}

void commit_copies(int line) { ++enter("commit_copies", line).committed_copies; }

void wait_copies(int line, int pending) {
  Thread& thread = enter("wait_copies", line);
  u32& finished = thread.view.own[View::Copies].time;
  finished = static_cast<u32>(std::max<i64>(finished, i64{thread.committed_copies} - pending));
  std::erase_if(thread.transfers, [&](const Transfer& transfer) {
    if (transfer.group <= finished) land(*thread.block, transfer);
    return transfer.group <= finished;
  });
}

Barrier& barrier_at(const Thread& thread, Block& block, u32 address, bool by_copy_engine = false) {
  const u32 offset = shared_offset(*thread.block, address, 8, 8);
  check_barrier_is_set_up(thread, block, offset, by_copy_engine);
  return block.barriers.at(offset);
}

/// Ends the phase if all arrivals and bytes are in. Copies count as in only once a thread is `waiting` for them.
void try_to_complete(Block& block, Barrier& barrier, bool waiting) {
  if (barrier.missing_arrivals > 0) return;
  const i64 copied = barrier.transferred_bytes;
  check(copied <= barrier.expected_bytes, "the barrier expects {} bytes, but the boxes have {}", barrier.expected_bytes,
        copied);
  if (copied < barrier.expected_bytes || (copied > 0 && !waiting)) return;
  for (const Transfer& transfer : barrier.transfers) land(block, transfer);
  barrier.transfers.clear();
  barrier.expected_bytes = barrier.transferred_bytes = 0;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.channel.release(Moment{barrier.agent, ++barrier.phase});
  barrier.channel.close();
  wake_all(barrier);
}

void init_barrier(int line, u32 address, int arrivals) {
  const Thread& thread = enter("init_barrier", line);
  check(arrivals >= 1 && arrivals <= largest_count, "a barrier cannot count {} arrivals", arrivals);
  const u32 offset = shared_offset(*thread.block, address, 8, 8);
  note_write(thread, *thread.block, offset, 8, Instruction::BarrierInit, thread.view.own[View::Self]);
  const auto [place, fresh] = thread.block->barriers.try_emplace(offset);
  check(fresh, "there is a barrier at offset {} already", offset);
  place->second.arrivals = place->second.missing_arrivals = arrivals;
  place->second.agent = cluster().agents++;
}

void arrive_in(Thread& thread, Block& block, u32 address, int bytes) {
  Barrier& barrier = barrier_at(thread, block, address);
  check(barrier.missing_arrivals > 0, "phase {} has had its {} arrivals, and nobody has waited for its bytes",
        barrier.phase, barrier.arrivals);
  barrier.expected_bytes += bytes;
  check(bytes >= 0 && barrier.expected_bytes <= largest_count, "a barrier cannot expect {} more bytes", bytes);
  --barrier.missing_arrivals;
  barrier.channel.release(thread.view);
  try_to_complete(block, barrier, !barrier.waiting.empty());
}

void arrive(int line, u32 address, int bytes) {
  Thread& thread = enter("arrive", line);
  arrive_in(thread, *thread.block, address, bytes);
}

void arrive_remote(int line, u32 address, int rank) {
  Thread& thread = enter("arrive_remote", line);
  arrive_in(thread, reach(thread, rank), address, 0);
}

/// The target outlives the store if it waits for the barrier, which is checked when it ends.
void send_remote(int line, u32 to, int rank, u32 address, const void* from, int bytes) {
  const Thread& thread = enter("send_remote", line);
  Block& block = reach(thread, rank);
  block.remote_uses.erase(thread.id);
  Barrier& barrier = barrier_at(thread, block, address);
  Transfer transfer{.offset = shared_offset(*thread.block, to, bytes, bytes), .size = bytes};
  std::memcpy(transfer.bytes.data(), from, bytes);
  start(thread, block, transfer, Instruction::RemoteStore, {barrier.agent, barrier.phase + 1});
  barrier.transfers.push_back(transfer);
  barrier.transferred_bytes += bytes;
  try_to_complete(block, barrier, !barrier.waiting.empty());
}

void wait_barrier(int line, u32 address, int parity) {
  Thread& thread = enter("wait_barrier", line);
  check(parity == 0 || parity == 1, "the parity is {}", parity);
  Barrier& barrier = barrier_at(thread, *thread.block, address);
  while (static_cast<int>(barrier.phase % 2) == parity) {
    try_to_complete(*thread.block, barrier, true);
    if (static_cast<int>(barrier.phase % 2) == parity) sleep_in(barrier);
  }
  barrier.channel.acquire(thread.view);
}

EncodedMap decode_map(const void* opaque, const int* corner) {
  EncodedMap map;
  std::memcpy(&map, opaque, sizeof map);
  check(map.tag == EncodedMap::valid, "the pointer leads to no tensor map");
  check(i64{corner[0]} * map.layout->element_bytes % 16 == 0,
        "misaligned: the box starts at inner coordinate {}, which is not on 16 bytes", corner[0]);
  return map;
}

/// Chunk number `chunk` of a box, whose first dimension runs fastest. What lies outside the tensor is zero.
std::array<u8, 16> fetch_chunk(const Thread& thread, const EncodedMap& map, const int* corner, i64 chunk) {
  const TensorMapLayout& layout = *map.layout;
  std::array<u8, 16> bytes{};
  i64 element = chunk * 16 / layout.element_bytes;
  i64 offset = 0;
  i64 present = 0;
  for (int d = 0; d < 4; ++d) {
    const i64 coordinate = corner[d] + (element % layout.box[d]);
    element /= layout.box[d];
    if (coordinate < 0 || coordinate >= layout.extents[d]) return bytes;
    if (d == 0) present = std::min<i64>(16, (layout.extents[0] - coordinate) * layout.element_bytes);
    offset += coordinate * layout.stride_bytes[d];
  }
  check_global(thread, map.base + offset, present, 16);
  std::memcpy(bytes.data(), map.base + offset, present);
  return bytes;
}

void copy_box_into(const Thread& thread, Block& block, u32 to, const EncodedMap& map, u32 barrier_address,
                   const int* corner) {
  Barrier& barrier = barrier_at(thread, block, barrier_address, true);
  i64 bytes = map.layout->element_bytes;
  for (const i64 size : map.layout->box) bytes *= size;
  shared_offset(*thread.block, to, bytes, 128);
  for (i64 chunk = 0; chunk < bytes / 16; ++chunk) {
    const u32 address = swizzled(to + static_cast<u32>(16 * chunk), map.layout->swizzle_bytes);
    const Transfer transfer{shared_offset(*thread.block, address, 16, 16), 0, fetch_chunk(thread, map, corner, chunk)};
    start(thread, block, transfer, Instruction::BoxCopy, {barrier.agent, barrier.phase + 1});
    barrier.transfers.push_back(transfer);
  }
  barrier.transferred_bytes += bytes;
  try_to_complete(block, barrier, !barrier.waiting.empty());
}

/// Into the first `blocks` of the cluster, or with 0 into the thread's own.
void copy_box(int line, u32 to, const void* opaque, u32 barrier, const int* corner, int blocks) {
  const Thread& thread = enter(blocks == 0 ? "copy_box" : "multicast_box", line);
  const EncodedMap map = decode_map(opaque, corner);
  if (blocks == 0) copy_box_into(thread, *thread.block, to, map, barrier, corner);
  for (int rank = 0; rank < blocks; ++rank) copy_box_into(thread, reach(thread, rank), to, map, barrier, corner);
}

void prefetch_box(int line, const void* opaque, const int* corner) {
  enter("prefetch_box", line);
  decode_map(opaque, corner);
}

}  // namespace

EncodedMap encode_map(const TensorMapLayout& layout, const void* argument) {
  const auto demand = [&](bool condition, const char* rule) {
    require<BackendError>(condition,
                          "emulator: the tensor map of argument {} (extents {}, strides {}, box {}, swizzle {}): {}",
                          layout.argument, layout.extents, layout.stride_bytes, layout.box, layout.swizzle_bytes, rule);
  };
  const u8* base = static_cast<const u8*>(argument) + layout.offset_bytes;
  demand(layout.extents.size() == 4 && layout.stride_bytes.size() == 4 && layout.box.size() == 4,
         "copy_box needs four dimensions");
  demand(is_pow2(layout.element_bytes) && layout.element_bytes <= 8, "elements have 1, 2, 4 or 8 bytes");
  demand(layout.stride_bytes[0] == layout.element_bytes, "the first dimension must be contiguous");
  demand(reinterpret_cast<std::uintptr_t>(base) % 16 == 0, "the tensor must start on 16 bytes");
  for (int d = 0; d < 4; ++d) {
    const i64 stride = layout.stride_bytes[d];
    demand(layout.extents[d] >= 1 && layout.extents[d] <= i64{1} << 32U, "extents must be within 1 to 2^32");
    demand(layout.box[d] >= 1 && layout.box[d] <= 256, "a box's sizes must be within 1 to 256");
    demand(d == 0 || (stride >= 0 && stride % 16 == 0 && stride < i64{1} << 40U),
           "strides must be multiples of 16 below 2^40");
  }
  const i64 row_bytes = layout.box[0] * layout.element_bytes;
  const int swizzle = layout.swizzle_bytes;
  demand(row_bytes % 16 == 0, "a box's rows must be multiples of 16 bytes");
  demand(is_pow2(swizzle) && swizzle >= 16 && swizzle <= 128, "a swizzle spans 16, 32, 64 or 128 bytes");
  demand(swizzle == 16 || row_bytes <= swizzle, "a box's rows must not be wider than its swizzle");
  demand(swizzle == 16 || row_bytes == swizzle, "rows that are narrower than the swizzle are not emulated");
  return {EncodedMap::valid, &layout, base};
}

void install_copies(Hooks& hooks) {
  hooks.copy_async = copy_async;
  hooks.commit_copies = commit_copies;
  hooks.wait_copies = wait_copies;
  hooks.init_barrier = init_barrier;
  hooks.arrive = arrive;
  hooks.arrive_remote = arrive_remote;
  hooks.send_remote = send_remote;
  hooks.wait_barrier = wait_barrier;
  hooks.copy_box = copy_box;
  hooks.prefetch_box = prefetch_box;
}

}  // namespace fw::emulator
