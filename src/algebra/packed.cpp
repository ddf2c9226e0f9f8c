#include "algebra/packed.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "algebra/build.h"

namespace fw {
namespace {

constexpr int most_field_bits = 8;
constexpr int most_table_bits = 4;
/// Deeper expressions are not searched for a table, which bounds the work of asking at every node.
constexpr int deepest_table = 24;

int bits_of(const Expr& word) { return 8 * bytes_of(word->dtype); }

/// Finds the one field that `expr` reads. False if it reads anything else.
bool find_only_field(const Expr& expr, Expr& found, std::vector<Expr>& order) {
  if (expr == found || std::ranges::find(order, expr) != order.end()) return true;
  if (as_bit_field(expr)) return !std::exchange(found, expr);
  if (is_leaf(expr->op) && expr->op != Op::Constant) return false;
  if (!std::ranges::all_of(expr->operands, [&](const Expr& part) { return find_only_field(part, found, order); })) {
    return false;
  }
  order.push_back(expr);
  return true;
}

struct Number {
  double real = 0;
  i64 integer = 0;
};

Number whole(i64 value) { return {static_cast<double>(value), value}; }

Number number_of(double value, Kind kind) {
  return kind == Kind::Real ? Number{value} : whole(truncate_to_integer(value));
}

Number evaluate(const Node& node, const std::unordered_map<const Node*, Number>& known) {
  if (node.op == Op::Constant) return number_of(node.value, node.kind);
  const auto operand = [&](std::size_t i) { return known.at(node.operands[i].get()); };
  const bool on_reals = node.operands[0]->kind == Kind::Real;
  Number result = operand(0);
  if (node.op == Op::Round) return result;
  if (node.op == Op::Select) return operand(result.integer != 0 ? 1 : 2);
  if (node.op == Op::Cast) {
    if (!on_reals && node.kind != Kind::Real) return whole(wrap_to(node.dtype, result.integer));
    return number_of(round_to(node.dtype, result.real), node.kind);
  }
  if (node.operands.size() == 1) return {evaluate_real(node.op, result.real)};
  for (std::size_t i = 1; i < node.operands.size(); ++i) {
    result = on_reals ? number_of(evaluate_real(node.op, result.real, operand(i).real), node.kind)
                      : whole(evaluate_integer(node.op, result.integer, operand(i).integer));
  }
  return result;
}

}  // namespace

Expr expr_of(const BitField& field) {
  const Expr shifted = field.shift == 0 ? field.word : make(Op::ShiftRight, {field.word, position(field.shift)});
  return make(Op::And, {integer((1 << field.bits) - 1), shifted});
}

std::optional<BitField> as_bit_field(const Expr& expr) {
  if (expr->op != Op::And || expr->kind != Kind::Integer || expr->operands[0]->op != Op::Constant) return std::nullopt;
  const double mask = expr->operands[0]->value;
  if (mask < 1 || mask >= (1 << most_field_bits)) return std::nullopt;
  const auto codes = static_cast<unsigned>(mask) + 1;
  BitField field{.word = expr->operands[1], .bits = std::countr_zero(codes)};
  if (field.word->op == Op::ShiftRight) {
    const Expr count = field.word->operands[1];
    if (count->op != Op::Position && count->op != Op::Constant) return std::nullopt;
    field.shift = count->op == Op::Position ? count->indices[0] : Index(truncate_to_integer(count->value));
    field.word = Expr(field.word->operands[0]);
  }
  if (!std::has_single_bit(codes) || field.word->op != Op::Load) return std::nullopt;
  if (!field.word->operands.empty() || !field.shift.lookups().empty()) return std::nullopt;
  const IndexRange range = field.shift.range();
  return range.low >= 0 && range.high <= bits_of(field.word) - field.bits ? std::optional(field) : std::nullopt;
}

std::vector<BitField> bit_fields_of(const std::vector<Expr>& roots) {
  std::vector<BitField> fields;
  for (const Expr& node : nodes_of(roots, Op::And)) {
    if (auto field = as_bit_field(node)) fields.push_back(std::move(*field));
  }
  return fields;
}

std::optional<Packing> packing_of(const BitField& field) {
  const Axes axes = field.shift.axes();
  const i64 per_word = bits_of(field.word) / field.bits;
  if (axes.size() != 1 || axes[0].extent % per_word != 0) return std::nullopt;
  const Axis run{next_axis_id(set_union(axes, field.word->axes)), axes[0].extent / per_word};
  const Axis point{run.id + 1, per_word};
  const Substitution in_runs{{axes[0], (Index(run) * per_word) + point}};
  const Index shift = field.shift.substitute(in_runs);
  if (shift.axes() != Axes{point} || depends_on(substitute(field.word, in_runs), point)) return std::nullopt;
  Packing packing{axes[0], {}};
  for (i64 i = 0; i < per_word; ++i) {
    packing.shifts.push_back(static_cast<int>(shift.substitute({{point, i}}).constant()));
  }
  return packing;
}

bool CodeTable::is_exact_in(DType dtype) const {
  return std::ranges::all_of(values, [&](double value) { return round_to(dtype, value) == value; });
}

std::optional<CodeTable> as_code_table(const Expr& expr) {
  Expr code;
  std::vector<Expr> order;
  if (expr->depth > deepest_table || !find_only_field(expr, code, order) || !code) return std::nullopt;
  const auto field = as_bit_field(code);
  if (!field || field->bits > most_table_bits) return std::nullopt;
  CodeTable table{*field, {}};
  for (i64 value = 0; value < (i64{1} << field->bits); ++value) {
    std::unordered_map<const Node*, Number> known{{code.get(), whole(value)}};
    for (const Expr& node : order) known[node.get()] = evaluate(*node, known);
    table.values.push_back(known.at(expr.get()).real);
  }
  return table;
}

i64 run_length(const Expr& expr, Axis axis) {
  i64 length = axis.extent;
  for (const Expr& node : nodes_of({expr})) {
    for (const Index& index : node->indices) {
      for (const auto& [atom, coefficient] : index.terms()) {
        if (atom.looked_up || (atom.is_axis() ? atom.axis != axis : !contains(atom.inner->axes(), axis))) continue;
        length = !atom.is_axis() && *atom.inner == Index(axis) ? std::gcd(length, atom.divisor) : 1;
      }
    }
  }
  return length;
}

double distinct_points(const Expr& expr) {
  double points = 1;
  for (const Axis axis : expr->axes) points *= static_cast<double>(ceil_div(axis.extent, run_length(expr, axis)));
  return points;
}

}  // namespace fw
