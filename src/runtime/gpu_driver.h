#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

// The part of CUDA's driver interface that the runtime uses, declared here so that building needs no toolkit.
// tests/runtime/gpu_driver_test.cpp compares every declaration with cuda.h. Other vendors are adapted to it.

namespace fw::gpu {

using Status = int;
/// A context, module, function, stream, event, graph or pool.
using Handle = void*;
using Address = std::uint64_t;

inline constexpr Status success = 0;
inline constexpr Status not_ready = 600;

enum class DeviceAttribute : int {
  Lanes = 10,
  Multiprocessors = 16,
  PciBus = 33,
  PciDevice = 34,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  L2Bytes = 38,
  ThreadsPerMultiprocessor = 39,
  PciDomain = 50,
  Major = 75,
  Minor = 76,
  RegistersPerMultiprocessor = 82,
  SharedBytesPerBlock = 97,
};

inline constexpr int function_max_shared_bytes = 8;
inline constexpr int function_shared_carveout = 9;
inline constexpr int function_large_clusters = 14;
inline constexpr int launch_cluster = 4;
inline constexpr int launch_dependent = 6;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr int capture_thread_local = 1;
inline constexpr int capture_relaxed = 2;
/// A stream's status.
inline constexpr int capture_none = 0;
inline constexpr int pool_release_threshold = 4;
/// Host memory that every context may use, at the same address.
inline constexpr unsigned host_portable_and_mapped = 3;

/// Unsigned elements of 1, 2, 4 and 8 bytes.
inline constexpr std::array map_element_types = {0, 1, 2, 4};
/// Swizzles of 16 (none), 32, 64 and 128 bytes.
inline constexpr std::array map_swizzles = {0, 1, 2, 3};
inline constexpr int map_no_interleave = 0;
inline constexpr int map_promote_128_bytes = 2;
inline constexpr int map_fill_zeros = 0;
inline constexpr int map_bytes = 128;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct KernelNode {
  Handle function = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  std::array<void*, 3> unused{};
};

struct GraphEdge {
  std::uint8_t from_port = 0;
  std::uint8_t to_port = 0;
  std::uint8_t type = 0;
  std::array<std::uint8_t, 5> unused{};
};

/// What a dependent launch is in a graph.
inline constexpr GraphEdge dependent_edge{.from_port = 1, .type = 1};

/// A pool of plain memory on one device.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};

/// Each entry is a member of `Driver`, the symbol that CUDA exports for it, and its parameters.
// clang-format off
#define FW_GPU_DRIVER_FUNCTIONS(X)                                                                                   \
  X(init, cuInit, unsigned)                                                                                          \
  X(version, cuDriverGetVersion, int*)                                                                               \
  X(error_text, cuGetErrorString, Status, const char**)                                                              \
  X(device_count, cuDeviceGetCount, int*)                                                                            \
  X(device_at, cuDeviceGet, int*, int)                                                                               \
  X(device_name, cuDeviceGetName, char*, int, int)                                                                   \
  X(device_attribute, cuDeviceGetAttribute, int*, DeviceAttribute, int)                                              \
  X(primary_context, cuDevicePrimaryCtxRetain, Handle*, int)                                                         \
  X(get_context, cuCtxGetCurrent, Handle*)                                                                           \
  X(set_context, cuCtxSetCurrent, Handle)                                                                            \
  X(context_device, cuCtxGetDevice, int*)                                                                            \
  X(load_module, cuModuleLoadData, Handle*, const void*)                                                             \
  X(unload_module, cuModuleUnload, Handle)                                                                           \
  X(get_function, cuModuleGetFunction, Handle*, Handle, const char*)                                                 \
  X(set_function_attribute, cuFuncSetAttribute, Handle, int, int)                                                    \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                           \
  X(encode_map, cuTensorMapEncodeTiled, void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*,     \
    const unsigned*, const unsigned*, int, int, int, int)                                                            \
  X(allocate, cuMemAlloc_v2, Address*, std::size_t)                                                                  \
  X(release, cuMemFree_v2, Address)                                                                                  \
  X(allocate_mapped, cuMemHostAlloc, void**, std::size_t, unsigned)                                                  \
  X(create_pool, cuMemPoolCreate, Handle*, const PoolProperties*)                                                    \
  X(set_pool_attribute, cuMemPoolSetAttribute, Handle, int, void*)                                                   \
  X(allocate_on_stream, cuMemAllocFromPoolAsync, Address*, std::size_t, Handle, Handle)                              \
  X(release_on_stream, cuMemFreeAsync, Address, Handle)                                                              \
  X(upload, cuMemcpyHtoD_v2, Address, const void*, std::size_t)                                                      \
  X(download, cuMemcpyDtoH_v2, void*, Address, std::size_t)                                                          \
  X(copy, cuMemcpyDtoD_v2, Address, Address, std::size_t)                                                            \
  X(fill, cuMemsetD8_v2, Address, unsigned char, std::size_t)                                                        \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                                                                \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                                                      \
  X(query_stream, cuStreamQuery, Handle)                                                                             \
  X(await_stream, cuStreamSynchronize, Handle)                                                                       \
  X(begin_capture, cuStreamBeginCapture_v2, Handle, int)                                                             \
  X(end_capture, cuStreamEndCapture, Handle, Handle*)                                                                \
  X(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                             \
  X(launch_graph, cuGraphLaunch, Handle, Handle)                                                                     \
  X(destroy_graph, cuGraphDestroy, Handle)                                                                           \
  X(destroy_graph_instance, cuGraphExecDestroy, Handle)                                                              \
  X(create_event, cuEventCreate, Handle*, unsigned)                                                                  \
  X(record_event, cuEventRecord, Handle, Handle)                                                                     \
  X(milliseconds_between, cuEventElapsedTime, float*, Handle, Handle)                                                \
  X(destroy_event, cuEventDestroy_v2, Handle)

/// These may be null. Only replays use them.
#define FW_GPU_REPLAY_FUNCTIONS(X)                                                                                   \
  X(capture_status, cuStreamIsCapturing, Handle, int*)                                                               \
  X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                                      \
  X(create_graph, cuGraphCreate, Handle*, unsigned)                                                                  \
  X(add_node, cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, std::size_t, const KernelNode*)               \
  X(set_node_attribute, cuGraphKernelNodeSetAttribute, Handle, int, const void*)                                     \
  X(add_edges, cuGraphAddDependencies_v2, Handle, const Handle*, const Handle*, const GraphEdge*, std::size_t)
// clang-format on

/// "sm_90a" on Hopper, else such as "sm_86".
std::string cuda_architecture(int device, int major, int minor);

/// A vendor that has no pools or tensor maps leaves their functions null.
struct Driver {
  const char* backend = "cuda";
  /// What a device's binaries are compiled for, given its capability.
  std::string (*architecture)(int device, int major, int minor) = cuda_architecture;
#define FW_DECLARE(member, symbol, ...) Status (*member)(__VA_ARGS__) = nullptr;
  FW_GPU_DRIVER_FUNCTIONS(FW_DECLARE)
  FW_GPU_REPLAY_FUNCTIONS(FW_DECLARE)
#undef FW_DECLARE

  /// Throws BackendError, with the driver's own words, unless the status is `success`.
  void check(Status status, const char* doing) const {
    if (status != success) fail(status, doing);
  }
  [[noreturn]] void fail(Status status, const char* doing) const;
};

/// Fills the table by CUDA's symbol names. Throws BackendError if one is missing.
Driver bind_cuda_driver(const std::function<void*(const char* symbol)>& find);

/// The machine's NVIDIA driver, not yet initialised. Throws BackendError if there is none.
const Driver& cuda_driver();

/// Makes a context current on this thread, and puts the caller's back.
class ContextScope {
 public:
  ContextScope(const Driver& driver, Handle context) : driver_(&driver) {
    // A failure here shows in the call that needs the context.
    switched_ = driver.get_context(&previous_) == success && previous_ != context;
    if (switched_) driver.set_context(context);
  }
  ~ContextScope() {
    if (switched_) driver_->set_context(previous_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver* driver_;
  Handle previous_ = nullptr;
  bool switched_ = false;
};

}  // namespace fw::gpu
