#include "runtime/nvrtc.h"

#include <array>
#include <memory>
#include <vector>

#include "embedded/cuda.h"
#include "fusewright/kernel.h"
#include "runtime/gpu_platform.h"
#include "runtime/nvidia_library.h"
#include "runtime/shared_library.h"
#include "runtime/this_build.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

constexpr std::size_t max_message_bytes = 2000;
/// Multiply-adds are fused only where the source says so.
constexpr std::array common_options = {"--std=c++17", "--fmad=false", "--device-as-default-execution-space",
                                       "--disable-warnings"};

struct Nvrtc {
  using Program = void*;
  int (*create)(Program*, const char* text, const char* name, int, const char* const*, const char* const*) = nullptr;
  int (*destroy)(Program*) = nullptr;
  int (*compile)(Program, int count, const char* const* options) = nullptr;
  int (*log_size)(Program, std::size_t*) = nullptr;
  int (*log)(Program, char*) = nullptr;
  int (*cubin_size)(Program, std::size_t*) = nullptr;
  int (*cubin)(Program, char*) = nullptr;
  int (*ptx_size)(Program, std::size_t*) = nullptr;
  int (*ptx)(Program, char*) = nullptr;
  const char* (*error_text)(int) = nullptr;
  int major = 0;
  int minor = 0;
  Path path;
};

Nvrtc load_nvrtc() {
  void* library = open_nvidia_library({"NVRTC", "libnvrtc.so", "FUSEWRIGHT_NVRTC", "cuda-nvrtc"});
  const auto bind = [&](auto& pointer, const char* symbol) {
    require<BackendError>(find_symbol(library, symbol, pointer),
                          "cuda: the NVRTC library lacks {}; version 12 or later is needed", symbol);
  };
  Nvrtc nvrtc;
  int (*version)(int*, int*) = nullptr;
  bind(version, "nvrtcVersion");
  bind(nvrtc.create, "nvrtcCreateProgram");
  bind(nvrtc.destroy, "nvrtcDestroyProgram");
  bind(nvrtc.compile, "nvrtcCompileProgram");
  bind(nvrtc.log_size, "nvrtcGetProgramLogSize");
  bind(nvrtc.log, "nvrtcGetProgramLog");
  bind(nvrtc.cubin_size, "nvrtcGetCUBINSize");
  bind(nvrtc.cubin, "nvrtcGetCUBIN");
  bind(nvrtc.ptx_size, "nvrtcGetPTXSize");
  bind(nvrtc.ptx, "nvrtcGetPTX");
  bind(nvrtc.error_text, "nvrtcGetErrorString");
  version(&nvrtc.major, &nvrtc.minor);
  nvrtc.path = module_path_of(reinterpret_cast<const void*>(version));
  // NVRTC opens this by its bare name, which fails in a folder that the system does not search unless it is loaded.
  const Path builtins = nvrtc.path.parent_path() / format("libnvrtc-builtins.so.{}.{}", nvrtc.major, nvrtc.minor);
  open_first({builtins});
  return nvrtc;
}

const Nvrtc& nvrtc() {
  static const Nvrtc library = load_nvrtc();
  return library;
}

std::string fetch(Nvrtc::Program program, int (*size_of)(Nvrtc::Program, std::size_t*),
                  int (*get)(Nvrtc::Program, char*)) {
  std::size_t size = 0;
  if (size_of(program, &size) != 0 || size == 0) return "";
  std::string bytes(size, '\0');
  return get(program, bytes.data()) == 0 ? bytes : "";
}

std::string compile(const KernelSource& source, const std::string& architecture, bool to_ptx) {
  const Nvrtc& library = nvrtc();
  const std::string target = "--gpu-architecture=" + architecture;
  std::vector<const char*> options(common_options.begin(), common_options.end());
  options.push_back(target.c_str());
  // Leaves out textures and the device runtime, whose declarations take a good part of a small kernel's time.
  if (library.major > 12 || library.minor >= 4) options.push_back("--minimal");

  Nvrtc::Program program = nullptr;
  int status = library.create(&program, source.text().c_str(), (source.name + ".cu").c_str(), 0, nullptr, nullptr);
  require<BackendError>(status == 0, "cuda: NVRTC cannot start: {}", library.error_text(status));
  const std::unique_ptr<Nvrtc::Program, int (*)(Nvrtc::Program*)> owner(&program, library.destroy);
  status = library.compile(program, count_of(options), options.data());
  if (status == 0) {
    std::string code =
        to_ptx ? fetch(program, library.ptx_size, library.ptx) : fetch(program, library.cubin_size, library.cubin);
    if (!code.empty()) return code;
  }
  const std::string log = fetch(program, library.log_size, library.log);
  throw BackendError(format("cuda: {} failed on {} for {}: {}\n{}", nvrtc_version(), source.name, architecture,
                            library.error_text(status), log.substr(0, std::min(log.find('\0'), max_message_bytes))));
}

std::string nvrtc_identity() {
  return format("{} {} {}", nvrtc_version(), file_identity(nvrtc().path), join(common_options, " "));
}

}  // namespace

std::string nvrtc_version() { return format("NVRTC {}.{}", nvrtc().major, nvrtc().minor); }

std::string nvrtc_compile(const KernelSource& source, const std::string& architecture) {
  return compile(source, architecture, false);
}

std::string nvrtc_ptx(const std::string& text, const std::string& architecture) {
  const std::string ptx = compile({.name = "kernel", .body = text}, architecture, true);
  return ptx.substr(0, ptx.find('\0'));
}

const GpuPlatform& cuda_platform() {
  static const GpuPlatform platform{
      .backend = "cuda",
      .memory = fusewright::Memory::Cuda,
      .prelude = embedded::cuda,
      .driver = gpu::cuda_driver,
      .compiler_name = nvrtc_version,
      .compiler_identity = nvrtc_identity,
      .compile = [](const KernelSource& source, const std::string& architecture,
                    const std::function<bool()>& /*cancelled*/) { return nvrtc_compile(source, architecture); }};
  return platform;
}

}  // namespace fw
