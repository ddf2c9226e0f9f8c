#include "chip/chip.h"

#include "chip/spec.h"
#include "chip/text.h"
#include "support/error.h"

namespace fw {

Chip chip_for_target(std::string_view target) {
  if (target == "cpu") return host_chip();
  std::vector<std::string_view> targets = {"cpu"};
  for (const auto& spec : builtin_specs()) {
    if (spec->gpu.target.empty()) continue;
    if (spec->gpu.target == target) return spec->gpu;
    targets.push_back(spec->gpu.target);
  }
  targets.emplace_back("triton");
  throw ValueError(
      format("there is no code generator for the target '{}'; choose one of {}", excerpt(target), join(targets)));
}

}  // namespace fw
