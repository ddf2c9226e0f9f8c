#include <algorithm>

#include "graph/context.h"
#include "graph/dims.h"

namespace fw {
namespace {

const GraphNode& own_node(const GraphContents& contents, const Tensor& tensor) {
  const GraphNode& node = GraphAccess::node(tensor);
  require(node.id < count_of(contents.nodes) && contents.nodes[node.id].get() == &node,
          "the tensor {} belongs to another graph, or to this one before from_json; make it again in this graph",
          type_text(tensor.dtype(), tensor.shape()));
  return node;
}

Tensor append(const Graph& graph, GraphNode node) {
  auto& nodes = GraphAccess::state(graph).contents.nodes;
  require(count_of(nodes) < max_graph_nodes, "a graph has at most {} tensors; split the program into several graphs",
          max_graph_nodes);
  node.id = count_of(nodes);
  nodes.push_back(std::make_shared<const GraphNode>(std::move(node)));
  return GraphAccess::tensor(graph, nodes.back());
}

/// A name is one dim throughout a graph.
void check_dims(const GraphContents& contents, const Shape& shape) {
  std::vector<TensorType> types = declared_inputs(contents);
  types.push_back({.shape = shape});
  const DimList dims = dims_among(types);
  require(count_of(dims) <= max_graph_dims, "a graph has at most {} Dims; fix the extents that matter least",
          max_graph_dims);
  for (const fusewright::Dim& dim : dims) {
    require(std::ranges::count(dims, dim.name(), &fusewright::Dim::name) == 1,
            "two Dims have the name {} but not the same max; rename one", dim.name());
  }
}

Graph graph_of(const fusewright::Operand& a, const fusewright::Operand& b) {
  const auto* tensor = std::get_if<Tensor>(&a.value);
  if (tensor == nullptr) tensor = std::get_if<Tensor>(&b.value);
  if (tensor == nullptr) throw TypeError("an arithmetic operator needs a tensor on one side");
  return tensor->graph();
}

template <class T>
Argument or_none(const std::optional<T>& value) {
  return value ? Argument(*value) : none;
}

Argument or_none(const Shape& shape) { return shape.empty() ? none : Argument(shape); }

}  // namespace

GraphContents contents_of(const Graph& graph) {
  GraphState& state = GraphAccess::state(graph);
  const std::scoped_lock lock(state.mutex);
  return state.contents;
}

std::vector<TensorType> declared_inputs(const GraphContents& contents) {
  std::vector<TensorType> types;
  for (const auto& node : contents.nodes) {
    if (node->op == nullptr) types.push_back({node->value.dtype, node->shape, node->strides});
  }
  return types;
}

std::vector<TensorType> declared_outputs(const GraphContents& contents) {
  std::vector<TensorType> types;
  for (const auto& [node, type] : contents.outputs)
    types.push_back({type.dtype, contents.nodes[node]->shape, type.strides});
  return types;
}

u64 revision_of(const Graph& graph) {
  GraphState& state = GraphAccess::state(graph);
  const std::scoped_lock lock(state.mutex);
  return state.revision;
}

std::vector<Tensor*> tensors_among(std::vector<Argument>& arguments) {
  std::vector<Tensor*> tensors;
  for (Argument& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument)) tensors.push_back(tensor);
    if (auto* list = std::get_if<std::vector<Tensor>>(&argument)) {
      for (Tensor& tensor : *list) tensors.push_back(&tensor);
    }
  }
  return tensors;
}

std::vector<bool> needed_nodes(const GraphContents& contents) {
  std::vector<bool> needed(contents.nodes.size());
  for (const GraphOutput& output : contents.outputs) needed[output.node] = true;
  for (const GraphUpdate& update : contents.updates) needed[update.node] = true;
  for (int id = count_of(needed) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    std::vector<Argument> arguments = contents.nodes[id]->arguments;
    for (const Tensor* tensor : tensors_among(arguments)) needed[GraphAccess::node(*tensor).id] = true;
  }
  return needed;
}

std::vector<int> constant_inputs(const Graph& graph) {
  std::vector<int> inputs;
  for (const auto& node : contents_of(graph).nodes) {
    if (node->constant) inputs.push_back(node->value.expr->id);
  }
  return inputs;
}

}  // namespace fw

namespace fusewright {

Tensor::Tensor(std::shared_ptr<fw::GraphState> graph, std::shared_ptr<const fw::GraphNode> node)
    : graph_(std::move(graph)), node_(std::move(node)) {}

const Shape& Tensor::shape() const { return node_->shape; }
DType Tensor::dtype() const { return node_->value.dtype; }
Graph Tensor::graph() const { return fw::GraphAccess::graph(*this); }

Graph::Graph() : state_(std::make_shared<fw::GraphState>()) {}

Tensor Graph::new_input(const Shape& dims, const Shape& strides, DType dtype, bool constant) {
  const auto declare = [&] {
    std::vector<TensorType>& inputs = state_->contents.inputs;
    const TensorType type = fw::checked_type(dtype, fw::at_sizes(dims), strides);
    if (fw::has_dim(dims)) {
      fw::require(strides.empty() && !constant,
                  "an input with a Dim takes no strides, and is not constant; leave those out");
      fw::check_dims(state_->contents, dims);
    }
    const fw::TensorValue value{dtype, type.shape,
                                fw::load(fw::count_of(inputs), dtype, fw::subscripts_of(type.shape))};
    Tensor input = fw::append(*this, {.value = value, .shape = dims, .strides = type.strides, .constant = constant});
    inputs.push_back(type);
    ++state_->revision;
    return input;
  };
  const std::scoped_lock lock(state_->mutex);
  return fw::in_context([] { return "new_input"; }, declare);
}

void Graph::mark_output(const Tensor& t, const Shape& strides) {
  const auto mark = [&] {
    fw::GraphContents& contents = state_->contents;
    const fw::GraphNode& node = fw::own_node(contents, t);
    fw::require(strides.empty() || !fw::has_dim(t.shape()), "an output with a Dim is row-major; leave the strides out");
    const TensorType type = fw::checked_type(t.dtype(), node.value.shape, strides);
    fw::require(fw::has_disjoint_elements(type),
                "with the strides {}, elements of the shape {} overlap or interleave; leave them out for row-major",
                strides, t.shape());
    fw::require(fw::count_of(contents.outputs) < fw::max_graph_nodes, "a graph has at most {} outputs",
                fw::max_graph_nodes);
    contents.outputs.push_back({node.id, type});
    ++state_->revision;
  };
  const std::scoped_lock lock(state_->mutex);
  fw::in_context([] { return "mark_output"; }, mark);
}

void Graph::mark_update(const Tensor& input, const Tensor& value) {
  const auto mark = [&] {
    fw::GraphContents& contents = state_->contents;
    const fw::GraphNode& target = fw::own_node(contents, input);
    const fw::GraphNode& node = fw::own_node(contents, value);
    fw::require(target.op == nullptr, "{} is computed, and only what new_input gave can be updated",
                fw::label_of(target.id));
    fw::require(!target.constant, "{} is constant; leave that promise out of new_input", fw::label_of(target.id));
    fw::require(!fw::has_dim(input.shape()),
                "an input with a Dim may be copied, so it cannot be updated in place; give it its largest extent");
    fw::require(input.shape() == value.shape(),
                "the input has the shape {}, but the value {}; write a part with index_put", input.shape(),
                fw::shape_text(value.shape()));
    fw::require<TypeError>(input.dtype() == value.dtype(), "the input is {}, but the value {}; cast it", input.dtype(),
                           value.dtype());
    fw::require(fw::has_disjoint_elements({input.dtype(), input.shape(), target.strides}),
                "with the strides {}, elements of the input overlap or interleave; leave them out for row-major",
                target.strides);
    fw::require(std::ranges::count(contents.updates, target.id, &fw::GraphUpdate::input) == 0,
                "{} is updated already; mark only its last value", fw::label_of(target.id));
    contents.updates.push_back({target.id, node.id});
    ++state_->revision;
  };
  const std::scoped_lock lock(state_->mutex);
  fw::in_context([] { return "mark_update"; }, mark);
}

void Graph::mark_replicated(const Tensor& input) {
  const auto mark = [&] {
    fw::GraphContents& contents = state_->contents;
    const fw::GraphNode& node = fw::own_node(contents, input);
    fw::require(node.op == nullptr, "{} is computed; mark the inputs that it comes from", fw::label_of(node.id));
    if (std::ranges::count(contents.replicated, node.id) == 0) contents.replicated.push_back(node.id);
    ++state_->revision;
  };
  const std::scoped_lock lock(state_->mutex);
  fw::in_context([] { return "mark_replicated"; }, mark);
}

std::vector<TensorType> Graph::inputs() const { return fw::declared_inputs(fw::contents_of(*this)); }
std::vector<TensorType> Graph::outputs() const { return fw::declared_outputs(fw::contents_of(*this)); }

Tensor Graph::apply(std::string_view name, std::vector<Argument> arguments) {
  const fw::Operator& op = fw::operator_named(name);
  const auto build = [&] {
    fw::GraphNode node{.op = &op, .arguments = fw::checked_arguments(op, arguments)};
    for (Tensor* tensor : fw::tensors_among(node.arguments)) {
      node.chain = std::max(node.chain, fw::own_node(state_->contents, *tensor).chain + 1);
      fw::GraphAccess::disown(*tensor);
    }
    fw::require(node.chain <= fw::max_graph_chain,
                "at most {} operators may each depend on the one before; split the program into several graphs",
                fw::max_graph_chain);
    const std::vector<Argument> at_maxima = fw::at_sizes(op, node.arguments);
    node.value = op.compose(fw::Arguments(at_maxima));
    node.shape = fw::declared_shape(node);
    node.value.expr = fw::bounded(node.value.expr);
    return fw::append(*this, std::move(node));
  };
  const std::scoped_lock lock(state_->mutex);
  return fw::in_context([&] { return fw::call_text(op, arguments); }, build);
}

Tensor Graph::clamp(const Tensor& t, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  return apply("clamp", {t, low ? low->value : fw::none, high ? high->value : fw::none});
}

Tensor Graph::rms_norm(const Tensor& t, const Shape& normalized_shape, const std::optional<Tensor>& weight,
                       double eps) {
  return apply("rms_norm", {t, fw::or_none(normalized_shape), fw::or_none(weight), eps});
}

Tensor Graph::layer_norm(const Tensor& t, const Shape& normalized_shape, const std::optional<Tensor>& weight,
                         const std::optional<Tensor>& bias, double eps) {
  return apply("layer_norm", {t, fw::or_none(normalized_shape), fw::or_none(weight), fw::or_none(bias), eps});
}

Tensor Graph::slice(const Tensor& t, std::int64_t dim, std::optional<std::int64_t> start,
                    std::optional<std::int64_t> stop, std::int64_t step) {
  return apply("slice", {t, dim, fw::or_none(start), fw::or_none(stop), step});
}

Tensor Graph::scatter(const Tensor& t, std::int64_t dim, const Tensor& index, const Operand& src,
                      const std::optional<Tensor>& mask) {
  return apply("scatter", {t, dim, index, src.value, fw::or_none(mask)});
}

Tensor Graph::index_put(const Tensor& t, const std::vector<Tensor>& indices, const Operand& values, std::int64_t dim,
                        const std::optional<Tensor>& mask) {
  return apply("index_put", {t, indices, values.value, dim, fw::or_none(mask)});
}

Tensor operator+(const Operand& a, const Operand& b) { return fw::graph_of(a, b).add(a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return fw::graph_of(a, b).sub(a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return fw::graph_of(a, b).mul(a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return fw::graph_of(a, b).div(a, b); }
Tensor operator-(const Tensor& t) { return t.graph().neg(t); }

}  // namespace fusewright
