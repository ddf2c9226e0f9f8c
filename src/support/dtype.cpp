#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace fw {
namespace {

struct Description {
  std::string_view name;
  int bytes;
  int exponent_bits;
  int fraction_bits;
  double largest;
};

constexpr std::array<Description, 9> descriptions = {{
    {"float16", 2, 5, 10, 65504},
    {"bfloat16", 2, 8, 7, 0x1.fep127},
    {"float32", 4, 8, 23, 0x1.fffffep127},
    {"float8_e4m3", 1, 4, 3, 448},
    {"int8", 1, 0, 0, 127},
    {"uint8", 1, 0, 0, 255},
    {"int32", 4, 0, 0, 2147483647},
    {"int64", 8, 0, 0, 0x1p63},
    {"bool", 1, 0, 0, 1},
}};

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

const Description& describe(DType dtype) { return descriptions.at(static_cast<std::size_t>(dtype)); }
int bias_of(const Description& type) { return (1 << (type.exponent_bits - 1)) - 1; }
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(exponent + 1023) << 52U); }
int exponent_of(double value) { return static_cast<int>((std::bit_cast<u64>(value) >> 52U) & 0x7ffU) - 1023; }

template <class T>
T read(const void* data, i64 offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + (offset * static_cast<i64>(sizeof(T))), sizeof(T));
  return value;
}

template <class T>
void write(void* data, i64 offset, T value) {
  std::memcpy(static_cast<char*>(data) + (offset * static_cast<i64>(sizeof(T))), &value, sizeof(T));
}

double decode(DType dtype, int bits) {
  const Description& type = describe(dtype);
  const int fraction = bits & ((1 << type.fraction_bits) - 1);
  const int exponent = (bits >> type.fraction_bits) & ((1 << type.exponent_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << type.fraction_bits);
  double magnitude = significand * power_of_two(std::max(exponent, 1) - bias_of(type) - type.fraction_bits);
  if (magnitude > type.largest) magnitude = fraction == 0 ? infinity : not_a_number;
  return (bits >> (type.exponent_bits + type.fraction_bits)) != 0 ? -magnitude : magnitude;
}

int encode(DType dtype, double unrounded) {
  const Description& type = describe(dtype);
  const double value = round_to(dtype, unrounded);
  const int sign_bit = 1 << (type.exponent_bits + type.fraction_bits);
  const int sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return sign_bit - 1;
  if (std::isinf(value)) return sign | (sign_bit - (1 << type.fraction_bits));
  const int exponent = std::max(exponent_of(value), 1 - bias_of(type));
  const int significand = static_cast<int>(std::fabs(value) * power_of_two(type.fraction_bits - exponent));
  return sign | (((exponent + bias_of(type) - 1) << type.fraction_bits) + significand);
}

}  // namespace

double largest_value(DType dtype) { return describe(dtype).largest; }
double unit_roundoff(DType dtype) { return is_float(dtype) ? power_of_two(-describe(dtype).fraction_bits - 1) : 0; }

i64 truncate_to_integer(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<i64>::max();
  return value <= -0x1p63 ? std::numeric_limits<i64>::min() : static_cast<i64>(value);
}

i64 wrap_to(DType dtype, i64 value) {
  switch (dtype) {
    case DType::Int8: return static_cast<std::int8_t>(value);
    case DType::UInt8: return static_cast<std::uint8_t>(value);
    case DType::Int32: return static_cast<std::int32_t>(value);
    case DType::Bool: return value != 0 ? 1 : 0;
    default: return value;
  }
}

double round_to(DType dtype, double value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (!is_float(dtype)) return static_cast<double>(wrap_to(dtype, truncate_to_integer(value)));
  const Description& type = describe(dtype);
  if (std::fabs(value) < 2 * type.largest) {
    // Adding a number whose last bit is worth one step of the narrow type makes the hardware round.
    const double shift = 1.5 * power_of_two(std::max(exponent_of(value), 1 - bias_of(type)) - type.fraction_bits + 52);
    value = (value + shift) - shift;
  }
  if (std::fabs(value) > type.largest) return dtype == DType::Float8E4M3 ? not_a_number : value * infinity;
  return value;
}

i64 read_integer(DType dtype, const void* data, i64 offset) {
  switch (dtype) {
    case DType::Int32: return read<std::int32_t>(data, offset);
    case DType::Int64: return read<i64>(data, offset);
    default: return wrap_to(dtype, read<std::uint8_t>(data, offset));
  }
}

double read_element(DType dtype, const void* data, i64 offset) {
  if (dtype == DType::Float32) return read<float>(data, offset);
  if (is_half(dtype)) return decode(dtype, read<std::uint16_t>(data, offset));
  if (dtype == DType::Float8E4M3) return decode(dtype, read<std::uint8_t>(data, offset));
  return static_cast<double>(read_integer(dtype, data, offset));
}

void write_integer(DType dtype, void* data, i64 offset, i64 value) {
  switch (dtype) {
    case DType::Int32: write(data, offset, static_cast<std::int32_t>(value)); break;
    case DType::Int64: write(data, offset, value); break;
    default: write(data, offset, static_cast<std::uint8_t>(wrap_to(dtype, value)));
  }
}

void write_element(DType dtype, void* data, i64 offset, double value) {
  if (dtype == DType::Float32) {
    write(data, offset, static_cast<float>(value));
  } else if (is_half(dtype)) {
    write(data, offset, static_cast<std::uint16_t>(encode(dtype, value)));
  } else if (dtype == DType::Float8E4M3) {
    write(data, offset, static_cast<std::uint8_t>(encode(dtype, value)));
  } else {
    write_integer(dtype, data, offset, truncate_to_integer(dtype == DType::Bool ? round_to(dtype, value) : value));
  }
}

}  // namespace fw

namespace fusewright {

std::string_view name_of(DType dtype) { return fw::describe(dtype).name; }
int bytes_of(DType dtype) { return fw::describe(dtype).bytes; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < fw::descriptions.size(); ++i) {
    if (fw::descriptions.at(i).name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::int64_t TensorType::elements() const {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::int64_t TensorType::span() const {
  std::int64_t last = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  return last + 1;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

}  // namespace fusewright
