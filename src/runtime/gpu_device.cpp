#include "runtime/gpu_device.h"

#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/cublaslt.h"
#include "runtime/gpu_function.h"
#include "runtime/gpu_platform.h"
#include "runtime/gpu_replay.h"
#include "runtime/strided_copy.h"
#include "support/deadline.h"
#include "support/error.h"
#include "support/files.h"
#include "support/split.h"

namespace fw {
namespace {

using gpu::Address;
using gpu::ContextScope;
using gpu::Driver;
using gpu::Handle;

/// What the pool of workspaces holds on to between calls.
constexpr u64 kept_pool_bytes = u64{256} << 20U;
constexpr int typical_cores = 100;
/// For all the rounds of one timing, whose kernels have run before.
constexpr double timing_limit_seconds = 120;

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
void* pointer_to(Address address) { return reinterpret_cast<void*>(address); }

class GpuDevice final : public Device {
 public:
  GpuDevice(const Driver& driver, GpuProperties properties)
      : platform_(gpu_platform(driver.backend)), properties_(std::move(properties)) {
    int device = 0;
    context_->driver = driver;
    driver.check(driver.device_at(&device, properties_.index), "opening the GPU");
    driver.check(driver.primary_context(&context_->handle, device), "opening the GPU");
    if (driver.create_pool == nullptr) return;
    const ContextScope scope = context_->enter();
    // A pool of our own, since the default one returns its memory at every synchronisation and belongs to the caller.
    const gpu::PoolProperties pool{.device = properties_.index};
    u64 threshold = kept_pool_bytes;
    pool_status_ = driver.create_pool(&pool_, &pool);
    if (pool_status_ == gpu::success) driver.set_pool_attribute(pool_, gpu::pool_release_threshold, &threshold);
  }

  [[nodiscard]] std::string backend() const override { return properties_.backend; }
  [[nodiscard]] fusewright::Memory memory() const override { return platform_->memory; }
  [[nodiscard]] std::string name() const override { return properties_.name; }
  [[nodiscard]] int index() const override { return properties_.index; }
  [[nodiscard]] std::string shared_name() const override {
    const std::vector<std::string> visible = split(environment("CUDA_VISIBLE_DEVICES"), ",");
    return "gpu " + (index() < count_of(visible) ? visible[index()] : text_of(index()));
  }
  [[nodiscard]] std::string location() const override { return "PCI " + properties_.pci_address; }
  [[nodiscard]] std::vector<std::string> features() const override { return {properties_.architecture}; }
  [[nodiscard]] i64 cache_bytes() const override { return properties_.l2_bytes; }

  [[nodiscard]] std::string compiler_identity() const override { return platform_->compiler_identity(); }
  [[nodiscard]] std::string compile(const KernelSource& source) const override { return compile_unless(source, {}); }
  [[nodiscard]] std::string compile_unless(const KernelSource& source,
                                           const std::function<bool()>& cancelled) const override {
    return platform_->compile(source, properties_.architecture, cancelled);
  }
  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override {
    return gpu::load_function(context_, binary, name, launch);
  }
  [[nodiscard]] std::optional<KernelSource> copy_kernel() const override {
    return gpu_copy_kernel(properties_.cores > 0 ? properties_.cores : typical_cores, platform_->prelude);
  }
  std::unique_ptr<Replayer> make_replayer() override { return gpu::make_replayer(context_); }
  const VendorLibrary& library() override {
    if (!is_cuda()) return Device::library();
    const std::scoped_lock lock(mutex_);
    if (!library_) library_ = cublaslt::make_library(cublaslt::open_table(), context_);
    return *library_;
  }

  Allocation allocate(i64 bytes) override {
    const ContextScope scope = context_->enter();
    Address address = 0;
    const gpu::Status status = driver().allocate(&address, std::max<i64>(bytes, 1));
    driver().check(status, format("allocating {} bytes", bytes).c_str());
    return {pointer_to(address), [context = context_, address](void*) { context->destroy(&Driver::release, address); }};
  }

  Allocation allocate_mapped(i64 bytes) override {
    require<BackendError>(driver().allocate_mapped != nullptr,
                          "{}: the runtime library cannot map host memory, in which kernels report indices that are "
                          "out of range; install a later version",
                          backend());
    const ContextScope scope = context_->enter();
    void* address = nullptr;
    driver().check(driver().allocate_mapped(&address, bytes, gpu::host_portable_and_mapped), "mapping host memory");
    return {address, [](void*) {}};
  }

  Allocation borrow(i64 bytes, const Queue& queue) override {
    if (driver().create_pool == nullptr) {
      Allocation memory = allocate(bytes);
      return {memory.get(), [context = context_, memory, stream = queue.stream](void*) {
                context->destroy(&Driver::await_stream, stream);
              }};
    }
    const ContextScope scope = context_->enter();
    driver().check(pool_status_, "making a pool for workspaces (pass a workspace instead)");
    Address address = 0;
    driver().check(driver().allocate_on_stream(&address, std::max<i64>(bytes, 1), pool_, queue.stream),
                   "allocating a workspace");
    return {pointer_to(address), [context = context_, address, stream = queue.stream](void*) {
              context->destroy(&Driver::release_on_stream, address, stream);
            }};
  }

  void upload(void* to, const void* from, i64 bytes) override {
    complete("copying to the GPU", driver().upload, address_of(to), from, bytes);
  }
  void download(void* to, const void* from, i64 bytes) override {
    complete("copying from the GPU", driver().download, to, address_of(from), bytes);
  }
  void fill(void* to, unsigned char byte, i64 bytes) override {
    complete("filling memory", driver().fill, address_of(to), byte, bytes);
  }
  void copy(void* to, const void* from, i64 bytes) override {
    complete("copying memory", driver().copy, address_of(to), address_of(from), bytes);
  }

  void finish(const Queue& queue, double limit_seconds) override {
    const ContextScope scope = context_->enter();
    const Stopwatch watch;
    gpu::Status status = gpu::success;
    while ((status = driver().query_stream(queue.stream)) == gpu::not_ready) {
      if (watch.seconds() > limit_seconds) {
        context_->hung = true;
        throw DeviceLost(format("{}: a kernel has not ended after {} s", backend(), static_cast<i64>(limit_seconds)));
      }
      if (watch.seconds() > 0.01) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    driver().check(status, "running a kernel");
  }

  /// The calls are captured in a graph, so that the host's speed does not count.
  std::vector<double> time(std::span<const Call> calls, int rounds, int /*threads*/) override {
    const ContextScope scope = context_->enter();
    const Owned stream = make(driver().create_stream, &Driver::destroy_stream, gpu::stream_non_blocking);
    const Owned instance = graph_of(calls, stream.get());
    std::vector<Owned> events(rounds + 1);
    for (Owned& event : events) event = make(driver().create_event, &Driver::destroy_event, 0U);

    // The launch before the first event is not timed. It uploads the graph, and lets the host get ahead.
    for (const Owned& event : events) {
      if (instance) {
        driver().check(driver().launch_graph(instance.get(), stream.get()), "launching a graph");
      } else {
        for (const Call& call : calls) call.function->launch(call.arguments, {.stream = stream.get()});
      }
      driver().check(driver().record_event(event.get(), stream.get()), "recording an event");
    }
    finish({.stream = stream.get()}, timing_limit_seconds);

    std::vector<double> seconds;
    for (int round = 0; round < rounds; ++round) {
      float milliseconds = 0;
      driver().check(driver().milliseconds_between(&milliseconds, events[round].get(), events[round + 1].get()),
                     "reading a time");
      seconds.push_back(milliseconds * 1e-3);
    }
    return seconds;
  }

  [[nodiscard]] std::string timing_method() const override {
    return lacks_graphs_ ? "events around plain launches, since they cannot be captured" : "events around a graph";
  }

 private:
  using Owned = std::shared_ptr<void>;
  using Destroyer = gpu::Status (*Driver::*)(Handle);

  [[nodiscard]] const Driver& driver() const { return context_->driver; }
  [[nodiscard]] bool is_cuda() const { return properties_.backend == "cuda"; }

  template <class Operation, class... Arguments>
  void complete(const char* doing, Operation operation, Arguments... arguments) {
    const ContextScope scope = context_->enter();
    driver().check(operation(arguments...), doing);
    driver().check(driver().await_stream(nullptr), doing);
  }

  Owned own(Handle handle, Destroyer destroyer) {
    return {handle, [context = context_, destroyer](Handle owned) {
              if (owned != nullptr) context->destroy(destroyer, owned);
            }};
  }

  template <class Creator, class... Arguments>
  Owned make(Creator creator, Destroyer destroyer, Arguments... arguments) {
    Handle handle = nullptr;
    driver().check(creator(&handle, arguments...), "preparing to time kernels");
    return own(handle, destroyer);
  }

  Owned capture(std::span<const Call> calls, Handle stream) {
    driver().check(driver().begin_capture(stream, gpu::capture_thread_local), "starting a capture");
    std::exception_ptr failure;
    try {
      for (const Call& call : calls) call.function->launch(call.arguments, {.stream = stream});
    } catch (...) {
      failure = std::current_exception();
    }
    Handle handle = nullptr;
    const gpu::Status status = driver().end_capture(stream, &handle);
    Owned graph = own(handle, &Driver::destroy_graph);
    if (failure) std::rethrow_exception(failure);
    driver().check(status, "capturing a graph");
    return graph;
  }

  /// Null on a platform that has never captured a launch, as only CUDA is known to.
  Owned graph_of(std::span<const Call> calls, Handle stream) {
    if (lacks_graphs_) return nullptr;
    try {
      const Owned graph = capture(calls, stream);
      Owned instance = make(driver().instantiate_graph, &Driver::destroy_graph_instance, graph.get(), 0ULL);
      has_graphs_ = true;
      return instance;
    } catch (const BackendError&) {
      if (has_graphs_ || is_cuda()) throw;
      lacks_graphs_ = true;
      return nullptr;
    }
  }

  const GpuPlatform* platform_;
  GpuProperties properties_;
  std::atomic<bool> has_graphs_ = false;
  std::atomic<bool> lacks_graphs_ = false;
  std::shared_ptr<gpu::Context> context_ = std::make_shared<gpu::Context>();
  Handle pool_ = nullptr;
  gpu::Status pool_status_ = gpu::success;
  std::mutex mutex_;
  std::unique_ptr<VendorLibrary> library_;
};

}  // namespace

GpuProperties gpu_properties(const Driver& driver, int index) {
  driver.check(driver.init(0), "starting the NVIDIA driver");
  int count = 0;
  driver.check(driver.device_count(&count), "counting GPUs");
  if (index == -1) {
    // Asking for the device of no context would fail, which compute-sanitizer counts as an error.
    gpu::Handle context = nullptr;
    driver.check(driver.get_context(&context), "finding the current GPU");
    index = 0;
    if (context != nullptr) driver.check(driver.context_device(&index), "finding the current GPU");
  }
  require<BackendError>(index >= 0 && index < count, "{}: there is no GPU {}; this process sees {}", driver.backend,
                        index, count);

  int device = 0;
  std::array<char, 256> name{};
  driver.check(driver.device_at(&device, index), "opening the GPU");
  driver.check(driver.device_name(name.data(), count_of(name) - 1, device), "describing the GPU");
  using enum gpu::DeviceAttribute;
  const auto read = [&](gpu::DeviceAttribute attribute) {
    int value = 0;
    return driver.device_attribute(&value, attribute, device) == gpu::success ? value : 0;
  };
  return {.backend = driver.backend,
          .index = index,
          .name = name.data(),
          .capability = (read(Major) * 10) + read(Minor),
          .architecture = driver.architecture(device, read(Major), read(Minor)),
          .lanes = read(Lanes),
          .cores = read(Multiprocessors),
          .registers_per_core = read(RegistersPerMultiprocessor),
          .threads_per_core = read(ThreadsPerMultiprocessor),
          .shared_bytes_per_block = read(SharedBytesPerBlock),
          .l2_bytes = read(L2Bytes),
          .peak_bytes_per_second = 2e3 * read(MemoryKilohertz) * read(MemoryBusBits) / 8,
          .pci_address = format("{}:{}:{}", read(PciDomain), read(PciBus), read(PciDevice))};
}

std::shared_ptr<Device> make_gpu_device(const Driver& driver, const GpuProperties& properties) {
  return std::make_shared<GpuDevice>(driver, properties);
}

std::shared_ptr<Device> gpu_device(const Driver& driver, int index) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, std::shared_ptr<Device>> devices;
  const GpuProperties properties = gpu_properties(driver, index);
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Device>& device = devices[{properties.backend, properties.index}];
  if (!device) device = make_gpu_device(driver, properties);
  return device;
}

}  // namespace fw
