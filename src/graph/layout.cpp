// The operators that only move elements. Each becomes a change of subscripts.

#include <algorithm>
#include <numeric>
#include <span>

#include "graph/bit_fields.h"
#include "graph/operators.h"
#include "support/error.h"

namespace fw {
namespace {

/// Axis `d` of the result is axis `order[d]` of `t`.
TensorValue reorder(const TensorValue& t, const std::vector<int>& order) {
  Shape shape;
  std::vector<Index> subscripts(order.size());
  for (int d = 0; d < t.rank(); ++d) {
    shape.push_back(t.shape[order[d]]);
    subscripts[order[d]] = Axis{d, shape[d]};
  }
  return {t.dtype, shape, element(t, subscripts)};
}

std::vector<int> unchanged_order(const TensorValue& t) {
  std::vector<int> order(t.shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

TensorValue transpose(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  std::vector<int> order = unchanged_order(t);
  const int first = axis_number(arguments.integer(1), t.shape);
  const int second = axis_number(arguments.integer(2), t.shape);
  std::swap(order[first], order[second]);
  return reorder(t, order);
}

TensorValue permute(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  std::vector<int> order;
  for (const i64 dim : arguments.integers(1)) order.push_back(axis_number(dim, t.shape));
  require(std::ranges::is_permutation(order, unchanged_order(t)), "'dims' must name each of the {} axes once",
          t.rank());
  return reorder(t, order);
}

TensorValue reshape(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  Shape shape = arguments.integers(1);
  require(std::ranges::count(shape, -1) <= 1, "only one extent may be -1");
  const auto inferred = std::ranges::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  check_shape(shape);
  const i64 elements = elements_of(t.shape);
  if (inferred != shape.end()) *inferred = elements / elements_of(shape);
  require(elements_of(shape) == elements, "the new shape must hold the same {} elements; -1 stands for what is left",
          elements);
  const Index flat = flat_offset(subscripts_of(shape), row_major_strides(shape));
  const auto source = t.before_reshape ? t.before_reshape : std::make_shared<const TensorValue>(t);
  return {t.dtype, shape, element(*source, unflatten(flat, source->shape)), std::nullopt, source};
}

TensorValue broadcast_to(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const Shape& shape = arguments.integers(1);
  check_shape(shape);
  require(broadcast_shape(t.shape, shape) == shape, "broadcasting cannot shrink a tensor; use slice or a reduction");
  return {t.dtype, shape, as_kind(t, t.expr->kind, shape)};
}

TensorValue slice(const Arguments& arguments) {
  const TensorValue t = arguments.value(0);
  const int d = axis_number(arguments.integer(1), t.shape);
  const i64 extent = t.shape[d];
  const i64 step = std::clamp(arguments.integer(4), -extent, extent);
  require(step != 0, "the step cannot be 0");
  const i64 lowest = step > 0 ? 0 : -1;
  const i64 highest = lowest + extent;
  const auto bound = [&](int i, i64 fallback) {
    if (!arguments.has(i)) return fallback;
    const i64 at = arguments.integer(i);
    return std::clamp(at < 0 ? at + extent : at, lowest, highest);
  };
  const i64 start = bound(2, step > 0 ? lowest : highest);
  const i64 stop = bound(3, step > 0 ? highest : lowest);
  const i64 distance = step > 0 ? stop - start : start - stop;
  require(distance > 0, "no element of the {} along axis {} is selected, and a tensor cannot be empty", extent, d);

  Shape shape = t.shape;
  shape[d] = ceil_div(distance, std::abs(step));
  std::vector<Index> subscripts = subscripts_of(shape);
  subscripts[d] = (subscripts[d] * step) + start;
  return {t.dtype, shape, element(t, subscripts)};
}

/// Joins by halves, so that choosing among many parts takes few comparisons.
TensorValue join_along(int d, std::span<const TensorValue> parts) {
  if (parts.size() == 1) return parts[0];
  const TensorValue front = join_along(d, parts.first(parts.size() / 2));
  const TensorValue back = join_along(d, parts.subspan(parts.size() / 2));
  Shape shape = front.shape;
  shape[d] += back.shape[d];
  check_shape(shape);
  const std::vector<Index> here = subscripts_of(shape);
  std::vector<Index> shifted = here;
  shifted[d] = here[d] - front.shape[d];
  const Expr chosen = select(index_below(here[d], front.shape[d]), element(front, here), element(back, shifted));
  return {front.dtype, shape, bounded(chosen)};
}

TensorValue concat(const Arguments& arguments) {
  std::vector<TensorValue> parts = arguments.values(0);
  require(!parts.empty(), "needs at least one tensor");
  const int d = axis_number(arguments.integer(1), parts[0].shape);
  const DType dtype = common_type(parts);
  for (TensorValue& part : parts) {
    Shape others = part.shape;
    if (others.size() == parts[0].shape.size()) others[d] = parts[0].shape[d];
    require(others == parts[0].shape, "the shapes {} and {} must agree in every axis but {}", parts[0].shape,
            part.shape, d);
    part = {dtype, part.shape, fits(part, dtype) ? as_kind(part, kind_of(dtype)) : convert(part.expr, dtype)};
  }
  if (auto fields = joined_fields(d, parts)) return std::move(*fields);
  return join_along(d, parts);
}

}  // namespace

std::vector<Operator> layout_operators() {
  const Parameter t{"t", Takes::Tensor};
  const Parameter dims{"dims", Takes::Extents};
  return {
      {"transpose", {t, {"dim0", Takes::Integer}, {"dim1", Takes::Integer}}, "Exchanges two axes.", transpose},
      {"permute", {t, {"dims", Takes::Integers}}, "Axis `d` of the result is axis `dims[d]` of `t`.", permute},
      {"reshape", {t, dims}, "The same elements in row-major order. One extent may be -1.", reshape},
      {"broadcast_to", {t, dims}, "Repeats `t` along new axes and those of extent 1.", broadcast_to},
      {"slice",
       {t,
        {"dim", Takes::Integer},
        {"start", Takes::Integer, none},
        {"stop", Takes::Integer, none},
        {"step", Takes::Integer, i64{1}}},
       "Python's `start:stop:step` along `dim`.",
       slice},
      {"concat", {{"tensors", Takes::Tensors}, {"dim", Takes::Integer, i64{0}}}, "Joins tensors along `dim`.", concat},
  };
}

}  // namespace fw
