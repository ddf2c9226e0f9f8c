#include "runtime/nvidia_library.h"

#include <algorithm>

#include "runtime/gpu_driver.h"
#include "runtime/shared_library.h"
#include "runtime/this_build.h"
#include "support/error.h"

namespace fw {
namespace {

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
std::vector<Path> library_folders(std::string wheel) {
  std::ranges::replace(wheel, '-', '_');
  std::vector<Path> folders;
  std::vector<Path> package_folders = path_list(environment("FUSEWRIGHT_PACKAGE_PATH"));
  package_folders.push_back(this_module_path().parent_path().parent_path());
  for (const Path& packages : package_folders) {
    // A relative entry would load code from wherever the process happens to run.
    if (packages.is_absolute())
      folders.insert(folders.end(), {packages / "nvidia/cu13/lib", packages / "nvidia" / wheel / "lib"});
  }
  folders.emplace_back();
  for (const std::string& root : {environment("CUDA_HOME"), environment("CUDA_PATH"), environment("CONDA_PREFIX"),
                                  std::string("/usr/local/cuda"), std::string("/opt/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {Path(root) / "lib64", Path(root) / "lib"});
  }
  return folders;
}

std::vector<Path> paths_in(const std::vector<Path>& folders, const char* file) {
  std::vector<Path> paths;
  for (const int major : usable_majors()) {
    for (const Path& folder : folders) paths.push_back(folder / format("{}.{}", file, major));
  }
  return paths;
}

}  // namespace

void* open_nvidia_library(const NvidiaLibrary& wanted) {
  if (const std::string chosen = environment(wanted.variable); !chosen.empty()) {
    std::error_code ignored;
    void* library = open_first(std::filesystem::is_directory(chosen, ignored) ? paths_in({chosen}, wanted.file)
                                                                              : std::vector<Path>{chosen});
    require<BackendError>(library != nullptr, "cuda: {} is '{}', where {} cannot be loaded; correct or unset it",
                          wanted.variable, chosen, wanted.title);
    return library;
  }
  if (void* loaded = open_first(paths_in({Path()}, wanted.file), RTLD_NOLOAD)) return loaded;
  if (void* library = open_first(paths_in(library_folders(wanted.wheel), wanted.file))) return library;
  const int major = usable_majors()[0];
  throw BackendError(format("cuda: {} ({}.{}) was not found; run `pip install nvidia-{}{}`, or name the library in {}",
                            wanted.title, wanted.file, major, wanted.wheel, major == 12 ? "-cu12" : "",
                            wanted.variable));
}

}  // namespace fw
