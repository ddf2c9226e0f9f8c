// Stands in for mxcc and for ROCm's Clang. It compiles a source, prelude and all, against builtins that call the
// emulator. Only the prelude's loads and stores are replaced, by ones that are checked.

#include <algorithm>
#include <cstdio>

#include "embedded/plain_memory.h"
#include "emulator/prelude.h"
#include "runtime/compiler_process.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

constexpr const char* common_builtins = R"(
static emulation::Hooks fw_hooks;
using FwSums = float __attribute__((vector_size(16)));
using FwHalves = _Float16 __attribute__((vector_size(8)));
using FwShorts = short __attribute__((vector_size(8)));

template <class Operand>
FwSums fw_multiply(Operand a, Operand b, FwSums c, bool bfloat) {
  fw_hooks.warp_multiply(0, (float*)&c, (const unsigned*)&a, (const unsigned*)&b, bfloat);
  return c;
}
inline int fw_shuffle(int word, int lanes) {
  fw_hooks.shuffle_xor(0, &word, sizeof word, lanes);
  return word;
}
)";

constexpr const char* maca_builtins = R"(
#define __global__
#define __device__
#define __launch_bounds__(threads) fw_bounded(); constexpr int fw_max_threads = threads; extern "C" void
struct FwIndex { int x; };
#define threadIdx FwIndex{fw_hooks.thread_index()}
#define blockIdx FwIndex{fw_hooks.block_index()}
#define asm static_assert(false, "inline assembly is not supported");

extern "C" {
float expf(float), exp2f(float), logf(float), sqrtf(float), tanhf(float), erff(float), sinf(float), cosf(float);
float powf(float, float), fmaf(float, float, float);
}
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

inline int __shfl_xor_sync(unsigned long long mask, int word, int lanes, int width) {
  return fw_shuffle(word, mask == ~0ULL && width == 64 ? lanes : -1);
}
inline void __syncwarp(unsigned long long) { fw_hooks.sync_warp(0); }
inline void __syncthreads() { fw_hooks.sync_block(0); }
inline FwSums __builtin_mxc_mma_16x16x16f16(FwHalves a, FwHalves b, FwSums c) { return fw_multiply(a, b, c, false); }
inline FwSums __builtin_mxc_mma_16x16x16bf16(FwHalves a, FwHalves b, FwSums c) { return fw_multiply(a, b, c, true); }
)";

constexpr const char* hip_builtins = R"(
constexpr int fw_max_threads = 1024;
inline int __builtin_amdgcn_workitem_id_x() { return fw_hooks.thread_index(); }
inline int __builtin_amdgcn_workgroup_id_x() { return fw_hooks.block_index(); }
inline int __builtin_amdgcn_ds_bpermute(int byte, int word) {
  return fw_shuffle(word, byte / 4 ^ fw_hooks.thread_index() % 64);
}
inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_wave_barrier() { fw_hooks.sync_warp(0); }
inline void __builtin_amdgcn_s_barrier() { fw_hooks.sync_block(0); }
inline FwSums __builtin_amdgcn_mfma_f32_16x16x16f16(FwHalves a, FwHalves b, FwSums c, int, int, int) {
  return fw_multiply(a, b, c, false);
}
inline FwSums __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(FwShorts a, FwShorts b, FwSums c, int, int, int) {
  return fw_multiply(a, b, c, true);
}
)";

constexpr const char* checked_memory = R"(
namespace fw {
inline u32 shared_base() { return fw_hooks.shared_base(); }
#define FW_CHECKED(load, store, From, To)                             \
  template <int N, class T>                                           \
  Pack<T, N> load(From from, int line = __builtin_LINE()) {           \
    Pack<T, N> pack;                                                  \
    fw_hooks.load(line, &pack, from, sizeof pack);                    \
    return pack;                                                      \
  }                                                                   \
  template <int N, class T>                                           \
  void store(To to, Pack<T, N> pack, int line = __builtin_LINE()) {   \
    fw_hooks.store(line, to, &pack, sizeof pack);                     \
  }
FW_CHECKED(load_global, store_global, const T*, T*)
FW_CHECKED(load_shared, store_shared, u32, u32)
}
)";

/// The name that follows the last use of FW_KERNEL.
std::string kernel_in(const std::string& text) {
  const std::size_t start = text.find_first_not_of(" \n", text.find(')', text.rfind("FW_KERNEL(")) + 1);
  return text.substr(start, text.find('(', start) - start);
}

/// Takes `OPTION... SOURCE -o OUTPUT`.
void compile(const std::vector<std::string>& words) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  const bool is_maca = has("maca") && has("-device-obj") && has("--offload-arch=xcore1002");
  const bool is_hip = has("hip") && has("--cuda-device-only") && has("--offload-arch=gfx942");
  require((is_maca || is_hip) && words[words.size() - 2] == "-o", "these options make no code for the device");

  std::string text = read_file(words[words.size() - 3]);
  if (const std::size_t at = text.find(embedded::plain_memory); at != std::string::npos)
    text.replace(at, embedded::plain_memory.size(), checked_memory);
  std::vector<std::string> command = emulator::host_compiler();
  std::ranges::copy_if(words, std::back_inserter(command),
                       [](const std::string& word) { return word.starts_with("-I"); });
  const std::string binary =
      run_compiler("stand-in", command, "kernel.cpp",
                   emulator::module_source(common_builtins + std::string(is_maca ? maca_builtins : hip_builtins) + text,
                                           kernel_in(text)));
  // The runtime gets only the image's address.
  write_file(words.back(), format("{} {}\n", binary.size(), kernel_in(text)) + binary);
}

}  // namespace
}  // namespace fw

int main(int count, char** words) try {
  fw::compile({words + 1, words + count});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
