#include "runtime/shared_library.h"

#include <link.h>

namespace fw {

void* open_first(const std::vector<Path>& paths, int more_flags) {
  for (const Path& path : paths) {
    if (void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | more_flags)) return library;
  }
  return nullptr;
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
