#include "emulator/emulated_device.h"

#include <cstring>

#include "emulator/heap.h"
#include "runtime/compiler_process.h"
#include "runtime/cpu_compiler.h"
#include "runtime/shared_library.h"

namespace fw {
namespace emulator {
namespace {

bool is_hopper(const EmulatorOptions& options) { return options.target == "sm_90a"; }

void check_launch(const std::string& name, const Launch& launch, const Module& module, bool hopper) {
  const auto demand = [&]<class... Values>(bool condition, const char* pattern, const Values&... values) {
    require<BackendError>(condition, "emulator: cannot launch {}: {}", name, format(pattern, values...));
  };
  const int max_threads = std::min(module.max_threads, 1024);
  const int max_cluster = hopper ? 16 : 1;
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
    library_ = load_image(binary, name_);
    require<BackendError>(find_symbol(library_.get(), "fw_module", module_),
                          "emulator: {} was not compiled for the emulator", name_);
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
    return run_compiler("emulator", host_compiler(), "kernel.cpp", host_source(source, is_hopper(options_)));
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
