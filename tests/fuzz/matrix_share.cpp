#include "fuzz/matrix_share.h"

#include <algorithm>

#include "algebra/contraction.h"
#include "codegen/generate.h"
#include "graph/lower.h"
#include "search/forms.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"

namespace fw::fuzz {
namespace {

constexpr i64 large = 64;

bool qualifies(const Recipe& recipe) {
  bool has_large = false;
  for (const Operation& operation : recipe.operations) {
    if (operation.name != "matmul") continue;
    if (!is_half(operation.dtype)) return false;
    has_large |= operation.shape.back() >= large && recipe.operations[operation.operands[0]].shape.back() >= large;
  }
  return has_large;
}

Plan first_plan(const Program& program, const Chip& chip) {
  std::vector<Plan> plans;
  for (const Form& form : derive_forms(program, chip, 8).forms) plans.push_back(partition(form.program, chip, 1)[0]);
  return *std::ranges::min_element(plans, {}, &Plan::modelled_seconds);
}

KernelSource first_source(const Nest& nest, const Chip& chip) {
  std::string reason = "the space is empty";
  for (const RankedSchedule& ranked : schedule_space(nest, chip)->best(8)) {
    try {
      return generate(nest, ranked.schedule, chip, "kernel");
    } catch (const Rejection& rejection) {
      reason = rejection.what();
    }
  }
  throw Rejection("no schedule can be generated: " + reason);
}

}  // namespace

std::vector<std::string> units_of_large_contractions(Recipe recipe, const Chip& chip) {
  if (!qualifies(recipe)) return {};
  std::vector<std::string> units;
  for (const Step& step : first_plan(program_of(build_graph(recipe)), chip).steps) {
    const std::vector<std::string> reported = first_source(step.nest, chip).contractions;
    std::size_t next = 0;
    for (const Reduction& reduction : step.nest.reductions) {
      const auto contraction = as_contraction(reduction.monoid, reduction.over, reduction.term);
      if (!contraction) continue;
      ensure(next < reported.size(), "a kernel reports only {} of its contractions", reported.size());
      const std::string& unit = reported[next++];
      const i64 width = std::max(volume(contraction->left_axes), volume(contraction->right_axes));
      if (width >= large && volume(reduction.over) >= large) units.push_back(unit);
    }
  }
  if (units.empty()) units.emplace_back("vector: no large contraction is left in the plan");
  return units;
}

}  // namespace fw::fuzz
