#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "algebra/expr.h"

// Operations on vectors, as C++ over the preludes.

namespace fw::cpu {

/// The preludes' vector types. Booleans are `Ints`.
enum class VectorType : std::uint8_t { Reals, Ints, Longs };

std::string to_string(VectorType type);
/// The preludes' name of a type in memory.
std::string_view memory_type(DType dtype);

/// Bounds on an integer, both included. They let it be computed in 32 bits, which is several times faster.
struct Bounds {
  double low = -0x1p63;
  double high = 0x1p63;
};

struct Value {
  std::string text;
  VectorType type = VectorType::Reals;
  Bounds bounds;
};

Value constant_value(double value, Kind kind);
/// `text` decodes elements of this type.
Value element_value(std::string text, DType dtype);
/// The narrowest type for an integer.
VectorType type_for(const Bounds& bounds);
/// The value in another type. An integer must fit.
std::string as_type(const Value& value, VectorType type);

/// Any node that is not a leaf, from its operands.
Value operation_value(const Node& node, std::span<const Value> operands);

}  // namespace fw::cpu
