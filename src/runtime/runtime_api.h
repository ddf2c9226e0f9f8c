#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/gpu_driver.h"

// MACA and HIP have one interface, modelled on CUDA's runtime, under two prefixes. This puts it behind `Driver`.

namespace fw::gpu {

/// The values of a vendor's enumerations, which may be unknown.
struct RuntimeNumbers {
  std::map<DeviceAttribute, int> attributes;
  /// Without it, kernels are timed with plain launches.
  std::optional<int> capture_thread_local;
};

/// The functions that differ from those of CUDA's driver. The names follow the prefix.
// clang-format off
#define FW_RUNTIME_API_FUNCTIONS(X)                                                                                  \
  X(take_last_error, GetLastError, void)                                                                             \
  X(get_device, GetDevice, int*)                                                                                     \
  X(set_device, SetDevice, int)                                                                                      \
  X(device_attribute, DeviceGetAttribute, int*, int, int)                                                            \
  X(launch, ModuleLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    Handle, void**, void**)                                                                                          \
  X(allocate, Malloc, void**, std::size_t)                                                                           \
  X(release, Free, void*)                                                                                            \
  X(copy, Memcpy, void*, const void*, std::size_t, int)                                                              \
  X(fill, Memset, void*, int, std::size_t)                                                                           \
  X(create_stream, StreamCreate, Handle*)                                                                            \
  X(query_stream, StreamQuery, Handle)                                                                               \
  X(create_event, EventCreate, Handle*)                                                                              \
  X(begin_capture, StreamBeginCapture, Handle, int)                                                                  \
  X(instantiate_graph, GraphInstantiate, Handle*, Handle, Handle*, char*, std::size_t)

/// The members of `Driver` that need only another name.
#define FW_RUNTIME_API_ALIASES(X)                                                                                    \
  X(device_count, GetDeviceCount)                                                                                    \
  X(device_name, DeviceGetName)                                                                                      \
  X(load_module, ModuleLoadData)                                                                                     \
  X(unload_module, ModuleUnload)                                                                                     \
  X(get_function, ModuleGetFunction)                                                                                 \
  X(destroy_stream, StreamDestroy)                                                                                   \
  X(await_stream, StreamSynchronize)                                                                                 \
  X(end_capture, StreamEndCapture)                                                                                   \
  X(launch_graph, GraphLaunch)                                                                                       \
  X(destroy_graph, GraphDestroy)                                                                                     \
  X(destroy_graph_instance, GraphExecDestroy)                                                                        \
  X(record_event, EventRecord)                                                                                       \
  X(milliseconds_between, EventElapsedTime)                                                                          \
  X(destroy_event, EventDestroy)
// clang-format on

inline constexpr int copy_to_device = 1;
inline constexpr int copy_to_host = 2;
inline constexpr int copy_within_device = 3;

struct RuntimeApi {
#define FW_DECLARE(member, name, ...) Status (*member)(__VA_ARGS__) = nullptr;
  FW_RUNTIME_API_FUNCTIONS(FW_DECLARE)
#undef FW_DECLARE
  /// May be null. Some versions take flags.
  Status (*allocate_host)(void**, std::size_t, unsigned) = nullptr;
  const char* (*error_text)(Status) = nullptr;
  RuntimeNumbers numbers;
};

enum class RuntimeVendor : std::uint8_t { Maca, Hip };

/// For one library of each vendor in a process. The caller adds `architecture`. Throws BackendError if a function is
/// missing.
Driver bind_runtime_api(RuntimeVendor vendor, void* library, RuntimeNumbers numbers);

}  // namespace fw::gpu
