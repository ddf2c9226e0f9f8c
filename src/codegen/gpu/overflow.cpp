#include "codegen/gpu/overflow.h"

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/reduction.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

/// The term by which a sum that is not finite is taken again, or null. Bfloat16 sums may overflow before they are
/// scaled.
Expr rescuing_term(const Emitter& emitter, int id) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const MatrixUse& use = emitter.placement.uses[id];
  if (use.unit == MatrixUnit::None) return nullptr;
  return !reduction.exact_term && use.scaled && is_bfloat(use) ? reduction.term : reduction.exact_term;
}

/// Emits `sum`: the exact terms of the point of register `r` that this thread's warp took in the block's steps.
void sum_exact_terms(Emitter& emitter, int id, const Loop& loop, const StepRange& steps) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const MatrixUse& use = emitter.placement.uses[id];
  const Layout& held = emitter.states[id].layout;
  Code& code = emitter.code;
  Layout point{.one_point = true, .variables = {{use.depth.id, "depth"}}};
  for (const Axis axis : reduction.axes) {
    point.variables[axis.id] = format("at{}", axis.id);
    code.line("const int at{} = {};", axis.id, local_coordinate(held, axis));
  }
  code.line("float sum = 0;");
  code.open("FW_ROLLED for ({} again = {}; again < {} && sum == sum; ++again)", emitter.index_type, steps.first,
            steps.last);
  code.open("FW_ROLLED for (int depth = 0; depth < {}; ++depth)", emitter.program.tile(use.depth));
  const Origins outer = std::exchange(emitter.origins, emitter.origins_at(loop, "again"));
  std::vector<std::string> mine = emitter.inside(reduction.over, point, emitter.origins);
  i64 warp_bits = 0;
  for (const Bit bit : held.threads) warp_bits += bit.axis == use.depth.id ? bit.weight : 0;
  if (warp_bits > 0) mine.push_back(format("(depth & {}) == {}", warp_bits, local_coordinate(held, use.depth)));
  code.line("if (!({})) continue;", all_of(mine));
  emitter.in_branch([&] { code.line("sum += {};", evaluate(emitter, rescuing_term(emitter, id), point).at(point)); });
  emitter.origins = outer;
  code.close();
  code.close();
}

void redo_overflow(Emitter& emitter, int id, const Loop& loop, const StepRange& steps) {
  const State& state = emitter.states[id];
  const i64 count = state.layout.register_count();
  const std::string inside = all_of(emitter.inside(emitter.nest.reductions[id].axes, state.layout, emitter.origins));
  const std::string overflowed = emitter.fresh("overflowed");
  Code& code = emitter.code;
  const std::string sums = emitter.fresh("sums");
  declare(emitter, sums, Kind::Real, state.layout, format("{} ? {}[r] : 0", inside, state.name));
  code.line("const bool {} = may_have_overflowed({});", overflowed, sums);
  // A branch that whole warps take lets the compiler keep the loop around it in uniform registers.
  code.open("if ({})", emitter.chip.lanes == 32 ? format("!all_in_warp(!{})", overflowed) : overflowed);
  code.open("FW_ROLLED for (int r = 0; {} && r < {}; ++r)", overflowed, count);
  code.line("float held = 0;");
  code.line("FW_EACH(i, {}) held = i == r ? {}[i] : held;", count, state.name);
  code.line("if (is_finite(held) || !({})) continue;", inside);
  sum_exact_terms(emitter, id, loop, steps);
  code.line("FW_EACH(i, {}) {}[i] = i == r ? sum : {}[i];", count, state.name, state.name);
  code.close();
  code.close();
}

}  // namespace

void redo_overflows(Emitter& emitter, const Loop& loop, const StepRange& steps) {
  offer_states(emitter, leaders_of(emitter, loop));
  emitter.redone = loop.reductions;
  for (const int id : loop.reductions) {
    if (rescuing_term(emitter, id)) redo_overflow(emitter, id, loop, steps);
  }
  emitter.redone.clear();
}

}  // namespace fw::gpu
