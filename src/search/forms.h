#pragma once

#include <string>
#include <vector>

#include "algebra/program.h"
#include "chip/chip.h"
#include "support/deadline.h"

namespace fw {

/// A named move, and which of the places where it applies.
struct MoveUse {
  /// As a site: every place where the move saves time, or where the contract demands it.
  static constexpr int everywhere = -1;

  std::string name;
  int site = 0;
};

struct Form {
  Program program;
  std::vector<MoveUse> derivation;
};

struct RefusedMove {
  std::string move;
  std::string reason;
};

struct FormSearch {
  /// Each is proved equal to the program and has passed the stability gate. The first is `starting_form`; the others
  /// follow with the most promising first.
  std::vector<Form> forms;
  std::vector<RefusedMove> refused;
};

/// The program with only the moves that the numerical contract demands, and those that cost nothing.
Form starting_form(const Program& program, const Chip& chip);

/// Up to `count` forms that are worth partitioning. The result does not depend on timing, unless the deadline passes.
FormSearch derive_forms(const Program& program, const Chip& chip, int count, const Deadline& deadline = Deadline());

/// The form that a derivation leads to. Throws ValueError if a move does not apply.
Program replay(const Program& program, const Chip& chip, const std::vector<MoveUse>& derivation);

}  // namespace fw
