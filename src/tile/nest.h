#pragma once

#include <vector>

#include "algebra/expr.h"

namespace fw {

/// An argument of a kernel: `span` elements that start on 16 bytes.
struct Buffer {
  DType dtype = DType::Float32;
  i64 span = 1;
  bool written = false;
  bool operator==(const Buffer&) const = default;
};

/// A state with one element for each point of `axes`. It starts as the monoid's identity, is updated with `term` at
/// each point of `over`, and partial states merge by the monoid, in a fixed order. States are fp32 or int64.
struct Reduction {
  Monoid monoid = Monoid::Sum;
  Axes axes;
  Axes over;
  Expr term;
  /// Set when a float16 operand of `term` could overflow: the same term without that rounding. Elements of the state
  /// that come out infinite or NaN are summed again from it.
  Expr exact_term;
};

struct Store {
  int buffer = 0;
  Index offset;
  Expr value;
  /// The fp32 copy of a float16 operand. It is read only where that is infinite or NaN, so only there must it be
  /// stored.
  bool only_if_overflowing = false;
};

/// What one kernel computes, before any choice of tiles.
///
/// Expressions hold no `Apply`. A `Load` names a buffer and has one subscript, its offset in elements. That offset may
/// leave the buffer only where a `Select` discards the value; generated code must not read there.
/// A `State` names a reduction, always at that reduction's own axes.
struct Nest {
  std::vector<Buffer> buffers;
  /// Every axis, at the position of its id. The axes of the stores come first, outermost first.
  Axes axes;
  /// How many of `axes` the stores run over. The others are only reduced over.
  int output_rank = 0;
  /// Each uses only earlier ones.
  std::vector<Reduction> reductions;
  /// Each writes one element for each point of the output axes.
  std::vector<Store> stores;

  [[nodiscard]] Axes output_axes() const { return {axes.begin(), axes.begin() + output_rank}; }
  /// The terms, then the stored values. Leaves out exact terms.
  [[nodiscard]] std::vector<Expr> roots() const;
  [[nodiscard]] u64 fingerprint() const;
};

}  // namespace fw
