#include "driver/backends.h"

#include <algorithm>

#include "driver/triton_backend.h"
#include "driver/units.h"
#include "runtime/cpu_compiler.h"
#include "runtime/cpu_device.h"
#include "runtime/gpu_platform.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

using fusewright::BackendStatus;

/// The share of a GPU memory's peak rate that a long read reaches.
constexpr double reachable_bandwidth = 0.94;

std::string describe_cpu() {
  return format("{}, {}, {}", cpu_device()->name(), counted(available_cores(), "core"), CpuCompiler().command()[0]);
}

std::string target_of(const GpuProperties& gpu) {
  if (gpu.backend == "maca") return "maca";
  if (gpu.backend == "cuda") {
    require<BackendError>(gpu.capability >= 80, "cuda: {} is {}, and sm_80 or later is needed; use the cpu back end",
                          gpu.name, gpu.architecture);
    return gpu.capability == 90 ? "sm_90a" : "sm_80";
  }
  require<BackendError>(gpu.architecture == "gfx90a" || gpu.architecture == "gfx942",
                        "hip: {} is {}, and gfx90a or gfx942 is needed; use backend='triton'", gpu.name,
                        gpu.architecture);
  return gpu.architecture;
}

BackendStatus status_of(const std::string& name, std::string (*describe)()) {
  try {
    return {name, true, describe()};
  } catch (const BackendError& error) {
    return {name, false, error.what()};
  }
}

BackendStatus status_of(const GpuPlatform& platform) {
  BackendStatus status{.name = std::string(platform.backend)};
  try {
    const GpuProperties gpu = gpu_properties(platform.driver(), -1);
    target_of(gpu);
    status.has_device = true;
    status.detail = format("{}, {}, {}", gpu.name, gpu.architecture, platform.compiler_name());
    status.available = true;
  } catch (const BackendError& error) {
    status.detail = error.what();
  }
  return status;
}

std::string automatic_backend() {
  for (const GpuPlatform* platform : gpu_platforms()) {
    if (status_of(*platform).available) return std::string(platform->backend);
  }
  return "cpu";
}

}  // namespace

std::shared_ptr<Device> open_device(const std::string& backend, int index) {
  if (backend == "cpu") return cpu_device();
  if (backend == "triton") return open_triton(index).device;
  if (const GpuPlatform* platform = gpu_platform(backend)) return gpu_device(platform->driver(), index);
  throw ValueError(
      format("there is no back end '{}'; use auto, cpu, cuda, maca, hip or triton", backend.substr(0, 100)));
}

Backend open_backend(const fusewright::Options& options) {
  std::string name = options.backend;
  if (name == "auto") name = automatic_backend();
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
    backend.chip = chip_of(gpu_properties(gpu_platform(name)->driver(), backend.device->index()));
  }
  return backend;
}

Chip chip_of(const GpuProperties& gpu) { return chip_of(gpu, chip_for_target(target_of(gpu))); }

Chip chip_of(const GpuProperties& gpu, Chip chip) {
  const auto take = [](auto& figure, auto known) { figure = known > 0 ? known : figure; };
  const int typical_cores = chip.cores;
  take(chip.cores, gpu.cores);
  const double scale = static_cast<double>(chip.cores) / typical_cores;
  chip.vector_flops *= scale;
  chip.matrix_flops *= scale;
  chip.l2_bytes_per_second *= scale;
  take(chip.registers, gpu.registers_per_core);
  take(chip.max_threads_per_core, gpu.threads_per_core);
  take(chip.local_bytes, gpu.shared_bytes_per_block);
  take(chip.l2_bytes, gpu.l2_bytes);
  if (gpu.peak_bytes_per_second > 0) chip.memory_bytes_per_second = reachable_bandwidth * gpu.peak_bytes_per_second;
  return chip;
}

}  // namespace fw

namespace fusewright {

std::vector<BackendStatus> backend_statuses() {
  std::vector statuses = {fw::status_of("cpu", fw::describe_cpu)};
  statuses[0].has_device = true;
  for (const fw::GpuPlatform* platform : fw::gpu_platforms()) statuses.push_back(fw::status_of(*platform));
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
