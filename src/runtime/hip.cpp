// AMD's HIP: Clang, and libamdhip64.

#include "runtime/hip.h"

#include "embedded/hip.h"
#include "fusewright/kernel.h"
#include "runtime/gpu_platform.h"
#include "runtime/runtime_api.h"
#include "runtime/shared_library.h"
#include "support/error.h"
#include "support/process.h"

namespace fw {
namespace {

std::vector<std::string> hip_options() {
  return {"-x",  "hip",        "--cuda-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc",
          "-O3", "-std=c++17", "-ffp-contract=off",  "-fno-strict-aliasing",   "-w",        "-c"};
}

Path rocm_root() {
  const std::string chosen = environment("ROCM_PATH");
  return chosen.empty() ? Path("/opt/rocm") : std::filesystem::absolute(chosen);
}

Path hip_compiler() {
  if (const std::string chosen = environment("FUSEWRIGHT_HIP_CLANG"); !chosen.empty()) {
    if (const auto program = find_program(chosen)) return *program;
    throw BackendError(format("hip: FUSEWRIGHT_HIP_CLANG is '{}', which was not found; correct or unset it", chosen));
  }
  if (const auto program = find_program(rocm_root() / "llvm/bin/clang")) return *program;
  for (const char* name : {"amdclang", "clang-21", "clang-20", "clang-19"}) {
    if (const auto program = find_program(name)) return *program;
  }
  throw BackendError(
      "hip: no Clang for AMD's GPUs was found; install ROCm, or clang-19 and lld-19, or name one in "
      "FUSEWRIGHT_HIP_CLANG");
}

void* runtime_library() {
  static void* const library = [] {
    // A process must have one copy, and PyTorch brings its own.
    std::vector<Path> paths = loaded_libraries("libamdhip64.so");
    paths.insert(paths.end(),
                 {rocm_root() / "lib/libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"});
    void* found = open_first(paths);
    require<BackendError>(
        found != nullptr,
        "hip: the runtime library (libamdhip64.so) was not found; install ROCm and set ROCM_PATH to its "
        "folder, or import a PyTorch for ROCm first");
    return found;
  }();
  return library;
}

/// The layout of a device's properties differs among versions. In all, its name comes first, and the architecture is
/// the only other text that starts with "gfx". Features follow it after a colon.
std::string architecture_of(int device, int /*major*/, int /*minor*/) {
  constexpr std::size_t name_bytes = 256;
  gpu::Status (*get_properties)(void*, int) = nullptr;
  std::string properties(8192, '\0');
  if (find_symbol(runtime_library(), "hipGetDevicePropertiesR0600", get_properties) ||
      find_symbol(runtime_library(), "hipGetDeviceProperties", get_properties)) {
    get_properties(properties.data(), device);
  }
  const std::size_t start = properties.rfind("gfx");
  require<BackendError>(start != std::string::npos && start >= name_bytes, "hip: GPU {} does not name its architecture",
                        device);
  return properties.substr(start, properties.find_first_of(std::string_view(":\0", 2), start) - start);
}

gpu::Driver open_hip_driver() {
  gpu::Driver driver =
      gpu::bind_runtime_api(gpu::RuntimeVendor::Hip, runtime_library(),
                            {{hip::attributes.begin(), hip::attributes.end()}, hip::capture_thread_local});
  driver.architecture = architecture_of;
  return driver;
}

const gpu::Driver& hip_driver() {
  static const gpu::Driver driver = open_hip_driver();
  return driver;
}

}  // namespace

const GpuPlatform& hip_platform() {
  static const GpuPlatform platform =
      with_compiler_program({"hip", fusewright::Memory::Hip, embedded::hip, hip_driver}, hip_compiler, hip_options);
  return platform;
}

}  // namespace fw
