// The frame of a GPU kernel: its grid, the roles of its threads, its loops in order, and its stores.

#include <algorithm>

#include "chip/gpu_cost.h"
#include "codegen/generate.h"
#include "codegen/gpu/boxes.h"
#include "codegen/gpu/cluster_merge.h"
#include "codegen/gpu/loops.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/pipeline.h"
#include "codegen/gpu/reduction.h"
#include "codegen/gpu/steps.h"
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
  require<Rejection>(has_copy && has_unit && program.tiling.split * mapping.sharers <= chip.max_cluster,
                     "{} lacks the schedule's kind of copy, matrix unit or cluster", chip.target);
  require<Rejection>(mapping.stages >= 1 && mapping.stages <= chip.lanes, "a ring cannot have {} stages",
                     mapping.stages);
}

class KernelWriter {
 public:
  KernelWriter(const TileProgram& program, const GpuMapping& mapping, const Chip& chip)
      : emitter_(program, mapping, chip),
        pipeline_(emitter_, emitter_.placement.merges_in_ring ? cluster_merge_bytes(emitter_) : 0) {}

  KernelSource write(const std::string& name) {
    require<Rejection>(emitter_.placement.refusal.empty(), "{}", emitter_.placement.refusal);
    Code& stride = write_head();
    write_producers();
    write_consumers();

    KernelSource source{.name = name, .launch = launch(), .contractions = contractions()};
    if (mapping().persistent) stride.line("constexpr int blocks = {};", source.launch.blocks);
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
  [[nodiscard]] const GpuMapping& mapping() const { return emitter_.mapping; }
  [[nodiscard]] i64 tiles() const { return program().tile_count(emitter_.placement.grid); }
  /// Whether the block's tile and steps are known before the previous kernel has ended.
  [[nodiscard]] bool knows_steps_early() const { return !mapping().persistent && !reads_its_limits(program()); }

  void enter_tile() {
    if (!mapping().persistent) emitter_.code.line("const {} block = block_index() / {};", emitter_.index_type, split());
    declare_origins(emitter_);
    if (emitter_.main_loop() != nullptr) main_steps_ = declare_steps(emitter_, *emitter_.main_loop());
  }

  void each_tile(const std::function<void()>& body) {
    if (mapping().persistent) {
      emitter_.code.open("FW_ROLLED for ({} block = block_index(); block < {}; block += blocks)", emitter_.index_type,
                         tiles());
    }
    if (!knows_steps_early()) enter_tile();
    body();
    if (mapping().persistent) emitter_.code.close();
  }

  /// Returns a place for what depends on the launch.
  Code& write_head() {
    Code& code = emitter_.code;
    for (int buffer = 0; buffer < count_of(emitter_.nest.buffers); ++buffer) {
      code.line("auto* const {} = arguments.{};", emitter_.buffer_name(buffer), emitter_.buffer_name(buffer));
    }
    code.line("const int thread = thread_index();");
    code.line("const u32 shared = shared_base();");
    if (mapping().unit == MatrixUnit::WarpGroup && mapping().warps > 4)
      code.line("const int group_thread = same_in_warp(thread & -128);");
    if (split() * mapping().sharers > 1) code.line("const int part = block_index() % {};", split() * mapping().sharers);
    Code& launched = code.gap();
    if (knows_steps_early()) enter_tile();
    if (split() > 1) expect_cluster_merge(emitter_);
    pipeline_.set_up();
    if (split() > 1 && !emitter_.placement.merges_in_ring) code.line("cluster_arrive_after_set_up();");
    emitter_.release_next_kernel(Release::AtStart);
    return launched;
  }

  void write_producers() {
    const GpuPlacement& placement = emitter_.placement;
    if (placement.producer_threads == 0) return;
    Code& code = emitter_.code;
    code.open("if (thread >= {})", placement.threads);
    if (placement.lends_registers) code.line("lend_registers<{}>();", lender_registers);
    code.open("if (thread == {})", placement.threads);
    pipeline_.prefetch(main_steps_);
    emitter_.wait_for_previous_kernel();
    pipeline_.declare_slots(true);
    each_tile([&] { pipeline_.produce(*emitter_.main_loop(), main_steps_); });
    code.close();
    code.line("sync_warp();");
    leave_main_loop();
    if (mapping().sharers > 1) code.line("cluster_arrive(), cluster_wait();");
    code.line("return;");
    code.close();
    if (placement.lends_registers) code.line("borrow_registers<{}>();", borrower_registers);
  }

  void write_consumers() {
    Code& code = emitter_.code;
    if (mapping().prefetch_steps > 0) emitter_.prefetches = &code.gap();
    emitter_.wait_for_previous_kernel();
    pipeline_.declare_slots(false);
    each_tile([&] {
      emitter_.tile_reach = Reach::None;
      const Tiling tiling = program().tiling;
      emitter_.scopes.push_back({.top = &code.gap()});
      if (mapping().persistent) look_to_next_tile();
      for (const Loop& loop : program().loops) write_outer_loop(loop);
      write_stores();
      emitter_.program.tiling = tiling;
      // The next tile overwrites what threads have passed to one another.
      if (mapping().persistent) emitter_.barrier(code, emitter_.tile_reach);
    });
    if (mapping().persistent) leave_main_loop();
    // The other blocks free their slots in this one's memory.
    if (mapping().sharers > 1) code.line("cluster_arrive(), cluster_wait();");
  }

  /// What threads load once for each tile is called into L2 a tile ahead.
  void look_to_next_tile() {
    Code& code = emitter_.code;
    code.open("if (const {} next = block + blocks; next < {})", emitter_.index_type, tiles());
    code.line("const {} block = next;", emitter_.index_type);
    declare_origins(emitter_);
    emitter_.prefetches = &code.gap();
    code.close();
  }

  /// After this, the blocks of a split are ready for one another's states.
  void leave_main_loop() {
    emitter_.release_next_kernel(Release::AfterLoads);
    if (split() == 1) return;
    if (emitter_.placement.merges_in_ring) emitter_.code.line("cluster_arrive();");
    emitter_.code.line("cluster_wait();");
  }

  void write_outer_loop(const Loop& loop) {
    const bool is_main = &loop == emitter_.main_loop();
    write_loop(emitter_, pipeline_, loop, is_main ? main_steps_ : declare_steps(emitter_, loop));
    if (is_main && !mapping().persistent) leave_main_loop();
    if (is_main && split() > 1) {
      merge_over_cluster(emitter_, emitter_.placement.merges_in_ring
                                       ? 0
                                       : emitter_.allocate_shared(cluster_merge_bytes(emitter_), 16));
    }
    finish_states(emitter_, loop);
  }

  void write_stores() {
    const NestFacts& facts = emitter_.facts;
    const Axes axes = emitter_.nest.output_axes();
    const Layout layout = layout_of_state(emitter_, facts.stored, axes).value_or(stored_layout(emitter_));
    emitter_.code.line("");
    for (int store = 0; store < count_of(facts.stores); ++store) {
      const Value value = evaluate(emitter_, emitter_.nest.stores[store].value, layout);
      const bool is_rare = emitter_.nest.stores[store].only_if_overflowing;
      if (is_rare) {
        const std::string fits = emitter_.fresh("fits");
        emitter_.code.line("bool {} = true;", fits);
        emitter_.code.line("FW_EACH(r, {}) if ({}) {} &= magnitude({}) <= {};", layout.register_count(),
                           all_of(emitter_.inside(axes, layout, emitter_.origins)), fits, value.at(layout),
                           float_source(largest_value(DType::Float16)));
        emitter_.code.open("if (!{})", fits);
      }
      write_tile(emitter_, facts.stores[store], value, layout, emitter_.nest.stores[store].in_place);
      if (is_rare) emitter_.code.close();
    }
  }

  [[nodiscard]] Launch launch() const {
    const Chip& chip = emitter_.chip;
    const bool streams_through_l1 =
        emitter_.mapping.copy == Copy::Direct && program().tile_count(emitter_.nest.axes) > chip.cores;
    Launch launch{.arguments = count_of(emitter_.nest.buffers),
                  .blocks = tiles() * split(),
                  .threads = emitter_.placement.threads + emitter_.placement.producer_threads,
                  .cluster = split() * mapping().sharers,
                  .shared_bytes = emitter_.shared_bytes,
                  .dependent = chip.has_dependent_launch,
                  .prefers_shared = !streams_through_l1 || emitter_.mapping.spread,
                  .maps = tensor_maps(emitter_)};
    if (emitter_.mapping.spread)
      launch.shared_bytes = std::max(launch.shared_bytes, spreading_bytes(chip, launch.blocks));
    require<Rejection>(launch.shared_bytes <= chip.local_bytes,
                       "the tiles need {} bytes of shared memory, and {} has {}", launch.shared_bytes, chip.target,
                       chip.local_bytes);
    require<Rejection>(launch.threads <= max_block_threads && launch.blocks <= max_blocks,
                       "{} blocks of {} threads are too many", launch.blocks, launch.threads);
    if (mapping().persistent) {
      const i64 at_once = chip.cores * blocks_per_core(launch) / launch.cluster * launch.cluster;
      launch.blocks = std::min(launch.blocks, std::max<i64>(at_once, launch.cluster));
    }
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
      } else if (emitter_.chip.lanes == 64) {
        units.emplace_back("mma 16x16x16");
      } else {
        units.emplace_back(use.unit == MatrixUnit::Warp ? "mma.sync" : "wgmma");
      }
    }
    return units;
  }

  Emitter emitter_;
  Pipeline pipeline_;
  StepRange main_steps_;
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
