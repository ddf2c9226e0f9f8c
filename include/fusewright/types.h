#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace fusewright {

enum class DType : std::uint8_t { Float16, BFloat16, Float32, Float8E4M3, Int8, UInt8, Int32, Int64, Bool };

/// The name that Python and the file formats use: "float16", "float8_e4m3", "bool".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int bytes_of(DType dtype);

using Shape = std::vector<std::int64_t>;

/// The element type and memory layout of a tensor. Strides count elements and are never negative.
struct TensorType {
  DType dtype = DType::Float16;
  Shape shape;
  Shape strides;

  [[nodiscard]] std::int64_t elements() const;
  /// The number of elements from the first to the last, gaps included.
  [[nodiscard]] std::int64_t span() const;
  [[nodiscard]] std::int64_t span_bytes() const { return span() * bytes_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

Shape row_major_strides(const Shape& shape);

}  // namespace fusewright
