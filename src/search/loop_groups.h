#pragma once

#include <map>
#include <vector>

#include "search/values.h"

// A maximum and the sums that it leads can be stored by one kernel, which computes their scores once.

namespace fw {

/// For a kept maximum, the roots of the kernel that it shares with kept sums, in the order that `fuse` wants.
using LoopGroups = std::map<int, std::vector<int>>;

/// A sum joins its leader unless it reads a kept value that needs the leader first.
LoopGroups loop_groups(const Values& values, const std::vector<bool>& kept);

struct KernelRoots {
  std::vector<int> roots;
  /// The length of the longest chain of kernels before it. Kernels of one level are independent.
  int level = 0;
  /// The last level at which it could run instead.
  int last_level = 0;
};

/// A kernel for each group and for each other kept value. Empty if two of them wait for each other.
std::vector<KernelRoots> kernels_of(const Values& values, const std::vector<bool>& kept, const LoopGroups& groups);

/// Choices of what to keep that leave all scores out of memory: with their reductions kept, without those, and with
/// nothing but the outputs. None if no sum has a leader.
std::vector<std::vector<bool>> cuts_without_scores(const Values& values);

}  // namespace fw
