#include "driver/backends.h"

#include <algorithm>
#include <array>

#include "driver/triton_backend.h"
#include "driver/units.h"
#include "runtime/cpu_compiler.h"
#include "runtime/cpu_device.h"
#include "runtime/nvrtc.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

using fusewright::BackendStatus;

/// The share of a GPU memory's peak rate that a long read reaches.
constexpr double reachable_bandwidth = 0.94;

struct PlannedBackend {
  std::string_view name;
  std::string_view what;
};

constexpr std::array planned_backends = {PlannedBackend{"maca", "MetaX MACA"}, PlannedBackend{"hip", "AMD HIP"}};

std::string absence_of(const PlannedBackend& backend) {
  return format("{}: this version of Fusewright has no code generator for {}; use cpu or cuda", backend.name,
                backend.what);
}

std::string describe_cpu() {
  return format("{}, {}, {}", cpu_device()->name(), counted(available_cores(), "core"), CpuCompiler().command()[0]);
}

std::string describe_cuda() {
  const GpuProperties gpu = gpu_properties(gpu::cuda_driver(), -1);
  return format("{}, {}, {}", gpu.name, gpu.architecture(), nvrtc_version());
}

BackendStatus status_of(const std::string& name, std::string (*describe)()) {
  try {
    return {name, true, describe()};
  } catch (const BackendError& error) {
    return {name, false, error.what()};
  }
}

bool has_gpu() {
  try {
    gpu_properties(gpu::cuda_driver(), -1);
    return true;
  } catch (const BackendError&) {
    return false;
  }
}

}  // namespace

std::shared_ptr<Device> open_device(const std::string& backend, int index) {
  if (backend == "cpu") return cpu_device();
  if (backend == "cuda") return cuda_device(index);
  if (backend == "triton") return open_triton(index).device;
  for (const PlannedBackend& planned : planned_backends) {
    if (backend == planned.name) throw BackendError(absence_of(planned));
  }
  throw ValueError(format("there is no back end '{}'; use auto, cpu or cuda", backend.substr(0, 100)));
}

Backend open_backend(const fusewright::Options& options) {
  std::string name = options.backend;
  if (name == "auto") name = status_of("cuda", describe_cuda).available ? "cuda" : "cpu";
  if (name == "triton") return open_triton(options.device_index);
  Backend backend{.device = open_device(name, options.device_index)};
  if (backend.device->is_host()) {
    backend.chip = host_chip();
    if (options.threads > 0 && options.threads < backend.chip.cores) {
      const double share = static_cast<double>(options.threads) / backend.chip.cores;
      backend.chip.cores = options.threads;
      backend.chip.vector_flops *= share;
      backend.chip.l2_bytes_per_second *= share;
    }
  } else {
    backend.chip = chip_of(gpu_properties(gpu::cuda_driver(), backend.device->index()));
  }
  return backend;
}

Chip chip_of(const GpuProperties& gpu) {
  Chip chip = chip_for_target(gpu.capability == 90 ? "sm_90a" : "sm_80");
  const double scale = static_cast<double>(gpu.cores) / chip.cores;
  chip.vector_flops *= scale;
  chip.matrix_flops *= scale;
  chip.l2_bytes_per_second *= scale;
  chip.cores = gpu.cores;
  chip.registers = gpu.registers_per_core;
  chip.max_threads_per_core = gpu.threads_per_core;
  chip.local_bytes = gpu.shared_bytes_per_block;
  chip.l2_bytes = gpu.l2_bytes;
  if (gpu.peak_bytes_per_second > 0) chip.memory_bytes_per_second = reachable_bandwidth * gpu.peak_bytes_per_second;
  return chip;
}

}  // namespace fw

namespace fusewright {

std::vector<BackendStatus> backend_statuses() {
  std::vector statuses = {fw::status_of("cpu", fw::describe_cpu), fw::status_of("cuda", fw::describe_cuda)};
  statuses[0].has_device = true;
  statuses[1].has_device = statuses[1].available || fw::has_gpu();
  for (const fw::PlannedBackend& planned : fw::planned_backends) {
    statuses.push_back({std::string(planned.name), false, fw::absence_of(planned)});
  }
  statuses.push_back(fw::status_of("triton", fw::describe_triton));
  // The messages start with the back end's name, which a status has beside them.
  for (BackendStatus& status : statuses) {
    if (status.detail.starts_with(status.name + ": ")) status.detail.erase(0, status.name.size() + 2);
  }
  return statuses;
}

std::vector<std::string> get_available_backends() {
  std::vector<std::string> names;
  for (const BackendStatus& status : backend_statuses()) {
    if (status.available) names.push_back(status.name);
  }
  return names;
}

}  // namespace fusewright
