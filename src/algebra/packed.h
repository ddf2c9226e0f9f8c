#pragma once

#include <optional>
#include <vector>

#include "algebra/expr.h"

// Narrow codes that share a word of memory. The algebra has no node for them: a code is a shift and a mask of a load,
// and its value is arithmetic on that. These functions find that structure again, whatever format it came from.

namespace fw {

/// `shift_right(word, shift) & (2^bits - 1)`. Where the shift is 0 there may be none.
struct BitField {
  /// An integer load.
  Expr word;
  /// The field lies inside the word for every value of this.
  Index shift;
  int bits = 0;
};

Expr expr_of(const BitField& field);
std::optional<BitField> as_bit_field(const Expr& expr);
/// Each distinct field under the roots.
std::vector<BitField> bit_fields_of(const std::vector<Expr>& roots);

/// Fields that follow one another along an axis: each aligned run of `shifts.size()` points fills one word.
struct Packing {
  Axis axis;
  /// The shift of each point of a run.
  std::vector<int> shifts;
};

std::optional<Packing> packing_of(const BitField& field);

/// A value that depends on nothing but one field of at most four bits, such as `code - 8` or a 4-bit float.
struct CodeTable {
  BitField field;
  /// The value for each code.
  std::vector<double> values;

  [[nodiscard]] bool is_exact_in(DType dtype) const;
};

std::optional<CodeTable> as_code_table(const Expr& expr);

/// The length of the aligned runs along an axis within which a value does not change. It divides the extent, and is
/// above 1 where only the axis's upper digits are used, as by a packed word or a group's scale.
i64 run_length(const Expr& expr, Axis axis);
/// The volume of a node's axes, with each such run counted once.
double distinct_points(const Expr& expr);

}  // namespace fw
