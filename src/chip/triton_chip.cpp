#include "chip/triton_chip.h"

#include <algorithm>

#include "chip/spec.h"
#include "chip/text.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr i64 least_shared_bytes = 64 << 10;

/// A card that has no generator of its own, at the rates of its description.
Chip described(std::string_view name) {
  const auto spec = load_spec(name);
  Chip chip = spec->gpu;
  chip.memory_bytes_per_second = spec->memory_rate();
  chip.l2_bytes_per_second = spec->l2.bytes_per_second;
  chip.vector_flops = 2 * spec->vector_rate();
  chip.matrix_flops = spec->sustained_matrix * spec->peak_flops(MacType::Half);
  chip.memory_latency_seconds = spec->memory.latency_seconds;
  chip.launch_seconds = spec->launch_seconds;
  return chip;
}

Chip typical(std::string_view architecture) {
  const auto is_of = [&](std::string_view maker) {
    const std::string_view number = architecture.substr(std::min(maker.size(), architecture.size()));
    return architecture.starts_with(maker) && number.size() >= 2 && number.size() <= 4 &&
           number.find_first_not_of("0123456789") >= 2 &&
           number.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  };
  if (is_of("sm_")) return chip_for_target(architecture.starts_with("sm_90") ? "sm_90a" : "sm_80");
  require(is_of("gfx"), "there is no architecture '{}'; name one like sm_90, gfx942 or gfx1100", excerpt(architecture));
  return architecture.starts_with("gfx9") ? chip_for_target("gfx942") : described("rx7900xtx");
}

}  // namespace

Chip triton_chip(std::string_view target) {
  const std::size_t colon = target.find(':');
  Chip chip = typical(colon == std::string_view::npos ? "sm_80" : target.substr(colon + 1));
  if (colon == std::string_view::npos) chip.local_bytes = least_shared_bytes;
  chip.target = target;
  chip.has_copy_engine = false;
  chip.max_cluster = 1;
  return chip;
}

Chip triton_interpreter_chip() {
  Chip chip = triton_chip("triton");
  chip.cores = 1;
  chip.max_threads_per_core = 8 * chip.lanes;
  return chip;
}

}  // namespace fw
