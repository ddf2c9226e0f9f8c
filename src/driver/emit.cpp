#include <map>

#include "codegen/generate.h"
#include "driver/candidates.h"
#include "driver/listing.h"
#include "driver/loaded_plan.h"
#include "driver/shortlist.h"
#include "driver/superoptimize.h"
#include "search/stages.h"
#include "support/error.h"

namespace fw {
namespace {

Chip chip_of(std::string_view target) { return is_triton(target) ? triton_chip(target) : chip_for_target(target); }

KernelSource first_choice(const Nest& nest, const Chip& chip) {
  std::string reason = "a kernel has no schedule";
  for (const RankedSchedule& ranked : schedule_space(nest, chip)->best(ranked_schedule_count)) {
    try {
      return generate(nest, ranked.schedule, chip, kernel_name(nest));
    } catch (const Rejection& rejection) {
      reason = rejection.what();
    }
  }
  throw Rejection(reason);
}

std::string emit_plan(const Plan& plan, const Chip& chip) {
  std::map<u64, KernelSource> by_nest;
  std::vector<const KernelSource*> sources;
  for (const Step& step : plan.steps) {
    const auto [place, is_new] = by_nest.try_emplace(step.nest.fingerprint());
    if (!is_new) continue;
    place->second = first_choice(step.nest, chip);
    sources.push_back(&place->second);
  }
  return listing_of(sources);
}

}  // namespace

std::string emit(const Program& program, std::string_view target) {
  const Chip chip = chip_of(target);
  Monitor monitor({.max_search_seconds = 0}, "emit");
  std::string reason;
  for (const ListedPlan& listed : make_shortlist(program, chip, monitor).plans) {
    try {
      return emit_plan(listed.plan, chip);
    } catch (const Rejection& rejection) {
      reason = rejection.what();
    }
  }
  bug("no plan of this program can be generated for {}: {}", target, reason);
}

std::string emit(const ProgramFamily& family, std::string_view target) {
  const Chip chip = chip_of(target);
  std::vector<std::string> sources;
  for (const Stage& stage : stages_of(family.at_maximum(), chip, true).stages)
    sources.push_back(emit(stage.program, target));
  return join(sources, "\n");
}

}  // namespace fw
