#include "verify/safeguards.h"

#include <algorithm>
#include <unordered_map>

#include "algebra/build.h"
#include "algebra/frames.h"
#include "algebra/packed.h"
#include "support/hash.h"
#include "verify/range.h"

namespace fw {
namespace {

constexpr i64 scale_sample = 64;
constexpr double scaled_peak = 16;
constexpr i64 pivot_groups = 3;
constexpr i64 largest_pivot_group = 32;
constexpr i64 smallest_pivot_group = 8;

/// `value` at a row-major position among `axes`.
Expr element_at(const Expr& value, const Axes& axes, const Index& flat) {
  std::vector<i64> extents;
  for (const Axis axis : axes) extents.push_back(axis.extent);
  const std::vector<Index> subscripts = unflatten(flat, extents);
  Substitution substitution;
  for (std::size_t d = 0; d < axes.size(); ++d) substitution.emplace_back(axes[d], subscripts[d]);
  return substitute(value, substitution);
}

bool is_among(const Expr& operand, const std::vector<Expr>& rounded) {
  const u64 skeleton = skeleton_of(operand);
  return std::ranges::any_of(rounded, [&](const Expr& other) { return skeleton_of(other) == skeleton; });
}

/// Whether every value is a multiple of the smallest float16, or is made of values that were rounded anyway.
bool is_on_grid(const Expr& operand, const std::vector<Expr>& rounded, int levels = 4) {
  if (is_among(operand, rounded)) return true;
  if (const auto table = as_code_table(operand)) return table->is_exact_in(DType::Float16);
  const auto on_grid = [&](const Expr& part) { return levels > 0 && is_on_grid(part, rounded, levels - 1); };
  switch (operand->op) {
    case Op::Constant: return round_to(DType::Float16, operand->value) == operand->value;
    case Op::Load: return operand->dtype == DType::Float16 || operand->dtype == DType::Float8E4M3;
    case Op::Cast: return true;
    case Op::Add:
    case Op::Sub:
    case Op::Max:
    case Op::Min: return std::ranges::all_of(operand->operands, on_grid);
    case Op::Select: return on_grid(operand->operands[1]) && on_grid(operand->operands[2]);
    default: return false;
  }
}

/// Whether the operand is `exp(c * (x - max(x)))`, with the maximum over the very elements that are summed.
bool peaks_at_one(const Expr& operand, const Axes& over) {
  if (operand->op != Op::Exp) return false;
  const Expr difference = without_positive_numbers(operand->operands[0]);
  if (difference->op != Op::Sub) return false;
  const Expr& value = difference->operands[0];
  const Expr& frame = difference->operands[1];
  const bool has_floor = frame->op == Op::Max && frame == with_finite_floor(frame->operands[1]);
  const Expr& peak = has_floor ? frame->operands[1] : frame;
  return !depends_on(peak, over) && is_term_of(value, peak, Monoid::Max) &&
         volume(peak->def->bound) == volume(set_intersection(value->axes, over));
}

}  // namespace

u64 skeleton_of(const Expr& expr) {
  std::unordered_map<const Node*, u64> hashes;
  for (const Expr& node : nodes_of({expr})) {
    // Sorted operands change places when their subscripts change, so their hashes are added.
    const bool sorted = node->op == Op::Add || node->op == Op::Mul || node->op == Op::Max || node->op == Op::Min ||
                        node->op == Op::Equal || node->op == Op::And || node->op == Op::Or || node->op == Op::Xor;
    u64 operands = 0;
    for (const Expr& operand : node->operands) {
      operands = sorted ? operands + hashes[operand.get()] : hash_of(operands, hashes[operand.get()]);
    }
    hashes[node.get()] = hash_of(operands, node->op, node->dtype, std::bit_cast<u64>(node->value), node->id,
                                 node->def ? node->def->hash : 0);
  }
  return hashes[expr.get()];
}

Expr unrounded(const Expr& expr) { return expr->op == Op::Round ? unrounded(expr->operands[0]) : expr; }

bool needs_scale(const Expr& operand, const Axes& over, const std::vector<Expr>& rounded) {
  return !is_on_grid(operand, rounded) && !peaks_at_one(operand, over);
}

Expr scale_for(const Expr& operand, const Axes& over) {
  const Axes own = set_intersection(operand->axes, over);
  const Axis sample{next_axis_id(operand->axes), std::min(scale_sample, volume(own))};
  const Expr element = element_at(operand, own, sample);
  const Expr peak = reduce(Monoid::Max, {sample}, make(Op::Max, {element, negate(element)}));
  return make(Op::Binade, {mul({constant(scaled_peak), recip(peak)})});
}

std::optional<Expr> pivot_for(const Expr& value, const Axes& over) {
  const Axes own = set_intersection(value->axes, over);
  const i64 size = std::min(largest_pivot_group, volume(own) / pivot_groups);
  if (size < smallest_pivot_group) return std::nullopt;
  // An odd step does not fall in with data whose period is a power of two.
  const i64 step = ((volume(own) / (pivot_groups * size)) - 1) | 1;
  const Axis group{next_axis_id(value->axes), pivot_groups};
  const Axis member{group.id + 1, size};
  const Expr first = element_at(value, own, 0);
  const Expr element = element_at(value, own, (Index(group) * size + member) * step + step / 2);
  const Expr sums = reduce(Monoid::Sum, {member}, sub(element, first));
  const auto sum = [&](i64 which) { return substitute(sums, {{group, Index(which)}}); };
  const Expr median =
      make(Op::Max, {make(Op::Min, {sum(0), sum(1)}), make(Op::Min, {make(Op::Max, {sum(0), sum(1)}), sum(2)})});
  return add({first, mul({median, recip(constant(static_cast<double>(size)))})});
}

bool is_offset_code(const Expr& expr, const Axes& over) {
  if (expr->op != Op::Sub || expr->kind != Kind::Real || depends_on(expr->operands[1], over)) return false;
  const Expr& code = expr->operands[0];
  return code->op == Op::Cast && code->operands[0]->kind == Kind::Integer && depends_on(code, over) &&
         range_of(code).magnitude() <= largest_value(DType::UInt8) && !is_centred(expr, over);
}

bool has_one_sign(const Expr& expr, const Axes& over) {
  if (expr->op != Op::Sub || expr->kind != Kind::Real || range_of(expr->operands[0]).high > 0) return false;
  const Expr& offset = expr->operands[1];
  if (offset->op != Op::Log || depends_on(offset, over)) return false;
  const Expr& total = offset->operands[0];
  return total->op == Op::Apply && total->def->monoid == Monoid::Sum &&
         peaks_at_one(total->def->body, total->def->bound);
}

bool is_centred(const Expr& expr, const Axes& over) {
  if (expr->op != Op::Sub || expr->kind != Kind::Real) return false;
  const Expr& value = expr->operands[0];
  const Expr& offset = expr->operands[1];
  if (!depends_on(value, over) || depends_on(offset, over)) return false;
  const std::vector<Expr> sum = factors_of(reduce(Monoid::Sum, set_intersection(value->axes, over), value));
  return std::ranges::any_of(factors_of(offset), [&](const Expr& factor) {
    return factor->op == Op::Apply && std::ranges::find(sum, factor) != sum.end();
  });
}

}  // namespace fw
