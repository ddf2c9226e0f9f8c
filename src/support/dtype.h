#pragma once

#include "fusewright/types.h"
#include "support/numbers.h"

namespace fw {

using fusewright::DType;
using fusewright::row_major_strides;
using fusewright::Shape;
using fusewright::TensorType;

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::Float32 || dtype == DType::Float8E4M3; }

/// The largest finite value.
double largest_value(DType dtype);
/// Of an integer type, or bool.
inline double lowest_value(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::Bool ? 0 : -largest_value(dtype) - 1;
}
/// The largest relative error of one rounding; 0 for integers.
double unit_roundoff(DType dtype);

/// Converts as a cast does. Floats round to nearest, ties to even, and overflow to infinity (FP8: to NaN). Integers
/// truncate toward zero, saturate at 64 bits with NaN as 0, and then wrap.
double round_to(DType dtype, double value);
i64 truncate_to_integer(double value);
i64 wrap_to(DType dtype, i64 value);

double read_element(DType dtype, const void* data, i64 offset);
/// Exact, for integer and boolean types.
i64 read_integer(DType dtype, const void* data, i64 offset);
void write_element(DType dtype, void* data, i64 offset, double value);
void write_integer(DType dtype, void* data, i64 offset, i64 value);

}  // namespace fw
