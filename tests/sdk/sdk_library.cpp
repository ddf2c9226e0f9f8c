// Stands in for libmcruntime.so and libamdhip64.so: one small GPU, whose kernels run on the emulator with 64 lanes.
// Work is complete when its call returns. The variable STAND_IN may hold "no-capture", "lasting-faults", or an AMD
// architecture.

#include <chrono>
#include <cstring>
#include <sstream>

#include "emulator/cluster.h"
#include "emulator/heap.h"
#include "runtime/shared_library.h"
#include "sdk/include/mcr/mc_runtime.h"

namespace fw::emulator {
namespace {

constexpr int invalid_value = 1;
constexpr int shared_bytes = 65536;

struct LoadedModule {
  std::string name;
  std::shared_ptr<void> library;
  const Module* module = nullptr;
};

using Work = std::vector<std::function<void()>>;
using Event = std::chrono::steady_clock::time_point;

struct Stream {
  std::unique_ptr<Work> captured;
};

struct State {
  std::shared_ptr<Heap> heap = std::make_shared<Heap>();
  std::map<void*, Allocation> allocations;
  /// Every failure has one code, and this text.
  std::string last_error;
  /// As on a card, nothing works after a kernel has faulted.
  bool has_faulted = false;
  std::mutex mutex;
};

State& state() {
  static State& one = *new State;
  return one;
}

int attempt(const std::function<void()>& action) {
  const std::scoped_lock lock(state().mutex);
  if (state().has_faulted) return invalid_value;
  try {
    action();
    return 0;
  } catch (const std::exception& error) {
    state().last_error = error.what();
    return invalid_value;
  }
}

void run(const LoadedModule& loaded, const Launch& launch, const std::vector<u64>& words) {
  alignas(64) std::array<u64, 512> parameter{};
  std::ranges::copy(words, parameter.begin());
  const EmulatorOptions options{.lanes = 64};
  Grid grid{options, loaded.name, launch, *loaded.module, parameter.data()};
  for (const u64 word : words) {
    if (const auto region = state().heap->find(std::bit_cast<void*>(word), 0)) grid.regions.push_back(*region);
  }
  state().has_faulted = environment("STAND_IN") == "lasting-faults";
  run_grid(grid);
  state().has_faulted = false;
}

void launch(const LoadedModule& loaded, const Launch& launch, Stream* stream, const void* parameter) {
  require(launch.threads <= loaded.module->max_threads, "the block is larger than the kernel's bounds");
  require(launch.shared_bytes <= shared_bytes, "the block wants {} bytes of shared memory", launch.shared_bytes);
  std::vector<u64> words(loaded.module->parameter_bytes / 8);
  std::memcpy(words.data(), parameter, loaded.module->parameter_bytes);
  if (stream == nullptr || !stream->captured) return run(loaded, launch, words);
  require(environment("STAND_IN") != "no-capture", "a module's kernel cannot be captured");
  stream->captured->emplace_back([=] { run(loaded, launch, words); });
}

LoadedModule* load(const char* image) {
  const char* binary = std::strchr(image, '\n') + 1;
  std::size_t bytes = 0;
  LoadedModule loaded;
  std::istringstream(std::string(image, binary)) >> bytes >> loaded.name;
  loaded.library = load_image({binary, bytes}, loaded.name);
  require(find_symbol(loaded.library.get(), "fw_module", loaded.module), "the image is not the stand-in compiler's");
  for (const auto install : {install_memory, install_synchronisation, install_wide_matrices})
    install(*loaded.module->hooks);
  return new LoadedModule(std::move(loaded));
}

void copy(void* to, const void* from, i64 bytes, int kind) {
  require(state().heap->find(to, bytes).has_value() == (kind == 1 || kind == 3) &&
              state().heap->find(from, bytes).has_value() == (kind == 2 || kind == 3),
          "the addresses do not fit a copy of kind {}", kind);
  std::memcpy(to, from, bytes);
}

int attribute(int* value, int number, const std::map<int, int>& values) {
  return attempt([&] { *value = values.at(number); });
}

// So few cores and so small a cache that small programs still have whole tiles, and are timed with few copies.
constexpr int cores = 4;
constexpr int cache_bytes = 4096;

}  // namespace

#define FW_EXPORT extern "C" __attribute__((visibility("default")))
#define FW_BOTH(name, parameters, ...)    \
  FW_EXPORT int mc##name parameters {     \
    return attempt([&] { __VA_ARGS__; }); \
  }                                       \
  FW_EXPORT int hip##name parameters __attribute__((alias("mc" #name)));

FW_BOTH(GetLastError, (), )
FW_BOTH(GetDeviceCount, (int* count), *count = 1)
FW_BOTH(GetDevice, (int* device), *device = 0)
FW_BOTH(SetDevice, (int device), require(device == 0, "no such device"))
FW_BOTH(DeviceGetName, (char* name, int length, int), std::strncpy(name, "a stand-in GPU", length))

FW_BOTH(Malloc, (void** address, i64 bytes), const Allocation memory = state().heap->allocate(bytes);
        state().allocations[*address = memory.get()] = memory)
FW_BOTH(Free, (void* address), require(state().allocations.erase(address) == 1, "no such allocation"))
FW_BOTH(Memcpy, (void* to, const void* from, i64 bytes, int kind), copy(to, from, bytes, kind))
FW_BOTH(Memset, (void* to, int byte, i64 bytes), state().heap->region_of(to, bytes, "a fill");
        std::memset(to, byte, bytes))

FW_BOTH(ModuleLoadData, (LoadedModule * *module, const char* image), *module = load(image))
FW_BOTH(ModuleUnload, (LoadedModule * module), delete module)
FW_BOTH(ModuleGetFunction, (LoadedModule * *function, LoadedModule* module, const char* name),
        require(module->name == name, "no such kernel");
        *function = module)
FW_BOTH(ModuleLaunchKernel,
        (LoadedModule * function, int blocks, int y, int z, int threads, int ty, int tz, int bytes, Stream* stream,
         void** parameters, void** extra),
        require(y * z * ty * tz == 1 && extra == nullptr, "the emulator has one dimension, and no extras");
        launch(*function, {.blocks = blocks, .threads = threads, .shared_bytes = bytes}, stream, parameters[0]))

FW_BOTH(StreamCreate, (Stream * *stream), *stream = new Stream)
FW_BOTH(StreamDestroy, (Stream * stream), delete stream)
FW_BOTH(StreamQuery, (Stream * stream), require(stream == nullptr || !stream->captured, "it is being captured"))
FW_BOTH(StreamSynchronize, (Stream * stream), require(stream == nullptr || !stream->captured, "it is being captured"))
FW_BOTH(StreamEndCapture, (Stream * stream, Work** graph), *graph = stream->captured.release())
FW_BOTH(GraphInstantiate, (Work * *instance, Work* graph, void*, char*, i64), *instance = new Work(*graph))
FW_BOTH(GraphLaunch, (Work * instance, Stream*), for (const auto& kernel : *instance) kernel())
FW_BOTH(GraphDestroy, (Work * graph), delete graph)
FW_BOTH(GraphExecDestroy, (Work * instance), delete instance)
FW_BOTH(EventCreate, (Event * *event), *event = new Event)
FW_BOTH(EventDestroy, (Event * event), delete event)
FW_BOTH(EventRecord, (Event * event, Stream*), *event = std::chrono::steady_clock::now())
FW_BOTH(EventElapsedTime, (float* milliseconds, Event* start, Event* end),
        *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count())

FW_EXPORT int mcMallocHost(void** address, i64 bytes) { return mcMalloc(address, bytes); }
FW_EXPORT int hipMallocHost(void** address, i64 bytes) { return mcMalloc(address, bytes); }

FW_EXPORT const char* mcGetErrorString(int /*status*/) { return state().last_error.c_str(); }
FW_EXPORT const char* hipGetErrorString(int status) { return mcGetErrorString(status); }

FW_EXPORT int mcStreamBeginCapture(Stream* stream, int mode) {
  return attempt([&] {
    require(mode == mcStreamCaptureModeThreadLocal, "no such mode");
    stream->captured = std::make_unique<Work>();
  });
}

FW_EXPORT int hipStreamBeginCapture(Stream* stream, int mode) {
  return mcStreamBeginCapture(stream, mode == 1 ? mcStreamCaptureModeThreadLocal : 0);
}

FW_EXPORT int mcDeviceGetAttribute(int* value, int number, int /*device*/) {
  return attribute(value, number,
                   {{mcDeviceAttributeWarpSize, 64},
                    {mcDeviceAttributeComputeCapabilityMajor, 10},
                    {mcDeviceAttributeComputeCapabilityMinor, 2},
                    {mcDeviceAttributeL2CacheSize, cache_bytes},
                    {mcDeviceAttributeMultiProcessorCount, cores},
                    {mcDeviceAttributeMaxSharedMemoryPerBlock, shared_bytes}});
}

FW_EXPORT int hipDeviceGetAttribute(int* value, int number, int /*device*/) {
  return attribute(value, number, {{87, 64}, {19, cache_bytes}, {63, cores}, {74, shared_bytes}});
}

FW_EXPORT int hipGetDevicePropertiesR0600(char* properties, int /*device*/) {
  constexpr int architecture_offset = 1160;
  const std::string chosen = environment("STAND_IN");
  const std::string architecture = chosen.starts_with("gfx") ? chosen : "gfx942:sramecc+:xnack-";
  std::memcpy(properties + architecture_offset, architecture.c_str(), architecture.size() + 1);
  return 0;
}

}  // namespace fw::emulator
