#include "codegen/gpu/pipeline.h"

#include <algorithm>

#include "codegen/gpu/memory.h"

namespace fw::gpu {

Pipeline::Pipeline(Emitter& emitter, StepRange steps, i64 min_bytes) : emitter_(emitter), steps_(std::move(steps)) {
  emitter.allocate_shared(std::max(min_bytes, emitter.placement.stage_bytes * emitter.mapping.stages), 1);
  if (uses(Copy::Engine)) barriers_ = emitter.allocate_shared(16LL * emitter.mapping.stages, 8);
}

int Pipeline::extra_threads() const { return uses(Copy::Engine) ? emitter_.chip.lanes : 0; }

Axes Pipeline::map_axes(const StagedTile& staged) const {
  Axes axes{staged.tile.inner};
  if (staged.tile.outer) axes.push_back(*staged.tile.outer);
  for (const Axis axis : set_difference(emitter_.facts.accesses[staged.load].axes, axes)) axes.push_back(axis);
  return axes;
}

std::vector<TensorMapLayout> Pipeline::maps() const {
  std::vector<TensorMapLayout> maps;
  if (!uses(Copy::Engine)) return maps;
  for (const StagedTile& staged : emitter_.placement.staged) {
    const Access& access = emitter_.facts.accesses[staged.load];
    TensorMapLayout map{.argument = access.buffer,
                        .offset_bytes = access.offset.constant() * access.element_bytes,
                        .element_bytes = access.element_bytes,
                        .box = {staged.tile.span_elements(), std::min(staged.copied_rows, max_box_rows), 1, 1},
                        .swizzle_bytes = staged.tile.swizzled() ? static_cast<int>(staged.tile.span_bytes()) : 16};
    for (const Axis axis : map_axes(staged)) {
      map.extents.push_back(axis.extent);
      map.stride_bytes.push_back(access.offset.stride(axis) * access.element_bytes);
    }
    map.stride_bytes.resize(map_rank, round_up(map.stride_bytes.back() * map.extents.back(), 16));
    map.extents.resize(map_rank, 1);
    maps.push_back(std::move(map));
  }
  return maps;
}

void Pipeline::each_box(const StagedTile& staged, const std::function<void(i64, const std::string&)>& visit) const {
  const SharedTile& tile = staged.tile;
  const Origins origins = emitter_.origins_at(loop(), "step");
  for (i64 column = 0; column < staged.copied_elements; column += tile.span_elements()) {
    for (i64 row = 0; row < tile.rows; row += max_box_rows) {
      std::vector<std::string> coordinates;
      for (const Axis axis : map_axes(staged)) coordinates.push_back(origins[axis.id]);
      coordinates.resize(map_rank, "0");
      if (column > 0) coordinates[0] += format(" + {}", column);
      if (row > 0) coordinates[1] += format(" + {}", row);
      visit((column * tile.rows * tile.element_bytes) + (row * tile.span_bytes()), join(coordinates));
    }
  }
}

void Pipeline::set_up() {
  if (!uses(Copy::Engine)) return;
  Code& code = emitter_.code;
  const int stages = emitter_.mapping.stages;
  code.line("const u32 full = shared + {}, empty = full + {};", barriers_, 8 * stages);
  code.open("if (thread < {})", stages);
  code.line("init_barrier(full + thread * 8, 1);");
  code.line("init_barrier(empty + thread * 8, {});", emitter_.mapping.warps);
  code.line("fence_async_proxy();");
  code.close();
  for (int map = 0; map < count_of(emitter_.placement.staged); ++map) {
    code.line("if (thread == {}) prefetch_map(&arguments.map{});", emitter_.placement.threads, map);
  }
  code.line("sync_block();");
}

void Pipeline::prefetch_boxes() {
  Code& code = emitter_.code;
  code.open("FW_ROLLED for (int step = {}; step < min_of<int>({}, {} + {}); ++step)", steps_.first, steps_.last,
            steps_.first, emitter_.mapping.prefetch_steps);
  for (int map = 0; map < count_of(emitter_.placement.staged); ++map) {
    const StagedTile& staged = emitter_.placement.staged[map];
    code.open("if ({})", all_of(emitter_.is_first_reader(emitter_.facts.accesses[staged.load].axes)));
    each_box(staged,
             [&](i64 /*offset*/, const std::string& at) { code.line("prefetch_box(&arguments.map{}, {});", map, at); });
    code.close();
  }
  code.close();
}

void Pipeline::produce(const std::function<void()>& leave) {
  if (!uses(Copy::Engine)) return;
  Code& code = emitter_.code;
  const GpuPlacement& placement = emitter_.placement;
  code.open("if (thread >= {})", placement.threads);
  code.open("if (thread == {})", placement.threads);
  if (emitter_.mapping.prefetch_steps > 0) prefetch_boxes();
  emitter_.wait_for_previous_kernel();
  code.line("int slot = 0, parity = 1;");
  code.open("FW_ROLLED for (int step = {}; step < {}; ++step)", steps_.first, steps_.last);
  i64 bytes = 0;
  for (const StagedTile& staged : placement.staged) bytes += staged.copied_bytes();
  code.line("wait_barrier(empty + slot * 8, parity);");
  code.line("arrive_expecting(full + slot * 8, {});", bytes);
  for (int map = 0; map < count_of(placement.staged); ++map) {
    const StagedTile& staged = placement.staged[map];
    const Access& access = emitter_.facts.accesses[staged.load];
    const bool read_once = staged.exclusive && volume(access.axes) * access.element_bytes > emitter_.chip.l2_bytes / 4;
    each_box(staged, [&](i64 offset, const std::string& at) {
      code.line("copy_box<{}>(shared + slot * {} + {}, &arguments.map{}, full + slot * 8, {});", read_once,
                placement.stage_bytes, staged.offset_in_stage + offset, map, at);
    });
  }
  advance();
  code.close();
  code.close();
  code.line("sync_warp();");
  leave();
  code.line("return;");
  code.close();
}

std::string Pipeline::previous_slot() const {
  return format("(slot == 0 ? {} : slot - 1)", emitter_.mapping.stages - 1);
}

void Pipeline::advance() {
  emitter_.code.line("if (++slot == {}) slot = 0{};", emitter_.mapping.stages,
                     uses(Copy::Engine) ? ", parity ^= 1" : "");
}

Layout Pipeline::copy_layout(const StagedTile& staged) const {
  const Access& access = emitter_.facts.accesses[staged.load];
  const auto copiers = static_cast<int>(std::min<i64>(emitter_.placement.threads, staged.tile.bytes() / 16));
  Layout layout = blocked_layout(emitter_.program, copiers,
                                 {.axes = access.axes, .lead = &access, .vector = 16 / access.element_bytes});
  layout.threads.resize(log2_of(emitter_.placement.threads));
  return layout;
}

void Pipeline::copy_async(const std::string& step, const std::string& slot) {
  Code& code = emitter_.code;
  const Origins origins = emitter_.origins_at(loop(), step);
  code.open("if ({} < {})", step, steps_.last);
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
    code.line("copy_piece<{}>(shared + {} * {} + {} + {}, {}, inside ? {} : 0, inside ? {} : 0);",
              emitter_.nest.buffers[access.buffer].span, slot, emitter_.placement.stage_bytes, staged.offset_in_stage,
              swizzled_offset(staged.tile, layout), emitter_.buffer_name(access.buffer),
              emitter_.index(access.offset, layout, origins), count);
    code.close();
  }
  code.close();
  code.line("commit_copies();");
}

void Pipeline::before_loop() {
  Code& code = emitter_.code;
  if (uses(Copy::Engine)) code.line("int slot = 0, parity = 0;");
  if (!uses(Copy::Async)) return;
  for (const StagedTile& staged : emitter_.placement.staged) {
    prefetch_first_steps(emitter_, emitter_.facts.loads[staged.load], copy_layout(staged), steps_);
  }
  code.line("int slot = 0;");
  code.open("FW_ROLLED for ({} ahead = 0; ahead < {}; ++ahead)", emitter_.index_type, emitter_.mapping.stages - 1);
  copy_async(format("({} + ahead)", steps_.first), "int(ahead)");
  code.close();
}

void Pipeline::begin_step(const std::string& step) {
  if (uses(Copy::Direct)) return;
  Code& code = emitter_.code;
  const int stages = emitter_.mapping.stages;
  if (uses(Copy::Engine)) {
    code.line("wait_barrier(full + slot * 8, parity);");
  } else {
    // After the barrier, this step's tiles have arrived for all, and all have left the previous step's slot.
    code.line("wait_copies<{}>();", stages - 2);
    if (emitter_.mapping.unit == MatrixUnit::WarpGroup) code.line("fence_async_proxy();");
    emitter_.barrier(code);
    copy_async(format("({} + {})", step, stages - 1), previous_slot());
  }
  code.line("const u32 stage = shared + slot * {};", emitter_.placement.stage_bytes);
  emitter_.stage = "stage";
}

void Pipeline::end_step(const std::string& step) {
  if (uses(Copy::Direct)) return;
  if (uses(Copy::Engine)) {
    Code& code = emitter_.code;
    // An arrival does not wait for this warp's reads of the slot, and the copy engine can overtake them.
    if (emitter_.threads_read_ring) code.line("fence_async_proxy();");
    code.line("sync_warp();");
    if (emitter_.placement.overlaps_steps) {
      code.line("if (thread % {} == 0 && {} > {}) arrive(empty + {} * 8);", emitter_.chip.lanes, step, steps_.first,
                previous_slot());
    } else {
      code.line("if (thread % {} == 0) arrive(empty + slot * 8);", emitter_.chip.lanes);
    }
  }
  advance();
  emitter_.stage.clear();
}

}  // namespace fw::gpu
