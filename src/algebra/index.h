#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/numbers.h"

namespace fw {

/// A variable that runs over [0, extent). Axes are the same only if both fields are.
struct Axis {
  int id = 0;
  i64 extent = 1;
  auto operator<=>(const Axis&) const = default;
};

/// Sorted and without repeats, where it stands for a set.
using Axes = std::vector<Axis>;

bool contains(const Axes& axes, Axis axis);
Axes set_union(const Axes& a, const Axes& b);
Axes set_difference(const Axes& a, const Axes& b);
Axes set_intersection(const Axes& a, const Axes& b);
/// The product of the extents.
i64 volume(const Axes& axes);

class Index;
struct Node;

/// An axis; or, when `inner` is set, a digit of another index: `inner / divisor % modulus`; or, when `looked_up` is
/// set, a *lookup*: an integer expression, usually from memory, that is clamped to `axis.extent`.
struct Atom {
  Axis axis;
  /// Never negative, so a division that truncates is right.
  std::shared_ptr<const Index> inner;
  i64 divisor = 1;
  /// 0 takes no remainder.
  i64 modulus = 0;

  std::shared_ptr<const Node> looked_up;

  [[nodiscard]] bool is_axis() const { return inner == nullptr && looked_up == nullptr; }
  [[nodiscard]] Axes axes() const;
};

struct Term {
  Atom atom;
  i64 coefficient = 1;
};

/// Both ends are included.
struct IndexRange {
  i64 low = 0;
  i64 high = 0;
};

/// Pairs of an axis and the index that takes its place. Other axes stay.
using Substitution = std::vector<std::pair<Axis, Index>>;

/// An integer function of axes: a constant plus multiples of atoms, kept in a normal form that uses the axes' ranges.
/// An axis of extent 1 is the constant 0.
class Index {
 public:
  Index(i64 constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor): indices read as arithmetic
  Index(Axis axis);                                 // NOLINT(google-explicit-constructor)

  [[nodiscard]] i64 constant() const { return constant_; }
  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }
  [[nodiscard]] bool is_constant() const { return terms_.empty(); }
  [[nodiscard]] bool is_affine() const;
  /// The coefficient of the axis itself, whatever digits also hold it.
  [[nodiscard]] i64 stride(Axis axis) const;
  /// Whether the axis occurs inside a digit or a lookup, so that `stride` does not tell all.
  [[nodiscard]] bool has_digit_of(Axis axis) const;
  [[nodiscard]] Axes axes() const;
  /// The expressions of its lookups, those inside its digits included.
  [[nodiscard]] std::vector<std::shared_ptr<const Node>> lookups() const;
  [[nodiscard]] IndexRange range() const;
  [[nodiscard]] u64 hash() const;
  /// A hash that ignores the axes' ids.
  [[nodiscard]] u64 shape_hash() const;

  /// `coordinates[id]` is the value of the axis with that id.
  [[nodiscard]] i64 evaluate(const i64* coordinates, const std::function<i64(const Node&)>& look_up = {}) const;
  /// Inside its lookups too.
  [[nodiscard]] Index substitute(const Substitution& substitution) const;
  /// Outside its lookups, each of which gives way to what `resolve` makes of it.
  [[nodiscard]] Index substitute(const Substitution& substitution,
                                 const std::function<Index(const Atom&)>& resolve) const;
  /// An atom alone. algebra/build.h makes lookups.
  static Index of(const Atom& atom);

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, i64 factor);
  /// Rounds down. The divisor is positive.
  friend Index operator/(const Index& a, i64 divisor);
  friend Index operator%(const Index& a, i64 modulus);
  friend bool operator==(const Index& a, const Index& b);

 private:
  Index(i64 constant, std::vector<Term> terms);
  static Index digit(const Index& inner, i64 divisor, i64 modulus);
  [[nodiscard]] Index with_digits_joined() const;
  [[nodiscard]] std::pair<Index, Index> divide_exactly(i64 divisor) const;

  i64 constant_ = 0;
  std::vector<Term> terms_;
};

inline Index operator-(const Index& a, const Index& b) { return a + (b * -1); }

/// The sum of each subscript times its stride.
Index flat_offset(const std::vector<Index>& subscripts, const std::vector<i64>& strides);
/// The subscripts of row-major position `flat` in a tensor of this shape.
std::vector<Index> unflatten(const Index& flat, const std::vector<i64>& shape);

/// An axis is "i" and its id.
std::string to_string(Axis axis);
std::string to_string(const Index& index);
/// `value_text` gives the text of a lookup's expression.
std::string to_string(const Index& index,
                      const std::function<std::string(const std::shared_ptr<const Node>&)>& value_text);

}  // namespace fw
