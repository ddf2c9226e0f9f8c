#include "emulator/emulated_device.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "emulator/cluster.h"
#include "runtime/cpu_compiler.h"
#include "support/error.h"
#include "support/process.h"

namespace fw {
namespace emulator {
namespace {

/// The live allocations of a device.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Allocation allocate(i64 bytes) {
    // The gap keeps an access that runs off one allocation out of the next.
    constexpr i64 gap = 4096;
    auto* begin = static_cast<u8*>(std::aligned_alloc(256, round_up(bytes + gap, 256)));
    require<BackendError>(begin != nullptr, "emulator: cannot allocate {} bytes", bytes);
    std::memset(begin, 0xff, bytes);
    const std::scoped_lock lock(mutex_);
    ends_[begin] = begin + bytes;
    return {begin, [heap = shared_from_this()](u8* address) { heap->release(address); }};
  }

  /// The allocation that holds these bytes.
  Region region_of(const void* address, i64 bytes, const std::string& what) {
    const auto* first = static_cast<const u8*>(address);
    const std::scoped_lock lock(mutex_);
    auto place = ends_.upper_bound(first);
    require<BackendError>(place != ends_.begin() && first + bytes <= (--place)->second,
                          "emulator: {} does not lie within an allocation of the device", what);
    return {place->first, place->second};
  }

 private:
  void release(u8* address) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(address);
    std::free(address);
  }

  std::mutex mutex_;
  std::map<const u8*, const u8*> ends_;
};

bool is_hopper(const EmulatorOptions& options) { return options.target == "sm_90a"; }

void check_launch(const std::string& name, const Launch& launch, const Module& module, bool hopper) {
  const auto demand = [&]<class... Values>(bool condition, const char* pattern, const Values&... values) {
    require<BackendError>(condition, "emulator: cannot launch {}: {}", name, format(pattern, values...));
  };
  const int max_threads = std::min(module.max_threads, 1024);
  const int max_cluster = hopper ? 8 : 1;
  const int max_shared = (hopper ? 227 : 163) * 1024;
  const i64 parameter_bytes = (128 * count_of(launch.maps)) + (8 * launch.arguments);
  demand(launch.threads >= 1 && launch.threads <= max_threads, "{} threads, and the limit is {}", launch.threads,
         max_threads);
  demand(launch.blocks >= 1 && launch.blocks < i64{1} << 31U, "a grid of {} blocks", launch.blocks);
  demand(launch.cluster >= 1 && launch.cluster <= max_cluster && launch.blocks % launch.cluster == 0,
         "{} blocks in clusters of {}", launch.blocks, launch.cluster);
  demand(launch.shared_bytes <= max_shared, "{} bytes of shared memory, and the limit is {}", launch.shared_bytes,
         max_shared);
  demand(hopper || (launch.maps.empty() && !launch.dependent), "tensor maps and dependent launch need sm_90a");
  demand(round_up(module.parameter_bytes, 64) == round_up(parameter_bytes, 64) && module.parameter_bytes <= 4096,
         "its parameter has {} bytes, and the launch gives {}", module.parameter_bytes, parameter_bytes);
}

/// Adds dimensions of one element, as the runtime does. Their strides are never used.
void pad_to_four_dimensions(TensorMapLayout& layout) {
  for (std::vector<i64>* sizes : {&layout.extents, &layout.stride_bytes, &layout.box}) {
    if (sizes->size() < 4) sizes->resize(4, 1);
  }
  for (int d = 1; d < 4; ++d) {
    if (layout.extents[d] == 1) layout.stride_bytes[d] = 16;
  }
}

class EmulatedFunction final : public Function {
 public:
  EmulatedFunction(const std::string& binary, std::string name, Launch launch, EmulatorOptions options,
                   std::shared_ptr<Heap> heap)
      : name_(std::move(name)), launch_(std::move(launch)), options_(std::move(options)), heap_(std::move(heap)) {
    const TemporaryDirectory folder;
    write_file(folder.path() / "kernel.so", binary);
    void* library = dlopen((folder.path() / "kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw BackendError(format("emulator: cannot load {}: {}", name_, dlerror()));
    library_ = {library, dlclose};
    module_ = static_cast<const Module*>(dlsym(library, "fw_module"));
    require<BackendError>(module_ != nullptr, "emulator: {} was not compiled for the emulator", name_);
    check_launch(name_, launch_, *module_, is_hopper(options_));
    for (TensorMapLayout& layout : launch_.maps) pad_to_four_dimensions(layout);
    for (const auto install : {install_memory, install_synchronisation, install_copies, install_matrices}) {
      install(*module_->hooks);
    }
  }

  void launch(std::span<void* const> arguments, const Queue& /*queue*/) const override {
    require<BackendError>(count_of(arguments) == launch_.arguments, "emulator: {} takes {} arguments, and got {}",
                          name_, launch_.arguments, arguments.size());
    alignas(64) std::array<u8, 4096> parameter{};
    Grid grid{options_, name_, launch_, *module_, parameter.data()};
    u8* next = parameter.data();
    for (const TensorMapLayout& layout : launch_.maps) {
      const EncodedMap map = encode_map(layout, arguments[layout.argument]);
      std::memcpy(next, &map, sizeof map);
      next += 128;
    }
    std::memcpy(next, arguments.data(), arguments.size_bytes());
    for (const void* argument : arguments) {
      grid.regions.push_back(heap_->region_of(argument, 0, format("argument {} of {}", grid.regions.size(), name_)));
    }
    run_grid(grid);
  }

 private:
  std::string name_;
  Launch launch_;
  EmulatorOptions options_;
  std::shared_ptr<Heap> heap_;
  std::shared_ptr<void> library_;
  const Module* module_ = nullptr;
};

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(EmulatorOptions options) : options_(std::move(options)) {}

  [[nodiscard]] std::string backend() const override { return "cuda"; }
  [[nodiscard]] std::string name() const override {
    return format("emulated {} with {} lanes", options_.target, options_.lanes);
  }
  [[nodiscard]] std::string compiler_identity() const override { return "emulator " + CpuCompiler().identity(); }

  [[nodiscard]] std::string compile(const KernelSource& source) const override {
    const TemporaryDirectory folder;
    const Path text = folder.path() / "kernel.cpp";
    const Path library = folder.path() / "kernel.so";
    write_file(text, host_source(source, is_hopper(options_)));
    std::vector<std::string> command = CpuCompiler().command();
    // Registers that were never written get a loud value. The C library's functions are found in this process.
    command.insert(command.end(), {"-std=c++20", "-Og", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib",
                                   "-fno-stack-protector", "-fvisibility=hidden", "-fno-strict-aliasing",
                                   "-ftrivial-auto-var-init=pattern", text.string(), "-o", library.string()});
    const ProcessResult result = run_process(command);
    require<BackendError>(result.status == 0, "emulator: {} failed on kernel {}:\n{}", command[0], source.name,
                          result.output.substr(0, 3000));
    return read_file(library);
  }

  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override {
    return std::make_shared<EmulatedFunction>(binary, name, launch, options_, heap_);
  }

  Allocation allocate(i64 bytes) override { return heap_->allocate(bytes); }

  void upload(void* to, const void* from, i64 bytes) override {
    heap_->region_of(to, bytes, "the target of an upload");
    std::memcpy(to, from, bytes);
  }

  void download(void* to, const void* from, i64 bytes) override {
    heap_->region_of(from, bytes, "the source of a download");
    std::memcpy(to, from, bytes);
  }

  void fill(void* to, unsigned char byte, i64 bytes) override {
    heap_->region_of(to, bytes, "the target of a fill");
    std::memset(to, byte, bytes);
  }

 private:
  EmulatorOptions options_;
  std::shared_ptr<Heap> heap_ = std::make_shared<Heap>();
};

}  // namespace
}  // namespace emulator

std::shared_ptr<Device> emulated_device(const EmulatorOptions& options) {
  require(options.target == "sm_80" || options.target == "sm_90a", "emulator: no target {}; use sm_80 or sm_90a",
          options.target);
  require(options.lanes == 32 || options.lanes == 64, "emulator: no warps of {} lanes; use 32 or 64", options.lanes);
  return std::make_shared<emulator::EmulatedDevice>(options);
}

}  // namespace fw
