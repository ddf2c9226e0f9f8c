#include "algebra/op.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace fw {
namespace {

struct Signature {
  std::string_view name;
  int arity;
};

constexpr std::array<Signature, op_count> signatures = {{
    {"constant", 0},    {"position", 0},   {"load", 0},  {"apply", 0}, {"state", 0},   {"add", 2}, {"mul", 2},
    {"sub", 2},         {"max", 2},        {"min", 2},   {"pow", 2},   {"recip", 1},   {"exp", 1}, {"log", 1},
    {"sqrt", 1},        {"rsqrt", 1},      {"tanh", 1},  {"erf", 1},   {"sin", 1},     {"cos", 1}, {"binade", 1},
    {"less", 2},        {"less_equal", 2}, {"equal", 2}, {"and", 2},   {"or", 2},      {"xor", 2}, {"shift_left", 2},
    {"shift_right", 2}, {"select", 3},     {"cast", 1},  {"round", 1}, {"earlier", 0},
}};

double binade(double value) {
  if (std::isnan(value)) return 0x1p60;
  return std::ldexp(1.0, std::ilogb(std::clamp(std::fabs(value), 0x1p-60, 0x1p60)));
}

}  // namespace

std::string_view name_of(Op op) { return signatures.at(static_cast<std::size_t>(op)).name; }
int arity_of(Op op) { return signatures.at(static_cast<std::size_t>(op)).arity; }

double evaluate_real(Op op, double a, double b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Mul: return a * b;
    case Op::Sub: return a - b;
    case Op::Max: return a > b || std::isnan(a) ? a : b;
    case Op::Min: return a < b || std::isnan(a) ? a : b;
    case Op::Pow: return std::pow(a, b);
    case Op::Recip: return 1 / a;
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Binade: return binade(a);
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    case Op::Equal: return a == b ? 1 : 0;
    default: bug("{} has no meaning on reals", name_of(op));
  }
}

i64 evaluate_integer(Op op, i64 a, i64 b) {
  const auto x = static_cast<u64>(a);
  const auto y = static_cast<u64>(b);
  switch (op) {
    case Op::Add: return static_cast<i64>(x + y);
    case Op::Mul: return static_cast<i64>(x * y);
    case Op::Sub: return static_cast<i64>(x - y);
    case Op::Max: return std::max(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    case Op::Equal: return a == b ? 1 : 0;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return static_cast<i64>(x << (y % 64));
    case Op::ShiftRight: return a >> (y % 64);
    default: bug("{} has no meaning on integers", name_of(op));
  }
}

double identity_of(Monoid monoid, Kind kind) {
  if (monoid != Monoid::Max || kind == Kind::Boolean) return 0;
  return kind == Kind::Real ? -std::numeric_limits<double>::infinity() : -0x1p63;
}

}  // namespace fw
