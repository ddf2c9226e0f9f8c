#pragma once

#include <functional>
#include <vector>

#include "algebra/expr.h"

// Builders of expressions in normal form. Sums and products are flat and sorted, with a constant factor first.
// Constants fold only where the result is exact, so `1 / 3` stays a reciprocal and `x * 0` stays a product.
// Operands must be of one kind, and of one that the operation takes; anything else is a bug in the caller.

namespace fw {

Expr constant(double value, Kind kind = Kind::Real);
inline Expr integer(double value) { return constant(value, Kind::Integer); }
Expr position(const Index& index);
Expr load(int id, DType dtype, std::vector<Index> subscripts);
Expr state(int id, Kind kind, const Axes& axes);
Expr earlier(int id, Kind kind, const Axes& axes);
Expr apply_def(const Def& def, std::vector<Index> arguments);

/// An integer as a subscript. It is clamped to [0, extent), so no value of it leads out of bounds.
Index look_up(const Expr& value, i64 extent);
/// Whether the form of an integer keeps it in that range.
bool is_clamped(const Expr& value, i64 extent);

/// Any operation that is not a leaf, `Cast` or `Round`.
Expr make(Op op, std::vector<Expr> operands);
/// These two need at least one operand.
inline Expr add(std::vector<Expr> terms) { return make(Op::Add, std::move(terms)); }
inline Expr mul(std::vector<Expr> factors) { return make(Op::Mul, std::move(factors)); }
/// The same for real factors, of which there may be none.
inline Expr times(std::vector<Expr> factors) { return factors.empty() ? constant(1) : mul(std::move(factors)); }
inline Expr sub(const Expr& a, const Expr& b) { return make(Op::Sub, {a, b}); }
inline Expr recip(const Expr& a) { return make(Op::Recip, {a}); }
inline Expr negate(const Expr& a) { return mul({constant(-1, a->kind), a}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) { return make(Op::Select, {condition, a, b}); }
/// Whether `index < limit`. Folds to a constant where the index's range decides.
inline Expr index_below(const Index& index, i64 limit) {
  return make(Op::Less, {position(index), integer(real(limit))});
}

/// A real conversion. Among float16, bfloat16 and float32 there is none: such casts may move, so they are dropped.
Expr cast(const Expr& value, DType dtype);
/// Permits rounding to a 16-bit type. A load that is already exact in it stays as it is.
Expr round_operand(const Expr& value, DType dtype);
/// The value without that permission.
inline Expr skip_round(const Expr& value) { return value->op == Op::Round ? value->operands[0] : value; }

/// The reduction of `body` over the axes `over`: an `Apply` of a definition whose parameters are the body's other axes.
/// Axes that the body does not use become a factor, and constant factors leave a sum.
Expr reduce(Monoid monoid, const Axes& over, const Expr& body);
/// `value` as an `Apply` of a definition that reduces nothing, which lets a plan keep it in memory.
Expr outline(const Expr& value);

/// The operands of a product, or the expression alone.
std::vector<Expr> factors_of(const Expr& expr);
/// The operands of a sum, or the expression alone.
std::vector<Expr> terms_of(const Expr& expr);

/// A node like `expr`, with other operands.
Expr with_operands(const Expr& expr, std::vector<Expr> operands);
/// A leaf like `expr`, with other indices.
Expr with_indices(const Expr& expr, std::vector<Index> indices);

/// The same with axes replaced in its indices, but not in its operands.
Expr with_own_axes(const Expr& expr, const Substitution& substitution);

/// Rebuilds bottom-up. `change` sees each distinct node once, its operands already rebuilt, and returns what takes its
/// place. Does not enter definitions.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change);
/// Replaces axes all at once.
Expr substitute(const Expr& expr, const Substitution& substitution);
/// The substitution of a definition's parameters by the arguments of an `Apply`.
Substitution arguments_of(const Expr& applied);

struct OpenDefinition {
  Axes bound;
  Expr body;
};

/// The body of an `Apply` with its arguments put in. Its bound axes get the ids from `first_id` on, which must be above
/// those of every axis in use around it.
OpenDefinition open(const Expr& applied, int first_id);
/// One more than the largest id.
int next_axis_id(const Axes& axes);

}  // namespace fw
