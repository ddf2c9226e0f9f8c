#pragma once

#include <vector>

#include "algebra/ranks.h"
#include "search/forms.h"

namespace fw {

/// What a rank computes between two rounds of sums over all ranks.
struct Stage {
  /// It has the inputs of the whole, but those that it does not read are scalars.
  Program program;
  /// The sum that takes each of its outputs. The last stage has none: its outputs are those of the whole.
  std::vector<RankSum> sums;
};

struct Staging {
  std::vector<Stage> stages;
  /// The moves that saved a round.
  std::vector<MoveUse> derivation;
};

/// With `moves`, factors that are the same on every rank cross their sums, where that saves a round and is proved.
Staging stages_of(const RankedProgram& ranked, const Chip& chip, bool moves, const Deadline& deadline = Deadline());

}  // namespace fw
