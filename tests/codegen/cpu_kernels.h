#pragma once

#include <string_view>
#include <vector>

#include "chip/chip.h"
#include "tile/plan.h"
#include "tile/schedule.h"
#include "verify/host_tensor.h"

// Compiles and runs CPU kernels for tests; with FUSEWRIGHT_ARM_TESTS=1, on an emulated AArch64.

namespace fw {

/// This machine with another vector width, for which the preludes use their portable forms.
Chip host_with_lanes(int lanes);

/// A program that must be one kernel.
Plan one_kernel(std::string_view program_text);

/// The model's first choice for each step.
std::vector<Schedule> best_schedules(const Plan& plan, const Chip& chip);

/// Returns the outputs. Every tensor ends just before a page that cannot be touched, or starts just after one.
std::vector<HostTensor> run_on_cpu(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip,
                                   const std::vector<HostTensor>& inputs, int threads = 0);

/// A tensor of one dimension.
HostTensor vector_of(DType dtype, const std::vector<double>& values);
std::vector<double> values_of(const HostTensor& tensor);

}  // namespace fw
