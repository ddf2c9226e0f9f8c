#include <algorithm>

#include "graph/dims.h"
#include "graph/json.h"
#include "support/error.h"

namespace fw {
namespace {

int first_operand(const GraphNode& node) { return GraphAccess::node(std::get<Tensor>(node.arguments[0])).id; }

bool is_write(const GraphNode& node) {
  return node.op != nullptr && node.op->indexing && node.op->indexing(Arguments(node.arguments)).writes;
}

/// For each node, whether it is one of a chain of writes that leads from an input to its update.
std::vector<bool> writes_in_place(const GraphContents& contents) {
  std::vector<bool> in_place(contents.nodes.size());
  for (const auto& [input, last] : contents.updates) {
    std::vector<int> chain = {last};
    while (is_write(*contents.nodes[chain.back()])) chain.push_back(first_operand(*contents.nodes[chain.back()]));
    if (chain.back() != input) continue;
    for (const int id : chain) in_place[id] = id != input;
  }
  return in_place;
}

/// Composes again each node whose value, as it is compiled, is not the one that the graph holds.
class Lowering {
 public:
  Lowering(GraphContents contents, bool is_exact)
      : contents_(std::move(contents)),
        is_exact_(is_exact),
        in_place_(is_exact ? std::vector<bool>(contents_.nodes.size()) : writes_in_place(contents_)),
        program_{.inputs = contents_.inputs} {}

  RankedProgram lower() {
    require(!contents_.outputs.empty() || !contents_.updates.empty(),
            "the graph has no output; call mark_output on each result");
    program_.outputs.resize(contents_.outputs.size());
    compose();
    std::ranges::sort(contents_.updates, {}, &GraphUpdate::input);
    for (const auto& [input, node] : contents_.updates) {
      const Expr& target = value_of(input);
      if (!in_place_[node] || program_.home_of(value_of(node)->id) != target->id)
        program_.outputs.push_back({program_.inputs[target->id], value_of(node), {target}});
    }
    for (std::size_t i = 0; i < contents_.outputs.size(); ++i)
      program_.outputs[i] = {contents_.outputs[i].type, value_of(contents_.outputs[i].node)};
    std::vector<int> replicated;
    for (const int node : contents_.replicated) replicated.push_back(value_of(node)->id);
    return {std::move(program_), std::move(sums_), replicated};
  }

 private:
  [[nodiscard]] const Expr& value_of(int node) const { return contents_.nodes[node]->value.expr; }

  void compose() {
    const std::vector<bool> needed = needed_nodes(contents_);
    const std::vector<bool> masked = is_exact_ ? std::vector<bool>(needed.size()) : masked_scores(contents_);
    std::vector<bool> changed(needed.size());
    for (int id = 0; id < count_of(needed); ++id) {
      if (!needed[id] || contents_.nodes[id]->op == nullptr) continue;
      GraphNode node = *contents_.nodes[id];
      const bool is_sum = node.op->name == "all_reduce";
      changed[id] = masked[id] || in_place_[id] || is_sum;
      for (Tensor* tensor : tensors_among(node.arguments)) {
        const int operand = GraphAccess::node(*tensor).id;
        changed[id] = changed[id] || changed[operand];
        *tensor = GraphAccess::tensor(no_owner_, contents_.nodes[operand]);
      }
      if (changed[id] && !in_place_[id]) {
        node.value = node.op->compose(Arguments(node.arguments));
        node.value.expr = bounded(masked[id] ? masked_score(node.value) : node.value.expr);
      }
      if (node.op->indexing && !is_exact_) add_indexing(node);
      if (is_sum) add_sum(node.value);
      contents_.nodes[id] = std::make_shared<const GraphNode>(std::move(node));
    }
  }

  void add_sum(TensorValue& value) {
    require(contents_.updates.empty(),
            "a graph with all_reduce cannot update an input; end the graph before the all_reduce, and start another");
    const TensorType type = checked_type(value.dtype, value.shape, {});
    sums_.push_back({add_input(type), count_of(program_.outputs)});
    program_.outputs.push_back({type, value.expr});
    value.expr = load(sums_.back().input, type.dtype, subscripts_of(type.shape));
  }

  int add_input(TensorType type) {
    program_.inputs.push_back(std::move(type));
    return count_of(program_.inputs) - 1;
  }

  void add_indexing(GraphNode& node) {
    const auto [uses, writes] = node.op->indexing(Arguments(node.arguments));
    for (const IndexUse& use : uses) add_check(node, use);
    if (!in_place_[node.id]) return;
    // Its users read the tensor as the write leaves it.
    const int before = value_of(first_operand(node))->id;
    const TensorType type = program_.inputs[before];
    program_.versions.push_back({add_input(type), count_of(program_.outputs)});
    program_.outputs.push_back({checked_type(type.dtype, writes->shape, {}),
                                bounded(writes->value),
                                {load(before, type.dtype, writes->at), writes->condition}});
    node.value.expr = load(program_.versions.back().input, type.dtype, subscripts_of(type.shape));
  }

  void add_check(const GraphNode& node, const IndexUse& use) {
    Shape shape;
    Substitution renaming;
    for (const Axis axis : set_union(use.index->axes, use.is_outside->axes)) {
      renaming.emplace_back(axis, Axis{count_of(shape), axis.extent});
      shape.push_back(axis.extent);
    }
    const Expr is_outside = substitute(use.is_outside, renaming);
    const auto is_same = [&](const Output& output) { return output.in_place.condition == is_outside; };
    if (std::ranges::any_of(program_.outputs, is_same)) return;
    const int slot = add_input({DType::Int64});
    const int number = contents_.originals.contains(node.id) ? contents_.originals.at(node.id) : node.id;
    program_.checks.push_back({slot, std::string(node.op->name), number, use.along.id, use.along.extent});
    program_.outputs.push_back({checked_type(DType::Int64, shape, {}),
                                substitute(use.index, renaming),
                                {load(slot, DType::Int64, {}), is_outside}});
  }

  GraphContents contents_;
  bool is_exact_;
  std::vector<bool> in_place_;
  Program program_;
  std::vector<RankSum> sums_;
  Graph no_owner_;
};

}  // namespace

ProgramFamily family_of(const Graph& graph) {
  const GraphContents contents = contents_of(graph);
  return {.inputs = declared_inputs(contents),
          .outputs = declared_outputs(contents),
          .constants = constant_inputs(graph),
          .text = graph.to_string(),
          .json = graph_json(contents),
          .at = [contents](const Shape& extents) { return Lowering(padded_to(contents, extents), false).lower(); }};
}

Program program_of(const Graph& graph) {
  const ProgramFamily family = family_of(graph);
  RankedProgram ranked = family.at_maximum();
  require(ranked.sums.empty() && family.dims().empty(), "this needs a graph with no Dim and no all_reduce");
  return std::move(ranked.program);
}

RankedProgram exact_program_of(const Graph& graph) {
  const GraphContents contents = contents_of(graph);
  const DimList dims = dims_among(declared_inputs(contents));
  return Lowering(padded_to(contents, at_sizes({dims.begin(), dims.end()})), true).lower();
}

}  // namespace fw
