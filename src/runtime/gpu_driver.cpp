#include "runtime/gpu_driver.h"

#include <dlfcn.h>

#include "runtime/device.h"
#include "support/error.h"

namespace fw::gpu {
namespace {

/// Whether a status says that a kernel has faulted, which leaves its context unusable.
bool is_fault(Status status) {
  constexpr Status illegal_address = 700;
  constexpr Status timeout = 702;
  constexpr Status assertion = 710;
  constexpr Status stack_error = 714;
  constexpr Status launch_failed = 719;
  return status == illegal_address || status == timeout || status == assertion ||
         (status >= stack_error && status <= launch_failed);
}

template <class Pointer>
void bind_one(Pointer& pointer, const char* symbol, const std::function<void*(const char*)>& find) {
  pointer = reinterpret_cast<Pointer>(find(symbol));
  require<BackendError>(pointer != nullptr, "cuda: the NVIDIA driver lacks {}; install one for CUDA 12 or later",
                        symbol);
}

Driver open_cuda_driver() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  require<BackendError>(library != nullptr,
                        "cuda: the NVIDIA driver (libcuda.so.1) was not found; install it, or use the cpu back end");
  return bind_cuda_driver([&](const char* symbol) { return ::dlsym(library, symbol); });
}

}  // namespace

std::string cuda_architecture(int /*device*/, int major, int minor) {
  return format("sm_{}{}{}", major, minor, major == 9 && minor == 0 ? "a" : "");
}

void Driver::fail(Status status, const char* doing) const {
  const char* text = nullptr;
  if (error_text(status, &text) != success || text == nullptr) text = "unknown error";
  const std::string message = format("{}: {} failed: {} (error {})", backend, doing, text, status);
  if (is_fault(status)) throw DeviceLost(message);
  throw BackendError(message);
}

Driver bind_cuda_driver(const std::function<void*(const char* symbol)>& find) {
  Driver driver;
#define FW_BIND(member, symbol, ...) bind_one(driver.member, #symbol, find);
  FW_GPU_DRIVER_FUNCTIONS(FW_BIND)
#undef FW_BIND
#define FW_BIND(member, symbol, ...) driver.member = reinterpret_cast<decltype(driver.member)>(find(#symbol));
  FW_GPU_REPLAY_FUNCTIONS(FW_BIND)
#undef FW_BIND
  return driver;
}

const Driver& cuda_driver() {
  static const Driver driver = open_cuda_driver();
  return driver;
}

}  // namespace fw::gpu
