#include "fuzz/recipe.h"

#include <algorithm>

#include "support/format.h"

namespace fw::fuzz {

using fusewright::Graph;
using fusewright::Tensor;

namespace {

Tensor add_decoding(Graph& graph, std::vector<Tensor> operands, const Operation& operation) {
  const Coding& coding = operation.coding;
  if (operation.name == "unpack")
    return graph.unpack(operands[0], coding.packed.value(), coding.packed_dim, coding.order);
  fusewright::Quantization how{
      .group_size = coding.groups, .packed = coding.packed, .order = coding.order, .dtype = operation.dtype};
  if (!coding.dims.empty()) how.dim = coding.dims;
  if (coding.packed) how.packed_dim = coding.packed_dim;
  if (coding.has_table) {
    how.table = operands.back();
    operands.pop_back();
  }
  if (operands.size() > 2) how.zero = operands[2];
  if (!operation.scalars.empty()) how.zero = operation.scalars[0];
  return graph.dequantize(operands[0], operands[1], how);
}

std::string coding_text(const Coding& coding) {
  std::vector<std::string> parts;
  if (coding.packed) parts.push_back(format("{} along {}", name_of(*coding.packed), coding.packed_dim));
  if (!coding.order.empty()) parts.push_back(format("order {}", coding.order));
  if (!coding.groups.empty()) parts.push_back(format("groups of {} along {}", coding.groups, coding.dims));
  if (coding.has_table) parts.emplace_back("the last is a table");
  return join(parts);
}

Tensor add_call(Graph& graph, const std::vector<Tensor>& operands, const Operation& operation) {
  const std::string& name = operation.name;
  if (name == "input") return graph.new_input(operation.shape, operation.strides, operation.dtype);
  if (name == "unpack" || name == "dequantize") return add_decoding(graph, operands, operation);
  std::vector<fusewright::Argument> arguments(operands.begin(), operands.end());
  if (name == "concat") arguments = {operands};
  if (name == "iota" || name == "reshape" || name == "broadcast_to") arguments.emplace_back(operation.shape);
  if (name.ends_with("_norm")) arguments.insert(arguments.begin() + 1, std::monostate());
  for (const double scalar : operation.scalars) {
    if (is_float(operands.back().dtype())) {
      arguments.emplace_back(scalar);
    } else {
      arguments.emplace_back(static_cast<i64>(scalar));
    }
  }
  if (name == "reduction" || name == "reduce_max" || name == "mean") {
    arguments.emplace_back(operation.integers);
  } else {
    arguments.insert(arguments.end(), operation.integers.begin(), operation.integers.end());
  }
  if (name == "gather" || name == "index_select" || name == "scatter")
    std::rotate(arguments.begin() + 1, arguments.end() - 1, arguments.end());
  if (name == "index") arguments = {operands[0], std::vector(operands.begin() + 1, operands.end()), arguments.back()};
  if (name == "index_put")
    arguments = {operands[0], std::vector(operands.begin() + 1, operands.end() - 1), operands.back(), arguments.back()};
  if (name == "iota" || name == "cast") arguments.emplace_back(operation.dtype);

  return graph.apply(name, std::move(arguments));
}

}  // namespace

Tensor add_operation(Graph& graph, const std::vector<Tensor>& tensors, Operation& operation) {
  std::vector<Tensor> operands;
  for (const int operand : operation.operands) operands.push_back(tensors[operand]);
  Tensor tensor = add_call(graph, operands, operation);
  operation.dtype = tensor.dtype();
  operation.shape = tensor.shape();
  return tensor;
}

Graph build_graph(Recipe& recipe) {
  Graph graph;
  std::vector<Tensor> tensors;
  for (Operation& operation : recipe.operations) tensors.push_back(add_operation(graph, tensors, operation));
  for (const auto& [operation, strides, updates] : recipe.results)
    updates < 0 ? graph.mark_output(tensors[operation], strides)
                : graph.mark_update(tensors[updates], tensors[operation]);
  return graph;
}

Recipe without_unused(const Recipe& recipe) {
  const int count = count_of(recipe.operations);
  std::vector<bool> used(count);
  for (const Result& result : recipe.results)
    used[result.operation] = used[result.updates < 0 ? result.operation : result.updates] = true;
  for (int i = count - 1; i >= 0; --i) {
    for (const int operand : recipe.operations[i].operands) used[operand] = used[operand] || used[i];
  }
  Recipe kept{{}, recipe.results};
  std::vector<int> renamed(count);
  for (int i = 0; i < count; ++i) {
    if (!used[i]) continue;
    renamed[i] = count_of(kept.operations);
    for (int& operand : kept.operations.emplace_back(recipe.operations[i]).operands) operand = renamed[operand];
  }
  for (Result& result : kept.results) {
    result.operation = renamed[result.operation];
    if (result.updates >= 0) result.updates = renamed[result.updates];
  }
  return kept;
}

std::string to_string(const Recipe& recipe) {
  const auto strides_text = [](const Shape& strides) { return strides.empty() ? "" : format(" strides {}", strides); };
  std::string text;
  for (int i = 0; i < count_of(recipe.operations); ++i) {
    const Operation& operation = recipe.operations[i];
    std::vector<std::string> arguments;
    for (const int operand : operation.operands) arguments.push_back(format("t{}", operand));
    for (const double scalar : operation.scalars) arguments.push_back(text_of(scalar));
    for (const i64 integer : operation.integers) arguments.push_back(text_of(integer));
    if (std::string coding = coding_text(operation.coding); !coding.empty()) arguments.push_back(std::move(coding));
    if (const Filling& filling = operation.filling; operation.name == "input") {
      arguments.push_back(format("{} +- {}{}", filling.mean, filling.spread, filling.has_nan ? ", one NaN" : ""));
    }
    text += format("t{} = {}({}): {}{}{}\n", i, operation.name, join(arguments), operation.dtype, operation.shape,
                   strides_text(operation.strides));
  }
  for (const auto& [operation, strides, updates] : recipe.results) {
    text += updates < 0 ? format("output t{}{}\n", operation, strides_text(strides))
                        : format("update t{} to t{}\n", updates, operation);
  }
  return text;
}

}  // namespace fw::fuzz
