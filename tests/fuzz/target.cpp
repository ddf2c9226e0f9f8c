#include "fuzz/target.h"

#include <algorithm>
#include <array>

#include "chip/triton_chip.h"
#include "driver/backends.h"
#include "emulator/arm_device.h"
#include "emulator/emulated_device.h"
#include "runtime/cpu_device.h"
#include "runtime/gpu_device.h"
#include "runtime/nvrtc.h"
#include "runtime/triton_device.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw::fuzz {

void check_target_name(const std::string& name) {
  constexpr std::array names = {"interpreter",
                                "cpu",
                                "emulated-sm_80",
                                "emulated-sm_90a",
                                "cuda",
                                "cuda-sm_80",
                                "nvrtc",
                                "triton-interpreter",
                                "triton-compiler",
                                "triton",
                                "maca",
                                "hip",
                                "arm"};
  require(std::ranges::find(names, name) != names.end(), "there is no target '{}'; choose one of {}", name,
          join(names));
}

Target target_named(const std::string& name, u64 seed) {
  check_target_name(name);
  Random random(seed);
  if (name == "interpreter") {
    return {Action::Interpret, chip_for_target(random.pick(std::array{"cpu", "sm_80", "sm_90a"})), nullptr, 3e6};
  }
  if (name == "nvrtc") {
    nvrtc_version();
    return {Action::Compile, chip_for_target(random.pick(std::array{"sm_80", "sm_90a"})), nullptr, 1e12};
  }
  if (name == "triton-interpreter") return {Action::Run, triton_interpreter_chip(), triton_interpreter(), 2e6};
  if (name == "triton-compiler") {
    const std::string card = random.pick(std::array{"sm_80", "sm_90", "gfx942", "gfx1100"});
    return {Action::Compile, triton_chip("triton:" + card), triton_device(cpu_device(), card, 0), 1e12};
  }
  if (name == "triton") {
    const Backend backend = open_backend({.backend = name});
    return {Action::Run, backend.chip, backend.device, 1e10};
  }
  if (name == "cpu") return {Action::Run, host_chip(), cpu_device(), 2e8};
  if (name == "arm") return {Action::Run, arm_chip(), arm_device(), 4e7};
  if (name == "maca" || name == "hip") {
    const Backend backend = open_backend({.backend = name});
    return {Action::Run, backend.chip, backend.device, 4e7};
  }
  const std::string generation = name.substr(name.find('-') + 1);
  if (name.starts_with("emulated")) {
    return {Action::Run, chip_for_target(generation), emulated_device({.target = generation, .seed = seed}), 4e7};
  }
  const Chip chip = name == "cuda" ? chip_of(gpu_properties(gpu::cuda_driver(), -1)) : chip_for_target(generation);
  return {Action::Run, chip, open_device("cuda", -1), 1e10};
}

i64 default_work(const std::string& name) { return name.ends_with("interpreter") ? 1 << 18 : 1 << 22; }

}  // namespace fw::fuzz
