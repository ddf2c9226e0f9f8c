#pragma once

#include <vector>

#include "tile/nest.h"

namespace fw {

struct Bounds {
  /// Each holds wherever the condition does.
  std::vector<Bound> all;
  /// Whether the condition also holds wherever all of them do.
  bool is_exact = true;
};

/// What a boolean says in affine inequalities on positions. Their loaded parts do not vary along `over`.
Bounds bounds_of(const Expr& condition, const Axes& over);

/// The bounds outside of which a reduction's term is the identity, for `Reduction::support`.
std::vector<Bound> support_of(const Reduction& reduction);

}  // namespace fw
