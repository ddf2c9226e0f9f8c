#pragma once

#include <functional>
#include <set>
#include <string>

#include "tile/nest.h"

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
std::string operation_source(const Expr& operation, const std::function<std::string(const Expr&)>& input, bool rough);

/// Whether divisions and exponentials may be a few roundings of fp32 off: all results are rounded to 16 bits, and none
/// passes through a jump, where `6 / 3` must be 2.
bool allows_rough_math(const Nest& nest);

/// The exponentials that weigh the terms of running sums, in a nest with 16-bit products. The largest of a sum's is 1,
/// so they too may be rough, and those below the normal range may be 0.
std::set<Expr> rounded_weights(const Nest& nest);

/// An exponential as 2 to the power of `factor * input`, with any constant that is safe to scale in the factor.
struct BinaryExponent {
  double factor = 1;
  Expr input;
};
BinaryExponent binary_exponent(const Expr& exponential);

/// For `pow(2, byte - 127)`, the load of that byte, which is the result's exponent field. Otherwise null.
Expr exponent_field(const Expr& power);

}  // namespace fw::gpu
