#pragma once

#include <string>

#include "support/files.h"

namespace fw {

/// The program or shared library that holds an address.
Path module_path_of(const void* address);

/// The program or shared library that Fusewright is linked into.
Path this_module_path();

/// Changes whenever Fusewright's own code does, so that no build is served another's cached kernels.
std::string build_identity();

}  // namespace fw
