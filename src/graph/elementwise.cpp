// The operators that work on each element by itself.

#include <cmath>
#include <numbers>

#include "graph/operators.h"
#include "support/error.h"

namespace fw {
namespace {

using Unary = std::function<Expr(const Expr&)>;
using Binary = std::function<Expr(const Expr&, const Expr&)>;

/// How a binary operator treats types.
enum class Rule : std::uint8_t {
  /// The result may leave the operands' type, so integers wrap.
  Arithmetic,
  /// The result is one of the operands.
  Choice,
  Real,
  Comparison,
  /// Only integers and booleans, and the result stays in their range.
  Bits,
  ShiftLeft,
  ShiftRight,
};

constexpr double max_real_power = 8;
constexpr double max_integer_power = 64;

Binary primitive(Op op) {
  return [op](const Expr& a, const Expr& b) { return make(op, {a, b}); };
}

Unary function(Op op) {
  return [op](const Expr& x) { return make(op, {x}); };
}

Expr times(const Expr& a, const Expr& b) { return mul({a, b}); }
Expr one_plus(const Expr& x) { return add({constant(1), x}); }
Expr sigmoid(const Expr& x) { return recip(one_plus(make(Op::Exp, {negate(x)}))); }
Expr invert(const Expr& x) { return make(Op::Xor, {x, constant(x->kind == Kind::Boolean ? 1 : -1, x->kind)}); }

/// Booleans are added, multiplied and compared as integers.
Kind numeric_kind(DType dtype) { return is_float(dtype) ? Kind::Real : Kind::Integer; }

void require_bits(DType dtype) {
  require<TypeError>(!is_float(dtype), "works on integers and booleans, not on {}; cast to an integer type first",
                     dtype);
}

void require_signs(DType dtype) {
  require<TypeError>(dtype != DType::Bool, "booleans have no sign; use bitwise_not or bitwise_xor, or cast them first");
}

TensorValue combine(Rule rule, const TensorValue& a, const TensorValue& b, const Binary& op) {
  DType dtype = common_type({a, b});
  const Shape shape = broadcast_shape(a.shape, b.shape);
  const bool on_bits = rule == Rule::Bits || rule == Rule::ShiftLeft || rule == Rule::ShiftRight;
  if (on_bits) require_bits(dtype);
  if (rule == Rule::Real) dtype = real_type(dtype);
  if (rule == Rule::Arithmetic) dtype = arithmetic_type(dtype);

  const Kind kind = rule == Rule::Bits ? kind_of(dtype) : numeric_kind(dtype);
  const Expr result = op(as_kind(a, kind, shape), as_kind(b, kind, shape));
  if (rule == Rule::Comparison) return {DType::Bool, shape, result};
  const bool stays = rule == Rule::Choice || rule == Rule::Bits || rule == Rule::ShiftRight;
  const bool is_exact = stays && kind == kind_of(dtype) && fits(a, dtype) && fits(b, dtype);
  return {dtype, shape, is_exact ? result : convert(result, dtype)};
}

TensorValue map_real(const TensorValue& t, const Unary& op) {
  return {real_type(t.dtype), t.shape, op(as_kind(t, Kind::Real))};
}

TensorValue map_arithmetic(const TensorValue& t, const Unary& op) {
  const DType dtype = arithmetic_type(t.dtype);
  return {dtype, t.shape, convert(op(as_kind(t, numeric_kind(dtype))), dtype)};
}

TensorValue maximum(const TensorValue& a, const TensorValue& b) {
  return combine(Rule::Choice, a, b, primitive(Op::Max));
}
TensorValue minimum(const TensorValue& a, const TensorValue& b) {
  return combine(Rule::Choice, a, b, primitive(Op::Min));
}

Expr whole_power(const Expr& x, double exponent) {
  if (exponent == 0) return constant(1, x->kind);
  const Expr product = mul(std::vector<Expr>(static_cast<std::size_t>(std::fabs(exponent)), x));
  return exponent < 0 ? recip(product) : product;
}

// Common exponents are spelled out, so that `pow(x, 2)` and `x * x` are one expression.
TensorValue power(const Arguments& arguments) {
  const TensorValue base = arguments.value(0);
  const TensorValue exponent = arguments.value(1);
  const double n = exponent.scalar.value_or(std::nan(""));
  require<TypeError>(is_float(common_type({base, exponent})) || (n >= 0 && n <= max_integer_power),
                     "an integer power needs a scalar exponent from 0 to {}; cast the base to float32 for any other",
                     max_integer_power);
  return combine(Rule::Arithmetic, base, exponent, [n](const Expr& x, const Expr& y) {
    if (x->kind == Kind::Integer || (n == std::floor(n) && std::fabs(n) <= max_real_power)) return whole_power(x, n);
    if (std::fabs(n) == 0.5) return make(n > 0 ? Op::Sqrt : Op::Rsqrt, {x});
    return make(Op::Pow, {x, y});
  });
}

TensorValue product(const Arguments& arguments) {
  TensorValue result = combine(Rule::Arithmetic, arguments.value(0), arguments.value(1), times);
  if (!is_half(result.dtype)) return result;
  for (const int i : {0, 1}) result.factors.push_back(as_kind(arguments.value(i), Kind::Real, result.shape));
  return result;
}

TensorValue difference(const Arguments& arguments) {
  require_signs(common_type({arguments.value(0), arguments.value(1)}));
  return combine(Rule::Arithmetic, arguments.value(0), arguments.value(1), primitive(Op::Sub));
}

TensorValue negative(const Arguments& arguments) {
  require_signs(arguments.value(0).dtype);
  return map_arithmetic(arguments.value(0), negate);
}

TensorValue complement(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  require_bits(t.dtype);
  return {t.dtype, t.shape, t.dtype == DType::UInt8 ? convert(invert(t.expr), t.dtype) : invert(t.expr)};
}

TensorValue where(const Arguments& arguments) {
  const TensorValue condition = arguments.value(0);
  const TensorValue a = arguments.value(1);
  const TensorValue b = arguments.value(2);
  require<TypeError>(condition.dtype == DType::Bool, "the condition must be bool, not {}; compare it with 0 first",
                     condition.dtype);
  const DType dtype = common_type({a, b});
  const Shape shape = broadcast_shape(condition.shape, broadcast_shape(a.shape, b.shape));
  const Expr chosen = select(as_kind(condition, Kind::Boolean, shape), as_kind(a, kind_of(dtype), shape),
                             as_kind(b, kind_of(dtype), shape));
  return {dtype, shape, fits(a, dtype) && fits(b, dtype) ? chosen : convert(chosen, dtype)};
}

TensorValue relu(const Arguments& arguments) {
  TensorValue t = arguments.value(0);
  if (t.dtype == DType::Bool) return t;
  return {t.dtype, t.shape, make(Op::Max, {t.expr, constant(0, t.expr->kind)})};
}

TensorValue gelu(const Arguments& arguments) {
  const std::string& approximate = arguments.text(1);
  require(approximate == "none" || approximate == "tanh", "'approximate' is \"none\" or \"tanh\"");
  return map_real(arguments.value(0), [&](const Expr& x) {
    const Expr cubic = add({x, mul({constant(0.044715), x, x, x})});
    const Expr step = approximate == "tanh"
                          ? make(Op::Tanh, {times(constant(std::numbers::sqrt2 * std::numbers::inv_sqrtpi), cubic)})
                          : make(Op::Erf, {times(constant(std::numbers::sqrt2 / 2), x)});
    return mul({constant(0.5), x, one_plus(step)});
  });
}

TensorValue clamp(const Arguments& arguments) {
  require(arguments.has(1) || arguments.has(2), "needs a bound; pass low, high or both");
  TensorValue t = arguments.value(0);
  if (arguments.has(1)) t = maximum(t, arguments.value(1));
  if (arguments.has(2)) t = minimum(t, arguments.value(2));
  return t;
}

TensorValue cast_to(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const DType dtype = arguments.type(1);
  return {dtype, t.shape, fits(t, dtype) ? as_kind(t, kind_of(dtype)) : convert(t.expr, dtype)};
}

TensorValue full(const Arguments& arguments) {
  const TensorValue value = arguments.value(1);
  const DType dtype = arguments.type(2);
  check_shape(arguments.integers(0));
  const double number = value.scalar.value_or(0);
  require(is_float(dtype) || fits(value, dtype) || round_to(dtype, number) == number,
          "{} does not hold {}; choose a wider type", dtype, number);
  const Expr expr = as_kind(value, kind_of(dtype));
  return {dtype, arguments.integers(0), dtype == DType::Float8E4M3 ? convert(expr, dtype) : expr};
}

TensorValue iota(const Arguments& arguments) {
  const Shape& shape = arguments.integers(0);
  const DType dtype = arguments.type(2);
  check_shape(shape);
  const int d = axis_number(arguments.integer(1), shape);
  const Expr counter = position(Axis{d, shape[d]});
  const bool is_exact = kind_of(dtype) == Kind::Integer && fits(integer_scalar(shape[d] - 1), dtype);
  return {dtype, shape, is_exact ? counter : convert(counter, dtype)};
}

std::vector<Parameter> one_tensor() { return {{"t", Takes::Tensor}}; }
std::vector<Parameter> two_operands() { return {{"a", Takes::Operand}, {"b", Takes::Operand}}; }

Operator binary(std::string_view name, std::string_view summary, Rule rule, const Binary& op) {
  return {name, two_operands(), summary, [=](const Arguments& x) { return combine(rule, x.value(0), x.value(1), op); }};
}

Operator real_function(std::string_view name, std::string_view summary, const Unary& op) {
  return {name, one_tensor(), summary, [=](const Arguments& x) { return map_real(x.value(0), op); }};
}

Operator arithmetic(std::string_view name, std::string_view summary, const Unary& op) {
  return {name, one_tensor(), summary, [=](const Arguments& x) { return map_arithmetic(x.value(0), op); }};
}

Binary swapped(Op op) {
  return [op](const Expr& a, const Expr& b) { return make(op, {b, a}); };
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      {"full",
       {{"dims", Takes::Extents}, {"value", Takes::Scalar}, {"dtype", Takes::Type, DType::Float32}},
       "A tensor with one value everywhere.",
       full},
      {"iota",
       {{"dims", Takes::Extents}, {"dim", Takes::Integer, i64{-1}}, {"dtype", Takes::Type, DType::Int64}},
       "Each element's position along `dim`.",
       iota},

      binary("add", "`a + b`.", Rule::Arithmetic, primitive(Op::Add)),
      {"sub", two_operands(), "`a - b`.", difference},
      {"mul", two_operands(), "`a * b`.", product},
      binary("div", "`a / b`. Integers give float32.", Rule::Real,
             [](const Expr& a, const Expr& b) { return times(a, recip(b)); }),
      {"pow", two_operands(), "`a ** b`. Integers need a scalar exponent from 0 to 64.", power},
      binary("maximum", "The larger of the two, or NaN if either is.", Rule::Choice, primitive(Op::Max)),
      binary("minimum", "The smaller of the two, or NaN if either is.", Rule::Choice, primitive(Op::Min)),
      {"where",
       {{"condition", Takes::Tensor}, {"a", Takes::Operand}, {"b", Takes::Operand}},
       "`a` where the condition holds, else `b`. The other one may be NaN.",
       where},

      binary("equal", "`a == b`, as bool.", Rule::Comparison, primitive(Op::Equal)),
      binary("not_equal", "`a != b`, as bool.", Rule::Comparison,
             [](const Expr& a, const Expr& b) { return invert(make(Op::Equal, {a, b})); }),
      binary("less", "`a < b`, as bool.", Rule::Comparison, primitive(Op::Less)),
      binary("less_equal", "`a <= b`, as bool.", Rule::Comparison, primitive(Op::LessEqual)),
      binary("greater", "`a > b`, as bool.", Rule::Comparison, swapped(Op::Less)),
      binary("greater_equal", "`a >= b`, as bool.", Rule::Comparison, swapped(Op::LessEqual)),

      binary("bitwise_and", "`a & b`, on integers or booleans.", Rule::Bits, primitive(Op::And)),
      binary("bitwise_or", "The or of the bits of integers or booleans.", Rule::Bits, primitive(Op::Or)),
      binary("bitwise_xor", "`a ^ b`, on integers or booleans.", Rule::Bits, primitive(Op::Xor)),
      {"bitwise_not", one_tensor(), "`~t`, on integers or booleans.", complement},
      binary("shift_left", "`a << b`. The count is taken modulo 64.", Rule::ShiftLeft, primitive(Op::ShiftLeft)),
      binary("shift_right", "`a >> b`, keeping the sign. The count is taken modulo 64.", Rule::ShiftRight,
             primitive(Op::ShiftRight)),

      {"neg", one_tensor(), "`-t`.", negative},
      arithmetic("abs", "The magnitude.", [](const Expr& x) { return make(Op::Max, {x, negate(x)}); }),
      arithmetic("square", "`t * t`.", [](const Expr& x) { return times(x, x); }),
      real_function("exp", "The exponential.", function(Op::Exp)),
      real_function("log", "The natural logarithm.", function(Op::Log)),
      real_function("sqrt", "The square root.", function(Op::Sqrt)),
      real_function("rsqrt", "`1 / sqrt(t)`.", function(Op::Rsqrt)),
      real_function("tanh", "The hyperbolic tangent.", function(Op::Tanh)),
      real_function("erf", "The error function.", function(Op::Erf)),
      real_function("sin", "The sine, of radians.", function(Op::Sin)),
      real_function("cos", "The cosine, of radians.", function(Op::Cos)),
      real_function("sigmoid", "`1 / (1 + exp(-t))`.", sigmoid),
      real_function("silu", "`t * sigmoid(t)`.", [](const Expr& x) { return times(x, sigmoid(x)); }),
      {"relu", one_tensor(), "`maximum(t, 0)`.", relu},
      {"gelu",
       {{"t", Takes::Tensor}, {"approximate", Takes::Text, std::string("none")}},
       "`t * (1 + erf(t / sqrt(2))) / 2`, or with 'tanh' its usual approximation.",
       gelu},
      {"clamp",
       {{"t", Takes::Tensor}, {"low", Takes::Operand, none}, {"high", Takes::Operand, none}},
       "`minimum(maximum(t, low), high)`. One bound may be left out.",
       clamp},
      {"cast",
       {{"t", Takes::Tensor}, {"dtype", Takes::Type}},
       "Converts. Among float16, bfloat16 and float32 the rounding may move or vanish.",
       cast_to},
  };
}

}  // namespace fw
