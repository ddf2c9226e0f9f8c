#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "algebra/build.h"
#include "algebra/program.h"
#include "algebra/scatter.h"
#include "graph/shapes.h"

namespace fw {

/// A tensor that gives subscripts along an axis of another.
struct IndexUse {
  Expr index;
  Expr is_outside;
  Axis along;
};

/// A tensor while operators are composed.
struct TensorValue {
  DType dtype = DType::Float32;
  Shape shape;
  /// Over `axes_of(shape)`, and of the kind of `dtype`.
  Expr expr;
  /// Set for a scalar that the user wrote. It takes the type of the tensor that it meets, but is not rounded to it.
  std::optional<double> scalar;
  /// Set on the result of a reshape, so that another can start from the same place and keep its subscripts simple.
  std::shared_ptr<const TensorValue> before_reshape;
  /// Of a product in a 16-bit type, the two operands. A sum of it may be a contraction, as `matmul` would spell it.
  std::vector<Expr> factors;

  [[nodiscard]] int rank() const { return count_of(shape); }
  [[nodiscard]] Axis axis(int d) const { return {d, shape[d]}; }
};

TensorValue real_scalar(double value);
TensorValue integer_scalar(i64 value);
TensorValue boolean_scalar(bool value);

/// PyTorch's rule: floats outrank integers, which outrank booleans; within one kind, tensors with axes outrank those
/// without, which outrank scalars.
DType common_type(const std::vector<TensorValue>& values);
/// The type in which arithmetic on `dtype` is done. FP8 is only a way to store values.
inline DType arithmetic_type(DType dtype) { return dtype == DType::Float8E4M3 ? DType::Float32 : dtype; }
/// The type of a function such as `exp` on `dtype`.
inline DType real_type(DType dtype) { return is_float(dtype) ? arithmetic_type(dtype) : DType::Float32; }
/// Whether `value` needs no real conversion to become a `dtype`.
bool fits(const TensorValue& value, DType dtype);

/// The value as an expression of a kind that holds it.
Expr as_kind(const TensorValue& value, Kind kind);
/// The same over the axes of a shape that it broadcasts to.
Expr as_kind(const TensorValue& value, Kind kind, const Shape& shape);
/// `expr` as a `dtype` holds it: integers wrap, and only FP8 among the floats is rounded.
Expr convert(const Expr& expr, DType dtype);

/// The element at the given subscripts.
Expr element(const TensorValue& value, const std::vector<Index>& subscripts);
/// One subscript for each axis: the axis itself.
std::vector<Index> subscripts_of(const Shape& shape);

/// Outlines an expression that has grown deep or large. That keeps the work of adding an operator constant, and the
/// recursion of every pass shallow.
Expr bounded(const Expr& expr);

}  // namespace fw
