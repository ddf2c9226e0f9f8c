#include "runtime/nvrtc.h"

#include <dlfcn.h>

#include <array>
#include <memory>
#include <vector>

#include "runtime/gpu_driver.h"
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
  const char* (*error_text)(int) = nullptr;
  int major = 0;
  int minor = 0;
  Path path;
};

/// A driver cannot load what a newer major version has compiled.
std::vector<int> usable_majors() {
  int version = 0;
  try {
    gpu::cuda_driver().version(&version);
  } catch (const BackendError&) {
    version = 0;
  }
  return version != 0 && version < 13000 ? std::vector{12} : std::vector{13, 12};
}

/// An empty path stands for the system's own search.
std::vector<Path> library_folders() {
  std::vector<Path> folders;
  std::vector<Path> package_folders = path_list(environment("FUSEWRIGHT_PACKAGE_PATH"));
  package_folders.push_back(this_module_path().parent_path().parent_path());
  for (const Path& packages : package_folders) {
    // A relative entry would load code from wherever the process happens to run.
    if (packages.is_absolute())
      folders.insert(folders.end(), {packages / "nvidia/cu13/lib", packages / "nvidia/cuda_nvrtc/lib"});
  }
  folders.emplace_back();
  for (const std::string& root : {environment("CUDA_HOME"), environment("CUDA_PATH"), environment("CONDA_PREFIX"),
                                  std::string("/usr/local/cuda"), std::string("/opt/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {Path(root) / "lib64", Path(root) / "lib"});
  }
  return folders;
}

void* open_in(const std::vector<Path>& folders, int flags = 0) {
  for (const int major : usable_majors()) {
    for (const Path& folder : folders) {
      const Path path = folder / format("libnvrtc.so.{}", major);
      if (void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | flags)) return library;
    }
  }
  return nullptr;
}

void* open_library() {
  if (const std::string chosen = environment("FUSEWRIGHT_NVRTC"); !chosen.empty()) {
    std::error_code ignored;
    void* library = std::filesystem::is_directory(chosen, ignored) ? open_in({chosen})
                                                                   : ::dlopen(chosen.c_str(), RTLD_LAZY | RTLD_LOCAL);
    require<BackendError>(library != nullptr,
                          "cuda: FUSEWRIGHT_NVRTC is '{}', where NVRTC cannot be loaded; correct or unset it", chosen);
    return library;
  }
  if (void* loaded = open_in({Path()}, RTLD_NOLOAD)) return loaded;
  if (void* library = open_in(library_folders())) return library;
  const int major = usable_majors()[0];
  throw BackendError(format(
      "cuda: NVRTC (libnvrtc.so.{}) was not found; run `pip install {}`, or name the library in FUSEWRIGHT_NVRTC",
      major, major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc"));
}

Nvrtc load_nvrtc() {
  void* library = open_library();
  const auto bind = [&]<class Pointer>(Pointer& pointer, const char* symbol) {
    pointer = reinterpret_cast<Pointer>(::dlsym(library, symbol));
    require<BackendError>(pointer != nullptr, "cuda: the NVRTC library lacks {}; version 12 or later is needed",
                          symbol);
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
  bind(nvrtc.error_text, "nvrtcGetErrorString");
  version(&nvrtc.major, &nvrtc.minor);
  nvrtc.path = module_path_of(reinterpret_cast<const void*>(version));
  // NVRTC opens this by its bare name, which fails in a folder that the system does not search unless it is loaded.
  const Path builtins = nvrtc.path.parent_path() / format("libnvrtc-builtins.so.{}.{}", nvrtc.major, nvrtc.minor);
  ::dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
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

}  // namespace

std::string nvrtc_version() { return format("NVRTC {}.{}", nvrtc().major, nvrtc().minor); }

std::string nvrtc_identity() {
  return format("{} {} {}", nvrtc_version(), file_identity(nvrtc().path), join(common_options, " "));
}

std::string nvrtc_compile(const KernelSource& source, const std::string& architecture) {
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
    if (std::string cubin = fetch(program, library.cubin_size, library.cubin); !cubin.empty()) return cubin;
  }
  const std::string log = fetch(program, library.log_size, library.log);
  throw BackendError(format("cuda: {} failed on {} for {}: {}\n{}", nvrtc_version(), source.name, architecture,
                            library.error_text(status), log.substr(0, std::min(log.find('\0'), max_message_bytes))));
}

}  // namespace fw
