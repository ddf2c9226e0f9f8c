#pragma once

#include <functional>
#include <string>
#include <vector>

#include "algebra/expr.h"

namespace fw {

/// Where a value goes that is written into a tensor which is already there.
struct InPlace {
  /// A `Load` of the element that is replaced. It is not read.
  Expr target;
  /// Null, or where to write. Points where it holds have different targets, unless any one of them will do.
  Expr condition;

  explicit operator bool() const { return target != nullptr; }
  /// Whether it may leave elements as they were.
  [[nodiscard]] bool is_partial() const { return condition != nullptr; }
  /// What must be computed: the condition, and the target's lookups.
  [[nodiscard]] std::vector<Expr> roots() const;
  /// Replaces each of those.
  void change_roots(const std::function<Expr(const Expr&)>& change);
};

struct Output {
  /// For one that is in place, only the points at which it is computed, and their order.
  TensorType type;
  /// Over `axes_of(type.shape)`, and of the kind of `type.dtype`. It is converted to that type when stored.
  Expr value;
  /// Set if it goes into an input.
  InPlace in_place;

  [[nodiscard]] std::vector<Expr> roots() const;
  void change_roots(const std::function<Expr(const Expr&)>& change);
};

/// An input that is another one as an output in place leaves it. The two share their memory.
struct Version {
  int input = 0;
  int output = 0;
};

/// An input of one int64. It is 0 until an output in place stores there an index that is out of range.
struct IndexCheck {
  int input = 0;
  /// For the error: the operator, its number in the graph, and the axis that it indexes.
  std::string op;
  int node = 0;
  int axis = 0;
  i64 extent = 1;
};

/// A tensor program in the index algebra. `Load` ids count the inputs. Programs that are equal in real arithmetic are
/// called forms of one another.
struct Program {
  std::vector<TensorType> inputs;
  std::vector<Output> outputs;
  // The inputs that the caller does not pass.
  std::vector<Version> versions;
  std::vector<IndexCheck> checks;

  [[nodiscard]] bool is_given(int input) const;
  [[nodiscard]] bool is_check(int input) const;
  /// The input whose memory this one is in: itself, unless it is a version.
  [[nodiscard]] int home_of(int input) const;
  /// The tensor that an output is written to.
  [[nodiscard]] const TensorType& stored_type(int output) const;

  /// The roots of all outputs.
  [[nodiscard]] std::vector<Expr> values() const;
  [[nodiscard]] std::vector<Def> definitions() const { return definitions_of(values()); }
  /// Covers wiring, constants, types and strides. For memoising a search; caches on disk key on the printed text.
  [[nodiscard]] u64 fingerprint() const;
};

/// Axis `d` of a shape has id `d`.
Axes axes_of(const Shape& shape);

/// Rebuilds a program, producers first. `change` gets each definition as it was, and its body with the producers
/// already replaced. It returns the definition's new value over its parameters; `keep` gives the unchanged one.
Program rewrite_definitions(const Program& program, const std::function<Expr(const Def&, const Expr& body)>& change);
Expr keep(const Def& def, const Expr& body);

/// Applies `rewrite` to every definition's body and to every output.
Program rewrite_nodes(const Program& program, const std::function<Expr(const Expr&)>& change);

/// Puts `value`, an expression over the parameters of `def`, wherever `def` is applied.
Program replace(const Program& program, const Def& def, const Expr& value);

}  // namespace fw
