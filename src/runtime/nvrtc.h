#pragma once

#include <string>

#include "support/kernel_source.h"

// NVIDIA's run-time compiler. It needs no GPU and no driver, and is loaded at its first use.
// Each function throws BackendError, saying how to get NVRTC, if it is missing.

namespace fw {

/// Such as "NVRTC 13.0".
std::string nvrtc_version();

/// Returns the cubin for an architecture such as "sm_90a". Throws BackendError with the compiler's messages.
/// Many threads may call this at once.
std::string nvrtc_compile(const KernelSource& source, const std::string& architecture);
/// The PTX that the same options give for a kernel's whole text.
std::string nvrtc_ptx(const std::string& text, const std::string& architecture);

}  // namespace fw
