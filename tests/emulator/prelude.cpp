#include "emulator/prelude.h"

#include "runtime/cpu_compiler.h"
#include "support/format.h"

namespace fw::emulator {
namespace {

constexpr const char* cuda_wrappers = R"(
static emulation::Hooks fw_hooks;

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define FW_KERNEL(threads, blocks_per_core) constexpr int fw_max_threads = threads; static void
#define FW_PARAMETER const
#define FW_DEVICE inline
#define FW_UNROLL
#define FW_ROLLED
#define FW_LINE int line = __builtin_LINE()

extern "C" {
float expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), sinf(float), cosf(float);
float powf(float, float), fmaf(float, float, float), exp2f(float), log2f(float);
float fabsf(float), fmaxf(float, float), fminf(float, float), copysignf(float, float);
float floorf(float), ceilf(float), truncf(float), rintf(float);
}
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

namespace fw {

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline int thread_index() { return fw_hooks.thread_index(); }
inline int block_index() { return fw_hooks.block_index(); }

inline float max_of(float a, float b) { return a > b || a != a ? a : b; }
// Off on purpose, as the real ones may be.
inline float rough_divide(float a, float b) { return a / b * (1 - 0x1p-23f); }
inline float rough_exp2(float x) { return powf(2, x) * (1 - 0x1p-23f); }
inline float normal_rsqrt(float x) { return 1 / sqrtf(x > -0x1p-126f && x < 0x1p-126f ? 0 * x : x); }
inline float flushed_exp2(float x) { return x < -126 ? 0 : rough_exp2(x); }
inline float float_of_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 bits_of_float(float value) { return __builtin_bit_cast(u32, value); }
inline float float_of_f16(u16 bits) { return fw_hooks.float_of_f16(bits); }
inline u16 f16_of_float(float value) { return fw_hooks.f16_of_float(value); }
inline u16 bf16_of_float(float value) { return fw_hooks.bf16_of_float(value); }
template <bool BFloat>
u32 pair_of(float low, float high) {
  const auto narrow = BFloat ? bf16_of_float : f16_of_float;
  return narrow(low) | u32(narrow(high)) << 16;
}
inline u32 choose_bytes(u32 low, u32 high, u32 selector) {
  u32 chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= u32(u8((u64(high) << 32 | low) >> (selector >> 4 * i & 7) * 8)) << 8 * i;
  return chosen;
}
inline u32 mask_and_flip(u32 word, u32 mask, u32 flipped) { return (word & mask) ^ flipped; }
inline u32 select_bits(u32 mask, u32 a, u32 b) { return (a & mask) | (b & ~mask); }
template <bool BFloat>
float half_of(u32 pair, int half) {
  return BFloat ? float_of_bits(pair >> 16 * half << 16) : float_of_f16(u16(pair >> 16 * half));
}
template <bool B>
u32 subtract_pairs(u32 a, u32 b) {
  return pair_of<B>(half_of<B>(a, 0) - half_of<B>(b, 0), half_of<B>(a, 1) - half_of<B>(b, 1));
}
template <bool B>
u32 multiply_pairs(u32 a, u32 b) {
  return pair_of<B>(half_of<B>(a, 0) * half_of<B>(b, 0), half_of<B>(a, 1) * half_of<B>(b, 1));
}

template <bool B>
u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  const auto half = [=](int i) { return fmaf(half_of<B>(a, i), half_of<B>(b, i), half_of<B>(c, i)); };
  return pair_of<B>(half(0), half(1));
}

template <int N, class T>
Pack<T, N> load_global(const T* from, FW_LINE) {
  Pack<T, N> pack;
  fw_hooks.load_global(line, &pack, from, sizeof pack);
  return pack;
}
template <int N, class T>
void store_global(T* to, Pack<T, N> pack, FW_LINE) { fw_hooks.store_global(line, to, &pack, sizeof pack); }
inline void prefetch_global(const void*) {}

inline u32 shared_base() { return fw_hooks.shared_base(); }
template <int N, class T>
Pack<T, N> load_shared(u32 from, FW_LINE) {
  Pack<T, N> pack;
  fw_hooks.load_shared(line, &pack, from, sizeof pack);
  return pack;
}
template <int N, class T>
void store_shared(u32 to, Pack<T, N> pack, FW_LINE) { fw_hooks.store_shared(line, to, &pack, sizeof pack); }

template <class T>
T shuffle_xor(T value, int lanes, FW_LINE) {
  static_assert(sizeof(T) <= 8);
  fw_hooks.shuffle_xor(line, &value, sizeof value, lanes);
  return value;
}
inline bool all_in_warp(bool holds, FW_LINE) {
  for (int lanes = 1; lanes < 32; lanes *= 2) holds &= shuffle_xor(holds, lanes, line);
  return holds;
}
inline void sync_warp(FW_LINE) { fw_hooks.sync_warp(line); }
inline void sync_block(FW_LINE) { fw_hooks.sync_block(line); }
template <int Threads>
void sync_threads(FW_LINE) { fw_hooks.sync_threads(line, Threads); }
inline void sync_group(FW_LINE) { fw_hooks.sync_group(line); }

inline void copy_async(u32 to, const void* from, int bytes, FW_LINE) { fw_hooks.copy_async(line, to, from, bytes); }
inline void commit_copies(FW_LINE) { fw_hooks.commit_copies(line); }
template <int Pending>
void wait_copies(FW_LINE) {
  static_assert(Pending >= 0);
  fw_hooks.wait_copies(line, Pending);
}

template <int Count, bool Transposed>
void load_matrices(u32* to, u32 row, FW_LINE) {
  static_assert(Count == 2 || Count == 4);
  fw_hooks.load_matrices(line, to, row, Count, Transposed);
}
template <bool BFloat>
void warp_multiply(float* d, const u32* a, const u32* b, FW_LINE) { fw_hooks.warp_multiply(line, d, a, b, BFloat); }

}  // namespace fw
)";

constexpr const char* hopper_wrappers = R"(
namespace fw {

inline u32 pair_of_f8(u32 codes) {
  return pair_of<false>(fw_hooks.float_of_f8(u8(codes)), fw_hooks.float_of_f8(u8(codes >> 16)));
}

inline void release_next_kernel() {}
inline void wait_for_previous_kernel(FW_LINE) { fw_hooks.wait_for_previous_kernel(line); }

template <int Count>
void lend_registers() { static_assert(Count % 8 == 0 && Count >= 24 && Count <= 256); }
template <int Count>
void borrow_registers() { lend_registers<Count>(); }

inline void cluster_arrive(FW_LINE) { fw_hooks.cluster_arrive(line); }
inline void cluster_arrive_after_set_up(FW_LINE) { fw_hooks.cluster_arrive(line); }
inline void cluster_wait(FW_LINE) { fw_hooks.cluster_wait(line); }
template <int N, class T>
void send_remote(u32 to, int rank, u32 barrier, Pack<T, N> pack, FW_LINE) {
  static_assert(sizeof pack == 4 || sizeof pack == 8 || sizeof pack == 16);
  fw_hooks.send_remote(line, to, rank, barrier, &pack, sizeof pack);
}
inline void wait_for_remote(u32 barrier, FW_LINE) { fw_hooks.wait_barrier(line, barrier, 0); }

inline void init_barrier(u32 barrier, int arrivals, FW_LINE) { fw_hooks.init_barrier(line, barrier, arrivals); }
inline void arrive(u32 barrier, FW_LINE) { fw_hooks.arrive(line, barrier, 0); }
inline void arrive_remote(u32 barrier, int rank, FW_LINE) { fw_hooks.arrive_remote(line, barrier, rank); }
inline void arrive_expecting(u32 barrier, int bytes, FW_LINE) { fw_hooks.arrive(line, barrier, bytes); }
inline void wait_barrier(u32 barrier, int parity, FW_LINE) { fw_hooks.wait_barrier(line, barrier, parity); }
inline void fence_async_proxy(FW_LINE) { fw_hooks.fence_async_proxy(line); }

inline void prefetch_map(const TensorMap*) {}
template <bool ReadOnce>
void copy_box(u32 to, const TensorMap* map, u32 barrier, int c0, int c1, int c2, int c3, FW_LINE) {
  const int corner[] = {c0, c1, c2, c3};
  fw_hooks.copy_box(line, to, map, barrier, corner, 0);
}
template <int Blocks>
void multicast_box(u32 to, const TensorMap* map, u32 barrier, int c0, int c1, int c2, int c3, FW_LINE) {
  const int corner[] = {c0, c1, c2, c3};
  fw_hooks.copy_box(line, to, map, barrier, corner, Blocks);
}
inline void prefetch_box(const TensorMap* map, int c0, int c1, int c2, int c3, FW_LINE) {
  const int corner[] = {c0, c1, c2, c3};
  fw_hooks.prefetch_box(line, map, corner);
}

inline int same_in_warp(int value) { return value; }
inline void begin_products(FW_LINE) { fw_hooks.begin_products(line); }
inline void commit_products(FW_LINE) { fw_hooks.commit_products(line); }
template <int Pending>
void wait_products(FW_LINE) {
  static_assert(Pending >= 0 && Pending <= 7);
  fw_hooks.wait_products(line, Pending);
}
inline void pin(float&) {}
inline void pin(u32&) {}
template <int N, bool BFloat, bool TransposeA, bool TransposeB, bool Replaces = false>
void group_multiply(float* d, u64 a, u64 b, FW_LINE) {
  static_assert(N >= 8 && N <= 256 && N % 8 == 0, "the instruction has no such width");
  fw_hooks.group_multiply(line, d, nullptr, a, b, N, BFloat, TransposeA, TransposeB, Replaces);
}
template <int N, bool Replaces>
void group_multiply_fp8(float* d, u64 a, u64 b, FW_LINE) { fw_hooks.group_multiply_fp8(line, d, a, b, N, Replaces); }
template <int N, bool BFloat, bool TransposeB>
void group_multiply_held(float* d, const u32* a, u64 b, FW_LINE) {
  static_assert(N >= 8 && N <= 256 && N % 8 == 0, "the instruction has no such width");
  fw_hooks.group_multiply(line, d, a, 0, b, N, BFloat, false, TransposeB, false);
}

}  // namespace fw
)";

constexpr const char* entry_point = R"(
#line 1 "entry"
template <class Parameter>
Parameter fw_parameter_of(void (*)(Parameter));
using FwParameter = decltype(fw_parameter_of(&{}));
static void fw_enter(const void* parameter) { {}(*static_cast<const FwParameter*>(parameter)); }
extern "C" {
__attribute__((visibility("default"))) emulation::Module fw_module = {&fw_hooks, fw_enter, sizeof(FwParameter),
                                                                     fw_max_threads};
}
)";

}  // namespace

std::string module_source(const std::string& text, const std::string& kernel) {
  return format("namespace emulation {\n{}{}}\n{}{}", hooks_text, module_text, text,
                format(entry_point, kernel, kernel));
}

std::string host_source(const KernelSource& source, bool hopper) {
  return module_source(format("{}{}#line 1 \"body\"\n{}", cuda_wrappers, hopper ? hopper_wrappers : "", source.body),
                       source.name);
}

std::vector<std::string> host_compiler() {
  std::vector<std::string> command = CpuCompiler().command();
  // Registers that were never written get a loud value. The C library's functions are found in this process.
  command.insert(command.end(), {"-std=c++20", "-Og", "-nostdlib", "-fno-stack-protector", "-fvisibility=hidden",
                                 "-ftrivial-auto-var-init=pattern"});
  return command;
}

}  // namespace fw::emulator
