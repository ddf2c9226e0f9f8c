#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "chip/chip.h"
#include "support/deadline.h"
#include "support/hash.h"
#include "tile/plan.h"

namespace fw {

/// The plan that keeps every definition in memory. It always runs.
Plan unfused_plan(const Program& form, const Chip& chip);

/// A factor on the modelled time of a kernel, which steers a partition away from it.
using Handicap = std::function<double(const Nest&)>;

/// Up to `count` ways to cut a form into kernels, the model's best first. There is at least one, whatever the deadline.
std::vector<Plan> partition(const Program& form, const Chip& chip, int count, const Deadline& deadline = Deadline(),
                            const Handicap& handicap = {});

/// Any plan that can run, for fuzzing.
Plan random_plan(const Program& form, const Chip& chip, Random& random);

}  // namespace fw
