#pragma once

#include <algorithm>

#include "algebra/expr.h"

namespace fw {

/// With those inside its digits.
inline int count_terms(const Index& index) {
  int count = 0;
  for (const Term& term : index.terms()) count += term.atom.inner ? 1 + count_terms(*term.atom.inner) : 1;
  return count;
}

/// Substituting one index into another multiplies their lengths, so a chain of them must be cut where this holds.
inline bool has_long_index(const Expr& node) {
  constexpr int max_terms = 24;
  return std::ranges::any_of(node->indices, [](const Index& index) { return count_terms(index) > max_terms; });
}

}  // namespace fw
