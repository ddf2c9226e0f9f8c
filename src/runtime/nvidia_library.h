#pragma once

namespace fw {

/// A library of NVIDIA's toolkit.
struct NvidiaLibrary {
  /// Such as "NVRTC".
  const char* title;
  /// Such as "libnvrtc.so".
  const char* file;
  /// The environment variable that may name it or its folder.
  const char* variable;
  /// Its package's name after "nvidia-".
  const char* wheel;
};

/// Takes the first of: the variable's; a copy that the process has loaded; NVIDIA's wheels; the system's; a toolkit's.
/// Throws BackendError, saying how to get it.
void* open_nvidia_library(const NvidiaLibrary& wanted);

}  // namespace fw
