#include "tile/gpu_rings.h"

#include <algorithm>

#include "support/kernel_source.h"
#include "tile/gpu_access.h"

namespace fw {
namespace {

constexpr i64 swizzle_period_bytes = 1024;
constexpr int max_rings = 4;
/// A step of a loop around another ring is long, so its next tiles have time to arrive.
constexpr int outer_stages = 2;

class RingPlacer {
 public:
  RingPlacer(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, GpuPlacement& result)
      : program_(program), facts_(facts), mapping_(mapping), result_(result) {}

  void place() {
    if (program_.main_loop >= 0) place_loop(program_.loops[program_.main_loop], 0);
    if (result_.staged.empty()) result_.refusal = "no tile of the main loop can be copied ahead";
    if (mapping_.copy == Copy::Async && mapping_.stages < 2) result_.refusal = "cp.async needs two stages";
    // Sizes are powers of two, so placing the largest first aligns each tile to its own swizzle.
    std::ranges::stable_sort(result_.staged, std::greater{}, [](const StagedTile& each) { return each.tile.bytes(); });
    for (StagedTile& staged : result_.staged) {
      i64& bytes = result_.rings[staged.ring].stage_bytes;
      staged.offset_in_stage = bytes;
      bytes += std::max<i64>(staged.tile.bytes(), 128);
    }
    for (Ring& ring : result_.rings) {
      ring.stage_bytes = round_up(ring.stage_bytes, swizzle_period_bytes);
      ring.offset = result_.ring_bytes;
      result_.ring_bytes += ring.stage_bytes * ring.stages;
      if (ring.stages == mapping_.stages) result_.stage_bytes += ring.stage_bytes;
    }
  }

 private:
  void place_loop(const Loop& loop, unsigned open) {
    const int ring = count_of(result_.rings);
    const std::size_t staged_before = result_.staged.size();
    if (ring < max_rings && (mapping_.copy == Copy::Engine || &loop == &program_.loops[program_.main_loop])) {
      stage_loads(loop, loop);
    }
    const bool has_ring = result_.staged.size() > staged_before;
    if (has_ring) result_.rings.push_back({&loop, mapping_.stages});
    place_inside(loop, open | (has_ring ? 1U << static_cast<unsigned>(ring) : 0));
    if (has_ring && count_of(result_.rings) > ring + 1)
      result_.rings[ring].stages = std::min(mapping_.stages, outer_stages);
  }

  void place_inside(const Loop& loop, unsigned open) {
    for (const int id : loop.reductions) result_.sites[id].rings = result_.sites[id].repeated ? 0 : open;
    for (const Loop& inner : loop.inner) inner.axes.empty() ? place_inside(inner, open) : place_loop(inner, open);
  }

  void stage_loads(const Loop& loop, const Loop& owner) {
    for (const Loop& inner : loop.inner) {
      if (inner.axes.empty()) stage_loads(inner, owner);
    }
    for (const int id : loop.reductions) {
      if (result_.sites[id].repeated) continue;
      for (const int load : facts_.reductions[id].work.loads) stage(load, owner);
    }
  }

  /// Terms past the end of a reduced axis must be zeros, which the copy engine supplies. Other padding may be anything.
  [[nodiscard]] i64 copied(Axis axis) const {
    return axis.id < program_.nest.output_rank ? std::min(program_.tile(axis), axis.extent) : program_.tile(axis);
  }

  void stage(int load, const Loop& loop) {
    const Access& access = facts_.accesses[load];
    const std::optional<Row> row = row_of(access);
    if (!row || row->alignment_bytes < 16 || !access.in_bounds || result_.find_staged(load) >= 0) return;
    const auto uses = [&](Axis axis) { return contains(access.axes, axis); };
    if (!loop.axes.empty() && std::ranges::none_of(loop.axes, uses)) return;
    std::optional<Axis> outer;
    if (!find_wide(program_, set_difference(access.axes, {row->axis}), outer) || !is_box(access)) return;
    const auto keeps_runs = [&](Axis axis) { return run_of(access, axis) == 1 || is_pow2(program_.tile(axis)); };
    if (!access.offset.is_affine() && (mapping_.copy != Copy::Engine || !std::ranges::all_of(access.axes, keeps_runs)))
      return;
    SharedTile tile = SharedTile::of(program_, row->axis, outer, access.element_bytes);
    tile.inner_run = row->run;
    tile.outer_run = outer ? run_of(access, *outer) : 1;
    tile.rows = ceil_div(tile.rows, tile.outer_run);
    const bool widened = tile.row_elements * access.element_bytes < 16 * row->run;
    if (widened && row->run == 1) return;
    tile.row_elements = widened ? 16 / access.element_bytes : tile.row_elements / row->run;
    const i64 rows = outer && tile.rows <= max_box_rows ? ceil_div(copied(*outer), tile.outer_run) : tile.rows;
    const i64 elements = ceil_div(copied(tile.inner), row->run);
    // Each share starts on the swizzle's first row.
    const bool is_shared = mapping_.sharers > 1 && !result_.grid.empty() && !uses(result_.grid.back()) &&
                           rows % (8LL * mapping_.sharers) == 0 &&
                           rows / mapping_.sharers * tile.span_bytes() % 128 == 0;
    result_.staged.push_back(
        {.load = load,
         .ring = count_of(result_.rings),
         .tile = tile,
         .exclusive = elements % tile.span_elements() == 0 && std::ranges::all_of(result_.grid, uses),
         .sharers = is_shared ? mapping_.sharers : 1,
         .copied_rows = rows,
         .copied_elements = round_up(elements, tile.span_elements()),
         .widened = widened});
    StagedTile& staged = result_.staged.back();
    if (outer && contains(result_.grid, *outer) && !is_shared && rows <= max_box_rows && tile.outer_run == 1)
      staged.last_rows = outer->extent % program_.tile(*outer);
    staged.is_one_box = mapping_.copy == Copy::Engine && fits_one_box(staged, access);
  }

  /// A box lands without gaps, and can end a row only between two spans.
  [[nodiscard]] bool fits_one_box(const StagedTile& staged, const Access& access) const {
    const SharedTile& tile = staged.tile;
    const i64 span_points = tile.span_elements() * tile.inner_run;
    const bool has_whole_rows = staged.copied_rows == tile.rows && staged.last_rows == 0 && staged.sharers == 1;
    const bool has_whole_spans = tile.inner.extent % span_points == 0 && program_.tile(tile.inner) % span_points == 0 &&
                                 !(contains(result_.grid, tile.inner) && program_.is_ragged(tile.inner));
    return staged.spans() > 1 && std::max(staged.spans(), tile.rows) <= max_box_rows && has_whole_rows &&
           has_whole_spans && count_of(access.axes) < map_rank;
  }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
  GpuPlacement& result_;
};

}  // namespace

void place_rings(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping,
                 GpuPlacement& placement) {
  RingPlacer(program, facts, mapping, placement).place();
}

}  // namespace fw
