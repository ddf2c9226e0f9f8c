#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/kernel_source.h"

namespace fw {

/// Where work goes: a stream on a GPU, a number of threads on a CPU (0 is all).
struct Queue {
  void* stream = nullptr;
  int threads = 0;
};

/// A kernel that is loaded and ready. Any thread may launch it.
class Function {
 public:
  virtual ~Function() = default;
  virtual void launch(std::span<void* const> arguments, const Queue& queue) const = 0;
};

struct Call {
  const Function* function = nullptr;
  std::vector<void*> arguments;
};

/// Memory of a device, aligned to 256 bytes and freed with its last owner.
using Allocation = std::shared_ptr<void>;

/// A processor with its compiler. Failures of either throw BackendError.
class Device {
 public:
  virtual ~Device() = default;

  /// "cpu" or "cuda".
  [[nodiscard]] virtual std::string backend() const = 0;
  /// The product name, such as "NVIDIA H200".
  [[nodiscard]] virtual std::string name() const = 0;

  /// Returns the binary. Many threads may call this at once.
  [[nodiscard]] virtual std::string compile(const KernelSource& source) const = 0;
  virtual std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                               const Launch& launch) = 0;

  virtual Allocation allocate(i64 bytes) = 0;
  // These three are complete when they return, and follow all work on the default queue.
  virtual void upload(void* to, const void* from, i64 bytes) = 0;
  virtual void download(void* to, const void* from, i64 bytes) = 0;
  virtual void fill(void* to, unsigned char byte, i64 bytes) = 0;
};

}  // namespace fw
