#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "algebra/expr.h"

// A model of real arithmetic in a finite field. Sums, products and quotients are the field's own. Every other function
// is a keyed random one that has only properties which the real function has. Residues are never ordered.

namespace fw {

/// A number modulo the primes p and q, where p = 2q + 1. Residues modulo q serve as exponents.
struct Residues {
  u64 p = 0;
  u64 q = 0;
};

struct FieldValue {
  Residues number;
  /// Modulo p: 1 for an ordinary value, 0 for -inf, and a condition's residue for one that it may have made -inf.
  u64 presence = 0;
  /// The exact value, if `is_known`.
  double known = 0;
  /// For a maximum, where the field keeps the set of its arguments; otherwise -1.
  int set = -1;
  bool is_known = false;
  /// Set for numbers that are certainly positive, by which -inf may be scaled.
  bool is_positive = false;
  /// A type that holds the value exactly, so that a cast to it changes nothing.
  DType type = DType::Float32;
};

class Field {
 public:
  /// Without `follows_infinity`, -inf is a constant like another, and no identity that involves it holds.
  explicit Field(u64 seed, bool follows_infinity = true);

  [[nodiscard]] FieldValue constant(double value) const;
  /// A random value that depends only on the seed and the name.
  [[nodiscard]] FieldValue variable(u64 name) const;
  /// Axes and digits in the index are variables.
  [[nodiscard]] FieldValue position(const Index& index) const;
  /// Whether `difference` compares so with 0. Unless its range decides, the answer is a variable, so that conditions
  /// which differ at a single point differ here.
  [[nodiscard]] FieldValue compare_with_zero(Op comparison, const Index& difference) const;

  [[nodiscard]] FieldValue add(const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue subtract(const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue multiply(const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue select(const FieldValue& condition, const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue cast(const FieldValue& a, Kind from, DType to) const;
  FieldValue maximum(std::span<const FieldValue> arguments);
  /// Any operation on one or two operands of kind `kind`, but `Cast` and `Round`. With one, `b` is `a`.
  FieldValue operate(Op op, Kind kind, const FieldValue& a, const FieldValue& b);

  /// The residue modulo q of a value that holds an exponential depends on its spelling. This gives each value the one
  /// with which it was first seen, so that equal values stay equal within another exponent.
  FieldValue unify(FieldValue value);

  /// How many arguments a value stands for in a maximum.
  [[nodiscard]] int set_size(const FieldValue& value) const;

 private:
  [[nodiscard]] FieldValue function(Op op, const FieldValue& a, u64 more = 0) const;
  [[nodiscard]] FieldValue finite(const FieldValue& a) const;
  [[nodiscard]] FieldValue negative(const FieldValue& a) const;
  [[nodiscard]] FieldValue reciprocal(const FieldValue& a) const;
  [[nodiscard]] FieldValue square_root(const FieldValue& a) const;
  [[nodiscard]] FieldValue exp(const FieldValue& a) const;
  [[nodiscard]] FieldValue power(const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue less(Kind kind, const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue logical(Op op, const FieldValue& a, const FieldValue& b) const;
  [[nodiscard]] FieldValue below_zero(const Index& index) const;
  [[nodiscard]] std::vector<FieldValue> members_of(std::span<const FieldValue> arguments) const;

  u64 key_;
  bool follows_infinity_;
  std::vector<std::vector<FieldValue>> sets_;
  std::unordered_map<u64, u64> exponent_residues_;
};

bool same_value(const FieldValue& a, const FieldValue& b);
bool is_zero(const FieldValue& value);
bool is_one(const FieldValue& value);

}  // namespace fw
