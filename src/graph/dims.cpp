#include "graph/dims.h"

#include <algorithm>

#include "support/error.h"

namespace fw {
namespace {

const Shape& shape_at(const GraphNode& node, int argument) {
  return std::get<Tensor>(node.arguments[argument]).shape();
}

DimList dims_of(const GraphNode& node) {
  std::vector<Argument> arguments = node.arguments;
  std::vector<TensorType> types;
  for (const Tensor* tensor : tensors_among(arguments)) types.push_back({.shape = tensor->shape()});
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (node.op->parameters[i].takes == Takes::Extents) types.push_back({.shape = std::get<Shape>(arguments[i])});
  }
  return dims_among(types);
}

/// A small size that is neither 1 nor any maximum.
i64 other_size(const DimList& dims) {
  i64 size = 2;
  while (std::ranges::count(dims, size, &fusewright::Dim::max) > 0) ++size;
  return size;
}

Shape shape_at_sizes(const GraphNode& node, const DimList& dims, const Shape& sizes) try {
  std::vector<Argument> arguments = at_sizes(*node.op, node.arguments, dims, sizes);
  Graph stand_ins;
  for (Tensor* tensor : tensors_among(arguments))
    *tensor = stand_ins.new_input(at_sizes(tensor->shape(), dims, sizes), tensor->dtype());
  return node.op->compose(Arguments(arguments)).shape;
} catch (const ValueError&) {
  throw ValueError(format("the shapes must fit at every size of {}, and not only at the max; use one Dim on both sides",
                          shape_text({dims.begin(), dims.end()})));
}

/// The shape with each run of fixed extents merged into one.
Shape outline_of(const Shape& shape) {
  Shape outline = {1};
  for (const i64 extent : shape) {
    if (is_dim(extent)) {
      outline.insert(outline.end(), {extent, 1});
    } else {
      outline.back() *= extent;
    }
  }
  return outline;
}

void check_axes(const GraphNode& node, const Shape& result) {
  const std::string_view name = node.op->name;
  const Arguments arguments(node.arguments);
  const auto require_fixed = [&](i64 dim, int count = 1) {
    const Shape& shape = shape_at(node, 0);
    const auto first = shape.begin() + axis_number(dim, shape);
    require(std::none_of(first, first + count, is_dim), "this cannot work along a Dim; give that axis a fixed extent");
  };
  if (name == "slice" || name == "index_select" || name == "gather" || name == "scatter")
    require_fixed(arguments.integer(1));
  if (name == "index" || name == "index_put")
    require_fixed(arguments.integer(name == "index" ? 2 : 3), count_of(arguments.values(1)));
  if (name.ends_with("_norm")) require_fixed(-1);
  if (name == "reshape")
    require(outline_of(result) == outline_of(shape_at(node, 0)),
            "a Dim must keep its place among the elements; use transpose to move it");
  for (std::size_t d = 0; (name == "gather" || name == "scatter") && d < result.size(); ++d) {
    require(!is_dim(shape_at(node, 0)[d]) || shape_at(node, 0)[d] == shape_at(node, 2)[d],
            "the index must have the tensor's Dim along axis {}", d);
  }
}

}  // namespace

std::vector<Argument> at_sizes(const Operator& op, std::vector<Argument> arguments, const DimList& dims,
                               const Shape& sizes) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (op.parameters[i].takes == Takes::Extents) arguments[i] = at_sizes(std::get<Shape>(arguments[i]), dims, sizes);
  }
  return arguments;
}

Shape declared_shape(const GraphNode& node) {
  const DimList dims = dims_of(node);
  Shape shape = node.value.shape;
  if (dims.empty()) return shape;
  // A slice's own rule would refuse some sizes in less helpful words.
  if (node.op->name == "slice") check_axes(node, shape);
  // One dim changes at a time, so that no sum or multiple of sizes can pass for another's.
  for (std::size_t changed = 0; changed < dims.size(); ++changed) {
    Shape sizes;
    for (const fusewright::Dim& dim : dims) sizes.push_back(dim.max());
    sizes[changed] = other_size(dims);
    const Shape other = shape_at_sizes(node, dims, sizes);
    for (std::size_t d = 0; d < shape.size(); ++d) {
      if (other[d] == node.value.shape[d]) continue;
      require(other[d] == sizes[changed] && shape[d] == dims[changed].max(),
              "a Dim cannot be merged, split or joined with another extent; keep it as an axis of its own");
      shape[d] = dims[changed];
    }
  }
  check_axes(node, shape);
  return shape;
}

}  // namespace fw
