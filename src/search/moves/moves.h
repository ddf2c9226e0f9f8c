#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "algebra/expr.h"
#include "chip/chip.h"

namespace fw {

struct Equation {
  Expr left;
  Expr right;
};

/// An expression that may take the place of another.
struct Rewrite {
  Expr value;
  /// If set, this is what the verifier proves, and the rewrite follows from it by an axiom that the field lacks:
  /// `log(exp(a) * b) = a + log(b)`, `max(c * a) = c * max(a)` for `c > 0`, that a mask applied twice is one, or
  /// `select(c, a * b, 0) = select(c, a, 0) * select(c, b, 0)`.
  Equation premise;
};

using Rewrites = std::vector<Rewrite>;

/// What a move is offered.
enum class Scope : std::uint8_t {
  /// Each reduction once, applied to its own parameters.
  Reductions,
  /// Every node of every definition and output.
  Nodes,
};

/// An identity of real arithmetic. A move only proposes: the measure, the stability gate and the verifier decide.
struct Move {
  std::string_view name;
  Scope scope = Scope::Reductions;
  Rewrites (*propose)(const Expr& expr, const Chip& chip) = nullptr;
  /// The numerical contract needs it, so it is applied wherever it can be, whatever it costs.
  bool demanded = false;
  /// It never costs anything, so it is applied wherever it can be, and again after every other move.
  bool is_free = false;
  /// It changes a maximum and the sums beside it alike, so it is taken everywhere or nowhere. Its gain is in how the
  /// form can be cut into kernels, which the measure does not see.
  bool is_joint = false;

  [[nodiscard]] bool ignores_measure() const { return demanded || is_free || is_joint; }
};

std::span<const Move> all_moves();

/// exp(s) / sum(exp(s)) = exp(s - m) / sum(exp(s - m)) and log(sum(exp(s))) = m + log(sum(exp(s - m))), for m = max(s).
Rewrites subtract_maximum(const Expr& node, const Chip& chip);
/// sum(p * v) = sum(p * select(c, v, 0)), where p is 0 unless c, and c compares positions that v has.
Rewrites mask_operand(const Expr& applied, const Chip& chip);
/// c * s - max(c * s) = c * (s - max(s)), for a constant c > 0, through masks too.
Rewrites hoist_scale(const Expr& node, const Chip& chip);
/// sum(c * a) = c * sum(a), for c free of the reduced axes.
Rewrites hoist_invariant(const Expr& applied, const Chip& chip);
/// sum_k(c(k / n) * a(k)) = sum_i(c(i) * sum_j(a(n * i + j))). Likewise for c free of only some reduced axes.
Rewrites hoist_per_group(const Expr& applied, const Chip& chip);
/// sum((a - d) * w) = sum((a - p) * w) - (d - p) * sum(w), for a mean d and a pivot p. Likewise for (a - d)^2.
/// No pivot is needed if a is a small integer, if a and -d have one sign, or if the sum picks one element.
Rewrites hoist_offset(const Expr& applied, const Chip& chip);
/// sum((a + b) * w) = sum(a * w) + sum(b * w).
Rewrites distribute(const Expr& applied, const Chip& chip);
/// sum(a * w) + sum(b * w) = sum((a + b) * w).
Rewrites factor(const Expr& node, const Chip& chip);
/// sum_j(sum_k(a * b) * c) = sum_k(a * sum_j(b * c)), for a free of j.
Rewrites reorder_chain(const Expr& applied, const Chip& chip);
/// A reduction is the reduction of those of its chunks.
Rewrites split_reduction(const Expr& applied, const Chip& chip);
/// The same for the reductions along a contraction's result. A sum that depends on a maximum is taken in the frame of
/// each chunk, and then rescaled.
Rewrites split_dependent(const Expr& applied, const Chip& chip);

}  // namespace fw
