#include "driver/triton_backend.h"

#include "chip/triton_chip.h"
#include "runtime/triton_device.h"
#include "runtime/triton_workers.h"
#include "support/error.h"

namespace fw {
namespace {

GpuProperties find_card(int index) try {
  return gpu_properties(gpu::cuda_driver(), index);
} catch (const BackendError& error) {
  throw BackendError(format(
      "triton: it needs an NVIDIA or AMD GPU, or TRITON_INTERPRET=1 to run slowly on the CPU ({})", error.what()));
}

}  // namespace

Backend open_triton(int index) {
  if (wants_triton_interpreter()) return {triton_interpreter(), triton_chip("triton")};
  const GpuProperties card = find_card(index);
  return {triton_device(gpu_device(gpu::cuda_driver(), card.index), card.architecture, card.shared_bytes_per_block),
          triton_chip("triton:" + card.architecture)};
}

std::string describe_triton() {
  const std::string device = wants_triton_interpreter() ? triton_interpreter()->name() : find_card(-1).name;
  return format("{}, {}", device, triton::installation().version);
}

}  // namespace fw
