#include "codegen/gpu/pipeline.h"

#include <algorithm>
#include <ranges>

#include "codegen/gpu/boxes.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/steps.h"
#include "codegen/gpu/values.h"
#include "tile/gpu_access.h"

namespace fw::gpu {

Pipeline::Pipeline(Emitter& emitter, i64 min_bytes) : emitter_(emitter) {
  emitter.allocate_shared(std::max(min_bytes, placement().ring_bytes), 1);
  if (!uses(Copy::Engine)) return;
  for (const Ring& ring : placement().rings) barriers_.push_back(emitter.allocate_shared(16LL * ring.stages, 8));
}

bool Pipeline::has_rings(const Loop& loop) const {
  return placement().ring_of(loop) >= 0 ||
         std::ranges::any_of(loop.inner, [&](const Loop& inner) { return has_rings(inner); });
}

bool Pipeline::is_multicast(int ring) const {
  return std::ranges::any_of(placement().staged,
                             [&](const StagedTile& staged) { return staged.ring == ring && staged.sharers > 1; });
}

std::string Pipeline::stage_address(int ring, const std::string& slot) const {
  const Ring& own = placement().rings[ring];
  return format("shared + {} + {} * {}", own.offset, slot, own.stage_bytes);
}

std::string Pipeline::previous_slot(int ring) const {
  return format("(slot{} == 0 ? {} : slot{} - 1)", ring, placement().rings[ring].stages - 1, ring);
}

void Pipeline::advance(int ring) {
  emitter_.code.line("if (++slot{} == {}) slot{} = 0{};", ring, placement().rings[ring].stages, ring,
                     uses(Copy::Engine) ? format(", parity{} ^= 1", ring) : "");
}

void Pipeline::set_up() {
  if (!uses(Copy::Engine)) return;
  Code& code = emitter_.code;
  const GpuMapping& mapping = emitter_.mapping;
  for (int ring = 0; ring < count_of(barriers_); ++ring) {
    const int stages = placement().rings[ring].stages;
    code.line("const u32 full{} = shared + {}, empty{} = full{} + {};", ring, barriers_[ring], ring, ring, 8 * stages);
    code.line("if (thread < {}) init_barrier(full{} + thread * 8, 1), init_barrier(empty{} + thread * 8, {});", stages,
              ring, ring, mapping.warps * (is_multicast(ring) ? mapping.sharers : 1));
  }
  code.line("if (thread < {}) fence_async_proxy();", mapping.stages);
  for (const int map : std::views::iota(0, count_of(tensor_maps(emitter_))))
    code.line("if (thread == {}) prefetch_map(&arguments.map{});", placement().threads, map);
  code.line(mapping.sharers > 1 ? "cluster_arrive(), cluster_wait();" : "sync_block();");
}

void Pipeline::declare_slots(bool for_producer) {
  for (int ring = 0; ring < count_of(barriers_); ++ring)
    emitter_.code.line("int slot{} = 0, parity{} = {};", ring, ring, for_producer ? 1 : 0);
}

void Pipeline::prefetch(const StepRange& main_steps) {
  const Loop& loop = *emitter_.main_loop();
  if (emitter_.mapping.prefetch_steps == 0 || placement().ring_of(loop) < 0) return;
  Code& code = emitter_.code;
  const std::string last =
      format("min_of<int>({}, {} + {})", main_steps.last, main_steps.first, emitter_.mapping.prefetch_steps);
  each_step(emitter_, loop, {main_steps.first, last, main_steps.may_be_empty}, [&](const std::string& /*step*/) {
    for (const auto& [staged, map, boxes] : copies_of(emitter_, placement().ring_of(loop))) {
      code.open("if ({})", all_of(emitter_.is_first_reader(emitter_.facts.accesses[staged->load].axes)));
      for (const Box& box : boxes)
        code.line("if ({}) prefetch_box({}, {});", all_of({box.condition}), map, box.coordinates);
      code.close();
    }
  });
}

void Pipeline::copy_boxes(int ring) {
  Code& code = emitter_.code;
  const std::vector<TileCopy> copies = copies_of(emitter_, ring);
  std::vector<std::string> bytes;
  for (const TileCopy& copy : copies) {
    for (const Box& box : copy.boxes)
      bytes.push_back(box.condition.empty() ? box.bytes : format("({} ? {} : 0)", box.condition, box.bytes));
  }
  const std::string full = format("full{} + slot{} * 8", ring, ring);
  code.line("wait_barrier(empty{} + slot{} * 8, parity{});", ring, ring, ring);
  code.line("arrive_expecting({}, {});", full, join(bytes, " + "));
  for (const auto& [staged, map, boxes] : copies) {
    const Access& access = emitter_.facts.accesses[staged->load];
    const bool read_once = staged->exclusive && volume(access.axes) * access.element_bytes > emitter_.chip.l2_bytes / 4;
    const std::string copy =
        staged->sharers > 1 ? format("multicast_box<{}>", staged->sharers) : format("copy_box<{}>", read_once);
    for (const Box& box : boxes) {
      code.line("if ({}) {}({} + {} + {}, {}, {}, {});", all_of({box.condition}), copy,
                stage_address(ring, format("slot{}", ring)), staged->offset_in_stage, box.offset, map, full,
                box.coordinates);
    }
  }
  advance(ring);
}

void Pipeline::produce(const Loop& loop, const StepRange& steps) {
  each_step(emitter_, loop, steps, [&](const std::string& /*step*/) {
    if (placement().ring_of(loop) >= 0) copy_boxes(placement().ring_of(loop));
    for (const Loop& inner : loop.inner) {
      if (has_rings(inner)) produce(inner, declare_steps(emitter_, inner));
    }
  });
}

Layout Pipeline::copy_layout(const StagedTile& staged) const {
  const Access& access = emitter_.facts.accesses[staged.load];
  const auto copiers = static_cast<int>(std::min<i64>(emitter_.placement.threads, staged.tile.bytes() / 16));
  Layout layout = blocked_layout(emitter_.program, copiers,
                                 {.axes = access.axes, .lead = &access, .vector = 16 / access.element_bytes});
  layout.threads.resize(log2_of(emitter_.placement.threads));
  return layout;
}

void Pipeline::copy_async(const StepRange& steps, const std::string& step, const std::string& slot) {
  Code& code = emitter_.code;
  const Origins origins = emitter_.origins_at(*emitter_.main_loop(), step);
  code.open("if ({} < {})", step, steps.last);
  for (const StagedTile& staged : emitter_.placement.staged) {
    const Access& access = emitter_.facts.accesses[staged.load];
    const i64 piece = 16 / access.element_bytes;
    const Layout layout = copy_layout(staged);
    const Axis inner = staged.tile.inner;
    const std::string count = inner.extent % piece == 0 ? text_of(piece)
                                                        : format("int(min_of<i64>({} - {}, {}))", inner.extent,
                                                                 emitter_.coordinate(inner, layout, origins), piece);
    code.open("FW_EACH_BY(r, {}, {}) if ({})", layout.register_count(), piece, all_of({is_owner(layout)}));
    code.line("const bool inside = {};", all_of(emitter_.inside(access.axes, layout, origins)));
    code.line("copy_piece<{}>({} + {} + {}, {}, inside ? {} : 0, inside ? {} : 0);",
              emitter_.nest.buffers[access.buffer].span, stage_address(0, slot), staged.offset_in_stage,
              swizzled_offset(staged.tile, layout), emitter_.buffer_name(access.buffer),
              emitter_.index(access.offset, layout, origins), count);
    code.close();
  }
  code.close();
  code.line("commit_copies();");
}

void Pipeline::before_loop(const Loop& loop, const StepRange& steps) {
  if (!uses(Copy::Async) || placement().ring_of(loop) < 0) return;
  Code& code = emitter_.code;
  for (const StagedTile& staged : placement().staged) {
    prefetch_first_steps(emitter_, emitter_.facts.loads[staged.load], copy_layout(staged), steps);
  }
  code.line("int slot0 = 0;");
  code.open("FW_ROLLED for ({} ahead = 0; ahead < {}; ++ahead)", emitter_.index_type, emitter_.mapping.stages - 1);
  copy_async(steps, format("({} + ahead)", steps.first), "int(ahead)");
  code.close();
}

void Pipeline::apply_guard(int staged) {
  const StagedTile& own = placement().staged[staged];
  const Layout layout = copy_layout(own);
  const int width = depends_on(own.guard, own.tile.inner) ? 1 : 16 / own.tile.element_bytes;
  Code& code = emitter_.code;
  const std::string holds = holds_on_tile(emitter_, own.guard, true);
  code.open("if (!({}))", holds);
  emitter_.in_branch([&] {
    const std::string fails = format("!{}", evaluate(emitter_, own.guard, layout).at(layout));
    code.line("FW_EACH_BY(r, {}, {}) if ({}) store_shared({} + {}, Pack<{}, {}>{});", layout.register_count(), width,
              all_of({is_owner(layout), fails}), emitter_.staged_address(staged), swizzled_offset(own.tile, layout),
              element_type(emitter_.facts.loads[own.load]->dtype), width, "{}");
  });
  if (emitter_.chip.has_copy_engine) code.line("fence_async_proxy();");
  emitter_.barrier(code);
  code.close();
}

void Pipeline::begin_step(const Loop& loop) {
  const int ring = placement().ring_of(loop);
  if (ring < 0) return;
  Code& code = emitter_.code;
  if (uses(Copy::Engine)) {
    code.line("wait_barrier(full{} + slot{} * 8, parity{});", ring, ring, ring);
  } else {
    // After the barrier, this step's tiles have arrived for all, and all have left the previous step's slot.
    const Scope& scope = emitter_.scopes.back();
    code.line("wait_copies<{}>();", emitter_.mapping.stages - 2);
    if (emitter_.mapping.unit == MatrixUnit::WarpGroup) code.line("fence_async_proxy();");
    emitter_.barrier(code);
    copy_async(scope.steps, format("({} + {})", scope.step, emitter_.mapping.stages - 1), previous_slot(ring));
  }
  code.line("const u32 stage{} = {};", ring, stage_address(ring, format("slot{}", ring)));
  emitter_.open_rings |= 1U << static_cast<unsigned>(ring);
  for (int staged = 0; staged < count_of(placement().staged); ++staged) {
    if (placement().staged[staged].ring == ring && placement().staged[staged].guard) apply_guard(staged);
  }
}

void Pipeline::free_slot(int ring, const std::string& slot, const std::string& condition) {
  Code& code = emitter_.code;
  const std::string lane = format("thread % {}", emitter_.chip.lanes);
  // An arrival does not wait for this warp's reads of the slot, and the copy engine can overtake them.
  if (((emitter_.rings_read >> static_cast<unsigned>(ring)) & 1U) != 0) code.line("fence_async_proxy();");
  code.line("sync_warp();");
  if (is_multicast(ring)) {
    code.line("if ({}) arrive_remote(empty{} + {} * 8, {});",
              all_of({format("{} < {}", lane, emitter_.mapping.sharers), condition}), ring, slot, lane);
  } else {
    code.line("if ({}) arrive(empty{} + {} * 8);", all_of({lane + " == 0", condition}), ring, slot);
  }
}

void Pipeline::end_step(const Loop& loop) {
  const int ring = placement().ring_of(loop);
  if (ring < 0) return;
  const Scope& scope = emitter_.scopes.back();
  if (placement().overlaps_steps(loop)) {
    free_slot(ring, previous_slot(ring), format("{} > {}", scope.step, scope.steps.first));
  } else if (uses(Copy::Engine)) {
    free_slot(ring, format("slot{}", ring), "");
  }
  advance(ring);
  emitter_.open_rings &= ~(1U << static_cast<unsigned>(ring));
}

void Pipeline::after_loop(const Loop& loop, const StepRange& steps) {
  const bool runs_again = emitter_.mapping.persistent || &loop != emitter_.main_loop();
  if (!placement().overlaps_steps(loop) || !runs_again) return;
  const int ring = placement().ring_of(loop);
  free_slot(ring, previous_slot(ring), steps.may_be_empty ? format("{} < {}", steps.first, steps.last) : "");
}

}  // namespace fw::gpu
