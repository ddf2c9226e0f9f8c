#include "graph/value.h"

#include <algorithm>
#include <array>

#include "algebra/scatter.h"
#include "algebra/size.h"
#include "graph/bit_fields.h"

namespace fw {
namespace {

constexpr int max_depth = 48;
constexpr std::size_t max_nodes = 300;
/// Unless such a sum can be kept, each layer of a residual network reads the results of all those before it.
constexpr int max_added_tensors = 4;

int rank_of_kind(DType dtype) {
  if (is_float(dtype)) return 2;
  return dtype == DType::Bool ? 0 : 1;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (rank_of_kind(a) != rank_of_kind(b)) return rank_of_kind(a) > rank_of_kind(b) ? a : b;
  if (bytes_of(a) != bytes_of(b)) return bytes_of(a) > bytes_of(b) ? a : b;
  return is_float(a) ? DType::Float32 : DType::Int32;
}

}  // namespace

TensorValue real_scalar(double value) { return {DType::Float32, {}, constant(value), value}; }
TensorValue boolean_scalar(bool value) {
  return {DType::Bool, {}, constant(value ? 1 : 0, Kind::Boolean), value ? 1 : 0};
}

TensorValue integer_scalar(i64 value) {
  // A constant is a double, so a wider integer is the sum of two.
  constexpr i64 exact = i64{1} << 53;
  const i64 low = value & 0xffff;
  const Expr expr = (value >= -exact && value <= exact) || low == 0
                        ? integer(real(value))
                        : add({integer(real(value - low)), integer(real(low))});
  return {DType::Int64, {}, expr, static_cast<double>(value)};
}

DType common_type(const std::vector<TensorValue>& values) {
  std::array<std::optional<DType>, 3> tiers;
  for (const TensorValue& value : values) {
    const int tier = value.shape.empty() ? 1 : 0;
    std::optional<DType>& dtype = tiers.at(value.scalar ? 2 : tier);
    dtype = promote(dtype.value_or(value.dtype), value.dtype);
  }
  DType result = DType::Bool;
  for (const std::optional<DType>& dtype : tiers) {
    if (dtype && rank_of_kind(*dtype) > rank_of_kind(result)) result = *dtype;
  }
  return result;
}

bool fits(const TensorValue& value, DType dtype) {
  if (value.dtype == dtype) return true;
  if (is_float(dtype)) return dtype != DType::Float8E4M3;
  if (is_float(value.dtype)) return false;
  return value.scalar ? round_to(dtype, *value.scalar) == *value.scalar : promote(value.dtype, dtype) == dtype;
}

Expr as_kind(const TensorValue& value, Kind kind) {
  if (value.expr->kind == kind) return value.expr;
  if (value.scalar) return constant(*value.scalar, kind);
  return kind == Kind::Real ? real_of_integer(value.expr) : cast(value.expr, DType::Int64);
}

Expr as_kind(const TensorValue& value, Kind kind, const Shape& shape) {
  const int added = count_of(shape) - value.rank();
  Expr expr = as_kind(value, kind);
  if (added == 0) return expr;
  Substitution shift;
  for (int d = 0; d < value.rank(); ++d) shift.emplace_back(value.axis(d), Axis{d + added, value.shape[d]});
  return substitute(expr, shift);
}

Expr convert(const Expr& expr, DType dtype) {
  if (!is_float(dtype)) return dtype == DType::Int64 && expr->kind == Kind::Integer ? expr : cast(expr, dtype);
  const Expr real = expr->kind == Kind::Real ? expr : real_of_integer(expr);
  return dtype == DType::Float8E4M3 ? cast(real, dtype) : real;
}

Expr element(const TensorValue& value, const std::vector<Index>& subscripts) {
  return element_at(value.expr, value.shape, subscripts);
}

std::vector<Index> subscripts_of(const Shape& shape) {
  const Axes axes = axes_of(shape);
  return {axes.begin(), axes.end()};
}

Expr bounded(const Expr& expr) {
  const std::vector<Expr> nodes = nodes_of({expr});
  const auto is_whole_tensor = [&](const Expr& node) { return node->op == Op::Apply && node->axes == expr->axes; };
  const bool large = expr->depth > max_depth || nodes.size() > max_nodes ||
                     std::ranges::any_of(nodes, has_long_index) ||
                     (expr->op == Op::Add && std::ranges::count_if(nodes, is_whole_tensor) > max_added_tensors);
  return large ? outline(expr) : expr;
}

}  // namespace fw
