#include "runtime/shared_library.h"

#include <link.h>
#include <sys/mman.h>

#include <atomic>

#include "support/error.h"
#include "support/file_handle.h"

namespace fw {
namespace {

/// Preferred, since debuggers read a library's file by its name.
std::shared_ptr<void> load_from_folder(std::string_view image, std::string_view name) {
  const TemporaryDirectory folder;
  const Path path = folder.path() / "kernel.so";
  write_file(path, image);
  void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw BackendError(format("cpu: cannot load {}: {}; if that folder forbids running code, set TMPDIR to another",
                              name, ::dlerror()));
  }
  return {handle, ::dlclose};
}

void* load_from_memory(std::string_view image) {
  const FileHandle file(::memfd_create("kernel.so", MFD_CLOEXEC));
  if (::write(file.number(), image.data(), image.size()) != std::ssize(image)) return nullptr;
  // The loader takes a path that it has seen for the same library, and descriptors recur. So each is spelt differently.
  static std::atomic<u64> count = 0;
  std::string path = "/proc/self/fd/";
  for (u64 bits = ++count; bits != 0; bits /= 2) path += bits % 2 == 0 ? "/" : "./";
  return ::dlopen((path + text_of(file.number())).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

void* open_first(const std::vector<Path>& paths, int more_flags) {
  for (const Path& path : paths) {
    if (void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | more_flags)) return library;
  }
  return nullptr;
}

Path path_of(void* library) {
  const link_map* map = nullptr;
  return ::dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

std::shared_ptr<void> load_image(std::string_view image, std::string_view name) {
  try {
    return load_from_folder(image, name);
  } catch (const Error&) {
    if (void* handle = load_from_memory(image)) return {handle, ::dlclose};
    throw;
  }
}

std::vector<Path> loaded_libraries(std::string_view part) {
  std::vector<Path> paths;
  const auto add = [](dl_phdr_info* module, std::size_t /*size*/, void* list) {
    static_cast<std::vector<Path>*>(list)->emplace_back(module->dlpi_name);
    return 0;
  };
  ::dl_iterate_phdr(add, &paths);
  std::erase_if(paths, [&](const Path& path) { return path.filename().native().find(part) == std::string::npos; });
  return paths;
}

}  // namespace fw
