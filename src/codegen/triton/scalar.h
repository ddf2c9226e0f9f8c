#pragma once

#include <string>
#include <vector>

#include "algebra/expr.h"
#include "codegen/triton/writer.h"

// The algebra's types and operations in Triton. Values are float32, int64 or int1.

namespace fw::triton {

/// Such as "tl.float32".
std::string value_type(Kind kind);
/// The type that elements are loaded and stored as.
std::string element_type(DType dtype);

Value decoded(DType dtype, const Value& element);
Value encoded(DType dtype, const Value& value);

/// A Python number, which takes the type of the tensor that it meets.
std::string literal(double value, Kind kind);
/// A scalar of the kind's own type.
Value typed(double value, Kind kind);

/// An operation on the values of `gpu::inputs_of(operation)`. With `rough`, divisions and `exp` are Triton's own, which
/// are a few roundings off.
Value operation_source(const Expr& operation, std::vector<Value> inputs, bool rough);

}  // namespace fw::triton
