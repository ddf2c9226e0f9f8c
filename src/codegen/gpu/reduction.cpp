#include "codegen/gpu/reduction.h"

#include <algorithm>

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

bool on_matrix_unit(const Emitter& emitter, int id) { return emitter.placement.uses[id].unit != MatrixUnit::None; }

/// The layout of all the points of one step's terms.
Layout term_layout(const Emitter& emitter, int id, const Loop& loop) {
  const ReductionFacts& facts = emitter.facts.reductions[id];
  if (const int product = emitter.placement.sites[id].follows; product >= 0)
    return project(Fragments(emitter, emitter.placement.uses[product]).sums(), facts.all_axes);
  BlockedRequest request{facts.all_axes, emitter.nest.reductions[id].over, largest_access(emitter.facts, facts.work)};
  if (request.lead != nullptr) request.vector = vector_width(*request.lead, !loop.axes.empty());
  return blocked_layout(emitter.program, emitter.placement.threads, request);
}

/// The value with `outside` at the points past the end of a reduced axis.
Value masked(Emitter& emitter, const Expr& expr, const Reduction& reduction, const Layout& layout) {
  Value value = evaluate(emitter, expr, layout);
  const Layout own = project(layout, set_union(expr->axes, reduction.over));
  const std::vector<std::string> inside = emitter.counts(reduction.over, own);
  if (inside.empty() && expr->kind != Kind::Boolean) return value;
  return define(emitter, held_kind(reduction), own,
                format("{} ? {} : {}", all_of(inside), value.at(own), identity(reduction)));
}

/// Those of a term that is multiplied and added in one step: a contraction's, or a square.
std::optional<std::pair<Expr, Expr>> two_factors(const Reduction& reduction, const Expr& term) {
  if (const auto contraction = as_contraction(reduction.monoid, reduction.over, term))
    return std::pair(contraction->left, contraction->right);
  const bool is_square = reduction.monoid == Monoid::Sum && term->kind == Kind::Real && term->op == Op::Mul &&
                         term->operands.size() == 2 && term->operands[0] == term->operands[1];
  return is_square ? std::optional(std::pair(term->operands[0], term->operands[0])) : std::nullopt;
}

void update(Emitter& emitter, int id, const Loop& loop, const State& state) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const Layout layout = term_layout(emitter, id, loop);
  const Expr& term = reduction.exact_term ? reduction.exact_term : reduction.term;
  // A step is summed by itself first, which keeps the error of a long sum near that of a pairwise one.
  const bool in_two_levels = reduction.monoid == Monoid::Sum && !loop.axes.empty() &&
                             layout.register_count() > 2 * state.layout.register_count();
  const std::string name = in_two_levels ? emitter.fresh("sum") : state.name;
  if (in_two_levels) declare(emitter, name, held_kind(reduction), state.layout, identity(reduction));
  const Value target = array_value(name, state.layout);
  const std::string element = target.at(layout);
  std::string updated;
  if (const auto factors = two_factors(reduction, term)) {
    const Value left = masked(emitter, factors->first, reduction, layout);
    const Value right = masked(emitter, factors->second, reduction, layout);
    updated = format("fmaf({}, {}, {})", left.at(layout), right.at(layout), element);
  } else {
    updated = merged(reduction.monoid, element, masked(emitter, term, reduction, layout).at(layout));
  }
  emitter.code.line("FW_EACH(r, {}) {} = {};", layout.register_count(), element, updated);
  if (in_two_levels) {
    emitter.code.line("FW_EACH(r, {}) {}[r] = {};", state.layout.register_count(), state.name,
                      merged(Monoid::Sum, state.name + "[r]", target.at(state.layout)));
  }
}

Layout partial_layout(const Emitter& emitter, int id, const Loop& loop) {
  Layout layout = term_layout(emitter, id, loop);
  layout.registers = project(layout, emitter.nest.reductions[id].axes).registers;
  return layout;
}

void update_leader(Emitter& emitter, int id, const Loop& loop) {
  State step = start_state(emitter, id, "partial", partial_layout(emitter, id, loop));
  update(emitter, id, loop, step);
  merge_lanes(emitter, id, step);
  offer_states(emitter, {&step});
  State& state = emitter.states[id];
  const Value terms = read_state(emitter, id, step, state.layout);
  emitter.code.line("FW_EACH(r, {}) {}[r] = {};", state.layout.register_count(), state.name,
                    merged(emitter.nest.reductions[id].monoid, state.name + "[r]", terms.at(state.layout)));
  offer_states(emitter, {&state});
}

}  // namespace

Layout state_layout(const Emitter& emitter, int id, const Loop& loop) {
  if (on_matrix_unit(emitter, id)) return Fragments(emitter, emitter.placement.uses[id]).sums();
  const Layout layout = partial_layout(emitter, id, loop);
  return emitter.placement.sites[id].leads ? project(layout, emitter.nest.reductions[id].axes) : layout;
}

State start_state(Emitter& emitter, int id, std::string_view name, const Layout& layout) {
  const Reduction& reduction = emitter.nest.reductions[id];
  State state{emitter.fresh(name), layout};
  declare(emitter, state.name, held_kind(reduction), layout, identity(reduction));
  return state;
}

void start_states(Emitter& emitter, const Loop& loop) {
  for (const int id : loop.reductions)
    emitter.states[id] = start_state(emitter, id, "state", state_layout(emitter, id, loop));
}

std::vector<State*> leaders_of(Emitter& emitter, const Loop& loop) {
  std::vector<State*> leaders;
  for (const int id : loop.reductions) {
    if (emitter.placement.sites[id].leads) leaders.push_back(&emitter.states[id]);
  }
  return leaders;
}

std::vector<State> copy_leaders(Emitter& emitter, const Loop& loop) {
  std::vector<State> copies(emitter.states.size());
  std::vector<State*> made;
  for (const int id : loop.reductions) {
    if (!emitter.placement.sites[id].leads) continue;
    const State& leader = emitter.states[id];
    made.push_back(&(copies[id] = {emitter.fresh("earlier"), leader.layout}));
    declare(emitter, copies[id].name, held_kind(emitter.nest.reductions[id]), leader.layout, leader.name + "[r]");
  }
  offer_states(emitter, made);
  return copies;
}

void repair(Emitter& emitter, int id, const State& state, bool may_skip) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const Layout& layout = state.layout;
  std::string repaired = state.name + "[r]";
  if (reduction.scale) repaired += format(" * {}", evaluate(emitter, reduction.scale, layout).at(layout));
  if (reduction.shift) {
    // Of the threads that hold parts of one element, only the first adds it.
    const std::string part = weighted_position(layout, [&](Bit bit) { return is_on(bit, reduction.over) ? 1 : 0; });
    repaired += format(" + ({} == 0 ? {} : 0)", part, evaluate(emitter, reduction.shift, layout).at(layout));
  }
  const std::string update = format("FW_EACH(r, {}) {}[r] = {};", layout.register_count(), state.name, repaired);
  if (!may_skip || reduction.shift || !reduction.scale) return emitter.code.line("{}", update);
  const Layout scales = project(emitter.program, layout, reduction.scale);
  const std::string same = emitter.fresh("same_frame");
  emitter.code.line("bool {} = true;", same);
  emitter.code.line("FW_EACH(r, {}) {} &= {} == 1;", scales.register_count(), same,
                    evaluate(emitter, reduction.scale, layout).at(scales));
  emitter.code.line("if (!all_in_warp({})) {}", same, update);
}

void repair_in_loop(Emitter& emitter, int id, const Loop& loop) {
  // Late in a long loop, a step seldom moves a maximum.
  const bool may_skip = emitter.chip.lanes == 32 && emitter.states[id].layout.register_count() >= 32 &&
                        emitter.program.tile_count(loop.axes) >= 32LL * emitter.program.tiling.split;
  if (emitter.program.runs_with_leaders(id)) repair(emitter, id, emitter.states[id], may_skip);
}

void advance_frames(Emitter& emitter, const Loop& loop) {
  if (leaders_of(emitter, loop).empty()) return;
  emitter.earlier = copy_leaders(emitter, loop);
  for (const int id : loop.reductions) {
    if (!emitter.lags(loop) || !on_matrix_unit(emitter, id)) repair_in_loop(emitter, id, loop);
    if (emitter.placement.sites[id].leads) update_leader(emitter, id, loop);
  }
}

void update_on_vector_units(Emitter& emitter, const Loop& loop) {
  for (const int id : loop.reductions) {
    if (!on_matrix_unit(emitter, id) && !emitter.placement.sites[id].leads)
      update(emitter, id, loop, emitter.states[id]);
  }
}

Layout without_lane_parts(const Emitter& emitter, int id, Layout layout) {
  const auto is_part = [&](Bit bit) { return is_on(bit, emitter.nest.reductions[id].over); };
  std::replace_if(layout.threads.begin(), layout.threads.begin() + log2_of(emitter.chip.lanes), is_part, Bit{});
  return layout;
}

void merge_lanes(Emitter& emitter, int id, State& state) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const std::string element = state.name + "[r]";
  for (int lane_bit = 0; lane_bit < log2_of(emitter.chip.lanes); ++lane_bit) {
    if (!is_on(state.layout.threads[lane_bit], reduction.over)) continue;
    emitter.code.line("FW_EACH(r, {}) {} = {};", state.layout.register_count(), element,
                      merged(reduction.monoid, element, format("shuffle_xor({}, {})", element, 1 << lane_bit)));
  }
  state.layout = without_lane_parts(emitter, id, state.layout);
}

void finish_states(Emitter& emitter, const Loop& loop) {
  std::vector<State*> states;
  for (const int id : loop.reductions) {
    merge_lanes(emitter, id, emitter.states[id]);
    states.push_back(&emitter.states[id]);
  }
  offer_states(emitter, states);
}

}  // namespace fw::gpu
