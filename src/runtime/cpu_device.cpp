#include "runtime/cpu_device.h"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>

#include "runtime/blas.h"
#include "runtime/cpu_compiler.h"
#include "runtime/shared_library.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "support/files.h"
#include "support/host_memory.h"
#include "support/split.h"

namespace fw {
namespace {

/// The largest workspace that a thread holds on to between calls.
constexpr i64 max_kept_bytes = i64{256} << 20;

struct Processor {
  std::string name;
  std::vector<std::string> features;
};

/// Most of the flags that Linux lists concern only the operating system.
bool compilers_may_use(std::string_view flag) {
  constexpr std::array families = {"sse",  "ssse", "avx", "amx",   "fma",  "f16c", "bmi",  "abm",  "popcnt", "movbe",
                                   "gfni", "apx",  "xop", "asimd", "fphp", "sve",  "bf16", "i8mm", "atomics"};
  return std::ranges::any_of(families, [&](const char* family) { return flag.starts_with(family); });
}

Processor describe_processor() {
  utsname system{};
  ::uname(&system);
  Processor processor{.name = system.machine, .features = {system.machine}};
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::vector<std::string> words = split(line.substr(line.find(':') + 1), " \t");
    if (line.starts_with("model name")) processor.name = join(words, " ");
    if (line.starts_with("flags") || line.starts_with("Features")) {
      std::ranges::copy_if(words, std::back_inserter(processor.features), compilers_may_use);
    }
  }
  return processor;
}

class CpuFunction final : public Function {
 public:
  CpuFunction(std::shared_ptr<void> library, BlockFunction entry, const Launch& launch)
      : library_(std::move(library)), entry_(entry), blocks_(launch.blocks), scratch_bytes_(launch.shared_bytes) {}

  void launch(std::span<void* const> arguments, const Queue& queue) const override {
    run_blocks(entry_, arguments.data(), blocks_, scratch_bytes_, queue.threads);
  }

 private:
  std::shared_ptr<void> library_;
  BlockFunction entry_;
  i64 blocks_;
  i64 scratch_bytes_;
};

class CpuDevice final : public Device {
 public:
  [[nodiscard]] std::string backend() const override { return "cpu"; }
  [[nodiscard]] std::string name() const override { return processor_.name; }
  [[nodiscard]] std::string location() const override { return "the host"; }
  [[nodiscard]] std::vector<std::string> features() const override { return processor_.features; }

  [[nodiscard]] i64 cache_bytes() const override {
    // Not sysconf, which on AMD's servers counts the caches of dies that this process never runs on.
    i64 kilobytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kilobytes;
    return kilobytes > 0 ? kilobytes << 10 : i64{32} << 20;
  }

  [[nodiscard]] std::string compiler_identity() const override { return CpuCompiler().identity(); }
  [[nodiscard]] std::string compile(const KernelSource& source) const override { return compile_unless(source, {}); }
  [[nodiscard]] std::string compile_unless(const KernelSource& source,
                                           const std::function<bool()>& cancelled) const override {
    return CpuCompiler().compile(source.text(), cancelled);
  }

  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override {
    adopt_openmp();
    std::shared_ptr<void> library = load_image(binary, name);
    BlockFunction entry = nullptr;
    require<BackendError>(find_symbol(library.get(), name.c_str(), entry),
                          "cpu: the compiled library has no function {}", name);
    return std::make_shared<CpuFunction>(std::move(library), entry, launch);
  }

  const VendorLibrary& library() override {
    const std::scoped_lock lock(mutex_);
    if (!library_) library_ = open_blas();
    adopt_openmp();  // The library may have brought it.
    return *library_;
  }

  Allocation allocate(i64 bytes) override {
    Allocation memory = allocate_on_host(bytes);
    require<BackendError>(memory != nullptr, "cpu: out of memory for {} bytes", bytes);
    return memory;
  }

  Allocation borrow(i64 bytes, const Queue& /*queue*/) override {
    thread_local Allocation kept;
    thread_local i64 kept_bytes = 0;
    if (bytes > max_kept_bytes || kept.use_count() > 1) return allocate(bytes);
    if (!kept || bytes > kept_bytes) {
      kept = allocate(bytes);
      kept_bytes = bytes;
    }
    return kept;
  }

  void upload(void* to, const void* from, i64 bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, i64 bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, unsigned char byte, i64 bytes) override { std::memset(to, byte, bytes); }
  void copy(void* to, const void* from, i64 bytes) override { std::memcpy(to, from, bytes); }

 private:
  Processor processor_ = describe_processor();
  std::mutex mutex_;
  std::unique_ptr<VendorLibrary> library_;
};

}  // namespace

std::shared_ptr<Device> cpu_device() {
  static const std::shared_ptr<Device> device = std::make_shared<CpuDevice>();
  return device;
}

}  // namespace fw
