#pragma once

#include <cstdlib>

#include "chip/triton_chip.h"

namespace fw {

/// Which kinds of nest the generator for a chip can run.
struct GeneratorSupport {
  /// Sums with a `scale`, and with a `shift` too if their leader is a maximum.
  bool running_sums = false;
  /// Sums whose leaders are a sum and a count.
  bool running_means = false;
  /// An `exact_term` that only keeps the NaN of a masked position out, on any sum.
  bool guards = false;
  /// Stores that lack some output axes.
  bool narrow_stores = false;
  /// Products whose depth spans several groups of codes, each with its own scale.
  bool joins_groups = false;
};

inline GeneratorSupport generator_support(const Chip& chip) {
  constexpr GeneratorSupport all{true, true, true, true};
  if (is_triton(chip.target) || std::getenv("FUSEWRIGHT_ALL_NESTS") != nullptr) return all;

  constexpr GeneratorSupport cpu = all;

  // The two lines are apart so that their edits merge.

  constexpr GeneratorSupport gpu{true, true, true, true, true};

  return chip.kind == ChipKind::Cpu ? cpu : gpu;
}

}  // namespace fw
