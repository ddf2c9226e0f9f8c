#pragma once

#include <span>
#include <vector>

#include "algebra/program.h"
#include "verify/sweep.h"

// Evaluates part of a program's outputs on real numbers, and of each definition only what that part needs.

namespace fw {

/// A region of each output.
using Sample = std::vector<Region>;

Sample whole_sample(const Program& program);

/// The largest sample that takes about `seconds`, but at least one element of each output. Whole rows come first.
/// Along each axis it has the last coordinate, then the first, and then random ones that are spread evenly.
Sample choose_sample(const Program& program, double seconds, u64 seed);

/// About how long `evaluate_sample` takes on one core, by a fixed model.
double seconds_for_sample(const Program& program, const Sample& sample);

/// A table for each output, not rounded to its type.
std::vector<Table> evaluate_sample(const Program& program, std::span<const void* const> inputs, const Sample& sample,
                                   Precision precision, const Deadline& deadline = Deadline());

}  // namespace fw
