#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/lower.h"
#include "graph/operators.h"

namespace fw {

constexpr int max_graph_nodes = 65536;
constexpr int max_graph_dims = 4;
/// The most operators that may each depend on the one before.
constexpr int max_graph_chain = 4096;

struct GraphNode {
  int id = 0;
  /// With each dim at its maximum.
  TensorValue value;
  /// As users see it: an extent may be a dim.
  Shape shape;
  /// Null for an input.
  const Operator* op = nullptr;
  /// One for each parameter. Their tensors do not own the graph, which owns this node.
  std::vector<Argument> arguments;
  /// Of an input.
  Shape strides;
  bool constant = false;
  /// The longest path to an input.
  int chain = 0;
};

struct GraphOutput {
  int node = 0;
  TensorType type;
};

/// After each call, the tensor of the node `input` holds the value of `node`.
struct GraphUpdate {
  int input = 0;
  int node = 0;
};

/// What a graph holds. Nodes are in the order they were made, and only ever added.
struct GraphContents {
  std::vector<std::shared_ptr<const GraphNode>> nodes;
  std::vector<TensorType> inputs;
  std::vector<GraphOutput> outputs;
  std::vector<GraphUpdate> updates;
  /// The nodes of the inputs that are the same on every rank.
  std::vector<int> replicated;
  /// In a padded copy, the number that each operator has in the user's graph.
  std::map<int, int> originals;
};

struct GraphState {
  /// A search reads the graph while other Python threads run.
  std::mutex mutex;
  GraphContents contents;
  /// Grows whenever the graph's program may have changed.
  u64 revision = 0;
};

/// Opens the public classes to this folder.
struct GraphAccess {
  static GraphState& state(const Graph& graph) { return *graph.state_; }
  static const GraphNode& node(const Tensor& tensor) { return *tensor.node_; }
  static Graph graph(const Tensor& tensor) { return Graph(tensor.graph_); }
  static Tensor tensor(const Graph& graph, std::shared_ptr<const GraphNode> node) {
    return {graph.state_, std::move(node)};
  }
  static void disown(Tensor& tensor) { tensor.graph_.reset(); }
};

/// A copy that later changes to the graph do not touch.
GraphContents contents_of(const Graph& graph);
/// As users see them: an extent may be a dim.
std::vector<TensorType> declared_inputs(const GraphContents& contents);
std::vector<TensorType> declared_outputs(const GraphContents& contents);
u64 revision_of(const Graph& graph);

/// For each node, whether it is a real sum that a softmax or a maximum compares.
std::vector<bool> masked_scores(const GraphContents& contents);
/// Such a sum as it is compiled: the lowest float16 absorbs a score that it is added to.
Expr masked_score(const TensorValue& sum);

/// For each node, whether an output or an update needs it.
std::vector<bool> needed_nodes(const GraphContents& contents);

/// The tensors among the arguments, in order.
std::vector<Tensor*> tensors_among(std::vector<Argument>& arguments);
/// A node's name in printed graphs and in files: "%3".
std::string label_of(int node);
/// A call as errors show it: "matmul(float16[2, 3], float16[4, 5])".
std::string call_text(const Operator& op, const std::vector<Argument>& arguments);

}  // namespace fw
