#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// Triton lives in Python processes of its own. So compiling takes no interpreter lock, runs on every core, can be
// stopped at any moment, and cannot crash the caller. The Python is FUSEWRIGHT_PYTHON, else `python3`.

namespace fw::triton {

/// Triton decides when it is imported which of these it does.
enum class Mode : std::uint8_t { Compile, Interpret };

/// Has an idle worker, or a new one, answer a request of triton_worker.py. Many threads may call this at once. Throws
/// BackendError with Triton's message, or once `cancelled` returns true.
std::vector<std::string> ask(Mode mode, const std::vector<std::string_view>& request,
                             const std::function<bool()>& cancelled = {});

struct Installation {
  /// Such as "Triton 3.6.0".
  std::string version;
  /// Changes when Triton is replaced.
  std::string identity;
};

/// Throws BackendError, with the remedy, if Python or Triton is missing or too old.
Installation installation();

}  // namespace fw::triton
