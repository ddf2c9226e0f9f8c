#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chip/chip.h"
#include "fusewright/graph.h"
#include "runtime/device.h"
#include "verify/host_tensor.h"

namespace fw::cases {

/// A device on which known faults are tried.
struct Bench {
  std::shared_ptr<Device> device;
  Chip chip;
  /// It is slow, and checks every access itself.
  bool emulated = false;

  /// The model's first choice.
  [[nodiscard]] fusewright::Kernel compile(const fusewright::Graph& graph, bool use_cache = false) const;

  /// Runs with poisoned outputs and with NaN around every buffer, and throws if that NaN is overwritten.
  /// Inputs may have other strides than the compiled ones, and start `skipped` elements past an aligned address.
  [[nodiscard]] std::vector<HostTensor> run(const fusewright::Kernel& kernel, const std::vector<HostTensor>& inputs,
                                            i64 skipped = 0) const;
};

/// "cpu", "emulated_sm_80", "emulated_sm_90a", "cuda", "cuda_sm_80" or "triton_interpreter".
/// Nothing if this machine lacks the device.
std::optional<Bench> bench_named(const std::string& name);

}  // namespace fw::cases
