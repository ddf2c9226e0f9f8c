// Builds a graph again at fixed extents. Whatever combines or writes elements along a dim is masked at the call's size.

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/dims.h"
#include "support/error.h"

namespace fw {
namespace {

class Padder {
 public:
  Padder(const GraphContents& contents, DimList dims, Shape extents)
      : contents_(contents), dims_(std::move(dims)), extents_(std::move(extents)) {}

  GraphContents pad() {
    for (const auto& node : contents_.nodes) {
      if (node->op != nullptr) continue;
      const Shape strides = has_dim(node->shape) ? Shape() : node->strides;
      copies_.emplace(node->id, graph_.new_input(fixed(node->shape), strides, node->value.dtype));
    }
    for (std::size_t i = 0; i < dims_.size(); ++i) sizes_.push_back(graph_.new_input({}, DType::Int64));
    const std::vector<bool> needed = needed_nodes(contents_);
    for (const auto& node : contents_.nodes) {
      if (node->op != nullptr && needed[node->id]) copies_.emplace(node->id, call(*node));
    }
    for (const auto& [node, type] : contents_.outputs)
      graph_.mark_output(copies_.at(node), has_dim(contents_.nodes[node]->shape) ? Shape() : type.strides);
    for (const auto& [input, node] : contents_.updates) graph_.mark_update(copies_.at(input), copies_.at(node));
    for (const int input : contents_.replicated) graph_.mark_replicated(copies_.at(input));
    GraphContents padded = contents_of(graph_);
    for (const auto& [original, copy] : copies_) padded.originals[GraphAccess::node(copy).id] = original;
    return padded;
  }

 private:
  using Mask = std::optional<Tensor>;

  [[nodiscard]] Shape fixed(const Shape& shape) const { return at_sizes(shape, dims_, extents_); }
  [[nodiscard]] const Tensor& copy_of(const Tensor& tensor) const { return copies_.at(GraphAccess::node(tensor).id); }

  [[nodiscard]] const Tensor& size_of(i64 dim) const {
    return sizes_[std::ranges::find_if(dims_, [&](i64 each) { return each == dim; }) - dims_.begin()];
  }

  Mask both(const Mask& a, const Mask& b) { return a && b ? graph_.bitwise_and(*a, *b) : a ? a : b; }

  /// Where a tensor of this shape is no padding along these axes. Empty if none of them can be padded.
  Mask inside(const Shape& shape, const Shape& axes) {
    Mask mask;
    for (const i64 axis : axes) {
      const int d = axis_number(axis, shape);
      if (!is_dim(shape[d]) || fixed(shape)[d] == 1) continue;
      Shape line(shape.size() - d, 1);
      line[0] = shape[d];
      mask = both(mask, graph_.less(graph_.iota(fixed(line), 0), size_of(shape[d])));
    }
    return mask;
  }

  Mask inside(const Shape& shape) {
    Shape axes;
    for (int d = 0; d < count_of(shape); ++d) axes.push_back(d);
    return inside(shape, axes);
  }

  Tensor zeroed(const Tensor& t, const Mask& mask) {
    return mask ? graph_.where(*mask, t, graph_.full({}, 0, t.dtype())) : t;
  }

  Tensor lowest_outside(const Tensor& t, const Tensor& mask, DType dtype) {
    const double lowest = is_float(dtype) ? -HUGE_VAL : lowest_value(dtype);
    return graph_.where(mask, graph_.cast(t, dtype), graph_.full({}, lowest, dtype));
  }

  Tensor mean(const Tensor& t, const Shape& axes, const Tensor& mask) {
    Tensor total = graph_.reduction(zeroed(graph_.cast(copy_of(t), real_type(t.dtype())), mask), axes);
    for (const i64 axis : axes) {
      const i64 extent = t.shape()[axis_number(axis, t.shape())];
      total = is_dim(extent) ? total / size_of(extent) : total / extent;
    }
    return total;
  }

  /// A side of a product, whose axis `depth` is summed.
  Tensor side(const Tensor& t, i64 depth) {
    const GraphNode& node = GraphAccess::node(t);
    const bool is_zero_already =
        node.op != nullptr && node.op->name == "softmax" &&
        axis_number(std::get<i64>(node.arguments[1]), t.shape()) == axis_number(depth, t.shape());
    return is_zero_already ? copy_of(t) : zeroed(copy_of(t), inside(t.shape(), {depth}));
  }

  Tensor call(const GraphNode& node) {
    for (const fusewright::Dim& dim : dims_among({{.shape = node.shape}})) {
      require(std::ranges::any_of(dims_, [&](i64 each) { return each == dim; }),
              "no input has the Dim {} with the max {}, so no call could bind it; give it to new_input", dim.name(),
              dim.max());
    }
    const std::string_view name = node.op->name;
    const auto original = [&](int i) { return std::get<Tensor>(node.arguments[i]); };
    if (name == "matmul")
      return graph_.matmul(side(original(0), -1), side(original(1), original(1).shape().size() > 1 ? -2 : -1));

    std::vector<Argument> arguments = at_sizes(*node.op, node.arguments, dims_, extents_);
    for (Tensor* tensor : tensors_among(arguments)) *tensor = copy_of(*tensor);
    if (node.op->indexing) mask_indices(node, arguments);
    if (name != "reduction" && name != "mean" && name != "reduce_max" && name != "softmax")
      return graph_.apply(name, arguments);

    const Tensor t = original(0);
    const Shape axes = name == "softmax" ? Shape{std::get<i64>(arguments[1])} : std::get<Shape>(arguments[1]);
    const Mask mask = inside(t.shape(), axes);
    if (!mask) return graph_.apply(name, arguments);
    if (name == "mean") return mean(t, axes, *mask);
    const DType wide = name == "softmax" ? real_type(t.dtype()) : arithmetic_type(t.dtype());
    arguments[0] = name == "reduction" ? zeroed(copy_of(t), mask) : lowest_outside(copy_of(t), *mask, wide);
    return graph_.cast(graph_.apply(name, arguments), node.value.dtype);
  }

  /// An index in the padding reads element 0, and writes nothing.
  void mask_indices(const GraphNode& node, std::vector<Argument>& arguments) {
    const std::string_view name = node.op->name;
    const bool has_list = node.op->parameters[1].takes == Takes::Tensors;
    std::vector<Argument> given = {node.arguments[has_list ? 1 : 2]};
    std::vector<Tensor> indices;
    Mask all;
    for (const Tensor* index : tensors_among(given)) {
      const Mask mask = inside(index->shape());
      indices.push_back(zeroed(copy_of(*index), mask));
      all = both(all, mask);
    }
    if (name != "scatter" && name != "index_put") {
      arguments[has_list ? 1 : 2] = has_list ? Argument(indices) : indices[0];
    } else if (all) {
      Shape shape = all->shape();
      if (has_list) {
        const Shape& whole = node.value.shape;
        shape.insert(shape.end(), whole.size() - axis_number(std::get<i64>(arguments[3]), whole) - indices.size(), 1);
      }
      const auto* own = std::get_if<Tensor>(&arguments[4]);
      const Tensor mask = graph_.reshape(*all, shape);
      arguments[4] = own != nullptr ? graph_.bitwise_and(*own, mask) : mask;
    }
  }

  const GraphContents& contents_;
  DimList dims_;
  Shape extents_;
  Graph graph_;
  std::map<int, Tensor> copies_;
  /// The input that holds each dim's size.
  std::vector<Tensor> sizes_;
};

}  // namespace

GraphContents padded_to(const GraphContents& contents, const Shape& extents) {
  if (std::ranges::none_of(contents.nodes, [](const auto& node) { return has_dim(node->shape); })) return contents;
  return Padder(contents, dims_among(declared_inputs(contents)), extents).pad();
}

}  // namespace fw
