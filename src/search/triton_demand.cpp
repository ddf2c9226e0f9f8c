#include "search/triton_demand.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "search/gpu_rates.h"
#include "tile/step_limits.h"

namespace fw::triton {
namespace {

constexpr double base_registers = 36;
/// Memory serves a shorter run of neighbouring bytes no sooner than one of this length.
constexpr double least_run_bytes = 64;
// Assumed, in cycles: a step's barriers around a dot, and a merge between threads.
constexpr double dot_cycles = 120;
constexpr double merge_cycles = 200;
constexpr double instructions_per_access = 4;

/// What one step of one block does.
struct StepWork {
  std::vector<int> loads;
  /// Of the loads that Triton fetches steps ahead.
  double staged_bytes = 0;
  double operand_bytes = 0;
  double instructions = 0;
  double flops = 0;
  double shared_traffic_bytes = 0;
  double cycles = step_latency;
  double registers = 0;
  bool waits_for_loads = false;
};

class Counter {
 public:
  Counter(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, const Chip& chip)
      : program_(program),
        facts_(facts),
        mapping_(mapping),
        chip_(chip),
        threads_(mapping.warps * chip.lanes),
        uses_(place(program, facts, mapping.warps * chip.lanes, chip.has_warp_group_matrix)),
        fetched_(program.nest.buffers.size()) {}

  GpuDemand count() {
    demand_ = {.blocks = program_.tile_count(program_.nest.output_axes()),
               .threads = static_cast<int>(threads_),
               .releases_early = mapping_.release == Release::AtStart,
               .phases = {{.steps_in_flight = 1}}};
    for (int i = 0; i < count_of(program_.loops); ++i) count_loop(program_.loops[i], 1, i == program_.main_loop);
    StepWork last{.registers = points(program_.nest.output_axes()) / threads_ / 2};
    add_work(facts_.stored, false, 1, last);
    for (int id = 0; id < count_of(facts_.stores); ++id) {
      if (!program_.nest.stores[id].only_if_overflowing) add_access(facts_.stores[id], false, 1, last);
    }
    add_phase(last, 1, 0, program_.loops.empty());
    for (const double bytes : fetched_) demand_.memory_bytes += bytes;
    demand_.registers = static_cast<int>(std::min(base_registers + state_registers_ + step_registers_, 1e4));
    return std::move(demand_);
  }

 private:
  [[nodiscard]] double points(const Axes& axes) const { return static_cast<double>(width_of(program_, axes)); }

  /// `runs` is how often a block makes this access.
  void add_access(const Access& access, bool may_stage, double runs, StepWork& step) {
    const double element = access.element_bytes;
    double bytes = element;
    for (const Axis axis : access.axes) bytes *= static_cast<double>(std::min(program_.tile(axis), axis.extent));
    const std::optional<Axis>& along = access.contiguous;
    const double run = along ? element * static_cast<double>(std::min(program_.tile(*along), along->extent)) : element;
    const bool is_whole = along && program_.tile_count(*along) == 1;
    const double requested = runs * bytes * (is_whole ? 1 : std::max(1.0, least_run_bytes / run));
    demand_.l2_bytes += requested;

    const double all =
        element * static_cast<double>(std::min(volume(access.axes), program_.nest.buffers[access.buffer].span));
    double fetched = all * (is_whole ? 1 : 1 + (jump_bytes / std::max(run, least_run_bytes / 2)));
    if (2 * all > static_cast<double>(chip_.l2_bytes))
      fetched = std::max(fetched, requested * static_cast<double>(demand_.blocks) / sharing_blocks);
    fetched_[access.buffer] = std::max(fetched_[access.buffer], fetched);

    // A mask on the extent cuts vectors as an offset does.
    const double aligned = along ? element * static_cast<double>(std::gcd(along->extent, i64{16})) : element;
    const double vector_bytes = std::min({run, aligned, 1.0 * access.alignment_bytes});
    const double tile_bytes = element * points(access.axes);
    const double vectors = std::max(tile_bytes / vector_bytes, threads_);
    const bool is_staged = may_stage && (vector_bytes >= 4 || !chip_.has_async_copy);
    step.instructions += instructions_per_access * vectors;
    step.staged_bytes += is_staged ? tile_bytes : 0;
    step.waits_for_loads |= !is_staged;
    step.registers += 2 * vectors / threads_;
    // Without asynchronous copies, a tile passes through registers on its way to shared memory.
    if (!is_staged || !chip_.has_async_copy) step.registers += std::max(tile_bytes / 4, vectors) / threads_;
  }

  void add_work(const Work& work, bool may_stage, double runs, StepWork& step, bool computes = true) {
    const double before = step.registers;
    for (const int load : work.loads) {
      if (std::ranges::count(step.loads, load) > 0) continue;
      step.loads.push_back(load);
      add_access(facts_.accesses[load], may_stage, runs, step);
    }
    // A long expression uses up its loads as it goes.
    step.registers = before + ((step.registers - before) * std::min(1.0, 8.0 / std::max(count_of(work.loads), 1)));
    if (!computes) return;
    for (const auto& [axes, count] : work.instructions) step.instructions += count * std::max(points(axes), threads_);
  }

  void add_dot(const Dot& dot, double runs, bool is_pipelined, StepWork& step) {
    const double rows = points(dot.rows.axes);
    const double columns = points(dot.columns.axes);
    const double depth = points(dot.depth);
    const double element = bytes_of(dot.dtype);
    for (const DotSide* side : {&dot.rows, &dot.columns}) {
      const double elements = points(side->axes) * depth;
      add_work(*side->work, is_pipelined, runs, step, side->value->op != Op::Load);
      if (side->value->op != Op::Load) step.registers += 1.5 * elements / threads_;
      if (side->value->op != Op::Load || !is_pipelined) step.operand_bytes += element * elements;
    }
    // Warps take pieces of at least 16 x 16, and those that are left over repeat the work of others.
    const bool is_half_dot = is_half(dot.dtype);
    const double sums = std::max(rows * columns, is_half_dot ? 256.0 * mapping_.warps : threads_);
    const bool reads_in_place = is_half_dot && chip_.has_warp_group_matrix && rows >= 64 && mapping_.warps >= 4;
    const double piece = std::sqrt(sums / (is_half_dot ? mapping_.warps : threads_));
    const double narrow = std::min({piece, rows, columns});
    const double fragments = element * depth * (narrow + (piece * piece / narrow));
    state_registers_ += sums / threads_;
    step.cycles += dot_cycles;
    if (!is_half_dot) {
      step.instructions += sums * depth;
      step.shared_traffic_bytes += fragments * threads_ / 4;
      step.registers += fragments / 4;
      return;
    }
    step.flops += 2 * sums * depth * (chip_.has_warp_group_matrix && !reads_in_place ? 1.5 : 1);
    step.shared_traffic_bytes += reads_in_place ? element * depth * (rows + columns) : fragments * mapping_.warps;
    // NVIDIA's compiler holds about half of a step's fragments. AMD's holds all, and with 32 lanes, each twice.
    const double held = chip_.has_async_copy ? 0.5 : 64.0 / chip_.lanes;
    if (!reads_in_place) step.registers += held * fragments / 4 / chip_.lanes;
  }

  void add_vector(int id, double runs, bool is_pipelined, StepWork& step) {
    const ReductionFacts& facts = facts_.reductions[id];
    const Reduction& reduction = program_.nest.reductions[id];
    const double each = points(facts.all_axes) / threads_ * (reduction.term->kind == Kind::Real ? 1 : 2);
    add_work(facts.work, is_pipelined, runs, step);
    step.instructions += points(facts.all_axes);
    step.registers += each;
    // Each side of an outer product is loaded in a layout of its own, and reaches the other through shared memory.
    if (facts.contraction && points(facts.contraction->left_axes) > 1) {
      step.shared_traffic_bytes += 4 * points(facts.all_axes);
      step.cycles += dot_cycles;
    }
    state_registers_ += uses_[id].is_deferred ? each : std::min(each, 4 * points(reduction.axes) / threads_);
    if (uses_[id].is_deferred || points(reduction.over) == 1) return;
    step.cycles += merge_cycles;
    step.instructions += 10 * threads_ * std::clamp(points(reduction.axes) / mapping_.warps, 1.0, std::max(each, 1.0));
  }

  void count_loop(const Loop& loop, double runs, bool is_main) {
    const double steps = runs * live_share(program_, loop) * static_cast<double>(program_.tile_count(loop.axes));
    StepWork step;
    const bool has_dot = std::ranges::any_of(loop.reductions, [&](int id) { return uses_[id].dot.has_value(); });
    // Triton pipelines only the innermost loops.
    const bool is_pipelined = mapping_.stages > 1 && !loop.axes.empty() && (has_dot || is_main) &&
                              std::ranges::all_of(loop.inner, [](const Loop& inner) { return inner.axes.empty(); });
    for (const Loop& inner : loop.inner) {
      inner.axes.empty() ? add_updates(inner, steps, is_pipelined, true, step) : count_loop(inner, steps, false);
    }
    add_updates(loop, steps, is_pipelined, has_dot, step);
    const double ring = mapping_.stages - (chip_.has_warp_group_matrix ? 0 : 1);
    demand_.shared_bytes =
        std::max(demand_.shared_bytes, static_cast<i64>((ring * step.staged_bytes) + step.operand_bytes));
    step.shared_traffic_bytes += step.staged_bytes + step.operand_bytes;
    const double in_flight = step.waits_for_loads || !is_pipelined ? 1 : mapping_.stages - 0.75;
    add_phase(step, steps, loop.axes.empty() ? 0 : in_flight, is_main || steps > 1);
    demand_.phases.push_back({.steps = runs, .step_cycles = merge_cycles});
  }

  /// In a loop with dots, only their loads are pipelined. They go first, as others may share those.
  void add_updates(const Loop& loop, double runs, bool is_pipelined, bool has_dot, StepWork& step) {
    for (const int id : loop.reductions) {
      if (const std::optional<Dot>& dot = uses_[id].dot) add_dot(*dot, runs, is_pipelined, step);
    }
    for (const int id : loop.reductions) {
      if (!uses_[id].dot) add_vector(id, runs, is_pipelined && !has_dot, step);
      if (program_.runs_with_leaders(id)) add_work(facts_.reductions[id].repair, false, runs, step);
    }
  }

  void add_phase(const StepWork& step, double steps, double in_flight, bool streams) {
    demand_.shared_traffic_bytes += steps * step.shared_traffic_bytes;
    demand_.matrix_flops += steps * step.flops;
    demand_.vector_instructions += steps * (step.instructions + (12 * threads_));
    const double issue =
        std::max(step.instructions / threads_ * cycles_per_instruction, vector_cycles(step.instructions));
    const double units = std::max(matrix_cycles(chip_, step.flops), shared_cycles(step.shared_traffic_bytes));
    demand_.phases.push_back({steps, in_flight, step.cycles + issue + units, streams});
    step_registers_ = std::max(step_registers_, step.registers);
  }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
  const Chip& chip_;
  double threads_;
  std::vector<Use> uses_;
  /// What each buffer takes of device memory's traffic.
  std::vector<double> fetched_;
  GpuDemand demand_;
  double state_registers_ = 0;
  double step_registers_ = 0;
};

}  // namespace

GpuDemand demand_of(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, const Chip& chip) {
  return Counter(program, facts, mapping, chip).count();
}

}  // namespace fw::triton
