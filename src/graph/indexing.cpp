// The operators whose subscripts come from tensors.

#include <algorithm>

#include "graph/operators.h"
#include "support/error.h"

namespace fw {
namespace {

/// Which write comes last is found by comparing indices, so that the result never depends on the order of threads.
constexpr i64 max_comparisons = i64{1} << 36;

/// A subscript of a tensor for each point of `shape`.
struct Selection {
  Shape shape;
  std::vector<Index> at;
  /// Where every index is in range.
  Expr is_inside = constant(1, Kind::Boolean);
  std::vector<IndexUse> uses;
};

/// Subscripts axis `along` by `index`, whose own axes are those of the selection from `first` on.
void look_along(Selection& selection, Axis along, const TensorValue& index, int first, bool wraps) {
  require<TypeError>(kind_of(index.dtype) == Kind::Integer,
                     "indices are integers, not {}; cast them, or choose by a mask with where", index.dtype);
  Substitution shift;
  for (int d = 0; d < index.rank(); ++d) shift.emplace_back(index.axis(d), Axis{first + d, index.shape[d]});
  const Expr value = substitute(index.expr, shift);
  const Expr extent = position(along.extent);
  const Expr is_inside = make(
      Op::And, {make(Op::LessEqual, {position(wraps ? -along.extent : 0), value}), make(Op::Less, {value, extent})});
  if (!is_constant(is_inside, 1))
    selection.uses.push_back({value, make(Op::Xor, {is_inside, constant(1, Kind::Boolean)}), along});
  const bool may_be_negative = wraps && (value->op != Op::Position || value->indices[0].range().low < 0);
  const Expr place =
      may_be_negative ? select(make(Op::Less, {value, position(0)}), add({value, extent}), value) : value;
  selection.at[along.id] = look_up(place, along.extent);
  selection.is_inside = make(Op::And, {selection.is_inside, is_inside});
}

/// As in `gather`: the index has a point for each element that is chosen.
Selection by_element(const TensorValue& t, i64 dim, const TensorValue& index) {
  const int d = axis_number(dim, t.shape);
  require(index.rank() == t.rank(),
          "the index needs {} axes, as the tensor has; reshape it, or use index_select or index_put", t.rank());
  for (int other = 0; other < t.rank(); ++other) {
    require(other == d || index.shape[other] <= t.shape[other],
            "the index may be longer than the tensor only along axis {}; slice it", d);
  }
  Selection selection{.shape = index.shape, .at = subscripts_of(index.shape)};
  look_along(selection, t.axis(d), index, 0, false);
  return selection;
}

/// As in `t[..., i, j]`: the axes of the indices take the place of those that they subscript.
Selection by_slice(const TensorValue& t, i64 dim, const std::vector<TensorValue>& indices, bool wraps) {
  const int first = axis_number(dim, t.shape);
  const int end = first + count_of(indices);
  require(end > first && end <= t.rank(), "from axis {} on, the shape {} takes 1 to {} indices", first, t.shape,
          t.rank() - first);
  Shape common;
  for (const TensorValue& index : indices) common = broadcast_shape(common, index.shape);
  Selection selection{.shape = {t.shape.begin(), t.shape.begin() + first}, .at = subscripts_of(t.shape)};
  selection.shape.insert(selection.shape.end(), common.begin(), common.end());
  const int common_end = count_of(selection.shape);
  selection.shape.insert(selection.shape.end(), t.shape.begin() + end, t.shape.end());
  check_shape(selection.shape);
  for (int d = end; d < t.rank(); ++d) selection.at[d] = Axis{d - end + common_end, t.shape[d]};
  for (int d = first; d < end; ++d) {
    const TensorValue& index = indices[d - first];
    look_along(selection, t.axis(d), index, common_end - index.rank(), wraps);
  }
  return selection;
}

/// The axes of a selection that are subscripts by themselves, so that points which differ along one never meet.
Axes distinct_axes(const Selection& selection) {
  Axes axes = axes_of(selection.shape);
  std::erase_if(axes, [&](Axis axis) { return std::ranges::count(selection.at, Index(axis)) == 0; });
  return axes;
}

Scatter scatter_of(const TensorValue& t, const Selection& selection, const TensorValue& values) {
  require(broadcast_shape(selection.shape, values.shape) == selection.shape,
          "values of shape {} do not fit the {} that the indices choose; reshape or slice them", values.shape,
          selection.shape);
  const TensorValue stored{t.dtype, values.shape,
                           fits(values, t.dtype) ? as_kind(values, kind_of(t.dtype)) : convert(values.expr, t.dtype)};
  return {selection.shape, selection.at, as_kind(stored, kind_of(t.dtype), selection.shape), selection.is_inside};
}

/// Leaves out the points where the mask is false, whatever their indices.
Selection masked(Selection selection, const TensorValue& mask) {
  require<TypeError>(mask.dtype == DType::Bool, "the mask must be bool, not {}; compare it with 0 first", mask.dtype);
  require(broadcast_shape(selection.shape, mask.shape) == selection.shape,
          "a mask of shape {} does not fit the {} that the indices choose; reshape or slice it", mask.shape,
          selection.shape);
  const Expr is_wanted = as_kind(mask, Kind::Boolean, selection.shape);
  selection.is_inside = make(Op::And, {selection.is_inside, is_wanted});
  for (IndexUse& use : selection.uses) use.is_outside = make(Op::And, {use.is_outside, is_wanted});
  return selection;
}

using Selector = Selection (*)(const Arguments&);

Operator reader(std::string_view name, std::vector<Parameter> parameters, std::string_view summary, Selector selector) {
  const auto compose = [selector](const Arguments& arguments) {
    const TensorValue t = arguments.value(0);
    const Selection selection = selector(arguments);
    return TensorValue{t.dtype, selection.shape, element(t, selection.at)};
  };
  return {name, std::move(parameters), summary, compose,
          [selector](const Arguments& arguments) { return Indexing{selector(arguments).uses}; }};
}

/// The argument at `values` is what it writes.
Operator writer(std::string_view name, std::vector<Parameter> parameters, std::string_view summary, Selector selector,
                int values) {
  parameters.push_back({"mask", Takes::Tensor, none});
  const auto select = [selector, mask = count_of(parameters) - 1](const Arguments& arguments) {
    return arguments.has(mask) ? masked(selector(arguments), arguments.value(mask)) : selector(arguments);
  };
  const auto compose = [=](const Arguments& arguments) {
    const TensorValue t = arguments.value(0);
    const Selection selection = select(arguments);
    const Scatter scatter = scatter_of(t, selection, arguments.value(values));
    const i64 rivals = elements_of(selection.shape) / volume(distinct_axes(selection));
    i64 places = std::max(rivals, elements_of(t.shape) / volume(distinct_axes(selection)));
    for (const Axis axis : distinct_axes(selection)) places *= depends_on(selection.is_inside, axis) ? axis.extent : 1;
    require(rivals <= max_comparisons / places,
            "finding the last of {} writes to each place takes more than 2^36 comparisons; write in parts", rivals);
    return TensorValue{t.dtype, t.shape, scattered(scatter, t.shape, t.expr)};
  };
  const auto indexing = [=](const Arguments& arguments) {
    const Selection selection = select(arguments);
    Scatter scatter = scatter_of(arguments.value(0), selection, arguments.value(values));
    scatter.condition = is_last_write(scatter, distinct_axes(selection));
    return Indexing{selection.uses, scatter};
  };
  return {name, std::move(parameters), summary, compose, indexing};
}

Selection gathered(const Arguments& x) { return by_element(x.value(0), x.integer(1), x.value(2)); }

}  // namespace

std::vector<Operator> indexing_operators() {
  const Parameter t{"t", Takes::Tensor};
  const Parameter dim{"dim", Takes::Integer};
  const Parameter first_dim{"dim", Takes::Integer, i64{0}};
  const Parameter index{"index", Takes::Tensor};
  const Parameter indices{"indices", Takes::Tensors};
  return {
      reader("gather", {t, dim, index},
             "For each element of `index`, that of `t` at the same place, but at the index along `dim`.", gathered),
      reader("index_select", {t, dim, index},
             "The slices of `t` along `dim` that `index` names. Its axes take the place of `dim`.",
             [](const Arguments& x) { return by_slice(x.value(0), x.integer(1), {x.value(2)}, false); }),
      reader("index", {t, indices, first_dim},
             "NumPy's `t[i, j]` on the axes from `dim` on. A negative index counts from the end.",
             [](const Arguments& x) { return by_slice(x.value(0), x.integer(2), x.values(1), true); }),
      writer("scatter", {t, dim, index, {"src", Takes::Operand}},
             "`t` with `src` at the places that `gather` would read. Of equal indices, the last writes.", gathered, 3),
      writer(
          "index_put", {t, indices, {"values", Takes::Operand}, first_dim},
          "`t` with `values` at the places that `index` would read. Of equal indices, the last writes.",
          [](const Arguments& x) { return by_slice(x.value(0), x.integer(3), x.values(1), true); }, 2),
  };
}

}  // namespace fw
