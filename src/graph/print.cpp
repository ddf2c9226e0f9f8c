// Graphs as text for people.

#include "graph/state.h"
#include "support/format.h"

namespace fw {
namespace {

/// An error shows this many items of a list.
constexpr std::size_t max_listed = 12;

using TensorText = std::string (*)(const Tensor&);

std::string by_type(const Tensor& tensor) { return type_text(tensor.dtype(), tensor.shape()); }
std::string by_label(const Tensor& tensor) { return label_of(GraphAccess::node(tensor).id); }

struct ArgumentText {
  TensorText tensor_text;
  std::size_t limit;

  std::string operator()(std::monostate /*absent*/) const { return "None"; }
  std::string operator()(const Tensor& tensor) const { return tensor_text(tensor); }
  std::string operator()(i64 integer) const { return extent_text(integer); }
  std::string operator()(const std::string& text) const { return "'" + text + "'"; }

  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::vector<std::string> items;
    for (std::size_t i = 0; i < std::min(list.size(), limit); ++i) items.push_back((*this)(list[i]));
    if (list.size() > limit) items.emplace_back("...");
    return text_of(items);
  }

  template <class T>
  std::string operator()(const T& value) const {
    return text_of(value);
  }
};

std::string call_text(const Operator& op, const std::vector<Argument>& arguments, const ArgumentText& printer) {
  std::vector<std::string> texts;
  for (const Argument& argument : arguments) texts.push_back(std::visit(printer, argument));
  while (!texts.empty() && texts.back() == "None") texts.pop_back();
  return format("{}({})", op.name, join(texts));
}

std::string strides_note(const Shape& shape, const Shape& strides) {
  return strides == row_major_strides(shape) ? "" : format(" with strides {}", strides);
}

std::string node_text(const GraphNode& node) {
  const std::string what = node.op != nullptr ? call_text(*node.op, node.arguments, {by_label, max_graph_nodes})
                                              : format("{}input{}", node.constant ? "constant " : "",
                                                       strides_note(node.value.shape, node.strides));
  return format("{} = {}", label_of(node.id), what);
}

}  // namespace

std::string label_of(int node) { return format("%{}", node); }

std::string call_text(const Operator& op, const std::vector<Argument>& arguments) {
  return call_text(op, arguments, {by_type, max_listed});
}

}  // namespace fw

namespace fusewright {

std::string Graph::to_string() const {
  const fw::GraphContents contents = fw::contents_of(*this);
  std::string text;
  for (const auto& node : contents.nodes) {
    text += fw::format("{}: {}\n", fw::node_text(*node), fw::type_text(node->value.dtype, node->shape));
  }
  for (const fw::GraphOutput& output : contents.outputs) {
    text += fw::format("output {}{}\n", fw::label_of(output.node),
                       fw::strides_note(output.type.shape, output.type.strides));
  }
  for (const int input : contents.replicated) text += fw::format("replicated {}\n", fw::label_of(input));
  for (const auto& [input, node] : contents.updates)
    text += fw::format("update {} to {}\n", fw::label_of(input), fw::label_of(node));
  return text;
}

std::string Graph::to_dot() const {
  const fw::GraphContents contents = fw::contents_of(*this);
  std::string text = "digraph program {\n  node [shape=box, fontname=monospace];\n";
  for (const auto& node : contents.nodes) {
    // Labels need no escaping: operators take only a few fixed words, and a dim's name is an identifier.
    text += fw::format("  n{} [label=\"{}\\n{}\"{}];\n", node->id, fw::node_text(*node),
                       fw::type_text(node->value.dtype, node->shape), node->op == nullptr ? ", style=filled" : "");
    std::vector<Argument> arguments = node->arguments;
    for (const Tensor* operand : fw::tensors_among(arguments)) {
      text += fw::format("  n{} -> n{};\n", fw::GraphAccess::node(*operand).id, node->id);
    }
  }
  for (std::size_t i = 0; i < contents.outputs.size(); ++i) {
    text += fw::format("  out{} [label=\"output {}\", shape=ellipse];\n  n{} -> out{};\n", i, i,
                       contents.outputs[i].node, i);
  }
  for (const auto& [input, node] : contents.updates)
    text += fw::format("  n{} -> n{} [label=update, style=dashed, constraint=false];\n", node, input);
  return text + "}\n";
}

}  // namespace fusewright
