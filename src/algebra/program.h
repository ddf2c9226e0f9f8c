#pragma once

#include <functional>
#include <vector>

#include "algebra/expr.h"

namespace fw {

struct Output {
  TensorType type;
  /// Over `axes_of(type.shape)`, and of the kind of `type.dtype`. It is converted to that type when stored.
  Expr value;
};

/// A tensor program in the index algebra. `Load` ids count the inputs. Programs that are equal in real arithmetic are
/// called forms of one another.
struct Program {
  std::vector<TensorType> inputs;
  std::vector<Output> outputs;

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
