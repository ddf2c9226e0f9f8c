#include "codegen/gpu/overflow.h"

#include "algebra/build.h"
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

/// Makes the leaders that the thread holds for the point of register `r` known at that point. Others would have to be
/// published, at the cost of a barrier even where nothing overflows.
void take_own_leaders(Emitter& emitter, const Loop& loop, const Layout& held, const Layout& point) {
  for (const int id : loop.reductions) {
    const State& leader = emitter.states[id];
    const Reduction& reduction = emitter.nest.reductions[id];
    if (!emitter.placement.sites[id].leads || reduction.term->kind != Kind::Real ||
        leader.layout != project(held, reduction.axes))
      continue;
    const std::string own = emitter.fresh("leader");
    emitter.code.line("float {} = 0;", own);
    emitter.code.line("FW_EACH(i, {}) {} = i == {} ? {}[i] : {};", leader.layout.register_count(), own,
                      register_for(held, leader.layout.registers), leader.name, own);
    emitter.scopes.back().values[{state(id, Kind::Real, reduction.axes), point}] = {own, {}};
  }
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
  emitter.in_branch([&] {
    take_own_leaders(emitter, loop, held, point);
    code.line("sum += {};", evaluate(emitter, rescuing_term(emitter, id), point).at(point));
  });
  emitter.origins = outer;
  code.close();
  code.close();
}

/// Declares enough of a thread's sums to tell whether any is not finite. An operand that is not spoils a whole row or
/// column, so the first of each suffice. That is worth having in a loop, where the test delays every step.
std::string declare_witnesses(Emitter& emitter, int id, const std::string& inside) {
  const State& state = emitter.states[id];
  const MatrixUse& use = emitter.placement.uses[id];
  std::string sums = emitter.fresh("sums");
  declare(emitter, sums, Kind::Real, state.layout, format("{} ? {}[r] : 0", inside, state.name));
  const bool only_operands_overflow = !is_bfloat(use) && !use.scaled && !emitter.program.runs_with_leaders(id);
  if (emitter.scopes.size() == 1 || !only_operands_overflow || !use.a.axis || !use.b.axis) return sums;
  const Layout row = project(state.layout, {*use.b.axis});
  const Layout column = project(state.layout, {*use.a.axis});
  std::string witnesses = emitter.fresh("witnesses");
  emitter.code.line("float {}[{}] = {};", witnesses, round_up(row.register_count() + column.register_count(), 2), "{}");
  for (const auto& [line, first] : {std::pair(row, i64{0}), std::pair(column, row.register_count())}) {
    emitter.code.line("FW_EACH(r, {}) {}[{} + r] = {}[{}];", line.register_count(), witnesses, first, sums,
                      register_for(line, state.layout.registers));
  }
  return witnesses;
}

void redo_overflow(Emitter& emitter, int id, const Loop& loop, const StepRange& steps) {
  const State& state = emitter.states[id];
  const i64 count = state.layout.register_count();
  const std::string inside = all_of(emitter.inside(emitter.nest.reductions[id].axes, state.layout, emitter.origins));
  const std::string overflowed = emitter.fresh("overflowed");
  Code& code = emitter.code;
  const std::string witnesses = declare_witnesses(emitter, id, inside);
  code.line("const bool {} = may_have_overflowed({});", overflowed, witnesses);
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
