#pragma once

#include <cstdint>
#include <string>

#include "algebra/program.h"

namespace fw {

struct Verdict {
  enum class Outcome : std::uint8_t { Equal, Different, NotProved };
  Outcome outcome = Outcome::NotProved;
  std::string reason;

  explicit operator bool() const { return outcome == Outcome::Equal; }
};

/// Whether two programs have the same types and are equal in real arithmetic, by evaluation in a finite field.
Verdict equivalent(const Program& a, const Program& b, u64 seed = 0);

/// The check of one move: whether two expressions agree at every point of their axes. Definitions that both use are
/// treated as fresh inputs where that suffices, so the cost is that of the part which differs.
Verdict equivalent(const Expr& a, const Expr& b, u64 seed = 0);

}  // namespace fw
