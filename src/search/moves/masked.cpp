// Moves on scores that may be masked.

#include <algorithm>
#include <cmath>

#include "algebra/build.h"
#include "algebra/frames.h"
#include "algebra/masks.h"
#include "search/moves/moves.h"
#include "verify/range.h"

namespace fw {
namespace {

/// A value as a positive number times another value.
struct Scaled {
  Expr number;
  Expr rest;
};

Scaled scaled(const Expr& value) {
  if (const int kept = unmasked_operand(value, -HUGE_VAL)) {
    const Scaled inner = scaled(value->operands[kept]);
    std::vector<Expr> operands = value->operands;
    operands[kept] = inner.rest;
    return {inner.number, make(Op::Select, operands)};
  }
  std::vector<Expr> numbers = factors_of(value);
  std::erase_if(numbers, [](const Expr& factor) { return !is_positive_number(factor); });
  if (numbers.empty() || value->axes.empty()) return {constant(1), value};
  const Scaled inner = scaled(without_positive_numbers(value));
  numbers.push_back(inner.number);
  return {mul(numbers), inner.rest};
}

}  // namespace

Rewrites hoist_scale(const Expr& node, const Chip& /*chip*/) {
  // The test for a row that is all masked moves too, so that one maximum serves both.
  const bool tests_row = node->op == Op::Equal && is_constant(node->operands[0], -HUGE_VAL);
  if (node->op != Op::Sub && !tests_row) return {};
  const Expr& peak = node->operands[1];
  if (peak->op != Op::Apply || peak->def->monoid != Monoid::Max || peak->kind != Kind::Real) return {};
  const OpenDefinition maximum = open(peak, next_axis_id(node->axes));
  const auto [number, rest] = scaled(maximum.body);
  if (is_constant(number, 1)) return {};
  const Expr smaller = reduce(Monoid::Max, maximum.bound, rest);
  const Equation premise{maximum.body, mul({number, rest})};
  if (tests_row) return {{make(Op::Equal, {node->operands[0], smaller}), premise}};
  if (!is_term_of(node->operands[0], peak, Monoid::Max)) return {};
  const Scaled value = scaled(node->operands[0]);
  if (value.number != number) return {};
  return {{mul({number, sub(value.rest, smaller)}), premise}};
}

Rewrites mask_operand(const Expr& applied, const Chip& /*chip*/) {
  if (applied->def->monoid != Monoid::Sum) return {};
  const OpenDefinition sum = open(applied, next_axis_id(applied->axes));
  std::vector<Expr> masked_terms;
  const Expr term = with_masks_on_factors(sum.body, sum.bound, [&](const Condition& mask, const Expr& factor) {
    // A mask with further axes would make another operand for each row.
    if (!compares_positions(mask) || !std::ranges::includes(factor->axes, mask.test->axes)) return false;
    masked_terms.push_back(with_parts(sum.body, {{mask.test, constant(mask.wanted ? 0 : 1, Kind::Boolean)}}));
    return true;
  });
  if (masked_terms.empty()) return {};
  return {{reduce(Monoid::Sum, sum.bound, term), {add(masked_terms), constant(0)}}};
}

}  // namespace fw
