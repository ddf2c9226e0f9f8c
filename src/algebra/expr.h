#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "algebra/index.h"
#include "algebra/op.h"

// The index algebra: pure scalar expressions over axes. There is no node for a matrix product or a norm, and none for
// a change of layout, which only rewrites subscripts.
//
// Expressions and definitions are immutable and interned, so `==` compares structure in constant time. They are made
// only by the builders in algebra/build.h, which keep the normal form.

namespace fw {

struct Node;
struct Definition;

using Expr = std::shared_ptr<const Node>;
using Def = std::shared_ptr<const Definition>;

struct Node {
  Op op = Op::Constant;
  Kind kind = Kind::Real;
  /// `Load`: the type in memory. `Cast` and `Round`: the type converted to.
  DType dtype = DType::Float32;
  /// `Constant`: its exact value.
  double value = 0;
  /// `Load`: which input or buffer. `State` and `Earlier`: which reduction.
  int id = 0;
  /// `Apply`: what is applied.
  Def def;
  /// `Position`: one. `Load`: the subscripts. `Apply`: one for each parameter. `State`: the reduction's free axes.
  /// A subscript may be out of range only where a `Select` discards the value.
  std::vector<Index> indices;
  /// Those of a leaf are derived: the expressions of the lookups in its indices. So every walk reaches them.
  std::vector<Expr> operands;

  /// The axes that the value depends on.
  Axes axes;
  /// The longest path through operands.
  int depth = 0;
  u64 hash = 0;
  /// A hash that ignores the axes' ids. Operands are sorted by it, so renaming axes keeps their order.
  u64 shape_hash = 0;
};

/// A tensor defined element by element: `monoid` over the `bound` axes of `body`, as a function of the `parameters`.
/// It is closed, and its axes are numbered from 0 in order of first use, parameters first. Definitions that differ
/// only in the names of their axes are therefore one object.
struct Definition {
  Monoid monoid = Monoid::None;
  Axes parameters;
  Axes bound;
  Expr body;
  u64 hash = 0;
};

/// Returns the one shared copy of a node, filling in its derived fields. Does not simplify.
Expr intern(Node node);
Def intern(Definition definition);

inline bool depends_on(const Expr& expr, Axis axis) { return contains(expr->axes, axis); }
inline bool depends_on(const Expr& expr, const Axes& axes) { return !set_intersection(expr->axes, axes).empty(); }
inline bool is_constant(const Expr& expr, double value) { return expr->op == Op::Constant && expr->value == value; }

/// Each distinct node under the roots once, operands before their users. Does not enter definitions.
std::vector<Expr> nodes_of(const std::vector<Expr>& roots);
/// Those of `nodes_of` that have this operation.
std::vector<Expr> nodes_of(const std::vector<Expr>& roots, Op op);
/// The nodes under the roots, operands first, without those that only lie under a node for which `stops` holds.
std::vector<Expr> nodes_above(const std::vector<Expr>& roots, const std::function<bool(const Expr&)>& stops);
/// Each definition that the roots use, directly or not, producers before consumers.
std::vector<Def> definitions_of(const std::vector<Expr>& roots);
/// The roots, and the body of each of those definitions.
inline std::vector<Expr> with_bodies(std::vector<Expr> roots) {
  for (const Def& def : definitions_of(roots)) roots.push_back(def->body);
  return roots;
}

}  // namespace fw
