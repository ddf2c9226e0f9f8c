#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "chip/chip.h"
#include "runtime/device.h"
#include "tile/plan.h"
#include "tile/schedule.h"

namespace fw {

/// Fills memory that a kernel must write before anything reads it. It makes a NaN in every float type.
inline constexpr unsigned char poison_byte = 0xff;

/// The name of every kernel for this nest, whatever its schedule.
std::string kernel_name(const Nest& nest);

/// Appends one run of a plan, given a function for each step and an address for each of `plan.tensors()`. If
/// functions need scratch memory, one more address follows for them all.
void append_calls(std::vector<Call>& calls, const Plan& plan, std::span<const Function* const> functions,
                  std::span<void* const> tensors);

/// A plan with schedules of the caller's choice, compiled and loaded with no search and no check.
class LoadedPlan {
 public:
  /// Takes one schedule for each step. Throws `Rejection` if the generator refuses one, and BackendError if the
  /// compiler does. The device must outlive this object.
  LoadedPlan(Plan plan, std::span<const Schedule> schedules, Device& device, const Chip& chip);

  /// Runs on tensors in host memory, each of its type's `span_bytes()`. On the device, every tensor is an allocation
  /// of exactly that size, and outputs and temporaries are poisoned first; so the gaps of an output come back poisoned.
  /// An output in place gets the whole of its input, as that was left.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, const Queue& queue = {}) const;

  /// One run on memory of the device, for `Device::time`.
  [[nodiscard]] std::vector<Call> calls(std::span<void* const> tensors) const;

  [[nodiscard]] const std::vector<KernelSource>& sources() const { return sources_; }

 private:
  Plan plan_;
  Device* device_;
  std::vector<KernelSource> sources_;
  std::vector<std::shared_ptr<const Function>> functions_;
};

}  // namespace fw
