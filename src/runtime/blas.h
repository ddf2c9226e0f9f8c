#pragma once

#include <memory>

#include "runtime/library.h"

namespace fw {

/// The float32 products of a BLAS: FUSEWRIGHT_BLAS, else one that the process has loaded, else the system's MKL or
/// OpenBLAS. Throws BackendError if there is none.
std::unique_ptr<VendorLibrary> open_blas();

}  // namespace fw
