#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "codegen/cpu_kernels.h"
#include "support/kernel_source.h"
#include "tile/gpu_placement.h"

// Runs GPU kernels on the emulator for tests.

namespace fw {

const Chip& hopper();
const Chip& ampere();

constexpr GpuMapping groups{.copy = Copy::Engine, .stages = 3, .unit = MatrixUnit::WarpGroup};
constexpr GpuMapping warps{.copy = Copy::Async, .stages = 2, .unit = MatrixUnit::Warp};

/// The best plan of one kernel for Hopper, among so many forms of a program.
Plan fused(std::string_view program_text, int forms = 4);

struct EmulatedRun {
  std::vector<HostTensor> outputs;
  KernelSource last_kernel;
};

EmulatedRun run_on_emulator(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip,
                            const std::vector<HostTensor>& inputs);

// These compare with float64 on random data, and return the last kernel.
KernelSource expect_steps_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip = hopper());
KernelSource expect_right(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping,
                          const Chip& chip = hopper());

/// With NVRTC for sm_90a, which sees the wrappers that the emulator replaces. Does nothing where NVRTC is missing.
void expect_compiles(const KernelSource& source);

/// Only its values may be read: what it points to is gone.
GpuPlacement placement_of(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping);

int occurrences(const KernelSource& source, std::string_view text);

}  // namespace fw
