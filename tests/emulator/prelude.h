#pragma once

#include <string>

#include "support/kernel_source.h"

namespace fw::emulator {

/// Defines a type, and keeps its text for the prelude, so that the two sides cannot disagree.
#define FW_DEFINE_AND_QUOTE(text, ...) \
  __VA_ARGS__;                         \
  inline constexpr const char* text = #__VA_ARGS__ ";\n"

// clang-format off
/// The instructions that a compiled kernel calls. Each takes the line of the source that it stands on.
FW_DEFINE_AND_QUOTE(hooks_text, struct Hooks {
  int (*thread_index)();
  int (*block_index)();
  unsigned (*shared_base)();
  float (*float_of_f16)(unsigned short bits);
  float (*float_of_f8)(unsigned char bits);
  unsigned short (*f16_of_float)(float value);
  unsigned short (*bf16_of_float)(float value);

  void (*load_global)(int line, void* to, const void* from, int bytes);
  void (*store_global)(int line, void* to, const void* from, int bytes);
  void (*load_shared)(int line, void* to, unsigned from, int bytes);
  void (*store_shared)(int line, unsigned to, const void* from, int bytes);
  void (*fence_async_proxy)(int line);
  void (*wait_for_previous_kernel)(int line);

  void (*shuffle_xor)(int line, void* value, int bytes, int lanes);
  void (*sync_warp)(int line);
  void (*sync_block)(int line);
  void (*sync_threads)(int line, int threads);
  void (*sync_group)(int line);
  void (*cluster_arrive)(int line);
  void (*cluster_wait)(int line);

  void (*copy_async)(int line, unsigned to, const void* from, int bytes);
  void (*commit_copies)(int line);
  void (*wait_copies)(int line, int pending);
  void (*init_barrier)(int line, unsigned barrier, int arrivals);
  void (*arrive)(int line, unsigned barrier, int bytes);
  void (*arrive_remote)(int line, unsigned barrier, int rank);
  void (*send_remote)(int line, unsigned to, int rank, unsigned barrier, const void* from, int bytes);
  void (*wait_barrier)(int line, unsigned barrier, int parity);
  void (*copy_box)(int line, unsigned to, const void* map, unsigned barrier, const int* corner, int blocks);
  void (*prefetch_box)(int line, const void* map, const int* corner);

  void (*load_matrices)(int line, unsigned* to, unsigned row, int count, bool transposed);
  void (*warp_multiply)(int line, float* d, const unsigned* a, const unsigned* b, bool bfloat);
  void (*begin_products)(int line);
  void (*group_multiply)(int line, float* d, const unsigned* held, unsigned long long a, unsigned long long b, int n,
                         bool bfloat, bool transpose_a, bool transpose_b, bool replaces);
  void (*group_multiply_fp8)(int line, float* d, unsigned long long a, unsigned long long b, int n, bool replaces);
  void (*commit_products)(int line);
  void (*wait_products)(int line, int pending);
});

/// What a compiled kernel exports, as `fw_module`.
FW_DEFINE_AND_QUOTE(module_text, struct Module {
  Hooks* hooks;
  void (*enter)(const void* parameter);
  int parameter_bytes;
  int max_threads;
});
// clang-format on

/// A text that defines `fw_hooks`, `fw_max_threads` and a kernel, with what makes a `Module` of it.
std::string module_source(const std::string& text, const std::string& kernel);

/// The command that compiles one.
std::vector<std::string> host_compiler();

/// The body between the emulator's prelude and its entry point: a C++ file that includes nothing.
std::string host_source(const KernelSource& source, bool hopper);

}  // namespace fw::emulator
