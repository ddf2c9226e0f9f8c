#include <algorithm>

#include "fusewright/simulation.h"
#include "graph/state.h"
#include "support/error.h"

namespace fw {
namespace {

using fusewright::tiling::TraceOperand;

std::string traced_type(DType dtype) {
  if (dtype == DType::Bool) return "b8";
  if (dtype == DType::BFloat16) return "bf16";
  if (dtype == DType::Float8E4M3) return "f8e4m3";
  return format("{}{}", name_of(dtype).front(), 8 * bytes_of(dtype));
}

TraceOperand operand_of(const GraphNode& node) {
  return {.kind = TraceOperand::Kind::Tensor,
          .value = label_of(node.id),
          .dtype = traced_type(node.value.dtype),
          .dims = node.value.shape.empty() ? Shape{1} : node.value.shape,
          .strides = node.strides};
}

}  // namespace
}  // namespace fw

namespace fusewright::tiling {

Trace trace_of(const Graph& graph) {
  const fw::GraphContents contents = fw::contents_of(graph);
  fw::require(!contents.outputs.empty() || !contents.updates.empty(), "the graph has no output; call mark_output");
  const std::vector<bool> is_needed = fw::needed_nodes(contents);
  Trace trace;
  for (auto node = contents.nodes.rbegin(); node != contents.nodes.rend(); ++node) {
    if (!is_needed[(*node)->id] || (*node)->op == nullptr) continue;
    OpTraceRecord record{.line = (*node)->id,
                         .domain_name = "fusewright",
                         .version_number = "1",
                         .op_name = fw::format("graph::{}", (*node)->op->name),
                         .results = {fw::operand_of(**node)}};
    std::vector<Argument> arguments = (*node)->arguments;
    for (const Tensor* tensor : fw::tensors_among(arguments)) {
      record.operands.push_back(fw::operand_of(fw::GraphAccess::node(*tensor)));
    }
    trace.records.push_back(std::move(record));
  }
  std::ranges::reverse(trace.records);
  return trace;
}

}  // namespace fusewright::tiling
