// The frame of a GPU kernel: its grid, its loops in order, and its stores.

#include <algorithm>

#include "chip/gpu_cost.h"
#include "codegen/generate.h"
#include "codegen/gpu/matrix.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/pipeline.h"
#include "codegen/gpu/reduction.h"
#include "codegen/gpu/scalar.h"
#include "codegen/gpu/values.h"
#include "embedded/portable.h"
#include "support/error.h"

namespace fw::gpu {
namespace {

constexpr i64 max_blocks = (i64{1} << 31) - 1;
constexpr int max_block_threads = 1024;

void check(const TileProgram& program, const GpuMapping& mapping, const Chip& chip) {
  for (const Axis axis : program.nest.axes) {
    const bool may_pad = axis.id < program.nest.output_rank && program.tile(axis) % tile_granule(program.nest) == 0;
    require<Rejection>(is_pow2(program.tile(axis)) || may_pad, "a GPU cannot have a tile of {} along {}",
                       program.tile(axis), axis);
  }
  require<Rejection>(is_pow2(mapping.warps), "warps come in powers of two, not {}", mapping.warps);
  const bool has_copy =
      mapping.copy == Copy::Direct || (mapping.copy == Copy::Async ? chip.has_async_copy : chip.has_copy_engine);
  const bool has_unit = mapping.unit == MatrixUnit::None ||
                        (mapping.unit == MatrixUnit::Warp ? chip.has_warp_matrix : chip.has_warp_group_matrix);
  require<Rejection>(has_copy && has_unit && program.tiling.split <= chip.max_cluster,
                     "{} lacks the schedule's kind of copy, matrix unit or cluster", chip.target);
  require<Rejection>(mapping.stages >= 1 && mapping.stages <= chip.lanes, "a ring cannot have {} stages",
                     mapping.stages);
}

class KernelWriter {
 public:
  KernelWriter(const TileProgram& program, const GpuMapping& mapping, const Chip& chip)
      : emitter_(program, mapping, chip),
        pipeline_(emitter_, main_steps(), emitter_.placement.merges_in_ring ? merge_bytes() : 0) {}

  KernelSource write(const std::string& name) {
    require<Rejection>(emitter_.placement.refusal.empty(), "{}", emitter_.placement.refusal);
    write_head();
    for (const Loop& loop : program().loops) write_loop(loop);
    write_stores();

    KernelSource source{.name = name, .launch = launch(), .contractions = contractions()};
    source.prelude = prelude_for(emitter_.chip, emitter_.group_products);
    source.body =
        format("\n{}\nusing namespace fw;\n\n{}\nFW_KERNEL({}, {}) {}(FW_PARAMETER Arguments arguments) {\n{}}\n",
               embedded::portable, arguments(source.launch), source.launch.threads, blocks_per_core(source.launch),
               name, emitter_.code.text(1));
    return source;
  }

 private:
  [[nodiscard]] const TileProgram& program() const { return emitter_.program; }
  [[nodiscard]] int split() const { return program().tiling.split; }
  [[nodiscard]] const Loop* main_loop() const {
    return program().main_loop < 0 ? nullptr : &program().loops[program().main_loop];
  }
  [[nodiscard]] i64 merge_bytes() const { return split() > 1 ? cluster_merge_bytes(emitter_, *main_loop()) : 0; }

  [[nodiscard]] StepRange all_steps(const Loop& loop) const {
    return {emitter_.index_type == "int" ? "0" : "i64(0)", text_of(program().tile_count(loop.axes))};
  }

  [[nodiscard]] StepRange main_steps() const {
    if (split() > 1) return {"first_step", "last_step"};
    return main_loop() == nullptr ? StepRange{} : all_steps(*main_loop());
  }

  /// From the slowest to the fastest. Neighbouring blocks of a product share the larger operand's tile, so that it is
  /// read once while the smaller operand stays in L2.
  [[nodiscard]] Axes grid_order() const {
    Axes order = emitter_.nest.output_axes();
    if (main_loop() == nullptr) return order;
    for (const int id : main_loop()->reductions) {
      const auto& contraction = emitter_.facts.reductions[id].contraction;
      if (!contraction) continue;
      std::ranges::stable_partition(order, [&](Axis axis) { return !contains(contraction->left_axes, axis); });
      break;
    }
    return order;
  }

  void write_head() {
    Code& code = emitter_.code;
    const std::string& index = emitter_.index_type;
    for (int buffer = 0; buffer < count_of(emitter_.nest.buffers); ++buffer) {
      code.line("auto* const {} = arguments.{};", emitter_.buffer_name(buffer), emitter_.buffer_name(buffer));
    }
    code.line("const int thread = thread_index();");
    code.line("const u32 shared = shared_base();");
    code.line("const {} block = block_index() / {};", index, split());
    const Axes order = grid_order();
    for (int position = 0; position < count_of(order); ++position) {
      if (program().tile_count(order[position]) == 1) continue;
      emitter_.origins[order[position].id] = to_string(order[position]);
      code.line("const {} {} = {};", index, order[position], origin_of(program(), order, position, "block"));
    }
    if (split() > 1) {
      const i64 steps = program().tile_count(main_loop()->axes);
      code.line("const int part = block_index() % {};", split());
      code.line("const {} first_step = {}LL * part / {}, last_step = {}LL * (part + 1) / {};", index, steps, split(),
                steps, split());
    }
    pipeline_.set_up();
    if (split() > 1 && !emitter_.placement.merges_in_ring) code.line("cluster_arrive_relaxed();");
    emitter_.release_next_kernel(Release::AtStart);
    pipeline_.produce([&] {
      leave_main_loop();
      if (split() > 1) code.line("cluster_arrive(), cluster_wait();");
    });
    if (emitter_.mapping.prefetch_steps > 0) emitter_.prefetches = &code.gap();
    emitter_.wait_for_previous_kernel();
    emitter_.scopes.push_back({.top = &code.gap()});
  }

  /// After this, the first block of a cluster is ready for the others' states.
  void leave_main_loop() {
    emitter_.release_next_kernel(Release::AfterLoads);
    if (split() == 1) return;
    if (emitter_.placement.merges_in_ring) emitter_.code.line("cluster_arrive();");
    emitter_.code.line("cluster_wait();");
  }

  [[nodiscard]] bool overlaps_steps(const Loop& loop) const {
    return &loop == main_loop() && emitter_.placement.overlaps_steps;
  }

  void write_step(const Loop& loop) {
    for (const Loop& inner : loop.inner) write_loop(inner);
    start_products(emitter_, loop);
    update_on_vector_units(emitter_, loop);
    finish_products(emitter_, loop, overlaps_steps(loop) ? 1 : 0);
  }

  void write_steps(const Loop& loop, const StepRange& steps, bool is_main) {
    Code& code = emitter_.code;
    const std::string step = emitter_.fresh("step");
    const Origins outer = emitter_.origins;
    if (is_main) pipeline_.before_loop();
    Code* before = &code.gap();
    code.open("FW_ROLLED for ({} {} = {}; {} < {}; ++{})", emitter_.index_type, step, steps.first, step, steps.last,
              step);
    const Origins moved = emitter_.origins_at(loop, step);
    for (const Axis axis : loop.axes) {
      code.line("const {} {} = {};", emitter_.index_type, axis, moved[axis.id]);
      emitter_.origins[axis.id] = to_string(axis);
    }
    emitter_.scopes.push_back({&loop, step, steps, before, &code.gap()});
    if (is_main) pipeline_.begin_step(step);
    write_step(loop);
    if (is_main) pipeline_.end_step(step);
    emitter_.scopes.pop_back();
    emitter_.origins = outer;
    code.close();
    if (overlaps_steps(loop)) finish_products(emitter_, loop, 0);
  }

  void write_loop(const Loop& loop) {
    const bool is_main = &loop == main_loop();
    const StepRange steps = is_main ? main_steps() : all_steps(loop);
    emitter_.code.line("");
    start_states(emitter_, loop);
    if (loop.axes.empty() && (!is_main || emitter_.mapping.copy == Copy::Direct)) {
      write_step(loop);
    } else {
      write_steps(loop, steps, is_main);
    }
    redo_overflows(emitter_, loop, steps);
    if (is_main) leave_main_loop();
    if (is_main && split() > 1) {
      merge_over_cluster(emitter_, loop,
                         emitter_.placement.merges_in_ring ? 0 : emitter_.allocate_shared(merge_bytes(), 16));
    }
    finish_states(emitter_, loop);
  }

  void write_stores() {
    const NestFacts& facts = emitter_.facts;
    const Axes axes = emitter_.nest.output_axes();
    const Access& narrowest = *std::ranges::min_element(facts.stores, {}, &Access::element_bytes);
    const Layout layout =
        layout_of_state(emitter_, facts.stored, axes)
            .value_or(blocked_layout(program(), emitter_.placement.threads,
                                     {.axes = axes, .lead = &narrowest, .vector = vector_width(narrowest, false)}));
    emitter_.code.line("");
    for (int store = 0; store < count_of(facts.stores); ++store) {
      const Value value = evaluate(emitter_, emitter_.nest.stores[store].value, layout);
      const bool is_rare = emitter_.nest.stores[store].only_if_overflowing;
      if (is_rare) {
        const std::string fits = emitter_.fresh("fits");
        emitter_.code.line("bool {} = true;", fits);
        emitter_.code.line("FW_EACH(r, {}) if ({}) {} &= magnitude({}) <= {};", layout.register_count(),
                           all_of(emitter_.inside_tile(axes, layout)), fits, value.at(layout),
                           float_source(largest_value(DType::Float16)));
        emitter_.code.open("if (!{})", fits);
      }
      write_tile(emitter_, facts.stores[store], value, layout);
      if (is_rare) emitter_.code.close();
    }
  }

  [[nodiscard]] Launch launch() const {
    const Chip& chip = emitter_.chip;
    const bool streams_through_l1 =
        emitter_.mapping.copy == Copy::Direct && program().tile_count(emitter_.nest.axes) > chip.cores;
    Launch launch{.arguments = count_of(emitter_.nest.buffers),
                  .blocks = program().tile_count(emitter_.nest.output_axes()) * split(),
                  .threads = emitter_.placement.threads + pipeline_.extra_threads(),
                  .cluster = split(),
                  .shared_bytes = emitter_.shared_bytes,
                  .dependent = chip.has_dependent_launch,
                  .prefers_shared = !streams_through_l1 || emitter_.mapping.spread,
                  .maps = pipeline_.maps()};
    if (emitter_.mapping.spread)
      launch.shared_bytes = std::max(launch.shared_bytes, spreading_bytes(chip, launch.blocks));
    require<Rejection>(launch.shared_bytes <= chip.local_bytes,
                       "the tiles need {} bytes of shared memory, and {} has {}", launch.shared_bytes, chip.target,
                       chip.local_bytes);
    require<Rejection>(launch.threads <= max_block_threads && launch.blocks <= max_blocks,
                       "{} blocks of {} threads are too many", launch.blocks, launch.threads);
    return launch;
  }

  /// Tells the compiler how many registers to leave for other blocks.
  [[nodiscard]] i64 blocks_per_core(const Launch& launch) const {
    const Chip& chip = emitter_.chip;
    const i64 by_registers = chip.registers / (launch.threads * ((emitter_.placement.registers * 5 / 4) + 16));
    const i64 by_shared = chip.local_bytes / (launch.shared_bytes + 1024);
    return std::clamp<i64>(std::min({by_registers, by_shared, i64{chip.max_threads_per_core / launch.threads}}), 1, 4);
  }

  [[nodiscard]] std::string arguments(const Launch& launch) const {
    Code code;
    code.open("struct alignas(64) Arguments");
    for (int map = 0; map < count_of(launch.maps); ++map) code.line("TensorMap map{};", map);
    for (int buffer = 0; buffer < launch.arguments; ++buffer) {
      const Buffer& each = emitter_.nest.buffers[buffer];
      code.line("{}{}* {};  // {}[{}]", each.written ? "" : "const ", element_type(each.dtype),
                emitter_.buffer_name(buffer), each.dtype, each.span);
    }
    code.close(";");
    return code.text();
  }

  [[nodiscard]] std::vector<std::string> contractions() const {
    std::vector<std::string> units;
    for (int id = 0; id < count_of(emitter_.placement.uses); ++id) {
      const MatrixUse& use = emitter_.placement.uses[id];
      if (!emitter_.facts.reductions[id].contraction) continue;
      if (use.unit == MatrixUnit::None) {
        units.push_back(format("vector: {}", use.reason));
      } else {
        units.emplace_back(use.unit == MatrixUnit::Warp ? "mma.sync" : "wgmma");
      }
    }
    return units;
  }

  Emitter emitter_;
  Pipeline pipeline_;
};

}  // namespace
}  // namespace fw::gpu

namespace fw {

KernelSource generate_gpu(const TileProgram& program, const GpuMapping& mapping, const Chip& chip,
                          const std::string& name) {
  gpu::check(program, mapping, chip);
  return gpu::KernelWriter(program, mapping, chip).write(name);
}

}  // namespace fw
