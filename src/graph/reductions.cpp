// The operators that combine elements along axes.

#include <algorithm>
#include <cmath>

#include "algebra/contraction.h"
#include "graph/operators.h"
#include "support/error.h"

namespace fw {
namespace {

/// Keeps every count of a product's terms within 64 bits.
constexpr i64 max_products = i64{1} << 56;

Axes axes_named(const TensorValue& t, const Shape& dims) {
  require(!dims.empty(), "'dim' names no axis; pass at least one");
  Axes axes;
  for (const i64 dim : dims) {
    const Axis axis = t.axis(axis_number(dim, t.shape));
    require(!contains(axes, axis), "axis {} is named twice; name each once", axis.id);
    axes = set_union(axes, {axis});
  }
  return axes;
}

Shape reduced_shape(Shape shape, const Axes& over) {
  for (const Axis axis : over) shape[axis.id] = 1;
  return shape;
}

Expr sum(const Axes& over, const Expr& term) { return reduce(Monoid::Sum, over, term); }

Expr mean(const Axes& over, const Expr& term) {
  return mul({sum(over, term), recip(constant(static_cast<double>(volume(over))))});
}

TensorValue sum_along(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Axes over = axes_named(t, arguments.integers(1));
  const DType dtype = is_float(t.dtype) ? arithmetic_type(t.dtype) : DType::Int64;
  Expr term = as_kind(t, kind_of(dtype));
  if (!t.factors.empty()) {
    const Expr rounded = mul({round_operand(t.factors[0], dtype), round_operand(t.factors[1], dtype)});
    if (as_contraction(Monoid::Sum, over, rounded)) term = rounded;
  }
  return {dtype, reduced_shape(t.shape, over), sum(over, term)};
}

TensorValue maximum_along(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Axes over = axes_named(t, arguments.integers(1));
  const Expr largest = reduce(Monoid::Max, over, t.dtype == DType::Bool ? as_kind(t, Kind::Integer) : t.expr);
  return {t.dtype, reduced_shape(t.shape, over), t.dtype == DType::Bool ? convert(largest, t.dtype) : largest};
}

TensorValue mean_along(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Axes over = axes_named(t, arguments.integers(1));
  return {real_type(t.dtype), reduced_shape(t.shape, over), mean(over, as_kind(t, Kind::Real))};
}

TensorValue softmax(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Axes over = axes_named(t, {arguments.integer(1)});
  const Expr x = as_kind(t, Kind::Real);
  const Expr weight = make(Op::Exp, {sub(x, reduce(Monoid::Max, over, x))});
  return {real_type(t.dtype), t.shape, mul({weight, recip(sum(over, weight))})};
}

/// The axes that the second argument of a norm names: the last ones, whose extents it repeats.
Axes normalized_axes(const TensorValue& t, const Arguments& arguments) {
  if (!arguments.has(1)) return axes_named(t, {-1});
  const Shape& extents = arguments.integers(1);
  const int count = count_of(extents);
  require(count >= 1 && count <= t.rank() && std::equal(extents.begin(), extents.end(), t.shape.end() - count),
          "normalized_shape must repeat the last extents of {}, but is {}; leave it out for the last axis", t.shape,
          extents);
  const Axes all = axes_of(t.shape);
  return {all.end() - count, all.end()};
}

/// A weight or a bias, over the axes of `t`.
Expr affine_term(const TensorValue& term, const TensorValue& t) {
  require(broadcast_shape(t.shape, term.shape) == t.shape,
          "a weight or bias of shape {} would enlarge {}; give it the normalized shape", term.shape, t.shape);
  return as_kind(term, Kind::Real, t.shape);
}

Expr divide_by_rms(const Expr& x, const Axes& over, const TensorValue& eps) {
  const double value = eps.scalar.value_or(0);
  require(value >= 0 && std::isfinite(value), "eps must be finite and at least 0");
  const Expr mean_square = mean(over, mul({x, x}));
  return mul({x, make(Op::Rsqrt, {value == 0 ? mean_square : add({mean_square, constant(value)})})});
}

TensorValue rms_norm(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  Expr y = divide_by_rms(as_kind(t, Kind::Real), normalized_axes(t, arguments), arguments.value(3));
  if (arguments.has(2)) y = mul({y, affine_term(arguments.value(2), t)});
  return {real_type(t.dtype), t.shape, y};
}

TensorValue layer_norm(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Axes over = normalized_axes(t, arguments);
  const Expr x = as_kind(t, Kind::Real);
  Expr y = divide_by_rms(sub(x, mean(over, x)), over, arguments.value(4));
  if (arguments.has(2)) y = mul({y, affine_term(arguments.value(2), t)});
  if (arguments.has(3)) y = add({y, affine_term(arguments.value(3), t)});
  return {real_type(t.dtype), t.shape, y};
}

Shape batch_of(const TensorValue& t) { return {t.shape.begin(), t.shape.end() - std::min(t.rank(), 2)}; }

/// One side of a product, whose last axes get the subscripts `matrix`. Its batch axes end where `batch` does.
Expr factor(TensorValue t, DType dtype, const Shape& batch, const std::vector<Index>& matrix) {
  t.expr = as_kind(t, kind_of(arithmetic_type(dtype)));
  if (is_half(dtype)) t.expr = round_operand(t.expr, dtype);
  // Every FP8 value is a float16, so this costs no accuracy and opens the matrix units.
  if (dtype == DType::Float8E4M3) t.expr = round_operand(t.expr, DType::Float16);
  std::vector<Index> subscripts = subscripts_of(batch);
  subscripts.erase(subscripts.begin(), subscripts.end() - count_of(batch_of(t)));
  subscripts.insert(subscripts.end(), matrix.begin(), matrix.end());
  return element(t, subscripts);
}

TensorValue matmul(const Arguments& arguments) {
  const TensorValue a = arguments.value(0);
  const TensorValue b = arguments.value(1);
  require(a.rank() > 0 && b.rank() > 0, "each side needs an axis; use mul for a single number");
  const i64 depth = a.shape.back();
  const i64 other_depth = b.shape[std::max(b.rank() - 2, 0)];
  require(depth == other_depth, "the left side has {} columns but the right side has {} rows; transpose or reshape one",
          depth, other_depth);

  const Shape batch = broadcast_shape(batch_of(a), batch_of(b));
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(a.shape[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape.back());
  check_shape(shape);
  require(elements_of(shape) <= max_products / depth, "that is more than 2^56 multiplications; work on it in parts");

  const Axis k{count_of(shape), depth};
  const std::vector<Index> out = subscripts_of(shape);
  const std::vector<Index> left = a.rank() > 1 ? std::vector<Index>{out[batch.size()], k} : std::vector<Index>{k};
  const std::vector<Index> right = b.rank() > 1 ? std::vector<Index>{k, out.back()} : std::vector<Index>{k};
  DType dtype = common_type({a, b});
  if (!is_float(dtype)) dtype = DType::Int64;
  if (dtype == DType::Float8E4M3 && a.dtype != b.dtype) dtype = DType::Float32;
  const Expr term = mul({factor(a, dtype, batch, left), factor(b, dtype, batch, right)});
  return {arithmetic_type(dtype), shape, sum({k}, term)};
}

/// Here it is one rank's share. graph/lower.cpp puts the sum in its place.
TensorValue all_reduce(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  require<TypeError>(t.dtype != DType::Bool && t.dtype != DType::Float8E4M3,
                     "{} cannot be summed over ranks; cast it first", t.dtype);
  return {t.dtype, t.shape, t.expr};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  const Parameter t{"t", Takes::Tensor};
  const Parameter dims{"dim", Takes::Integers};
  const Parameter normalized_shape{"normalized_shape", Takes::Integers, none};
  const Parameter weight{"weight", Takes::Tensor, none};
  return {
      {"matmul",
       {{"a", Takes::Tensor}, {"b", Takes::Tensor}},
       "`a @ b` as in NumPy: batches broadcast, and either side may be a vector. Integers give int64.",
       matmul},
      {"reduction", {t, dims}, "The sum along `dim`, which stays with extent 1. Integers give int64.", sum_along},
      {"reduce_max", {t, dims}, "The maximum along `dim`, which stays with extent 1.", maximum_along},
      {"mean", {t, dims}, "The mean along `dim`, which stays with extent 1.", mean_along},
      {"softmax", {t, {"dim", Takes::Integer, i64{-1}}}, "`exp(t - max) / sum` along `dim`.", softmax},
      {"rms_norm",
       {t, normalized_shape, weight, {"eps", Takes::Scalar, 1e-6}},
       "`t * rsqrt(mean(t * t) + eps) * weight` over the last axes, in the type of `t`.",
       rms_norm},
      {"layer_norm",
       {t, normalized_shape, weight, {"bias", Takes::Tensor, none}, {"eps", Takes::Scalar, 1e-5}},
       "`(t - mean) * rsqrt(variance + eps) * weight + bias` over the last axes, in the type of `t`.",
       layer_norm},
      {"all_reduce", {t}, "The sum of `t` over the ranks that run the kernel together.", all_reduce},
  };
}

}  // namespace fw
