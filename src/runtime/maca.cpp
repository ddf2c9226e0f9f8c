// MetaX's MACA: mxcc and libmcruntime.so, under MACA_PATH.

#include <array>
#include <sstream>

#include "embedded/maca.h"
#include "fusewright/kernel.h"
#include "runtime/compiler_process.h"
#include "runtime/cpu_compiler.h"
#include "runtime/disk_cache.h"
#include "runtime/gpu_platform.h"
#include "runtime/runtime_api.h"
#include "runtime/shared_library.h"
#include "support/error.h"

namespace fw {
namespace {

using gpu::DeviceAttribute;

constexpr std::array<std::pair<DeviceAttribute, const char*>, 6> attribute_names = {
    {{DeviceAttribute::Lanes, "WarpSize"},
     {DeviceAttribute::Multiprocessors, "MultiProcessorCount"},
     {DeviceAttribute::L2Bytes, "L2CacheSize"},
     {DeviceAttribute::SharedBytesPerBlock, "MaxSharedMemoryPerBlock"},
     {DeviceAttribute::Major, "ComputeCapabilityMajor"},
     {DeviceAttribute::Minor, "ComputeCapabilityMinor"}}};

Path sdk_root() {
  const std::string chosen = environment("MACA_PATH");
  const Path root = chosen.empty() ? "/opt/maca" : chosen;
  std::error_code ignored;
  require<BackendError>(std::filesystem::is_directory(root, ignored),
                        "maca: there is no MACA SDK in {}; install it, and set MACA_PATH to its folder", root.string());
  return std::filesystem::absolute(root);
}

Path maca_compiler() {
  const Path path = sdk_root() / "mxgpu_llvm/bin/mxcc";
  require<BackendError>(!file_identity(path).empty(),
                        "maca: the compiler {} is missing; install the whole SDK, or correct MACA_PATH", path.string());
  return path;
}

std::vector<std::string> maca_options() {
  return {"-x", "maca", "-device-obj", "-O3", "-std=c++17", "-I" + (sdk_root() / "include").string()};
}

/// The attributes' numbers, then the mode of capture, as the installed header has them.
std::string numbers_in_header(const Path& includes) {
  std::string names;
  for (const auto& attribute : attribute_names) names += format("mcDeviceAttribute{}, ", attribute.second);
  const std::string source = format(
      "#include <mcr/mc_runtime.h>\nextern \"C\" { int numbers[] = { {}mcStreamCaptureModeThreadLocal }; }\n", names);
  const DiskCache cache(default_cache_directory(), "sdk");
  const std::string key = source + file_identity(includes / "mcr/mc_runtime.h");
  if (const std::optional<std::string> known = cache.find(key)) return *known;

  std::vector<std::string> command = CpuCompiler().command();
  command.push_back("-I" + includes.string());
  const std::shared_ptr<void> library = load_image(run_compiler("maca", command, "numbers.cpp", source), "numbers");
  const int* numbers = nullptr;
  require<BackendError>(find_symbol(library.get(), "numbers", numbers), "maca: the header gave no numbers");
  const std::string text = join(std::span(numbers, attribute_names.size() + 1), " ");
  cache.store(key, text);
  return text;
}

/// Versions of the SDK disagree on these. If they cannot be read, the device is taken to be a C500.
gpu::RuntimeNumbers read_numbers() try {
  gpu::RuntimeNumbers numbers;
  std::istringstream text(numbers_in_header(sdk_root() / "include"));
  for (const auto& attribute : attribute_names) text >> numbers.attributes[attribute.first];
  text >> numbers.capture_thread_local.emplace();
  return numbers;
} catch (const Error&) {
  return {};
}

gpu::Driver open_maca_driver() {
  // A process must have one copy, and mcPytorch may have loaded it.
  void* library = open_first(loaded_libraries("libmcruntime.so"));
  if (library == nullptr) library = open_first({sdk_root() / "lib/libmcruntime.so"});
  if (library == nullptr) {
    const std::string cause = ::dlerror();
    throw BackendError(format("maca: the runtime library cannot be loaded ({}); add {} and {} to LD_LIBRARY_PATH",
                              cause, (sdk_root() / "lib").string(), (sdk_root() / "mxgpu_llvm/lib").string()));
  }
  gpu::Driver driver = gpu::bind_runtime_api(gpu::RuntimeVendor::Maca, library, read_numbers());
  // Some runtimes pose as an NVIDIA card of capability 8.0. The first family's code runs on all of its members.
  driver.architecture = [](int /*device*/, int major, int minor) {
    return format("xcore{}", major >= 10 ? (100 * major) + minor : 1000);
  };
  return driver;
}

const gpu::Driver& maca_driver() {
  static const gpu::Driver driver = open_maca_driver();
  return driver;
}

}  // namespace

const GpuPlatform& maca_platform() {
  static const GpuPlatform platform = with_compiler_program(
      {"maca", fusewright::Memory::Maca, embedded::maca, maca_driver}, maca_compiler, maca_options);
  return platform;
}

}  // namespace fw
