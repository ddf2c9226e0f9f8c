#pragma once

#include "driver/backends.h"

namespace fw {

/// Triton's interpreter if TRITON_INTERPRET is set, and else Triton on the card with this index. Throws BackendError if
/// there is no card. Triton itself may still be missing.
Backend open_triton(int index);

/// The device and Triton's version. Throws BackendError, naming what is missing.
std::string describe_triton();

}  // namespace fw
