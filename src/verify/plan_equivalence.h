#pragma once

#include <span>

#include "tile/plan.h"
#include "tile/tile_program.h"
#include "verify/equivalence.h"

// The second level of verification: tile programs against the form that they were cut from.

namespace fw {

/// Whether a tile program stores what step `step` of the plan must. Runs `check_tile_program`, then follows the loops
/// in the finite field for some stored elements, those at the edges among them. Temporaries are opaque.
/// Exact terms are compared with the others at sampled points, and verify/loop_checks.h checks repairs and limits.
/// A fault is the verdict `Different`, not an exception. `NotProved` is for kernels too large to settle a doubt.
Verdict verify_step(const Plan& plan, int step, const TileProgram& program, u64 seed = 0);

/// Runs `check_plan`, and `verify_step` for each step with its tiling.
Verdict verify_plan(const Plan& plan, std::span<const Tiling> tilings, u64 seed = 0);

}  // namespace fw
