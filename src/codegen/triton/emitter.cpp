#include "codegen/triton/emitter.h"

#include <algorithm>

#include "algebra/build.h"
#include "codegen/code.h"
#include "codegen/gpu/scalar.h"
#include "codegen/triton/scalar.h"
#include "support/split.h"

namespace fw::triton {
namespace {

/// A longer expression gets a line of its own.
constexpr std::size_t max_inline_length = 48;
/// Leaves room for the points past an edge.
constexpr i64 max_small_index = (i64{1} << 31) - (i64{1} << 20);

bool is_small(const Index& index) {
  const IndexRange range = index.range();
  return std::max(-range.low, range.high) < max_small_index &&
         std::ranges::all_of(
             index.terms(),
             [](const Term& term) {
               return std::abs(term.coefficient) < max_small_index && (!term.atom.inner || is_small(*term.atom.inner));
             });
}

bool has_large_indices(const Nest& nest) {
  std::vector<Index> indices(nest.axes.begin(), nest.axes.end());
  for (const Buffer& buffer : nest.buffers) indices.emplace_back(buffer.span);
  std::vector<Expr> roots = nest.all_roots();
  for (const Reduction& reduction : nest.reductions) {
    for (const Bound& bound : reduction.support) indices.push_back(bound.index);
  }
  for (const Expr& node : nodes_of(roots)) indices.insert(indices.end(), node->indices.begin(), node->indices.end());
  return !std::ranges::all_of(indices, is_small);
}

/// Two of these can be compared without being widened.
bool is_index(const Expr& expr) {
  return expr->op == Op::Position ||
         (expr->op == Op::Constant && expr->kind == Kind::Integer && std::abs(expr->value) < max_small_index);
}

Value widened(const Value& value) { return {format("tl.cast({}, tl.int64)", value.text), value.level}; }

}  // namespace

Value all_of(const std::vector<Value>& conditions) {
  if (conditions.size() == 1) return conditions[0];
  Value all{.is_open = true};
  for (const Value& condition : conditions) {
    all.text += (all.text.empty() ? "" : " & ") + condition.closed();
    all.level = std::max(all.level, condition.level);
  }
  return all;
}

Emitter::Emitter(const TileProgram& program)
    : program(program),
      states(program.nest.reductions.size()),
      is_large_(has_large_indices(program.nest)),
      is_rough_(gpu::allows_rough_math(program.nest)),
      origins_(program.nest.axes.size()) {
  for (const Expr& node : nodes_of(program.nest.roots())) {
    for (const Expr& operand : node->operands) ++users_[operand.get()];
  }
  for (const Expr& root : program.nest.roots()) ++users_[root.get()];
}

void Emitter::set_origin(Axis axis, const Value& tile) {
  Value origin = is_large_ ? widened(tile) : tile;
  if (program.tile(axis) > 1) origin.text += format(" * {}", program.tile(axis));
  origins_[axis.id] = writer.named(origin, format(program.tile(axis) > 1 ? "first{}" : "i{}", axis.id));
}

Value Emitter::coordinate(Axis axis, const Frame& frame) {
  const std::optional<Value>& origin = origins_[axis.id];
  if (frame.find(axis) < 0 && std::ranges::count(frame.walked, axis) == 0) return origin.value_or(Value{"0"});
  Value value = positions_of(program, frame, axis);
  if (origin) {
    value = {format("{} + {}", origin->text, value.text), std::max(origin->level, value.level)};
  } else if (is_large_) {
    value = widened(value);
  }
  return laid_along(frame, axis, writer.named(value, to_string(axis)));
}

Value Emitter::index(const Index& index, const Frame& frame) {
  Value value{.is_open = !index.is_constant()};
  const std::string source = index_source(
      index,
      [&](Axis axis) {
        const Value at = coordinate(axis, frame);
        value.level = std::max(value.level, at.level);
        return at.text;
      },
      [&](const Expr& lookup) {
        const Value at = writer.named(evaluate(lookup, frame), "at");
        value.level = std::max(value.level, at.level);
        return at.text;
      });
  value.text = join(split(source, "/"), "//");
  value.is_open = value.is_open && (!index.is_affine() || index != Index(index.axes()[0]));
  return value;
}

bool Emitter::has_edge(Axis axis) const {
  return width_of(program, axis) > 1 && (program.is_ragged(axis) || !is_pow2(program.tile(axis)));
}

void Emitter::add_edges(std::vector<Value>& conditions, const Axes& axes, const Frame& frame) {
  for (const Axis axis : axes) {
    if (!has_edge(axis)) continue;
    const Value at = coordinate(axis, frame);
    if (program.is_ragged(axis) || !origins_[axis.id]) {
      conditions.push_back({format("{} < {}", at.text, axis.extent), at.level, true});
    }
    const bool is_held = frame.find(axis) >= 0 || std::ranges::count(frame.walked, axis) > 0;
    if (is_held && origins_[axis.id] && !is_pow2(program.tile(axis))) {
      const Value position = positions_of(program, frame, axis);
      const Value within{format("{} < {}", position.text, program.tile(axis)), position.level};
      conditions.push_back(laid_along(frame, axis, writer.named(within, format("within{}", axis.id))));
    }
  }
}

Value Emitter::load(const Expr& load, const Frame& frame, std::vector<Value> conditions) {
  Value offset = index(load->indices[0], frame);
  add_edges(conditions, load->axes, frame);
  const IndexRange range = load->indices[0].range();
  const i64 span = program.nest.buffers[load->id].span;
  if (range.low < 0 || range.high >= span) offset = writer.named(offset, "offset");
  if (range.low < 0) conditions.push_back({format("{} >= 0", offset.text), offset.level, true});
  if (range.high >= span) conditions.push_back({format("{} < {}", offset.text, span), offset.level, true});
  const Value mask = all_of(conditions);
  const std::string masking = conditions.empty() ? "" : format(", {}, 0", mask.text);
  return writer.named(
      {format("tl.load(b{} + {}{})", load->id, offset.closed(), masking), std::max(offset.level, mask.level)}, "x");
}

Value Emitter::operation(const Expr& expr, const Frame& frame, Memo& memo) {
  const std::vector<Expr> operands = gpu::inputs_of(expr);
  const bool compares_indices = is_comparison(expr->op) && std::ranges::all_of(operands, is_index);
  std::vector<Value> inputs;
  for (const Expr& operand : operands) {
    const bool stays_narrow = compares_indices && operand->op == Op::Position;
    inputs.push_back(stays_narrow ? index(operand->indices[0], frame) : evaluate(operand, frame, memo));
  }
  const int level = std::ranges::max(inputs, {}, &Value::level).level;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool leaves_loop = inputs[i].level < level && !operands[i]->operands.empty();
    if (leaves_loop || inputs[i].text.size() > max_inline_length) inputs[i] = writer.named(inputs[i], "v");
  }
  const Value value = operation_source(expr, std::move(inputs), is_rough_);
  return users_[expr.get()] > 1 ? writer.named(value, "v") : value;
}

Value Emitter::evaluate(const Expr& expr, const Frame& frame, Memo& memo) {
  if (const auto known = memo.find(expr.get()); known != memo.end()) return known->second;
  Value value;
  if (expr->op == Op::Constant) {
    value = typed(expr->value, expr->kind);
  } else if (expr->op == Op::Position) {
    value = widened(index(expr->indices[0], frame));
  } else if (expr->op == Op::Load) {
    value = decoded(expr->dtype, load(expr, frame));
    if (users_[expr.get()] > 1) value = writer.named(value, "v");
  } else if (expr->op == Op::State || expr->op == Op::Earlier) {
    const State& state = states[expr->id];
    value = converted(program, expr->op == Op::State ? state.now : state.earlier, state.frame, frame);
    if (expr->kind == Kind::Boolean) value = decoded(DType::Bool, value);
  } else {
    value = operation(expr, frame, memo);
  }
  return memo[expr.get()] = value;
}

Value Emitter::evaluate(const Expr& expr, const Frame& frame) {
  Memo memo;
  return evaluate(expr, frame, memo);
}

bool Emitter::is_zero_past_edges(const Expr& expr, const Axes& axes) const {
  const auto is_zero = [&](const Expr& factor) { return is_zero_past_edges(factor, axes); };
  if (expr->op == Op::Mul || expr->op == Op::Round) return std::ranges::all_of(expr->operands, is_zero);
  return expr->op == Op::Load &&
         std::ranges::all_of(axes, [&](Axis axis) { return !has_edge(axis) || depends_on(expr, axis); });
}

Value Emitter::term(const Expr& expr, const Reduction& reduction, const Frame& frame) {
  Value value = evaluate(expr, frame);
  if (expr->kind == Kind::Boolean) value = encoded(DType::Int32, value);
  std::vector<Value> edges;
  if (reduction.monoid != Monoid::Sum || !is_zero_past_edges(expr, reduction.over))
    add_edges(edges, reduction.over, frame);
  if (edges.empty()) return value;
  if (value.text.size() > max_inline_length) value = writer.named(value, "v");
  const Value inside = all_of(edges);
  return {format("tl.where({}, {}, {})", inside.text, value.text,
                 literal(identity_of(reduction.monoid, expr->kind), expr->kind)),
          std::max(inside.level, value.level)};
}

// An operand that is only loaded can go to the matrix units without passing through registers.
Value Emitter::operand(const Expr& side, const Reduction& reduction, DType dtype, const Frame& frame) {
  Expr loaded = skip_round(side);
  Expr condition;
  if (loaded->op == Op::Select && is_constant(loaded->operands[2], 0) && loaded->operands[1]->axes == loaded->axes) {
    condition = loaded->operands[0];
    loaded = Expr(loaded->operands[1]);
  }
  if (loaded->op != Op::Load || loaded->dtype != dtype || !is_zero_past_edges(loaded, reduction.over)) {
    return writer.named(filled(program, frame, side->axes, encoded(dtype, term(side, reduction, frame))), "v");
  }
  const Value value = condition ? load(loaded, frame, {evaluate(condition, frame)}) : load(loaded, frame);
  return filled(program, frame, side->axes, value);
}

}  // namespace fw::triton
