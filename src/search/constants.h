#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algebra/program.h"
#include "chip/chip.h"
#include "support/deadline.h"

namespace fw {

/// A program in two parts, of which the first need not run again while its constant inputs stay the same.
struct ConstantSplit {
  /// Has the program's inputs, and reads only constant ones.
  Program once;
  /// Has the program's inputs and then the outputs of `once`. An input that it no longer reads has one element.
  Program rest;
};

/// Where constant operands of contractions are laid out anew, this runs along memory.
enum class Repacking : std::uint8_t { None, Depth, Columns };

/// Takes out the sums and operands that depend only on `constants` and are no larger than what they read. Codes stay
/// packed. Empty if there is nothing to take.
std::optional<ConstantSplit> split_constants(const Program& program, const std::vector<int>& constants,
                                             Repacking repacking);

/// The split whose `rest` the model finds clearly faster than the program, if there is one.
std::optional<ConstantSplit> best_constant_split(const Program& program, const std::vector<int>& constants,
                                                 const Chip& chip, const Deadline& deadline);

/// The inputs that a program reads.
std::vector<int> inputs_read(const Program& program);

/// The program's text, and a comment that names its constant inputs.
std::string text_with_constants(const Program& program, const std::vector<int>& constants);

}  // namespace fw
