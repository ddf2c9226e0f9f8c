#pragma once

#include <vector>

#include "support/dtype.h"

namespace fw::fuzz {

inline i64 elements_in(const Shape& shape) { return TensorType{DType::Bool, shape, {}}.elements(); }

/// The offset of each element, in row-major order. Empty strides are row-major.
inline std::vector<i64> offsets_of(const Shape& shape, const Shape& strides) {
  const Shape steps = strides.empty() ? row_major_strides(shape) : strides;
  std::vector<i64> offsets{0};
  offsets.reserve(elements_in(shape));
  for (int d = count_of(shape) - 1; d >= 0; --d) {
    const std::size_t inner = offsets.size();
    for (i64 i = 1; i < shape[d]; ++i) {
      for (std::size_t j = 0; j < inner; ++j) offsets.push_back(offsets[j] + (i * steps[d]));
    }
  }
  return offsets;
}

}  // namespace fw::fuzz
