#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/lower.h"
#include "graph/operators.h"

namespace fw {

constexpr int max_graph_nodes = 65536;
/// The most operators that may each depend on the one before.
constexpr int max_graph_chain = 4096;

struct GraphNode {
  int id = 0;
  TensorValue value;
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

/// What a graph holds. Nodes are in the order they were made, and only ever added.
struct GraphContents {
  std::vector<std::shared_ptr<const GraphNode>> nodes;
  std::vector<TensorType> inputs;
  std::vector<GraphOutput> outputs;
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
u64 revision_of(const Graph& graph);

/// Makes the lowest float16 absorb a score that it is added to, where a softmax or a maximum compares the sums.
void absorb_masked_scores(GraphContents& contents);

/// The tensors among the arguments, in order.
std::vector<Tensor*> tensors_among(std::vector<Argument>& arguments);
/// A node's name in printed graphs and in files: "%3".
std::string label_of(int node);
/// A call as errors show it: "matmul(float16[2, 3], float16[4, 5])".
std::string call_text(const Operator& op, const std::vector<Argument>& arguments);

}  // namespace fw
