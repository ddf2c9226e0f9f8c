#include "codegen/cpu/value.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/code.h"
#include "tile/cpu_codes.h"

namespace fw::cpu {
namespace {

constexpr Bounds boolean_bounds = {0, 1};

bool within(const Bounds& inner, const Bounds& outer) { return inner.low >= outer.low && inner.high <= outer.high; }

Bounds bounds_of(DType dtype) { return {lowest_value(dtype), largest_value(dtype)}; }

Bounds hull(const Bounds& a, const Bounds& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

/// Gives up where doubles stop being exact, which is well before integers wrap.
Bounds checked(const Bounds& bounds) { return within(bounds, {-0x1p52, 0x1p52}) ? bounds : Bounds(); }

Bounds product_bounds(const Bounds& a, const Bounds& b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return checked({low, high});
}

/// What as many bits as the operands have can hold.
Bounds bitwise_bounds(const Bounds& operands) {
  const double limit = std::exp2(std::ilogb(std::max({-operands.low, operands.high, 1.0})) + 1);
  return checked({operands.low < 0 ? -limit : 0, limit - 1});
}

Bounds result_bounds(Op op, const Bounds& a, const Bounds& b) {
  switch (op) {
    case Op::Add: return checked({a.low + b.low, a.high + b.high});
    case Op::Sub: return checked({a.low - b.high, a.high - b.low});
    case Op::Mul: return product_bounds(a, b);
    case Op::And:
      if (a.low >= 0 || b.low >= 0)
        return checked({0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)});
      return bitwise_bounds(hull(a, b));
    case Op::Or:
    case Op::Xor: return bitwise_bounds(hull(a, b));
    case Op::ShiftLeft: return within(b, {0, 63}) ? product_bounds(a, {std::exp2(b.low), std::exp2(b.high)}) : Bounds();
    case Op::ShiftRight: return hull(a, {0, 0});
    default: return hull(a, b);
  }
}

Value integer_operation(Op op, const Value& a, const Value& b) {
  const Bounds bounds = is_comparison(op) ? boolean_bounds : result_bounds(op, a.bounds, b.bounds);
  const bool far_shift = (op == Op::ShiftLeft || op == Op::ShiftRight) && !within(b.bounds, {0, 31});
  const VectorType type = far_shift ? VectorType::Longs : type_for(hull(bounds, hull(a.bounds, b.bounds)));
  const std::string x = as_type(a, type);
  const std::string y = as_type(b, type);
  switch (op) {
    case Op::And: return {format("({} & {})", x, y), type, bounds};
    case Op::Or: return {format("({} | {})", x, y), type, bounds};
    case Op::Xor: return {format("({} ^ {})", x, y), type, bounds};
    default: return {format("{}({}, {})", name_of(op), x, y), is_comparison(op) ? VectorType::Ints : type, bounds};
  }
}

Value binary_operation(Op op, const Value& a, const Value& b) {
  if (a.type != VectorType::Reals) return integer_operation(op, a, b);
  const std::string text = format("{}({}, {})", name_of(op), a.text, b.text);
  return is_comparison(op) ? Value{text, VectorType::Ints, boolean_bounds} : Value{text};
}

Value select_value(const Value& condition, const Value& a, const Value& b) {
  const Bounds bounds = hull(a.bounds, b.bounds);
  const VectorType type = a.type == VectorType::Reals ? a.type : type_for(bounds);
  return {format("select({}, {}, {})", as_type(condition, VectorType::Ints), as_type(a, type), as_type(b, type)), type,
          bounds};
}

Value cast_value(const Value& value, DType dtype) {
  const bool from_real = value.type == VectorType::Reals;
  if (!from_real && !is_float(dtype) && within(value.bounds, bounds_of(dtype))) return value;
  std::string text = is_float(dtype) ? as_type(value, VectorType::Reals) : value.text;
  if (from_real && kind_of(dtype) == Kind::Integer) text = format("truncate({})", text);
  return element_value(format("cast<{}>({})", memory_type(dtype), text), dtype);
}

}  // namespace

std::string to_string(VectorType type) {
  constexpr std::array names = {"Reals", "Ints", "Longs"};
  return names.at(static_cast<std::size_t>(type));
}

std::string_view memory_type(DType dtype) {
  constexpr std::array names = {"Float16", "BFloat16", "Float32", "Float8E4M3", "Int8",
                                "UInt8",   "Int32",    "Int64",   "Bool"};
  return names.at(static_cast<std::size_t>(dtype));
}

VectorType type_for(const Bounds& bounds) {
  return within(bounds, bounds_of(DType::Int32)) ? VectorType::Ints : VectorType::Longs;
}

Value constant_value(double value, Kind kind) {
  if (kind == Kind::Real) return {format("splat({})", float_source(value))};
  const i64 number = truncate_to_integer(value);
  const Bounds bounds = checked({value, value});
  if (type_for(bounds) == VectorType::Ints) return {format("splat<int>({})", number), VectorType::Ints, bounds};
  return {format("splat<i64>({}ULL)", static_cast<u64>(number)), VectorType::Longs, bounds};
}

Value element_value(std::string text, DType dtype) {
  if (is_float(dtype)) return {std::move(text)};
  return {std::move(text), type_for(bounds_of(dtype)), bounds_of(dtype)};
}

std::string as_type(const Value& value, VectorType type) {
  if (value.type == type) return value.text;
  if (value.type == VectorType::Longs && type == VectorType::Reals && type_for(value.bounds) == VectorType::Ints) {
    return format("convert<Reals>(convert<Ints>({}))", value.text);
  }
  return format("convert<{}>({})", type, value.text);
}

Value operation_value(const Node& node, std::span<const Value> operands) {
  if (node.op == Op::Round) return operands[0];
  if (node.op == Op::Cast) return cast_value(operands[0], node.dtype);
  if (node.op == Op::Select) return select_value(operands[0], operands[1], operands[2]);
  if (is_power_of_two(node)) return {format("power_of_two({})", operands[1].text)};
  if (arity_of(node.op) == 1) return {format("{}({})", name_of(node.op), operands[0].text)};
  Value result = operands[0];
  for (const Value& operand : operands.subspan(1)) result = binary_operation(node.op, result, operand);
  return result;
}

}  // namespace fw::cpu
