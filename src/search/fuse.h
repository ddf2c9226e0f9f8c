#pragma once

#include <optional>
#include <vector>

#include "search/values.h"
#include "tile/plan.h"

namespace fw {

/// One kernel that stores the values `roots`, which have the same extents in memory order. It loads the definitions
/// that are `kept` and computes the others where they are used. Reductions over equal extents get the same axis, so
/// that they can share a loop. A sum may be followed among the roots by its leader, and then by other sums that have
/// just the leader's parameters; those need not have its extents, and nor need roots that ride. Arguments are the
/// tensor numbers of `values`.
///
/// Empty if the kernel would be too large, would compute twice what must be computed once, or would read what it
/// overwrites.
std::optional<Step> fuse(const Values& values, const std::vector<int>& roots, const std::vector<bool>& kept);

}  // namespace fw
