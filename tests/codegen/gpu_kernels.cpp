#include "codegen/gpu_kernels.h"

#include <gtest/gtest.h>

#include "algebra/parse.h"
#include "driver/loaded_plan.h"
#include "emulator/emulated_device.h"
#include "runtime/nvrtc.h"
#include "search/forms.h"
#include "search/partition.h"
#include "support/error.h"
#include "verify/reference.h"

namespace fw {

const Chip& hopper() {
  static const Chip chip = chip_for_target("sm_90a");
  return chip;
}

const Chip& ampere() {
  static const Chip chip = chip_for_target("sm_80");
  return chip;
}

Plan fused(std::string_view program_text, int forms) {
  std::optional<Plan> best;
  for (const Form& form : derive_forms(parse_program(program_text), hopper(), forms).forms) {
    for (Plan& plan : partition(form.program, hopper(), 20)) {
      if (plan.steps.size() == 1 && (!best || plan.modelled_seconds < best->modelled_seconds)) best = std::move(plan);
    }
  }
  if (!best) bug("no plan is one kernel");
  return std::move(*best);
}

EmulatedRun run_on_emulator(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip,
                            const std::vector<HostTensor>& inputs) {
  const auto device = emulated_device({.target = chip.target, .lanes = chip.lanes});
  const LoadedPlan loaded(plan, schedules, *device, chip);
  EmulatedRun run{.last_kernel = loaded.sources().back()};
  for (const Output& output : plan.form.outputs) run.outputs.emplace_back(output.type);
  loaded.run(const_addresses_of(inputs), addresses_of(run.outputs));
  return run;
}

KernelSource expect_steps_right(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip) {
  const CheckData data = make_check_data(plan.form);
  EmulatedRun run = run_on_emulator(plan, schedules, chip, data.inputs);
  const Comparison comparison = data.reference.compare(const_addresses_of(run.outputs), Tolerance::Tuning);
  EXPECT_TRUE(comparison) << comparison.reason << "\n" << text_of(schedules);
  return std::move(run.last_kernel);
}

KernelSource expect_right(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping, const Chip& chip) {
  return expect_steps_right(plan, {Schedule{tiling, mapping}}, chip);
}

void expect_compiles(const KernelSource& source) {
  try {
    nvrtc_version();
  } catch (const BackendError&) {
    return;
  }
  EXPECT_NO_THROW(nvrtc_compile(source, "sm_90a"));
}

GpuPlacement placement_of(const Plan& plan, const Tiling& tiling, const GpuMapping& mapping) {
  const Nest& nest = plan.steps[0].nest;
  return place_on_gpu(tile_program(nest, tiling), facts_of(nest), mapping, hopper().lanes);
}

int occurrences(const KernelSource& source, std::string_view text) {
  int count = 0;
  for (auto at = source.body.find(text); at != std::string::npos; at = source.body.find(text, at + 1)) ++count;
  return count;
}

}  // namespace fw
