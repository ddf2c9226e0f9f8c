#include "codegen/gpu/loops.h"

#include "codegen/gpu/lag.h"
#include "codegen/gpu/matrix.h"
#include "codegen/gpu/overflow.h"
#include "codegen/gpu/reduction.h"
#include "codegen/gpu/steps.h"
#include "tile/gpu_masks.h"

namespace fw::gpu {
namespace {

void write_updates(Emitter& emitter, const Loop& loop) {
  if (emitter.lags(loop)) return write_lagging_updates(emitter);
  advance_frames(emitter, loop);
  const std::vector<FedProduct> products = feed_products(emitter, loop);
  start_products(emitter, loop, products);
  const bool is_followed = &loop == loop_before_lagging(emitter);
  if (is_followed) start_lagging(emitter);
  update_on_vector_units(emitter, loop);
  finish_products(emitter, loop, is_followed || emitter.placement.overlaps_steps(loop) ? 1 : 0);
}

/// The vector work between chained products is what their speed hangs on, and most steps are far from any mask or
/// edge. Those get a copy of the updates that tests for neither.
void write_updates_twice(Emitter& emitter, const Loop& loop) {
  std::vector<std::string> conditions;
  for (const Axis axis : loop.axes) {
    if (emitter.program.is_ragged(axis))
      conditions.push_back(format("{} <= {}", axis, axis.extent - emitter.program.tile(axis)));
  }
  const std::vector<std::pair<Expr, bool>> masks = usual_conditions(emitter.program, loop);
  for (const auto& [condition, value] : masks) conditions.push_back(holds_on_tile(emitter, condition, value));
  if (conditions.empty()) return write_updates(emitter, loop);
  emitter.code.open("if ({})", all_of(conditions));
  emitter.whole_axes = loop.axes;
  emitter.known.insert(masks.begin(), masks.end());
  emitter.in_branch([&] { write_updates(emitter, loop); });
  emitter.whole_axes.clear();
  emitter.known.clear();
  emitter.code.close();
  emitter.code.open("else");
  emitter.in_branch([&] { write_updates(emitter, loop); });
  emitter.code.close();
}

void write_step(Emitter& emitter, Pipeline& pipeline, const Loop& loop) {
  for (const Loop& inner : loop.inner) {
    write_loop(emitter, pipeline, inner, declare_steps(emitter, inner));
    finish_states(emitter, inner);
  }
  if (emitter.lags(loop) && loop_before_lagging(emitter) == nullptr) start_lagging(emitter);
  const bool is_chain = !loop.axes.empty() && emitter.placement.chains_products(loop);
  (is_chain ? write_updates_twice : write_updates)(emitter, loop);
}

void write_steps(Emitter& emitter, Pipeline& pipeline, const Loop& loop, const StepRange& steps) {
  pipeline.before_loop(loop, steps);
  if (emitter.scopes.size() == 1) write_operands_once(emitter, loop);
  if (emitter.lags(loop)) declare_lagging(emitter);
  Code* before = &emitter.code.gap();
  each_step(emitter, loop, steps, [&](const std::string& step) {
    emitter.scopes.push_back({&loop, step, steps, before, &emitter.code.gap()});
    pipeline.begin_step(loop);
    write_step(emitter, pipeline, loop);
    pipeline.end_step(loop);
    emitter.scopes.pop_back();
  });
  if (emitter.lags(loop)) start_last_lagging(emitter, steps);
  if (emitter.placement.overlaps_steps(loop)) finish_products(emitter, loop, 0);
  pipeline.after_loop(loop, steps);
}

}  // namespace

void write_loop(Emitter& emitter, Pipeline& pipeline, const Loop& loop, const StepRange& steps) {
  emitter.code.line("");
  start_states(emitter, loop);
  if (loop.axes.empty() && emitter.placement.ring_of(loop) < 0) {
    write_step(emitter, pipeline, loop);
  } else {
    write_steps(emitter, pipeline, loop, steps);
  }
  redo_overflows(emitter, loop, steps);
}

}  // namespace fw::gpu
