#include "codegen/gpu/scalar.h"

#include <algorithm>
#include <numbers>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "codegen/code.h"
#include "support/error.h"

namespace fw::gpu {
namespace {

using Input = std::function<std::string(const Expr&)>;

std::string quotient(const std::string& a, const std::string& b, bool rough) {
  return format(rough ? "rough_divide({}, {})" : "{} / {}", a, b);
}

/// Integers wrap, which C++ promises only of unsigned ones.
std::string arithmetic(const Expr& operation, std::string_view sign, const Input& input, bool rough) {
  std::vector<std::string> parts;
  std::vector<std::string> divisors;
  for (const Expr& operand : operation->operands) {
    if (operation->op == Op::Mul && operand->op == Op::Recip) {
      divisors.push_back(input(operand->operands[0]));
    } else {
      parts.push_back(operation->kind == Kind::Real ? input(operand) : format("u64({})", input(operand)));
    }
  }
  std::string text = parts.empty() ? "1.0f" : join(parts, sign);
  for (const std::string& divisor : divisors) text = quotient(text, divisor, rough);
  return operation->kind == Kind::Real ? text : format("i64({})", text);
}

std::string conversion(const Expr& operation, const std::string& value) {
  const DType to = operation->dtype;
  if (to == DType::Bool) return format("{} != 0", value);
  if (to == DType::Float32) return format("float({})", value);
  const bool truncates = operation->kind == Kind::Integer && operation->operands[0]->kind == Kind::Real;
  return decoded(to, encoded(to, truncates ? format("integer_of({})", value) : value));
}

/// Whatever cancels a constant leaves a multiple of half its last bit.
bool is_never_subnormal(const Expr& value) {
  return value->op == Op::Add && value->operands.size() == 2 && value->operands[0]->op == Op::Constant &&
         std::abs(value->operands[0]->value) > 0x1p-100;
}

}  // namespace

std::string value_type(Kind kind) {
  if (kind == Kind::Real) return "float";
  return kind == Kind::Integer ? "i64" : "bool";
}

std::string element_type(DType dtype) {
  if (dtype == DType::Float32) return "float";
  if (dtype == DType::Int32) return "int";
  if (dtype == DType::Int64) return "i64";
  return is_half(dtype) ? "u16" : "u8";
}

std::string decoded(DType dtype, const std::string& element) {
  switch (dtype) {
    case DType::Float16: return format("float_of_f16({})", element);
    case DType::BFloat16: return format("float_of_bf16({})", element);
    case DType::Float8E4M3: return format("float_of_f8({})", element);
    case DType::Float32: return element;
    case DType::Int8: return format("i64(static_cast<signed char>({}))", element);
    case DType::Bool: return format("({} != 0)", element);
    default: return format("i64({})", element);
  }
}

std::string encoded(DType dtype, const std::string& value) {
  switch (dtype) {
    case DType::Float16: return format("f16_of_float({})", value);
    case DType::BFloat16: return format("bf16_of_float({})", value);
    case DType::Float8E4M3: return format("f8_of_float({})", value);
    case DType::Float32: return value;
    default: return format("{}({})", element_type(dtype), value);
  }
}

std::string literal(double value, Kind kind) {
  if (kind == Kind::Boolean) return text_of(value != 0);
  if (kind == Kind::Real) return value < 0 ? format("({})", float_source(value)) : float_source(value);
  return value <= -0x1p63 ? "i64(1ULL << 63)" : format("i64({})", truncate_to_integer(value));
}

std::string merged(Monoid monoid, const std::string& a, const std::string& b) {
  return format("{}({}, {})", monoid == Monoid::Max ? "max_of" : "sum_of", a, b);
}

std::vector<Expr> inputs_of(const Expr& operation) {
  std::vector<Expr> inputs = operation->operands;
  for (Expr& input : inputs) {
    if (operation->op == Op::Mul && input->op == Op::Recip) input = Expr(input->operands[0]);
  }
  return inputs;
}

bool allows_rough_math(const Nest& nest) {
  const auto is_rounded = [&](const Store& store) {
    return is_half(nest.buffers[store.buffer].dtype) || store.only_if_overflowing;
  };
  const auto jumps = [](const Expr& node) {
    return (is_comparison(node->op) || node->op == Op::Cast) &&
           std::ranges::any_of(node->operands, [](const Expr& operand) {
             return operand->kind == Kind::Real && operand->op != Op::Load && operand->op != Op::Constant;
           });
  };
  return std::ranges::all_of(nest.stores, is_rounded) && std::ranges::none_of(nodes_of(nest.roots()), jumps);
}

std::set<Expr> rounded_weights(const Nest& nest) {
  std::set<Expr> weights;
  const auto is_rounded = [](const Reduction& reduction) {
    const auto product = as_contraction(reduction.monoid, reduction.over, reduction.term);
    return product && product->half_type;
  };
  if (std::ranges::none_of(nest.reductions, is_rounded)) return weights;
  for (const Reduction& reduction : nest.reductions) {
    if (!reduction.scale) continue;
    const std::vector<Expr> leaders = nodes_of({reduction.scale}, Op::State);
    for (const Expr& exponential : nodes_of({reduction.term, reduction.scale}, Op::Exp)) {
      const std::vector<Expr> used = nodes_of({exponential}, Op::State);
      if (std::ranges::find_first_of(used, leaders) != used.end()) weights.insert(exponential);
    }
  }
  return weights;
}

Expr exponent_field(const Expr& power) {
  const Expr& exponent = power->operands[1];
  if (!is_constant(power->operands[0], 2) || exponent->op != Op::Sub || !is_constant(exponent->operands[1], 127))
    return nullptr;
  const Expr& whole = exponent->operands[0];
  const bool is_byte = whole->op == Op::Cast && whole->dtype == DType::Float32 && whole->operands[0]->op == Op::Load &&
                       whole->operands[0]->dtype == DType::UInt8;
  return is_byte ? whole->operands[0] : nullptr;
}

BinaryExponent binary_exponent(const Expr& exponential) {
  const std::vector<Expr> factors = factors_of(exponential->operands[0]);
  const double size = std::abs(factors[0]->value);
  if (factors.size() < 2 || factors[0]->op != Op::Constant || !(size > 1e-30 && size < 1e30))
    return {std::numbers::log2e, exponential->operands[0]};
  return {factors[0]->value * std::numbers::log2e, mul({factors.begin() + 1, factors.end()})};
}

std::string operation_source(const Expr& operation, const Input& input, bool rough) {
  const auto at = [&](int position) { return input(operation->operands[position]); };
  switch (operation->op) {
    case Op::Add: return arithmetic(operation, " + ", input, rough);
    case Op::Mul: return arithmetic(operation, " * ", input, rough);
    case Op::Sub: return arithmetic(operation, " - ", input, rough);
    case Op::Max:
    case Op::Min: return format("{}_of({}, {})", name_of(operation->op), at(0), at(1));
    case Op::Pow:
      return is_constant(operation->operands[0], 2) ? format("exp2f({})", at(1)) : format("powf({}, {})", at(0), at(1));
    case Op::Recip: return quotient("1.0f", at(0), rough);
    case Op::Exp: return format(rough ? "rough_exp({})" : "expf({})", at(0));
    case Op::Rsqrt:
      return format(is_never_subnormal(operation->operands[0]) ? "normal_rsqrt({})" : "rsqrtf({})", at(0));
    case Op::Log:
    case Op::Sqrt:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return format("{}f({})", name_of(operation->op), at(0));
    case Op::Binade: return format("binade({})", at(0));
    case Op::Less: return format("{} < {}", at(0), at(1));
    case Op::LessEqual: return format("{} <= {}", at(0), at(1));
    case Op::Equal: return format("{} == {}", at(0), at(1));
    case Op::And: return format("{} & {}", at(0), at(1));
    case Op::Or: return format("{} | {}", at(0), at(1));
    case Op::Xor: return format("{} ^ {}", at(0), at(1));
    case Op::ShiftLeft: return format("i64(u64({}) << ({} & 63))", at(0), at(1));
    case Op::ShiftRight: return format("{} >> ({} & 63)", at(0), at(1));
    case Op::Select: return format("{} ? {} : {}", at(0), at(1), at(2));
    case Op::Cast: return conversion(operation, at(0));
    default: bug("{} is not a scalar operation", name_of(operation->op));
  }
}

}  // namespace fw::gpu
