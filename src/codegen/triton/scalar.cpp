#include "codegen/triton/scalar.h"

#include <algorithm>
#include <cmath>

#include "codegen/code.h"
#include "support/error.h"

namespace fw::triton {
namespace {

Value call(std::string_view function, const std::vector<Value>& arguments) {
  std::vector<std::string> texts;
  int level = 0;
  for (const Value& argument : arguments) {
    texts.push_back(argument.text);
    level = std::max(level, argument.level);
  }
  return {format("{}({})", function, join(texts)), level};
}

Value infix(const std::vector<Value>& operands, std::string_view sign) {
  if (operands.size() == 1) return operands[0];
  Value result{.is_open = true};
  for (const Value& operand : operands) {
    result.text += (result.text.empty() ? "" : format(" {} ", sign)) + operand.closed();
    result.level = std::max(result.level, operand.level);
  }
  return result;
}

Value to(const Value& value, const std::string& type) {
  return {format("{}.to({})", value.closed(), type), value.level};
}

Value quotient(const Value& a, const Value& b, bool rough) {
  return rough ? infix({a, b}, "/") : call("tl.div_rn", {a, b});
}

Value product(const Expr& operation, const std::vector<Value>& inputs, bool rough) {
  std::vector<Value> factors;
  std::vector<Value> divisors;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    (operation->operands[i]->op == Op::Recip ? divisors : factors).push_back(inputs[i]);
  Value result = factors.empty() ? Value{"1.0"} : infix(factors, "*");
  for (const Value& divisor : divisors) result = quotient(result, divisor, rough);
  return result;
}

Value conversion(const Expr& operation, Value value) {
  const Kind from = operation->operands[0]->kind;
  if (operation->kind == Kind::Boolean) return infix({value, {"0"}}, "!=");
  if (operation->kind == Kind::Integer && from == Kind::Real) {
    value = call("integer_of", {value});
  } else if (operation->kind != from) {
    value = to(value, value_type(operation->kind));
  }
  return decoded(operation->dtype, encoded(operation->dtype, value));
}

Value shifted(const Expr& operation, const std::vector<Value>& inputs, std::string_view sign) {
  const Expr& count = operation->operands[1];
  if (count->op != Op::Constant) return infix({inputs[0], infix({inputs[1], {"63"}}, "&")}, sign);
  return infix({inputs[0], {text_of(floor_mod(truncate_to_integer(count->value), 64))}}, sign);
}

/// Writes a constant as a plain number wherever the other operands give it the right type.
void untype_constants(const Expr& operation, std::vector<Value>& inputs) {
  const auto is_literal = [](const Expr& operand) { return operand->op == Op::Constant; };
  const bool selects = operation->op == Op::Select;
  const auto literals = std::ranges::count_if(operation->operands, is_literal);
  if (inputs.size() < 2 || operation->op == Op::Pow || (literals > 1 && !(selects && operation->kind == Kind::Real)))
    return;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Expr& operand = operation->operands[i];
    // Triton would take a subnormal number for a float64.
    const bool is_subnormal =
        std::fpclassify(static_cast<float>(round_to(DType::Float32, operand->value))) == FP_SUBNORMAL;
    if (is_literal(operand) && operand->kind != Kind::Boolean && !is_subnormal)
      inputs[i] = {literal(operand->value, operand->kind)};
  }
}

}  // namespace

std::string value_type(Kind kind) {
  if (kind == Kind::Real) return "tl.float32";
  return kind == Kind::Integer ? "tl.int64" : "tl.int1";
}

std::string element_type(DType dtype) {
  return format("tl.{}", dtype == DType::Bool || dtype == DType::Float8E4M3 ? DType::UInt8 : dtype);
}

Value decoded(DType dtype, const Value& element) {
  if (dtype == DType::Float8E4M3) return call("float_of_f8", {element});
  if (dtype == DType::Bool) return infix({element, {"0"}}, "!=");
  const std::string type = value_type(kind_of(dtype));
  return element_type(dtype) == type ? element : to(element, type);
}

Value encoded(DType dtype, const Value& value) {
  if (dtype == DType::Float8E4M3) return call("f8_of_float", {value});
  return element_type(dtype) == value_type(kind_of(dtype)) ? value : to(value, element_type(dtype));
}

std::string literal(double value, Kind kind) {
  if (kind != Kind::Real) return text_of(truncate_to_integer(value));
  const double nearest = round_to(DType::Float32, value);
  if (std::isnan(nearest)) return R"(float("nan"))";
  if (std::isinf(nearest)) return nearest > 0 ? R"(float("inf"))" : R"(float("-inf"))";
  // The shortest digits of the largest and the smallest normal float lie outside their range.
  if (nearest != 0 && std::abs(std::ilogb(nearest)) >= 126) return number_text(nearest);
  const std::string text = float_source(nearest);
  return text.substr(0, text.size() - 1);
}

Value typed(double value, Kind kind) { return {format("tl.full([], {}, {})", literal(value, kind), value_type(kind))}; }

Value operation_source(const Expr& operation, std::vector<Value> inputs, bool rough) {
  untype_constants(operation, inputs);
  switch (operation->op) {
    case Op::Add: return infix(inputs, "+");
    case Op::Mul: return product(operation, inputs, rough);
    case Op::Sub: return infix(inputs, "-");
    case Op::Recip: return quotient({"1.0"}, inputs[0], rough);
    case Op::Exp: return call(rough ? "tl.exp" : "exp_of", inputs);
    case Op::Sqrt: return call("tl.sqrt_rn", inputs);
    case Op::Log:
    case Op::Rsqrt:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return call(format("tl.{}", name_of(operation->op)), inputs);
    case Op::Max:
    case Op::Min:
    case Op::Pow:
    case Op::Tanh:
    case Op::Binade: return call(format("{}_of", name_of(operation->op)), inputs);
    case Op::Less: return infix(inputs, "<");
    case Op::LessEqual: return infix(inputs, "<=");
    case Op::Equal: return infix(inputs, "==");
    case Op::And: return infix(inputs, "&");
    case Op::Or: return infix(inputs, "|");
    case Op::Xor: return infix(inputs, "^");
    case Op::ShiftLeft: return shifted(operation, inputs, "<<");
    case Op::ShiftRight: return shifted(operation, inputs, ">>");
    case Op::Select: return call("tl.where", inputs);
    case Op::Cast: return conversion(operation, inputs[0]);
    case Op::Round: return inputs[0];
    default: bug("{} is not a scalar operation", name_of(operation->op));
  }
}

}  // namespace fw::triton
