#include "codegen/gpu/steps.h"

#include <algorithm>

#include "codegen/gpu/values.h"
#include "tile/gpu_masks.h"
#include "tile/step_limits.h"

namespace fw::gpu {
namespace {

/// `index + loaded` at the origins of the current tiles, in 64 bits.
std::string at_origins(Emitter& emitter, const Index& index, const Expr& loaded) {
  const Layout origin{.one_point = true};
  std::string text = format("i64({})", emitter.index(index, origin, emitter.origins));
  if (!loaded) return text;
  emitter.in_branch([&] {
    text += format(" + min_of<i64>(max_of<i64>({}, -{}), {})", evaluate(emitter, loaded, origin).at(origin),
                   loaded_limit, loaded_limit);
  });
  return text;
}

/// Blocks start in order, so those that masks leave the most steps should come first.
bool runs_backwards(const Emitter& emitter, Axis axis) {
  if (emitter.main_loop() == nullptr) return false;
  i64 gain = 0;
  for (const StepLimit& limit : step_limits(emitter.program, *emitter.main_loop())) gain += limit.origins.stride(axis);
  return gain > 0;
}

}  // namespace

void declare_origins(Emitter& emitter) {
  const TileProgram& program = emitter.program;
  const Axes& grid = emitter.placement.grid;
  const std::string& type = emitter.index_type;
  std::vector<std::string> origins;
  for (int position = 0; position < count_of(grid); ++position)
    origins.push_back(origin_of(program, grid, position, "block"));
  if (const int band = emitter.mapping.band; band > 0) {
    const Axis fast = grid.back();
    const Axis slow = grid[grid.size() - 2];
    const i64 band_blocks = band * program.tile_count(slow);
    emitter.code.line("const {} place = block % {}, band = place / {} * {}, in_band = place % {};", type,
                      program.tile_count(Axes{slow, fast}), band_blocks, band, band_blocks);
    emitter.code.line("const {} width = min_of<{}>({} - band, {});", type, type, program.tile_count(fast), band);
    origins.back() = format("(band + in_band % width) * {}", program.tile(fast));
    origins[grid.size() - 2] = format("in_band / width * {}", program.tile(slow));
  }
  for (int position = 0; position < count_of(grid); ++position) {
    const Axis axis = grid[position];
    if (runs_backwards(emitter, axis))
      origins[position] = format("{} - {}", (program.tile_count(axis) - 1) * program.tile(axis), origins[position]);
    emitter.origins[axis.id] = to_string(axis);
    emitter.code.line("const {} {} = {};", type, axis, origins[position]);
  }
}

StepRange declare_steps(Emitter& emitter, const Loop& loop) {
  const i64 count = emitter.program.tile_count(loop.axes);
  const int split = &loop == emitter.main_loop() ? emitter.program.tiling.split : 1;
  const std::vector<StepLimit> limits = step_limits(emitter.program, loop);
  if (split == 1 && limits.empty()) return {emitter.index_type == "int" ? "0" : "i64(0)", text_of(count)};
  Code& code = emitter.code;
  const std::string live = emitter.fresh("live");
  code.line("LiveSteps {}{0, {}};", live, count);
  for (const StepLimit& limit : limits) {
    const std::string at_step_0 = at_origins(emitter, limit.origins, limit.loaded);
    code.line("{}.limit<{}>({});", live, limit.per_step, at_step_0);
  }
  const auto start_of = [&](std::string_view part) {
    return format("{}.first + ({}.last - {}.first) * {} / {}", live, live, live, part, split);
  };
  StepRange steps{live + "_first", live + "_last", !limits.empty()};
  code.line("const {} {} = {}, {} = {};", emitter.index_type, steps.first,
            split > 1 ? start_of("part") : live + ".first", steps.last,
            split > 1 ? start_of("(part + 1)") : live + ".last");
  return steps;
}

void each_step(Emitter& emitter, const Loop& loop, const StepRange& steps,
               const std::function<void(const std::string&)>& body) {
  Code& code = emitter.code;
  const std::string step = emitter.fresh("step");
  const Origins outer = emitter.origins;
  // Unless the compiler sees that a share has a step, it may make each warp-group product wait for the last.
  const bool is_share = &loop == emitter.main_loop() && emitter.program.tiling.split > 1 && !steps.may_be_empty;
  code.open("FW_ROLLED for ({} {} = {}; {}{} < {}; ++{})", emitter.index_type, step, steps.first,
            is_share ? format("{} == {} || ", step, steps.first) : "", step, steps.last, step);
  const Origins moved = emitter.origins_at(loop, step);
  for (const Axis axis : loop.axes) {
    code.line("const {} {} = {};", emitter.index_type, axis, moved[axis.id]);
    emitter.origins[axis.id] = to_string(axis);
  }
  body(step);
  emitter.origins = outer;
  code.close();
}

std::string holds_on_tile(Emitter& emitter, const Expr& condition, bool value) {
  std::vector<std::string> conditions;
  const std::vector<Bound> bounds = bounds_on_tiles(emitter.program, condition, value).value();
  conditions.reserve(bounds.size());
  for (const Bound& bound : bounds)
    conditions.push_back(format("{} >= 0", at_origins(emitter, bound.index, bound.loaded)));
  return all_of(conditions);
}

}  // namespace fw::gpu
