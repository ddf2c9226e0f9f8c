#pragma once

#include <deque>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include "emulator/emulated_device.h"
#include "emulator/fiber.h"
#include "emulator/order.h"
#include "emulator/prelude.h"
#include "support/format.h"
#include "support/hash.h"

// The state of one running cluster, which the instructions share.

namespace fw::emulator {

struct Thread;
struct Block;

/// The allocation that an argument points into.
struct Region {
  const u8* begin = nullptr;
  const u8* end = nullptr;
};

/// What the emulator keeps in the 128 opaque bytes of a tensor map.
struct EncodedMap {
  static constexpr u64 valid = 0x70616d726f736e65;
  u64 tag = valid;
  const TensorMapLayout* layout = nullptr;
  const u8* base = nullptr;
};

/// What all clusters of a launch have in common.
struct Grid {
  const EmulatorOptions& options;
  const std::string& name;
  const Launch& launch;
  const Module& module;
  const void* parameter = nullptr;
  /// One for each argument.
  std::vector<Region> regions;
};

enum class Instruction : u8 { Load, Store, RemoteStore, AsyncCopy, BoxCopy, MatrixLoad, Product, BarrierInit };

/// One access to some of the 16 bytes of a chunk of shared memory.
struct Access {
  Moment moment;
  u16 thread = 0;
  u16 byte_mask = 0;
  u32 line : 24 = 0;
  Instruction instruction : 8 = Instruction::Load;
};

/// The last write of each byte of a chunk, and the reads since.
struct History {
  std::vector<Access> writes;
  std::vector<Access> reads;
};

/// A place where threads wait for each other.
struct Gathering {
  std::vector<Thread*> waiting;
  Channel channel;
};

/// Bytes on their way to shared memory.
struct Transfer {
  u32 offset = 0;
  /// The group that a `copy_async` belongs to.
  u32 group = 0;
  std::array<u8, 16> bytes{};
  int size = 16;
};

/// An mbarrier.
struct Barrier : Gathering {
  int arrivals = 0;
  int missing_arrivals = 0;
  i64 expected_bytes = 0;
  u32 phase = 0;
  /// Stands for the copies that it counts.
  u32 agent = 0;
  std::vector<Transfer> transfers;
  i64 transferred_bytes = 0;
};

/// Registers that warp-group products own until they are waited for.
struct Accumulator {
  float* registers = nullptr;
  std::vector<float> values;
  u32 last_group = 0;
};

struct ProxyFence {
  u32 time = 0;
  u32 finished_copies = 0;
  u32 matrix_loads = 0;
};

struct Warp : Gathering {
  Thread* lanes = nullptr;
  int running = 0;
  /// A hash of the warp-group instructions issued so far. The four warps of a group must agree.
  u64 products_issued = 0;
};

struct Thread {
  Block* block = nullptr;
  Warp* warp = nullptr;
  int index = 0;
  /// The position in the cluster.
  u16 id = 0;
  Context context = nullptr;
  bool exited = false;
  View view;
  std::vector<ProxyFence> fences;

  /// The instruction that it runs or waits in, with the operands that other lanes need.
  int line = 0;
  const char* doing = "";
  void* operands = nullptr;

  u32 committed_copies = 0;
  std::vector<Transfer> transfers;

  u32 committed_products = 0;
  bool products_begun = false;
  std::vector<Accumulator> accumulators;

  u32 cluster_arrivals = 0;
  u32 cluster_waits = 0;
};

struct RemoteUse {
  Moment moment;
  const char* instruction = "";
  int line = 0;
};

struct Block {
  int index = 0;
  int rank = 0;
  int running = 0;
  std::vector<u8> shared;
  std::vector<History> histories;
  std::vector<Warp> warps;
  Gathering all_threads;
  Gathering first_threads;
  /// By the number of the warp group.
  std::map<int, Gathering> groups;
  /// By offset in shared memory.
  std::map<u32, Barrier> barriers;
  /// What each thread of another block last did here.
  std::map<u16, RemoteUse> remote_uses;
  /// What its threads knew when they ended.
  Channel ending;

  /// As on the card: the system keeps the first kilobyte, and the high bits hold the rank.
  [[nodiscard]] u32 shared_base() const { return (static_cast<u32>(rank) << 24U) + 1024; }
};

struct Cluster {
  const Grid& grid;
  Random random;
  std::vector<Block> blocks;
  std::vector<Thread> threads;
  u32 agents = 0;

  Gathering barrier;
  u32 barrier_phase = 0;
  int barrier_arrivals = 0;
  int running = 0;

  std::vector<Thread*> ready;
  Thread* current = nullptr;
  Context host = nullptr;
  std::exception_ptr failure;
};

// cluster.cpp: scheduling and faults.

void run_grid(const Grid& grid);
Cluster& cluster();
/// The running thread, with a note of what it is about to do.
Thread& enter(const char* instruction, int line);
/// Runs other threads until this one is woken.
void sleep_in(Gathering& gathering);
void wake_all(Gathering& gathering);
std::string to_string(const Thread& thread);
[[noreturn]] void fault_with(const std::string& cause);

/// Ends the launch, blaming the running thread's instruction, unless the condition holds.
template <class... Arguments>
void check(bool condition, std::string_view pattern, const Arguments&... arguments) {
  if (!condition) [[unlikely]] {
    fault_with(format(pattern, arguments...));
  }
}

// memory.cpp: checked accesses.

void install_memory(Hooks& hooks);
void check_global(const Thread& thread, const void* address, i64 bytes, int alignment);
/// Checks bounds and alignment, and returns the offset into the block's memory.
u32 shared_offset(const Block& block, u32 address, i64 bytes, int alignment);
/// These check an access that lies within one chunk against its history, and add it.
void note_read(const Thread& thread, u32 offset, int bytes, Instruction instruction, Moment moment);
void note_write(const Thread& thread, Block& block, u32 offset, int bytes, Instruction instruction, Moment moment,
                const void* value = nullptr);
/// Checks that the thread may use the barrier at `offset`, by itself or through the copy engine.
void check_barrier_is_set_up(const Thread& thread, const Block& block, u32 offset, bool by_copy_engine);
/// A block of the cluster, which must have started, and must outlive what the thread now does there.
Block& reach(const Thread& thread, int rank);
/// Where the copy engine and the matrix units keep a byte. 16 is no swizzle.
constexpr u32 swizzled(u32 address, int swizzle_bytes) {
  return address ^ (((address >> 7U) % static_cast<u32>(swizzle_bytes / 16)) << 4U);
}

// synchronisation.cpp: warps, blocks and clusters.

void install_synchronisation(Hooks& hooks);
/// Waits for all lanes to reach the same instruction. True in the last to arrive, which runs first and acts for all.
bool gather_warp(Thread& thread, void* operands);
/// Opens the barriers that were waiting only for a thread that has ended.
void excuse(Thread& thread);

// copies.cpp and matrices.cpp.

void install_copies(Hooks& hooks);
/// Refuses what cuTensorMapEncodeTiled refuses.
EncodedMap encode_map(const TensorMapLayout& layout, const void* argument);
void install_matrices(Hooks& hooks);
/// Puts the product of 64 lanes in the place of NVIDIA's.
void install_wide_matrices(Hooks& hooks);

}  // namespace fw::emulator
