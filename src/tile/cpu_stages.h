#pragma once

#include <vector>

#include "tile/nest.h"

namespace fw {

/// A CPU makes a pass of its own for each reduction, so a costly value that several terms share, such as the
/// exponential under a normalising sum and under a weighted one, becomes a *stage*: it is computed into scratch memory
/// before the first pass that needs it. So does a load that such a value may read across its rows.
struct StagedNest {
  /// Its terms read stage `s` as the state `reductions.size() + s`. Exact terms read none.
  Nest nest;
  /// Each uses only earlier ones.
  std::vector<Expr> stages;
  /// For each reduction, a bit for each stage that its term needs, directly or not.
  std::vector<u64> needs;
};

StagedNest with_stages(const Nest& nest);

/// The largest costly values of the stores that lack some output axes, such as the sines that all heads share. Loops
/// over those axes would compute them again, so a block computes them first.
std::vector<Expr> reused_by_stores(const Nest& nest);

/// The axis along which a stage is laid out, given the vector axis of the first reduction to need it.
int stage_axis(const Expr& stage, int users_axis);
/// And that along which it is computed. A stage that only loads is read as it lies, and turned.
int stage_fill_axis(const Expr& stage, int layout_axis, const std::vector<i64>& tiles, int lanes);

/// Null unless a CPU could get another value from the exact term than from the term.
Expr distinct_exact_term(const Reduction& reduction);

}  // namespace fw
