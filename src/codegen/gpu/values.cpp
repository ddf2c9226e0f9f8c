#include "codegen/gpu/values.h"

#include <algorithm>

#include "codegen/gpu/memory.h"
#include "codegen/gpu/scalar.h"

namespace fw::gpu {
namespace {

/// The thread bits that still hold partial states: those of warps, which shuffles cannot merge.
Bits partial_bits(const Emitter& emitter, int id) {
  Bits bits = emitter.states[id].layout.threads;
  std::erase_if(bits, [&](Bit bit) { return !is_on(bit, emitter.nest.reductions[id].over); });
  return bits;
}

int state_bytes(Kind kind) { return kind == Kind::Real ? 4 : 8; }
std::string state_type(Kind kind) { return kind == Kind::Real ? "float" : "i64"; }

/// In shared memory a state is row-major over its tile, and the partial states of an element are neighbours.
std::string shared_address(const Emitter& emitter, int id, const Layout& layout) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const Bits parts = partial_bits(emitter, id);
  const i64 bytes = state_bytes(reduction.term->kind);
  const auto weight = [&](Bit bit) -> i64 {
    if (const auto part = std::ranges::find(parts, bit); part != parts.end()) return bytes << (part - parts.begin());
    i64 stride = bytes << parts.size();
    for (auto axis = reduction.axes.rbegin(); axis != reduction.axes.rend(); ++axis) {
      if (axis->id == bit.axis) return stride * bit.weight;
      stride *= emitter.program.tile(*axis);
    }
    return 0;
  };
  return format("shared + {} + {}", emitter.states[id].shared_offset, weighted_position(layout, weight));
}

void publish(Emitter& emitter, int id) {
  State& state = emitter.states[id];
  if (state.shared_offset >= 0) return;
  const Reduction& reduction = emitter.nest.reductions[id];
  const Kind kind = reduction.term->kind;
  const i64 elements = emitter.program.tile_volume(reduction.axes) << partial_bits(emitter, id).size();
  state.shared_offset = emitter.allocate_shared(elements * state_bytes(kind), 16);
  Layout layout = state.layout;
  layout.registers = project(layout, reduction.axes).registers;
  state.publication->line("FW_EACH(r, {}) if ({}) store_shared({}, Pack<{}, 1>{{{}[{}]}});", layout.register_count(),
                          all_of({is_owner(layout)}), shared_address(emitter, id, layout), state_type(kind), state.name,
                          register_for(layout, state.layout.registers));
  for (Code* place : {state.barrier_before, state.barrier_after}) {
    if (place != nullptr && place->empty()) emitter.barrier(*place);
  }
}

Value read_state(Emitter& emitter, const Expr& expr, const Layout& layout) {
  const State& state = emitter.states[expr->id];
  const int parts = 1 << partial_bits(emitter, expr->id).size();
  if (parts == 1 && layout.variables.empty() && layout.threads == state.layout.threads) {
    return {state.layout.registers.empty() ? state.name + "[0]" : state.name, state.layout.registers};
  }
  publish(emitter, expr->id);
  Layout reader = layout;
  std::erase_if(reader.variables, [&](const auto& variable) { return !is_on({variable.first}, expr->axes); });
  const std::string type = state_type(expr->kind);
  return define(emitter, expr->kind, layout,
                format("merge_parts<{}, {}>({}, []({} a, {} b) { return {}; })", type, parts,
                       shared_address(emitter, expr->id, reader), type, type,
                       merged(emitter.nest.reductions[expr->id].monoid, "a", "b")));
}

Value compute(Emitter& emitter, const Expr& expr, const Layout& layout) {
  switch (expr->op) {
    case Op::Constant: return {literal(expr->value, expr->kind), {}};
    case Op::Position:
      return define(emitter, expr->kind, layout, emitter.index(expr->indices[0], layout, emitter.origins));
    case Op::State: return read_state(emitter, expr, layout);
    case Op::Round: return evaluate(emitter, expr->operands[0], layout);
    case Op::Load: return define(emitter, expr->kind, layout, decoded(expr->dtype, read_tile(emitter, expr, layout)));
    default: break;
  }
  std::map<Expr, Value> inputs;
  for (const Expr& input : inputs_of(expr)) inputs.emplace(input, evaluate(emitter, input, layout));
  return define(emitter, expr->kind, layout,
                operation_source(expr, [&](const Expr& input) { return inputs.at(input).at(layout); }));
}

}  // namespace

Value define(Emitter& emitter, Kind kind, const Layout& layout, const std::string& element) {
  const std::string name = emitter.fresh("v");
  emitter.code.line("{} {}[{}];", value_type(kind), name, layout.register_count());
  emitter.code.line("FW_EACH(r, {}) {}[r] = {};", layout.register_count(), name, element);
  return {layout.registers.empty() ? name + "[0]" : name, layout.registers};
}

Value evaluate(Emitter& emitter, const Expr& expr, const Layout& layout) {
  const std::pair key(expr, project(layout, expr->axes));
  for (const Scope& scope : emitter.scopes) {
    if (const auto found = scope.values.find(key); found != scope.values.end()) return found->second;
  }
  const Value value = compute(emitter, expr, key.second);
  return emitter.scopes.back().values[key] = value;
}

std::optional<Layout> layout_of_state(const Emitter& emitter, const Work& work, const Axes& axes) {
  std::optional<Layout> best;
  for (const Expr& state : work.states) {
    if (state->axes != axes || !partial_bits(emitter, state->id).empty()) continue;
    if (!best || emitter.placement.uses[state->id].unit != MatrixUnit::None) {
      best = project(emitter.states[state->id].layout, axes);
    }
  }
  return best;
}

}  // namespace fw::gpu
