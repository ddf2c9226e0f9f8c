#include "codegen/gpu/reduction.h"

#include <algorithm>

#include "codegen/gpu/matrix.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/scalar.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

std::string identity(const Reduction& reduction) {
  return literal(identity_of(reduction.monoid, reduction.term->kind), held_kind(reduction));
}

bool on_matrix_unit(const Emitter& emitter, int id) { return emitter.placement.uses[id].unit != MatrixUnit::None; }

/// The layout of all the points of one step's terms.
Layout term_layout(const Emitter& emitter, int id, const Loop& loop) {
  const ReductionFacts& facts = emitter.facts.reductions[id];
  BlockedRequest request{facts.all_axes, emitter.nest.reductions[id].over, largest_access(emitter.facts, facts.work)};
  if (request.lead != nullptr) request.vector = vector_width(*request.lead, !loop.axes.empty());
  return blocked_layout(emitter.program, emitter.placement.threads, request);
}

/// The value with `outside` at the points past the end of a reduced axis.
Value masked(Emitter& emitter, const Expr& expr, const Reduction& reduction, const Layout& layout) {
  Value value = evaluate(emitter, expr, layout);
  const Layout own = project(layout, set_union(expr->axes, reduction.over));
  const std::vector<std::string> inside = emitter.inside(reduction.over, own, emitter.origins);
  if (inside.empty() && expr->kind != Kind::Boolean) return value;
  return define(emitter, held_kind(reduction), own,
                format("{} ? {} : {}", all_of(inside), value.at(own), identity(reduction)));
}

void update(Emitter& emitter, int id, const Loop& loop) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const State& state = emitter.states[id];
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
  if (const auto contraction = as_contraction(reduction.monoid, reduction.over, term)) {
    const Value left = masked(emitter, contraction->left, reduction, layout);
    const Value right = masked(emitter, contraction->right, reduction, layout);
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

/// Emits `sum`: the exact terms of the point of register `r` that this thread's warp took in the block's steps.
void sum_exact_terms(Emitter& emitter, int id, const Loop& loop, const StepRange& steps) {
  const Reduction& reduction = emitter.nest.reductions[id];
  const MatrixUse& use = emitter.placement.uses[id];
  const Layout& held = emitter.states[id].layout;
  Code& code = emitter.code;
  Layout point{.variables = {{use.depth.id, "depth"}}};
  for (const Axis axis : reduction.axes) {
    point.variables[axis.id] = format("at{}", axis.id);
    code.line("const int at{} = {};", axis.id, local_coordinate(held, axis));
  }
  code.line("float sum = 0;");
  code.open("FW_ROLLED for ({} again = {}; again < {}; ++again)", emitter.index_type, steps.first, steps.last);
  code.open("FW_ROLLED for (int depth = 0; depth < {}; ++depth)", emitter.program.tile(use.depth));
  const Origins outer = std::exchange(emitter.origins, emitter.origins_at(loop, "again"));
  std::vector<std::string> mine = emitter.inside(reduction.over, point, emitter.origins);
  if (use.depth_warps > 1)
    mine.push_back(format("(depth & {}) == {}", 16 * (use.depth_warps - 1), local_coordinate(held, use.depth)));
  code.line("if (!({})) continue;", all_of(mine));
  emitter.scopes.push_back({.loop = &loop});
  code.line("sum += {};", evaluate(emitter, reduction.exact_term, point).at(point));
  emitter.scopes.pop_back();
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
  code.line("bool {} = false;", overflowed);
  code.line("FW_EACH(r, {}) {} |= {} && !is_finite({}[r]);", count, overflowed, inside, state.name);
  code.open("FW_ROLLED for (int r = 0; {} && r < {}; ++r)", overflowed, count);
  code.line("float held = 0;");
  code.line("FW_EACH(i, {}) held = i == r ? {}[i] : held;", count, state.name);
  code.line("if (is_finite(held) || !({})) continue;", inside);
  sum_exact_terms(emitter, id, loop, steps);
  code.line("FW_EACH(i, {}) {}[i] = i == r ? sum : {}[i];", count, state.name, state.name);
  code.close();
}

}  // namespace

Layout state_layout(const Emitter& emitter, int id, const Loop& loop) {
  if (on_matrix_unit(emitter, id)) return accumulator_layout(emitter, emitter.placement.uses[id]);
  Layout layout = term_layout(emitter, id, loop);
  layout.registers = project(layout, emitter.nest.reductions[id].axes).registers;
  return layout;
}

void start_states(Emitter& emitter, const Loop& loop) {
  for (const int id : loop.reductions) {
    const Reduction& reduction = emitter.nest.reductions[id];
    const State& state = emitter.states[id] = {emitter.fresh("state"), state_layout(emitter, id, loop)};
    declare(emitter, state.name, held_kind(reduction), state.layout, identity(reduction));
  }
}

void update_on_vector_units(Emitter& emitter, const Loop& loop) {
  for (const int id : loop.reductions) {
    if (!on_matrix_unit(emitter, id)) update(emitter, id, loop);
  }
}

void redo_overflows(Emitter& emitter, const Loop& loop, const StepRange& steps) {
  for (const int id : loop.reductions) {
    if (on_matrix_unit(emitter, id) && emitter.nest.reductions[id].exact_term) redo_overflow(emitter, id, loop, steps);
  }
}

i64 cluster_merge_bytes(const Emitter& emitter, const Loop& loop) {
  i64 bytes = 0;
  for (const int id : loop.reductions) {
    bytes += state_layout(emitter, id, loop).register_count() * held_bytes(emitter.nest.reductions[id]);
  }
  return bytes * emitter.placement.threads * (emitter.program.tiling.split - 1);
}

// Every block has the same layouts, so a thread sends its registers to the same thread of the first block.
void merge_over_cluster(Emitter& emitter, const Loop& loop, i64 shared_offset) {
  Code& code = emitter.code;
  const int senders = emitter.program.tiling.split - 1;
  const int threads = emitter.placement.threads;
  code.open("if (part != 0)");
  Code& sends = code.gap();
  code.close();
  code.line("cluster_arrive();");
  code.line("cluster_wait();");
  code.line("if (part != 0) return;");
  for (const int id : loop.reductions) {
    const Reduction& reduction = emitter.nest.reductions[id];
    const State& state = emitter.states[id];
    const i64 count = state.layout.register_count();
    const i64 bytes = held_bytes(reduction);
    const i64 width = std::min(count, 16 / bytes);
    const std::string type = value_type(held_kind(reduction));
    const auto address = [&](std::string_view sender) {
      return format("shared + {} + ({} * {} + r) * {} + thread * {}", shared_offset, sender, count, threads * bytes,
                    width * bytes);
    };
    sends.open("FW_EACH_BY(r, {}, {})", count, width);
    sends.line("Pack<{}, {}> pack;", type, width);
    sends.line("FW_EACH(i, {}) pack.at[i] = {}[r + i];", width, state.name);
    sends.line("store_remote({}, 0, pack);", address("(part - 1)"));
    sends.close();
    code.open("FW_EACH(sender, {}) FW_EACH_BY(r, {}, {})", senders, count, width);
    code.line("const auto pack = load_shared<{}, {}>({});", width, type, address("sender"));
    code.line("FW_EACH(i, {}) {}[r + i] = {};", width, state.name,
              merged(reduction.monoid, state.name + "[r + i]", "pack.at[i]"));
    code.close();
    shared_offset += senders * count * threads * bytes;
  }
}

void finish_states(Emitter& emitter, const Loop& loop) {
  Code& code = emitter.code;
  for (const int id : loop.reductions) {
    const Reduction& reduction = emitter.nest.reductions[id];
    State& state = emitter.states[id];
    const std::string element = state.name + "[r]";
    for (int lane_bit = 0; lane_bit < log2_of(emitter.chip.lanes); ++lane_bit) {
      if (!is_on(state.layout.threads[lane_bit], reduction.over)) continue;
      code.line("FW_EACH(r, {}) {} = {};", state.layout.register_count(), element,
                merged(reduction.monoid, element, format("shuffle_xor({}, {})", element, 1 << lane_bit)));
      state.layout.threads[lane_bit] = {};
    }
  }
  Code* before = emitter.scopes.size() > 1 ? &code.gap() : nullptr;
  Code* publication = &code.gap();
  Code* after = &code.gap();
  for (const int id : loop.reductions) {
    emitter.states[id].barrier_before = before;
    emitter.states[id].publication = publication;
    emitter.states[id].barrier_after = after;
  }
}

}  // namespace fw::gpu
