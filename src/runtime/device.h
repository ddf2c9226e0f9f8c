#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fusewright/error.h"
#include "support/kernel_source.h"

namespace fusewright {
enum class Memory : std::uint8_t;
}

namespace fw {

class VendorLibrary;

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
  /// Leaves the code on the device after this object has gone, since a user's stream or graph may still run it.
  virtual void keep_loaded() const {}
  /// If not 0, `launch` takes one more argument, its last: this much memory of the device, aligned to 256 bytes.
  [[nodiscard]] virtual i64 scratch_bytes() const { return 0; }
};

struct Call {
  const Function* function = nullptr;
  std::vector<void*> arguments;
};

/// Enqueues one program's launches as one piece of work, which costs the host less. Any thread may use it.
class Replayer {
 public:
  virtual ~Replayer() = default;
  /// `calls` gives the launches for these tensors. Returns false, having enqueued nothing, if the caller must launch
  /// them itself: as it must until these addresses have recurred.
  virtual bool replay(std::span<void* const> tensors, const Queue& queue,
                      const std::function<std::vector<Call>()>& calls) = 0;
};

/// Memory of a device, aligned to 256 bytes and freed with its last owner.
using Allocation = std::shared_ptr<void>;

/// A kernel has faulted or does not end. Nothing more can run on that device in this process.
class DeviceLost : public fusewright::BackendError {
 public:
  using BackendError::BackendError;
};

/// A processor with its compiler. Failures of either throw BackendError.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cpu" or "cuda".
  [[nodiscard]] virtual std::string backend() const = 0;
  /// The product name, such as "NVIDIA H200".
  [[nodiscard]] virtual std::string name() const = 0;
  /// Where its tensors lie. Unless overridden, the host's for "cpu" and else CUDA's.
  [[nodiscard]] virtual fusewright::Memory memory() const;
  /// Whether kernels run on the host's own cores and memory.
  [[nodiscard]] bool is_host() const;
  /// Which of the machine's devices of this back end it is.
  [[nodiscard]] virtual int index() const { return 0; }
  /// What other processes call the same hardware, if searches must take turns at it.
  [[nodiscard]] virtual std::string shared_name() const { return ""; }
  /// Where the hardware is, whatever a process calls it. Empty if `open_device` does not give this device.
  [[nodiscard]] virtual std::string location() const { return ""; }
  /// What its binaries may rely on. They run on any device of the back end that has all of these.
  [[nodiscard]] virtual std::vector<std::string> features() const { return {}; }
  /// The size of the last-level cache, which timing has to defeat.
  [[nodiscard]] virtual i64 cache_bytes() const { return 0; }

  /// Names the compiler, its version and its options, without running it. Throws if there is none.
  [[nodiscard]] virtual std::string compiler_identity() const { return ""; }
  /// Returns the binary. Many threads may call this at once.
  [[nodiscard]] virtual std::string compile(const KernelSource& source) const = 0;
  /// The same, but may give up, and throw, once `cancelled` returns true.
  [[nodiscard]] virtual std::string compile_unless(const KernelSource& source,
                                                   const std::function<bool()>& cancelled) const;
  virtual std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                               const Launch& launch) = 0;
  /// The kernel that changes a tensor's strides, on a device that needs one: see runtime/strided_copy.h.
  [[nodiscard]] virtual std::optional<KernelSource> copy_kernel() const { return std::nullopt; }
  /// The vendor's matrix products, which live as long as the device. Throws BackendError, saying what is missing.
  virtual const VendorLibrary& library();
  /// A new one, or null on a device that has none.
  virtual std::unique_ptr<Replayer> make_replayer() { return nullptr; }

  virtual Allocation allocate(i64 bytes) = 0;
  /// Memory for work on one queue. It may be dropped as soon as that work is enqueued.
  virtual Allocation borrow(i64 bytes, const Queue& queue);
  /// Memory that the host can read at any time, and that kernels can write, if slowly. It lasts as long as the process.
  virtual Allocation allocate_mapped(i64 bytes) { return allocate(bytes); }
  // These four are complete when they return, and follow all work on the default queue.
  virtual void upload(void* to, const void* from, i64 bytes) = 0;
  virtual void download(void* to, const void* from, i64 bytes) = 0;
  virtual void fill(void* to, unsigned char byte, i64 bytes) = 0;
  virtual void copy(void* to, const void* from, i64 bytes);

  /// Waits for the work on a queue. Throws DeviceLost if it has not ended within the limit.
  virtual void finish(const Queue& queue, double limit_seconds);
  /// Launches the calls on the default queue and waits as `finish` does. Returns the seconds by the host's clock.
  virtual double run(std::span<const Call> calls, int threads, double limit_seconds);
  /// Runs the calls back to back, `rounds` times over, and returns the seconds that each round took.
  virtual std::vector<double> time(std::span<const Call> calls, int rounds, int threads);
  /// How `time` last worked, for people.
  [[nodiscard]] virtual std::string timing_method() const { return "by the host's clock"; }
};

/// The address some bytes on, in any device's memory.
inline void* advanced(void* address, i64 bytes) { return static_cast<char*>(address) + bytes; }

}  // namespace fw
