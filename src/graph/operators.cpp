#include "graph/operators.h"

#include <algorithm>

#include "graph/state.h"
#include "support/error.h"

namespace fw {
namespace {

template <class... Alternatives>
bool holds(const Argument& argument) {
  return (std::holds_alternative<Alternatives>(argument) || ...);
}

bool accepts(Takes takes, const Argument& argument) {
  switch (takes) {
    case Takes::Tensor: return holds<Tensor>(argument);
    case Takes::Tensors: return holds<std::vector<Tensor>>(argument);
    case Takes::Operand: return holds<Tensor, bool, i64, double>(argument);
    case Takes::Scalar: return holds<bool, i64, double>(argument);
    case Takes::Integer: return holds<i64>(argument);
    case Takes::Extents:
    case Takes::Integers: return holds<Shape>(argument);
    case Takes::Type: return holds<DType>(argument);
    case Takes::Text: return holds<std::string>(argument);
  }
  return false;
}

}  // namespace

TensorValue Arguments::value(int i) const {
  const Argument& argument = arguments_->at(i);
  if (const auto* tensor = std::get_if<Tensor>(&argument)) return GraphAccess::node(*tensor).value;
  if (const auto* flag = std::get_if<bool>(&argument)) return boolean_scalar(*flag);
  if (const auto* integer = std::get_if<i64>(&argument)) return integer_scalar(*integer);
  return real_scalar(std::get<double>(argument));
}

std::vector<TensorValue> Arguments::values(int i) const {
  std::vector<TensorValue> values;
  for (const Tensor& tensor : std::get<std::vector<Tensor>>(arguments_->at(i))) {
    values.push_back(GraphAccess::node(tensor).value);
  }
  return values;
}

const std::vector<Operator>& operators() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> all;
    for (const auto part :
         {elementwise_operators, reduction_operators, layout_operators, indexing_operators, quantized_operators}) {
      for (Operator& op : part()) all.push_back(std::move(op));
    }
    return all;
  }();
  return table;
}

const Operator& operator_named(std::string_view name) {
  const auto found = std::ranges::find(operators(), name, &Operator::name);
  if (found != operators().end()) return *found;
  std::vector<std::string_view> names;
  for (const Operator& op : operators()) names.push_back(op.name);
  throw ValueError(format("there is no operator '{}'; the operators are {}", name, join(names)));
}

std::vector<Argument> checked_arguments(const Operator& op, std::vector<Argument> arguments) {
  require<TypeError>(arguments.size() <= op.parameters.size(), "takes at most {} arguments, but got {}",
                     op.parameters.size(), arguments.size());
  arguments.resize(op.parameters.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    Argument& argument = arguments[i];
    if (holds<std::monostate>(argument)) {
      if (!parameter.fallback)
        throw TypeError(format("'{}' is missing; pass {}", parameter.name, describe(parameter.takes)));
      argument = *parameter.fallback;
      if (holds<std::monostate>(argument)) continue;
    }
    if ((parameter.takes == Takes::Integers || parameter.takes == Takes::Extents) && holds<i64>(argument))
      argument = Shape{std::get<i64>(argument)};
    require<TypeError>(accepts(parameter.takes, argument), "'{}' must be {}", parameter.name,
                       describe(parameter.takes));
  }
  return arguments;
}

std::string_view describe(Takes takes) {
  switch (takes) {
    case Takes::Tensor: return "a tensor of this graph";
    case Takes::Tensors: return "a list of tensors of this graph";
    case Takes::Operand: return "a tensor of this graph or a number";
    case Takes::Scalar: return "a number";
    case Takes::Integer: return "an integer";
    case Takes::Extents:
    case Takes::Integers: return "an integer or a list of integers";
    case Takes::Type: return "an element type, such as float16";
    case Takes::Text: return "a string";
  }
  return "";
}

}  // namespace fw
