#include "codegen/gpu/values.h"

#include <algorithm>

#include "codegen/gpu/memory.h"
#include "codegen/gpu/scalar.h"
#include "support/error.h"

namespace fw::gpu {
namespace {

/// The thread bits that still hold partial states: those of warps, which shuffles cannot merge.
Bits partial_bits(const Emitter& emitter, int id, const State& state) {
  Bits bits = state.layout.threads;
  std::erase_if(bits, [&](Bit bit) { return !is_on(bit, emitter.nest.reductions[id].over); });
  return bits;
}

/// A state in shared memory: row-major over its tile, with rows padded against bank conflicts. The partial states of a
/// few elements lie side by side, to be read as vectors; those of many lie a whole tile apart.
struct SharedState {
  SharedState(const Emitter& emitter, int id, const State& state) : parts(partial_bits(emitter, id, state)) {
    const Reduction& reduction = emitter.nest.reductions[id];
    const i64 element_bytes = held_bytes(reduction);
    const bool side_by_side = padded_volume(emitter.program, reduction.axes) <= emitter.chip.lanes;
    bytes = side_by_side ? element_bytes << parts.size() : element_bytes;
    for (auto axis = reduction.axes.rbegin(); axis != reduction.axes.rend(); ++axis) {
      if (bytes % 64 == 0 && padded_tile(emitter.program, *axis) > 1) bytes += 16;
      strides[axis->id] = bytes;
      bytes *= padded_tile(emitter.program, *axis);
    }
    part_stride = side_by_side ? element_bytes : bytes;
    if (!side_by_side) bytes <<= parts.size();
  }

  [[nodiscard]] std::string address(i64 offset, const Layout& layout) const {
    const auto weight = [&](Bit bit) -> i64 {
      if (const auto stride = strides.find(bit.axis); stride != strides.end()) return stride->second * bit.weight;
      const auto part = std::ranges::find(parts, bit);
      return part == parts.end() ? 0 : part_stride << (part - parts.begin());
    };
    return format("shared + {} + {}", offset, weighted_position(layout, weight));
  }

  Bits parts;
  /// In bytes, by axis id.
  std::map<int, i64> strides;
  i64 part_stride = 0;
  i64 bytes = 0;
};

void publish(Emitter& emitter, int id, State& state) {
  if (state.shared_offset >= 0) return;
  require<Rejection>(state.publication != nullptr, "a state would pass between warps before it is finished");
  const Reduction& reduction = emitter.nest.reductions[id];
  const SharedState shared(emitter, id, state);
  state.shared_offset = emitter.allocate_shared(shared.bytes, 16);
  Layout layout = state.layout;
  layout.registers = project(layout, reduction.axes).registers;
  state.publication->line("FW_EACH(r, {}) if ({}) store_shared({}, Pack<{}, 1>{{{}[{}]}});", layout.register_count(),
                          all_of({is_owner(layout)}), shared.address(state.shared_offset, layout),
                          value_type(held_kind(reduction)), state.name, register_for(layout, state.layout.registers));
  for (Code* place : {state.barrier_before, state.barrier_after}) {
    if (place != nullptr && place->empty()) emitter.barrier(*place);
  }
}

/// One element of a state, from its terms. Rare paths prefer this to keeping a product's whole tile for their sake.
Value reduce_at_point(Emitter& emitter, int id, const Layout& point) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const Expr& term = reduction.exact_term ? reduction.exact_term : reduction.term;
  for (const Expr& used : nodes_of({term}, Op::State)) {
    if (!depends_on(used, reduction.over)) evaluate(emitter, used, point);
  }
  Code& code = emitter.code;
  const std::string total = emitter.fresh("total");
  code.line("{} {} = {};", value_type(held_kind(reduction)), total, identity(reduction));
  Layout inner = point;
  const Origins outer = emitter.origins;
  for (const Axis axis : reduction.over) {
    const std::string& at = inner.variables[axis.id] = emitter.fresh("at");
    emitter.origins[axis.id] = "0";
    code.open("FW_ROLLED for ({} {} = 0; {} < {}; ++{})", emitter.index_type, at, at, axis.extent, at);
  }
  emitter.in_branch([&] {
    const std::string value =
        format("{}({})", value_type(held_kind(reduction)), evaluate(emitter, term, inner).at(inner));
    code.line("{} = {};", total, merged(reduction.monoid, total, value));
  });
  for (std::size_t i = 0; i < reduction.over.size(); ++i) code.close();
  emitter.origins = outer;
  return {total, {}};
}

/// Whether a state varies along an axis that is only reduced over, and so may be gone, or hold another tile.
bool is_passing(const Emitter& emitter, const Expr& state) {
  return !state->axes.empty() && state->axes.back().id >= emitter.nest.output_rank &&
         std::ranges::count(emitter.redone, state->id) == 0;
}

bool is_in_held_operand(const Emitter& emitter, const Expr& exponential) {
  return std::ranges::any_of(emitter.placement.uses, [&](const MatrixUse& use) {
    return use.a.feed == Feed::Registers && std::ranges::count(nodes_of({use.a.value}, Op::Exp), exponential) > 0;
  });
}

/// `(x - frame) * factor` in one fused step. That rounds `frame * factor` by itself, which costs under 2^-18 while it
/// is below 128. Any other frame is subtracted first.
std::string fused_exponent(Emitter& emitter, const Expr& difference, const std::string& factor, const Layout& layout) {
  const Layout rows = project(emitter.program, layout, difference->operands[1]);
  const Value frame = evaluate(emitter, difference->operands[1], layout);
  const Value scaled = define(emitter, Kind::Real, rows, format("{} * {}", frame.at(rows), factor));
  const Value is_small = define(emitter, Kind::Boolean, rows, format("magnitude({}) < 128", scaled.at(rows)));
  const Value offset = define(emitter, Kind::Real, rows, format("{} ? -{} : 0", is_small.at(rows), scaled.at(rows)));
  const std::string terms = emitter.fresh("terms");
  const std::string all_small = emitter.fresh("all_small");
  declare(emitter, terms, Kind::Real, layout, evaluate(emitter, difference->operands[0], layout).at(layout));
  emitter.code.line("bool {} = true;", all_small);
  emitter.code.line("FW_EACH(r, {}) {} &= {};", rows.register_count(), all_small, is_small.at(rows));
  emitter.code.line("if (!all_in_warp({})) FW_EACH(r, {}) {}[r] -= {} ? 0 : {};", all_small, layout.register_count(),
                    terms, is_small.at(layout), frame.at(layout));
  return format("fmaf({}[r], {}, {})", terms, factor, offset.at(layout));
}

Value compute_weight(Emitter& emitter, const Expr& exponential, const Layout& layout) {
  const BinaryExponent exponent = binary_exponent(exponential);
  const Expr& input = exponent.input;
  const std::string factor = literal(exponent.factor, Kind::Real);
  const bool fuses =
      emitter.rough_math && input->op == Op::Sub && is_in_held_operand(emitter, exponential) &&
      layout.register_count() >= 16 * project(emitter.program, layout, input->operands[1]).register_count();
  const std::string power = fuses ? fused_exponent(emitter, input, factor, layout)
                                  : format("{} * {}", evaluate(emitter, input, layout).at(layout), factor);
  return define(emitter, Kind::Real, layout, format("flushed_exp2({})", power));
}

Value compute(Emitter& emitter, const Expr& expr, const Layout& layout) {
  switch (expr->op) {
    case Op::Constant: return {literal(expr->value, expr->kind), {}};
    case Op::Position:
      return define(emitter, expr->kind, layout,
                    emitter.index(expr->indices[0], layout, emitter.origins, lookups_of(emitter, expr, layout)));
    case Op::State:
      if (layout.one_point && is_passing(emitter, expr)) return reduce_at_point(emitter, expr->id, layout);
      return read_state(emitter, expr->id, emitter.states[expr->id], layout);
    case Op::Earlier: return read_state(emitter, expr->id, emitter.earlier[expr->id], layout);
    case Op::Select:
      if (const auto known = emitter.known.find(expr->operands[0]); known != emitter.known.end())
        return evaluate(emitter, expr->operands[known->second ? 1 : 2], layout);
      break;
    case Op::Exp:
      if (emitter.weights.contains(expr)) return compute_weight(emitter, expr, layout);
      break;
    case Op::Pow:
      if (const Expr byte = exponent_field(expr))
        return define(emitter, expr->kind, layout, format("power_of_field({})", read_tile(emitter, byte, layout)));
      break;
    case Op::Round: return evaluate(emitter, expr->operands[0], layout);
    case Op::Load: return define(emitter, expr->kind, layout, decoded(expr->dtype, read_tile(emitter, expr, layout)));
    default: break;
  }
  std::map<Expr, Value> inputs;
  for (const Expr& input : inputs_of(expr)) inputs.emplace(input, evaluate(emitter, input, layout));
  return define(
      emitter, expr->kind, layout,
      operation_source(expr, [&](const Expr& input) { return inputs.at(input).at(layout); }, emitter.rough_math));
}

}  // namespace

Value read_state(Emitter& emitter, int id, State& state, const Layout& layout) {
  const int parts = 1 << partial_bits(emitter, id, state).size();
  if (parts == 1 && !layout.one_point && layout.threads == state.layout.threads) {
    return array_value(state.name, state.layout);
  }
  publish(emitter, id, state);
  const SharedState shared(emitter, id, state);
  const Reduction& reduction = emitter.nest.reductions[id];
  const Kind kind = reduction.term->kind;
  const std::string type = value_type(held_kind(reduction));
  const std::string address = shared.address(state.shared_offset, layout);
  if (parts == 1) return define(emitter, kind, layout, format("load_shared<1, {}>({}).at[0]", type, address));
  return define(emitter, kind, layout,
                format("merge_parts<{}, {}, {}>({}, []({} a, {} b) { return {}; })", type, parts, shared.part_stride,
                       address, type, type, merged(reduction.monoid, "a", "b")));
}

void offer_states(Emitter& emitter, const std::vector<State*>& states) {
  Code& code = emitter.code;
  Code* before = emitter.scopes.size() > 1 ? &code.gap() : nullptr;
  Code* publication = &code.gap();
  Code* after = &code.gap();
  for (State* state : states) *state = {state->name, state->layout, publication, before, after};
}

Value define(Emitter& emitter, Kind kind, const Layout& layout, const std::string& element) {
  const std::string name = emitter.once(format("{} {} {}", value_type(kind), layout.register_count(), element), [&] {
    std::string fresh = emitter.fresh("v");
    declare(emitter, fresh, kind, layout, element);
    return fresh;
  });
  return array_value(name, layout);
}

void declare(Emitter& emitter, const std::string& name, Kind kind, const Layout& layout, const std::string& element) {
  emitter.code.line("{} {}[{}];", value_type(kind), name, layout.register_count());
  emitter.code.line("FW_EACH(r, {}) {}[r] = {};", layout.register_count(), name, element);
}

Value evaluate(Emitter& emitter, const Expr& expr, const Layout& layout) {
  const std::pair key(expr, project(emitter.program, layout, expr));
  for (const Scope& scope : emitter.scopes) {
    if (const auto found = scope.values.find(key); found != scope.values.end()) return found->second;
  }
  const Value value = compute(emitter, expr, key.second);
  return emitter.scopes.back().values[key] = value;
}

Lookups lookups_of(Emitter& emitter, const Expr& leaf, const Layout& layout) {
  Lookups lookups;
  for (const Expr& value : leaf->operands)
    lookups[value] = format("{}({})", emitter.index_type, evaluate(emitter, value, layout).at(layout));
  return lookups;
}

std::optional<Layout> layout_of_state(const Emitter& emitter, const Work& work, const Axes& axes) {
  std::optional<Layout> best;
  for (const Expr& state : work.states) {
    if (state->axes != axes) continue;
    if (!partial_bits(emitter, state->id, emitter.states[state->id]).empty()) return std::nullopt;
    if (!best || emitter.placement.uses[state->id].unit != MatrixUnit::None) {
      best = project(emitter.states[state->id].layout, axes);
    }
  }
  return best;
}

}  // namespace fw::gpu
