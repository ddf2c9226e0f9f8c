#pragma once

#include <string>
#include <vector>

#include "fusewright/dim.h"
#include "support/dtype.h"

namespace fw {

using DimList = std::vector<fusewright::Dim>;

bool is_dim(i64 extent);
bool has_dim(const Shape& shape);
/// Each once, in the order in which they appear.
DimList dims_among(const std::vector<TensorType>& types);

/// With each of the dims at its size, and any other at its maximum.
Shape at_sizes(Shape shape, const DimList& dims = {}, const Shape& sizes = {});

/// A number, or a dim's name.
std::string extent_text(i64 extent);
std::string shape_text(const Shape& shape);

}  // namespace fw
