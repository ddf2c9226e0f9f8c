#pragma once

#include <vector>

#include "algebra/program.h"

namespace fw {

/// An input that is the sum of an output over all ranks.
struct RankSum {
  int input = 0;
  int output = 0;
};

/// A program that several ranks run together, each on inputs of its own.
struct RankedProgram {
  Program program;
  /// The output of each uses the inputs of earlier ones only.
  std::vector<RankSum> sums;
  /// The inputs, besides those, that are the same on every rank.
  std::vector<int> replicated;

  [[nodiscard]] bool is_replicated(int input) const;
};

/// What so many ranks compute, as one program. Its outputs, and the inputs that are not replicated, have one more axis.
Program over_ranks(const RankedProgram& ranked, i64 count);

}  // namespace fw
