#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "support/dtype.h"

namespace fw {

/// Reals are computed in fp32 or better, and integers in 64 bits, wrapping.
enum class Kind : std::uint8_t { Real, Integer, Boolean };

constexpr Kind kind_of(DType dtype) {
  if (is_float(dtype)) return Kind::Real;
  return dtype == DType::Bool ? Kind::Boolean : Kind::Integer;
}

enum class Op : std::uint8_t {
  // Leaves.
  Constant,
  /// The value of an index, as an integer.
  Position,
  /// An element of a tensor in memory.
  Load,
  /// An element of a definition.
  Apply,
  /// An element of a finished reduction of the same kernel. Only in tile programs.
  State,

  // Two or more operands, sorted.
  Add,
  /// Factors that are reciprocals are applied last, as divisions, so that `x / x` is exactly 1.
  Mul,

  /// Never merged with a sum around it: a difference is how programs cancel on purpose.
  Sub,
  /// These two pass a NaN on.
  Max,
  Min,
  Pow,
  Recip,
  Exp,
  Log,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Sin,
  Cos,
  /// The largest power of two that is at most |x|, held within [2^-60, 2^60]. NaN gives 2^60.
  Binade,

  Less,
  LessEqual,
  Equal,
  /// Bitwise on integers, logical on booleans.
  And,
  Or,
  Xor,
  /// The count is taken modulo 64. Shifting right keeps the sign.
  ShiftLeft,
  ShiftRight,
  /// Condition, value if true, value if false. The other value is no dependency: it may be NaN or out of bounds.
  Select,
  /// A real conversion, by `round_to` or `wrap_to`. To float32 it makes a real of an integer or a boolean.
  Cast,
  /// The identity in real arithmetic. Permits rounding an operand of a contraction to a 16-bit type.
  Round,

  /// A leaf like `State`: what a running reduction's leader held before the step. Only in tile programs.
  Earlier,
};

constexpr int op_count = static_cast<int>(Op::Earlier) + 1;
constexpr bool is_leaf(Op op) { return op <= Op::State || op == Op::Earlier; }
constexpr bool is_comparison(Op op) { return op == Op::Less || op == Op::LessEqual || op == Op::Equal; }

/// The lower-case name in printed programs and in preludes: "rsqrt", "less_equal".
std::string_view name_of(Op op);
/// 0 for leaves. `Add` and `Mul` say 2 and take more.
int arity_of(Op op);

/// The meaning of an operation on one or two reals; a comparison gives 0 or 1. Not for `Select`, `Cast` or `Round`.
double evaluate_real(Op op, double a, double b = 0);
/// The same on integers and booleans.
i64 evaluate_integer(Op op, i64 a, i64 b);

/// How a reduction combines its terms. `None` is a definition that reduces nothing.
enum class Monoid : std::uint8_t { None, Sum, Max };

constexpr Op op_of(Monoid monoid) { return monoid == Monoid::Max ? Op::Max : Op::Add; }
/// 0, or for a maximum -inf (the lowest int64 for integers).
double identity_of(Monoid monoid, Kind kind);

}  // namespace fw
