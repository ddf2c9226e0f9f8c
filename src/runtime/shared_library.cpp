#include "runtime/shared_library.h"

#include <link.h>

#include "support/error.h"

namespace fw {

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
