#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "fusewright/graph.h"
#include "graph/value.h"

// The table of operators. Building, the JSON format and the Python methods all read it.

namespace fw {

using fusewright::Argument;

/// What a parameter takes.
enum class Takes : std::uint8_t {
  Tensor,
  Tensors,
  /// A tensor or a scalar.
  Operand,
  Scalar,
  Integer,
  /// A list. One integer stands for a list of one.
  Integers,
  /// The same, but each may be a dim.
  Extents,
  Type,
  Text,
};

struct Parameter {
  std::string_view name;
  Takes takes = Takes::Tensor;
  /// Unset if the argument is required. A default of `none` lets it be absent.
  std::optional<Argument> fallback;
};

constexpr std::monostate none;

/// The checked arguments of one operator, by position.
class Arguments {
 public:
  explicit Arguments(const std::vector<Argument>& arguments) : arguments_(&arguments) {}

  [[nodiscard]] bool has(int i) const { return !std::holds_alternative<std::monostate>(arguments_->at(i)); }
  /// A tensor or a scalar.
  [[nodiscard]] TensorValue value(int i) const;
  [[nodiscard]] std::vector<TensorValue> values(int i) const;
  [[nodiscard]] i64 integer(int i) const { return std::get<i64>(arguments_->at(i)); }
  [[nodiscard]] const Shape& integers(int i) const { return std::get<Shape>(arguments_->at(i)); }
  [[nodiscard]] DType type(int i) const { return std::get<DType>(arguments_->at(i)); }
  [[nodiscard]] const std::string& text(int i) const { return std::get<std::string>(arguments_->at(i)); }

 private:
  const std::vector<Argument>* arguments_;
};

/// What an operator does with indices from memory, beyond the value that it gives.
struct Indexing {
  std::vector<IndexUse> uses;
  /// Set if the value is its first argument after these writes. No two of them have the same subscripts.
  std::optional<Scatter> writes;
};

struct Operator {
  std::string_view name;
  std::vector<Parameter> parameters;
  std::string_view summary;
  /// The shape rule and the meaning. The graph puts the operator's name and its arguments before any error.
  std::function<TensorValue(const Arguments&)> compose;
  /// Null unless it takes indices.
  std::function<Indexing(const Arguments&)> indexing;
};

const std::vector<Operator>& operators();
const Operator& operator_named(std::string_view name);

/// Checks what each argument is, fills in defaults, and turns a lone integer into a list where one is taken.
std::vector<Argument> checked_arguments(const Operator& op, std::vector<Argument> arguments);
/// For errors: "a tensor or a number".
std::string_view describe(Takes takes);

// The parts of the table.
std::vector<Operator> elementwise_operators();
std::vector<Operator> reduction_operators();
std::vector<Operator> layout_operators();
std::vector<Operator> indexing_operators();
std::vector<Operator> quantized_operators();

}  // namespace fw
