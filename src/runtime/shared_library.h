#pragma once

#include <dlfcn.h>

#include <memory>
#include <string_view>
#include <vector>

#include "support/files.h"

// Vendors' libraries are opened at run time, and stay until the process ends.

namespace fw {

/// The first of these that opens, or null. The system searches for a bare name.
void* open_first(const std::vector<Path>& paths, int more_flags = 0);

/// Where an open library was found.
Path path_of(void* library);

/// Loads a library that is given as bytes, until its last owner has gone. Throws BackendError, with `name`.
std::shared_ptr<void> load_image(std::string_view image, std::string_view name);

/// The libraries in this process whose file names hold `part`.
std::vector<Path> loaded_libraries(std::string_view part);

/// Sets the pointer, to null if the library lacks the symbol, and returns whether it has it.
template <class Pointer>
bool find_symbol(void* library, const char* symbol, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(::dlsym(library, symbol));
  return pointer != nullptr;
}

}  // namespace fw
