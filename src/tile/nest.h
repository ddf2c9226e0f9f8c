#pragma once

#include <vector>

#include "algebra/program.h"

namespace fw {

/// An argument of a kernel: `span` elements that start on 16 bytes.
struct Buffer {
  DType dtype = DType::Float32;
  i64 span = 1;
  bool written = false;
  bool operator==(const Buffer&) const = default;
};

/// The condition `index + loaded >= 0`, on whole numbers that do not wrap.
struct Bound {
  /// Affine.
  Index index;
  /// Null, or an integer from memory that does not vary along the reduced axes. It may be any int64.
  Expr loaded;
  bool operator==(const Bound&) const = default;
};

/// A state with one element for each point of `axes`. It starts as the monoid's identity, is updated with `term` at
/// each point of `over`, and partial states merge by the monoid, in a fixed order. States are fp32 or int64.
struct Reduction {
  Monoid monoid = Monoid::Sum;
  Axes axes;
  Axes over;
  Expr term;
  /// Elements of the state that come out infinite or NaN are summed again from this, if it is set, with any leaders as
  /// they stand at the end of the block's share of the loop. It is the term without a float16 rounding that could
  /// overflow, and with a select that keeps out the NaN of a masked position.
  Expr exact_term;
  /// Set for a running sum, which may share the loop of its *leaders*: the states that these two read as `Earlier`.
  /// Each step's terms then see the leaders as they stand after that step, and before they are added the state becomes
  /// `state * scale + shift`. Either may be null. They do not vary along `over`, load nothing that the term does not,
  /// and leave a state of 0 at 0 while the leaders were the identity. They are only a permission: where the leaders
  /// are finished first, they are ignored.
  Expr scale;
  Expr shift;
  /// Wherever one of these fails, the term is the identity. See tile/step_limits.h.
  std::vector<Bound> support;

  [[nodiscard]] bool is_running() const { return scale || shift; }
  /// Those of `scale` and `shift` that are set.
  [[nodiscard]] std::vector<Expr> repairs() const;
  /// The term, the exact term and the repairs.
  [[nodiscard]] std::vector<Expr> roots() const;
};

struct Store {
  int buffer = 0;
  Index offset;
  Expr value;
  /// The fp32 copy of a float16 operand. It is read only where that is infinite or NaN, so only there must it be
  /// stored.
  bool only_if_overflowing = false;
  /// If set, the value goes there instead, and `offset` only numbers the points.
  InPlace in_place;

  [[nodiscard]] const Index& address() const { return in_place ? in_place.target->indices[0] : offset; }
  [[nodiscard]] std::vector<Expr> roots() const;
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
  /// Each writes one element for each point of the output axes. If its offset lacks some of them, so does its value,
  /// and it writes only where those are 0.
  std::vector<Store> stores;

  [[nodiscard]] Axes output_axes() const { return {axes.begin(), axes.begin() + output_rank}; }
  /// The terms, then the roots of the stores. Leaves out exact terms and repairs.
  [[nodiscard]] std::vector<Expr> roots() const;
  /// With them.
  [[nodiscard]] std::vector<Expr> all_roots() const;
  /// Whether a store replaces just the elements that it loads from a buffer, which nothing else loads. The two buffers
  /// may then be one tensor.
  [[nodiscard]] bool replaces_what_it_reads(const Store& store, int buffer) const;
  [[nodiscard]] u64 fingerprint() const;
};

}  // namespace fw
