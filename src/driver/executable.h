#pragma once

#include <memory>
#include <span>
#include <vector>

#include "driver/bundle.h"
#include "driver/index_faults.h"
#include "fusewright/kernel.h"
#include "runtime/device.h"

namespace fw {

class StridedCopy;

/// Where tensors lie when they share one allocation.
struct Arena {
  static constexpr i64 alignment = 256;
  std::vector<i64> offsets;
  i64 bytes = 0;

  void add(i64 tensor_bytes) {
    offsets.push_back(bytes);
    bytes += round_up(tensor_bytes, alignment);
  }
};

/// A stored report does not repeat its kernels' sources.
void add_sources_to_report(Bundle& bundle);

/// While it is open, each kernel that this thread runs on the host adds its name and its seconds.
struct LaunchLog {
  bool is_open = false;
  std::vector<std::pair<std::string, double>> launches;
};

LaunchLog& host_launch_log();

/// A bundle that is loaded on a device. fusewright/kernel.h gives the contract of its calls.
class Executable {
 public:
  using Tensors = std::span<const fusewright::TensorView>;

  /// Throws BackendError if the device lacks a feature that the binaries need.
  Executable(Bundle bundle, std::shared_ptr<Device> device);
  virtual ~Executable() = default;

  [[nodiscard]] const Bundle& bundle() const { return bundle_; }
  [[nodiscard]] fusewright::Memory memory() const { return memory_; }
  [[nodiscard]] int device_index() const { return device_index_; }

  [[nodiscard]] virtual std::vector<TensorType> outputs_for(Tensors /*inputs*/) const { return bundle_.outputs; }
  [[nodiscard]] virtual i64 workspace_bytes(Tensors inputs, bool prepared = false) const;
  [[nodiscard]] i64 prepared_bytes() const;
  void prepare(Tensors inputs, void* prepared, const fusewright::RunOptions& options) const;
  virtual void run(Tensors inputs, Tensors outputs, const fusewright::RunOptions& options) const;

  /// Throws IndexError for an index out of range that an earlier call on a GPU has met.
  void report_earlier_faults() const;

 protected:
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] bool is_staged(Tensors tensors) const;
  void check_tensors(const char* role, Tensors tensors, const std::vector<TensorType>& types, bool staged) const;
  void copy_tensor(const StridedCopy& copy, void* to, const void* from, const Queue& queue) const;

 private:
  /// Which steps a call runs.
  enum class Part : std::uint8_t { Whole, Preparation, Rest };

  void check_outputs(Tensors inputs, Tensors outputs, bool staged) const;
  void check_updated(Tensors inputs, bool staged) const;
  [[nodiscard]] i64 temporary_bytes(Part part) const;
  [[nodiscard]] i64 scratch_bytes(Tensors inputs, Part part) const;
  [[nodiscard]] std::span<const BundleStep> steps_of(Part part) const;

  /// `prepared` is unused by the whole, and the outputs by the preparation.
  void run_in_place(Tensors inputs, Tensors outputs, Part part, void* prepared,
                    const fusewright::RunOptions& options) const;
  void run_staged(Tensors inputs, Tensors outputs) const;
  void launch_steps(Part part, std::span<void* const> tensors, const fusewright::RunOptions& options) const;

  Bundle bundle_;
  std::shared_ptr<Device> device_;
  fusewright::Memory memory_;
  int device_index_;
  Arena temporaries_;
  std::vector<std::shared_ptr<const Function>> functions_;
  std::shared_ptr<const Function> copy_function_;
  /// Null on the host, where each call has its own, and without checks.
  const IndexFaults* device_faults_ = nullptr;
  /// Null where kernels are always launched one by one.
  std::unique_ptr<Replayer> replayer_;
};

}  // namespace fw
