#pragma once

#include <functional>
#include <string>

#include "algebra/expr.h"

// Source for single values.

namespace fw::gpu {

/// The type of a value in a register, and of an element in memory.
std::string value_type(Kind kind);
std::string element_type(DType dtype);

std::string decoded(DType dtype, const std::string& element);
std::string encoded(DType dtype, const std::string& value);

std::string literal(double value, Kind kind);
std::string merged(Monoid monoid, const std::string& a, const std::string& b);

/// The values that `operation_source` asks for: a product's divisors stand in for their reciprocals.
std::vector<Expr> inputs_of(const Expr& operation);
std::string operation_source(const Expr& operation, const std::function<std::string(const Expr&)>& input);

}  // namespace fw::gpu
