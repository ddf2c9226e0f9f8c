#include "driver/triton_backend.h"

#include "chip/triton_chip.h"
#include "runtime/gpu_platform.h"
#include "runtime/triton_device.h"
#include "runtime/triton_workers.h"
#include "support/error.h"

namespace fw {
namespace {

GpuProperties find_card(int index) {
  std::vector<std::string> absences;
  for (const GpuPlatform* platform : {&cuda_platform(), &hip_platform()}) {
    try {
      return gpu_properties(platform->driver(), index);
    } catch (const BackendError& error) {
      const std::string message = error.what();
      absences.push_back(message.substr(0, message.find(';')));  // Its remedy is for that back end.
    }
  }
  throw BackendError(
      format("triton: it needs an NVIDIA or AMD GPU, or TRITON_INTERPRET=1 to run slowly on the CPU ({})",
             join(absences, "; ")));
}

}  // namespace

Backend open_triton(int index) {
  if (wants_triton_interpreter()) return {triton_interpreter(), triton_interpreter_chip()};
  const GpuProperties card = find_card(index);
  const Chip chip = chip_of(card, triton_chip("triton:" + card.architecture));
  return {triton_device(open_device(card.backend, card.index), card.architecture, chip.local_bytes), chip};
}

std::string describe_triton() {
  const std::string device = wants_triton_interpreter() ? triton_interpreter()->name() : find_card(-1).name;
  return format("{}, {}", device, triton::installation().version);
}

}  // namespace fw
