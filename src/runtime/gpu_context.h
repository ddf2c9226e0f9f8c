#pragma once

#include <atomic>

#include "runtime/gpu_driver.h"

namespace fw::gpu {

/// A device's primary context, which PyTorch uses too. It is held for the life of the process.
struct Context {
  Driver driver;
  Handle handle = nullptr;
  /// Set when a kernel does not end. Freeing anything would then wait for it, so nothing is freed.
  std::atomic<bool> hung = false;

  [[nodiscard]] ContextScope enter() const { return {driver, handle}; }

  /// Gives a resource back. Destructors call this, so a failure is ignored.
  template <class Function, class... Arguments>
  void destroy(Function Driver::* function, Arguments... arguments) const {
    if (hung) return;
    const ContextScope scope = enter();
    (driver.*function)(arguments...);
  }
};

}  // namespace fw::gpu
