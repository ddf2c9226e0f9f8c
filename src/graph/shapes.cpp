#include "graph/shapes.h"

#include <algorithm>

#include "support/error.h"

namespace fw {

void check_shape(const Shape& shape) {
  require(count_of(shape) <= max_rank, "a tensor has at most {} axes, not {}; merge some with reshape", max_rank,
          shape.size());
  i64 elements = 1;
  for (const i64 extent : shape) {
    require(extent >= 1, "every extent must be at least 1, but the shape is {}", shape);
    require(extent <= max_elements / elements, "the shape {} has more than 2^40 elements; work on it in parts", shape);
    elements *= extent;
  }
}

TensorType checked_type(DType dtype, const Shape& shape, const Shape& strides) {
  check_shape(shape);
  if (strides.empty()) return {dtype, shape, row_major_strides(shape)};
  require(strides.size() == shape.size(), "the shape {} needs {} strides, one for each axis, but got {}", shape,
          shape.size(), strides);
  i64 last = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    require(strides[d] >= 0,
            "the strides {} have a negative one; leave them out, and such a view is copied when passed", strides);
    require(strides[d] <= (max_elements - last) / std::max<i64>(shape[d] - 1, 1),
            "the strides {} of the shape {} reach over more than 2^40 elements; they count elements, not bytes",
            strides, shape);
    last += (shape[d] - 1) * strides[d];
  }
  return {dtype, shape, strides};
}

bool has_disjoint_elements(const TensorType& type) {
  std::vector<std::pair<i64, i64>> axes;
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    if (type.shape[d] > 1) axes.emplace_back(type.strides[d], type.shape[d]);
  }
  std::ranges::sort(axes);
  i64 last = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= last) return false;
    last += (extent - 1) * stride;
  }
  return true;
}

i64 elements_of(const Shape& shape) { return TensorType{.shape = shape}.elements(); }

int axis_number(i64 dim, const Shape& shape) {
  const int rank = count_of(shape);
  require(rank > 0, "a tensor of shape [] has no axis {}; reshape it to [1] first", dim);
  require(dim >= -rank && dim < rank, "the shape {} has no axis {}; choose one from {} to {}", shape, dim, -rank,
          rank - 1);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const i64 left = a[a.size() - back];
    const i64 right = b[b.size() - back];
    require(left == right || left == 1 || right == 1,
            "{} and {} do not broadcast: counted from the end, extents must be equal or 1, but {} meets {}; reshape "
            "or transpose one side",
            a, b, left, right);
    result[result.size() - back] = std::max(left, right);
  }
  check_shape(result);
  return result;
}

std::string type_text(DType dtype, const Shape& shape) { return format("{}{}", dtype, shape_text(shape)); }

}  // namespace fw
