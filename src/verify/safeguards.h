#pragma once

#include <optional>
#include <vector>

#include "algebra/expr.h"

// What a move adds to an expression so that it stays accurate. The moves build these, and the stability gate looks for
// them. In real arithmetic a scale and a pivot cancel, whatever their values.

namespace fw {

/// A hash that ignores subscripts, so it survives renaming, slicing and splitting axes.
u64 skeleton_of(const Expr& expr);

/// The operand of a `Round`, or the expression itself.
Expr unrounded(const Expr& expr);

/// Whether rounding an operand of a sum over `over` to float16 could lose it to underflow. It cannot if the operand
/// is a whole multiple of the smallest float16, if its peak is 1, or if it is one of those that were `rounded` before.
bool needs_scale(const Expr& operand, const Axes& over, const std::vector<Expr>& rounded);

/// The power of two that brings the largest of an operand's first 64 elements into (8, 16]. Later elements may be
/// 4,000 times larger before they overflow, and an overflow is summed again in fp32. A prefix of zeros gives 2^60.
Expr scale_for(const Expr& operand, const Axes& over);

/// A value near the mean of `value` over its axes in `over`: the median of the means of three spread samples, which no
/// single outlier moves. It is exact for a constant row. Empty if there are too few elements to sample.
std::optional<Expr> pivot_for(const Expr& value, const Axes& over);

/// Whether `expr` is `a - d`, where `d` is free of `over` and is a multiple of the sum of `a` over it.
bool is_centred(const Expr& expr, const Axes& over);

/// Whether `expr` is `a - d`, where `d` is free of `over` and `a` is an integer of at most 8 bits, but not centred.
/// Such a difference cancels no more than those bits.
bool is_offset_code(const Expr& expr, const Axes& over);

/// Whether `expr` is `a - d` for a `d` that is free of `over`, where `a` is never above 0 and `d` never below it, as in
/// the logarithm of a softmax. Such parts cannot cancel.
bool has_one_sign(const Expr& expr, const Axes& over);

}  // namespace fw
