#pragma once

#include <string>

#include "support/dim.h"

namespace fw {

constexpr int max_rank = 8;
/// Also the limit on the distance from a tensor's first element to its last.
constexpr i64 max_elements = i64{1} << 40;

/// Refuses a shape with an empty extent, or one past the limits.
void check_shape(const Shape& shape);
/// The type of an input or output. Empty strides are row-major.
TensorType checked_type(DType dtype, const Shape& shape, const Shape& strides);
/// Whether the axes, ordered by stride, each step over all of those before, so that no element is written twice.
bool has_disjoint_elements(const TensorType& type);

i64 elements_of(const Shape& shape);
/// `dim` counted from the front.
int axis_number(i64 dim, const Shape& shape);
/// NumPy's rule.
Shape broadcast_shape(const Shape& a, const Shape& b);

/// Such as "float16[8, 4096]".
std::string type_text(DType dtype, const Shape& shape);

}  // namespace fw
