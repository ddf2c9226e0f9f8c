#include "search/gpu_demand.h"

#include <algorithm>
#include <numeric>

#include "search/gpu_fitted.h"
#include "search/gpu_rates.h"
#include "tile/gpu_access.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

constexpr int sector_bytes = 32;
constexpr int line_bytes = 128;
/// Merging one register over a warp.
constexpr int shuffle_instructions = 15;

/// The work of one step of one block.
struct StepWork {
  double l2_bytes = 0;
  double multicast_bytes = 0;
  double shared_bytes = 0;
  double flops = 0;
  double instructions = 0;
  /// Of the costliest expression on a product's sums. The others of a step are mostly parts of it.
  double instructions_on_sums = 0;
  double latency = 0;
  double boxes = 0;
  double engine_cycles = 0;
  double copy_cycles = 0;
  bool loads_directly = false;
};

class Counter {
 public:
  Counter(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, const GpuPlacement& placement,
          const Chip& chip)
      : program_(program), facts_(facts), mapping_(mapping), placement_(placement), chip_(chip) {}

  GpuDemand count() {
    const int split = program_.tiling.split;
    demand_ = {.blocks = program_.tile_count(program_.nest.output_axes()) * split,
               .cluster = split,
               .threads = placement_.threads + placement_.producer_threads,
               .registers = placement_.registers,
               .shared_bytes = placement_.shared_bytes,
               .releases_early = mapping_.release == Release::AtStart,
               .persistent = mapping_.persistent};
    if (placement_.lends_registers && placement_.registers <= borrower_registers)
      demand_.registers = chip_.registers / demand_.threads;
    if (mapping_.spread) demand_.shared_bytes = std::max(demand_.shared_bytes, spreading_bytes(chip_, demand_.blocks));
    demand_.phases.push_back({.step_cycles = static_cast<double>(placement_.merge_bytes) / merge_bytes_per_cycle});
    if (mapping_.copy == Copy::Engine)
      demand_.phases.push_back(
          {.step_cycles = engine_start_latency + (mapping_.sharers > 1 ? multicast_start_latency : 0)});
    demand_.phases.push_back(first_loads());
    for (int position = 0; position < count_of(program_.loops); ++position) {
      const bool is_main = position == program_.main_loop;
      count_loop(program_.loops[position], is_main ? 1.0 / split : 1, is_main);
    }
    StepWork work;
    std::vector<bool> seen(facts_.loads.size());
    count_loads(facts_.stored, 0, 1.0 / split, seen, work);
    work.instructions += instructions(facts_.stored);
    for (int id = 0; id < count_of(facts_.stores); ++id) {
      if (program_.nest.stores[id].only_if_overflowing) continue;
      const Access& store = facts_.stores[id];
      work.l2_bytes +=
          std::max(moved_bytes(store), is_whole_rows(store) ? 0 : min_request_bytes * rows_of(store)) / split;
      work.instructions += points(store.axes) * (2 + (4.0 / vector_elements(store)));
      demand_.memory_bytes += all_bytes(store);
    }
    add_phase(work, 1, 0, program_.loops.empty());
    if (mapping_.copy != Copy::Engine) demand_.memory_bytes *= 1 + thread_load_loss;
    demand_.memory_bytes +=
        queue_share * queued_bytes_ *
        static_cast<double>(std::min<i64>(demand_.blocks, i64{chip_.cores} * resident_blocks(chip_, demand_)));
    return std::move(demand_);
  }

 private:
  [[nodiscard]] double points(const Axes& axes) const { return static_cast<double>(padded_volume(program_, axes)); }
  [[nodiscard]] double tile(const std::optional<Axis>& axis) const {
    return static_cast<double>(padded_tile(program_, axis));
  }

  /// What has been called ahead comes from L2.
  [[nodiscard]] GpuPhase first_loads() const {
    const bool is_called_ahead = mapping_.prefetch_steps > 0 && demand_.blocks <= 2LL * chip_.cores;
    GpuPhase phase{.steps_in_flight = is_called_ahead ? 2.0 : 1.0};
    if (is_called_ahead && mapping_.copy == Copy::Async && mapping_.prefetch_steps > 1) phase.steps_in_flight = 4;
    return phase;
  }

  [[nodiscard]] double all_bytes(const Access& access) const {
    const auto span = static_cast<double>(program_.nest.buffers[access.buffer].span);
    return std::min(static_cast<double>(volume(access.axes)), span) * access.element_bytes;
  }

  /// The elements of one tile along an axis.
  [[nodiscard]] i64 elements(const Access& access, Axis axis) const {
    return ceil_div(std::min(program_.tile(axis), axis.extent), run_of(access, axis));
  }

  [[nodiscard]] double elements(const Access& access) const {
    double all = 1;
    for (const Axis axis : access.axes) all *= static_cast<double>(elements(access, axis));
    return all;
  }

  /// The elements of a tile that lie together, or with gaps that are shorter than a sector, and the bytes that they
  /// span.
  [[nodiscard]] std::pair<i64, i64> run_in_tile(const Access& access) const {
    const auto along = [&](Axis axis, i64 stride) {
      return std::pair(elements(access, axis), elements(access, axis) * stride * access.element_bytes);
    };
    if (const std::optional<Row> row = row_of(access)) return along(row->axis, 1);
    for (const auto& [atom, stride] : access.offset.terms()) {
      if (atom.is_axis() && stride > 0 && stride * access.element_bytes < sector_bytes) return along(atom.axis, stride);
    }
    return {1, access.element_bytes};
  }

  [[nodiscard]] double run_bytes(const Access& access) const { return static_cast<double>(run_in_tile(access).second); }

  [[nodiscard]] bool is_whole_rows(const Access& access) const {
    const std::optional<Row> row = row_of(access);
    return row && program_.tile_count(row->axis) == 1;
  }

  static int alignment_bytes(const Access& access) {
    const std::optional<Row> row = row_of(access);
    return row ? row->alignment_bytes : access.element_bytes;
  }

  [[nodiscard]] double vector_elements(const Access& access) const {
    return std::min<double>(run_bytes(access), alignment_bytes(access)) / access.element_bytes;
  }

  /// The runs of neighbouring elements in one tile.
  [[nodiscard]] double rows_of(const Access& access) const {
    return elements(access) / static_cast<double>(run_in_tile(access).first);
  }

  /// The bytes of the sectors that one tile touches.
  [[nodiscard]] double moved_bytes(const Access& access) const {
    const double run = run_bytes(access);
    if (is_whole_rows(access)) return rows_of(access) * run;
    return rows_of(access) * std::max<double>(run + (alignment_bytes(access) < 16 ? sector_bytes : 0), sector_bytes);
  }

  [[nodiscard]] double instructions(const Work& work) const {
    double total = 0;
    for (const auto& [axes, count] : work.instructions)
      total += count * std::max<double>(points(axes), placement_.threads);
    return total;
  }

  /// For one span. The slowest block is the one that ends a tensor.
  [[nodiscard]] double row_cycles(const StagedTile& staged) const {
    const std::optional<Axis>& outer = staged.tile.outer;
    const bool overruns =
        outer && staged.last_rows == 0 && contains(placement_.grid, *outer) && program_.is_ragged(*outer);
    const i64 rows = staged.copied_rows / staged.sharers;
    const i64 missing = overruns ? std::min(program_.tile(*outer) - (outer->extent % program_.tile(*outer)), rows) : 0;
    return (row_latency * static_cast<double>(rows - missing)) + (missing_row_latency * static_cast<double>(missing));
  }

  /// The lines of L2 that one span of a row lies in, on average. Narrowed tiles start within a line.
  [[nodiscard]] double lines_per_span(const SharedTile& tile) const {
    if (program_.tile_count(tile.inner) == 1 || is_pow2(program_.tile(tile.inner))) return 1;
    const i64 alignment = std::gcd(program_.tile(tile.inner) * tile.element_bytes, line_bytes);
    return 1 + (static_cast<double>(std::max<i64>(tile.span_bytes() - alignment, 0)) / line_bytes);
  }

  /// `runs` is how often a block does this work.
  void count_loads(const Work& work, unsigned rings, double runs, std::vector<bool>& seen, StepWork& step) {
    for (const int load : work.loads) {
      if (seen[load]) continue;
      seen[load] = true;
      const Access& access = facts_.accesses[load];
      const double bytes = moved_bytes(access);
      const double requested = is_whole_rows(access) ? bytes : std::max(bytes, min_request_bytes * rows_of(access));
      const int staged = placement_.find_staged(load, rings);
      if (staged < 0) {
        const bool shifts = access.contiguous && access.alignment_bytes < 8 && access.element_bytes < 4;
        step.loads_directly = true;
        step.l2_bytes += requested;
        step.shared_bytes += requested * (shifts ? 2 : 1);
        step.instructions +=
            (access.offset.is_affine() ? points(access.axes) : 4 * elements(access)) *
            (shifts ? (load_instructions + shift_instructions) / 8 : load_instructions / vector_elements(access));
      } else if (const StagedTile& tile = placement_.staged[staged]; mapping_.copy == Copy::Engine) {
        const auto copied = static_cast<double>(tile.copied_bytes());
        step.l2_bytes += copied * lines_per_span(tile.tile) *
                         std::max(1.0, min_request_bytes / static_cast<double>(tile.tile.span_bytes()));
        step.multicast_bytes += copied - (copied / tile.sharers);
        step.shared_bytes += copied;
        const double fetched = tile.widened ? 1
                                            : static_cast<double>(tile.copied_elements * tile.tile.inner_run) /
                                                  static_cast<double>(program_.tile(tile.tile.inner));
        demand_.memory_bytes += overlap_share * std::max(fetched - 1, 0.0) * all_bytes(access);
        if (tile.exclusive) queued_bytes_ += copied * mapping_.stages;
        const auto spans = static_cast<double>(tile.spans());
        const double boxes = tile.is_one_box ? 1 : spans;
        step.boxes += boxes;
        step.engine_cycles += (boxes * box_latency) + (spans * row_cycles(tile));
      } else {
        step.l2_bytes += requested;
        step.copy_cycles += requested / copy_bytes_per_cycle;
        step.shared_bytes += static_cast<double>(tile.tile.bytes());
        step.instructions += static_cast<double>(tile.tile.bytes()) / 16 * copy_instructions;
      }
      count_memory(access, bytes * runs * static_cast<double>(demand_.blocks));
    }
  }

  [[nodiscard]] bool fits_l2(double bytes) const { return 2 * bytes < static_cast<double>(chip_.l2_bytes); }

  /// Whether each block reads its own part of a tensor both times, and L2 holds the parts of those that run at once.
  [[nodiscard]] bool is_read_again_soon(const Access& first, const Access& second) const {
    const auto moves_alike = [&](Axis axis) {
      return program_.tile_count(axis) == 1 || (contains(first.axes, axis) && contains(second.axes, axis) &&
                                                stride_of(first, axis) == stride_of(second, axis));
    };
    const double running =
        std::min(1.0, 1.0 * chip_.cores * resident_blocks(chip_, demand_) / static_cast<double>(demand_.blocks));
    return is_box(first) && is_box(second) && std::ranges::all_of(placement_.grid, moves_alike) &&
           fits_l2(running * all_bytes(first));
  }

  /// Device memory supplies a tensor once if L2 holds it, and otherwise once for every few blocks that read it.
  void count_memory(const Access& access, double requested) {
    double once = all_bytes(access);
    const bool fits = fits_l2(once);
    double unread = static_cast<double>(program_.nest.buffers[access.buffer].span) * access.element_bytes;
    for (const Access* other : counted_) {
      if (other->buffer != access.buffer || !(fits || is_read_again_soon(*other, access))) continue;
      unread -= all_bytes(*other);
      if (other->offset.constant() == access.offset.constant() || unread <= 0) return;
    }
    counted_.push_back(&access);
    once = std::min(once, unread);
    const double short_runs =
        is_whole_rows(access) ? 1 : 1 + (jump_bytes / std::max<double>(run_bytes(access), sector_bytes));
    demand_.memory_bytes += fits ? once * short_runs : std::max(once * short_runs, requested / sharing_blocks);
  }

  void count_product(const MatrixUse& use, StepWork& step) const {
    const bool in_groups = use.unit == MatrixUnit::WarpGroup;
    const double rows =
        in_groups ? tile(use.a.axis) : static_cast<double>(16 * live_row_repeats(program_, use) * use.a_warps);
    const double columns = static_cast<double>(use.columns * use.b_warps);
    const double depth = tile(use.depth);
    if (use.word_points > 0) {
      step.instructions += (rows * depth * (decode_instructions + (use.scaled ? 0 : scale_instructions))) +
                           (columns * depth * use.a_warps);
      step.shared_bytes += 4 * rows * depth / use.word_points;
    }
    // FP8 halves the time and the bytes, but its sums move on at intervals.
    const double width = use.is_fp8 ? 1 : 2;
    if (use.is_fp8) step.instructions += rows * columns * std::max<double>(depth / 128, use.depth_warps);
    step.flops += width * rows * columns * depth / (!in_groups && chip_.has_warp_group_matrix ? warp_unit_share : 1);
    const double rows_read = use.a.feed == Feed::Registers ? 0 : rows * use.b_warps;
    if (in_groups) {
      step.shared_bytes += width * depth * (rows_read + (columns * rows / 64));
      step.latency = std::max(step.latency, group_product_latency);
    } else {
      step.shared_bytes += 2 * depth * (rows_read + (columns * use.a_warps));
      step.instructions += rows * columns * depth / 32;
      step.latency += warp_product_latency * (1 + (depth / 16 / use.depth_warps));
    }
  }

  void count_terms(const Work& work, StepWork& step) const {
    const auto is_sums = [&](const Expr& state) { return placement_.uses[state->id].unit != MatrixUnit::None; };
    if (std::ranges::any_of(work.states, is_sums)) {
      step.instructions_on_sums = std::max(step.instructions_on_sums, instructions(work));
    } else {
      step.instructions += instructions(work);
    }
  }

  void count_operand(const MatrixOperand& operand, StepWork& step) const {
    if (operand.feed == Feed::Ring) return;
    if (operand.value->op != Op::Load) count_terms(*operand.work, step);
    if (operand.feed == Feed::Registers) return;
    step.shared_bytes += 2 * static_cast<double>(operand.tile.bytes());
    step.latency += barrier_latency;
  }

  void count_vector(int id, double runs, StepWork& step) {
    const ReductionFacts& facts = facts_.reductions[id];
    const Site& site = placement_.sites[id];
    count_terms(facts.work, step);
    step.instructions += facts.contraction ? 0 : points(facts.all_axes);
    step.shared_bytes += facts.contraction ? points(facts.all_axes) / 2 : 0;
    step.latency += step_latency;
    if (facts.contraction) return;
    const double rows_per_warp = points(program_.nest.reductions[id].axes) / mapping_.warps;
    const double merge =
        placement_.threads * shuffle_instructions * (site.follows >= 0 ? 1 : std::clamp(rows_per_warp, 1.0, 8.0));
    if (!site.leads) {
      demand_.vector_instructions += runs * merge;
      return;
    }
    step.instructions += merge;
    step.latency += placement_.chains_products(*site.loop) ? barrier_latency : finish_latency;
  }

  void count_loop(const Loop& loop, double runs, bool in_main) {
    const double steps = runs * static_cast<double>(program_.tile_count(loop.axes)) * live_share(program_, loop);
    for (const Loop& inner : loop.inner) count_loop(inner, steps, in_main);
    StepWork step{.latency = step_latency};
    std::vector<bool> seen(facts_.loads.size());
    for (const int id : loop.reductions) {
      const ReductionFacts& facts = facts_.reductions[id];
      const MatrixUse& use = placement_.uses[id];

      if (use.unit == MatrixUnit::None) {
        count_vector(id, runs, step);
      } else {
        count_product(use, step);
        for (const MatrixOperand* operand : {&use.a, &use.b}) {
          if (use.word_points > 0 && (operand == &use.a || operand->work->loads.size() == 1)) continue;
          if (operand->feed != Feed::WrittenOnce) {
            count_operand(*operand, step);
            continue;
          }
          StepWork once;
          count_operand(*operand, once);
          count_loads(*operand->work, 0, 1, seen, once);
          add_phase(once, 1, 0, false);
        }
      }
      count_loads(facts.work, placement_.sites[id].rings, steps, seen, step);
      if (program_.runs_with_leaders(id))
        step.instructions += instructions(facts.repair) + points(program_.nest.reductions[id].axes);
    }
    const int ring = placement_.ring_of(loop);
    const bool overlaps = placement_.overlaps_steps(loop);
    if (ring >= 0 && mapping_.copy == Copy::Async) step.latency += barrier_latency;
    if (overlaps) step.latency = step_latency;
    double in_flight =
        ring >= 0 ? std::max(placement_.rings[ring].stages - idle_stages - (overlaps ? held_stages : 0), 0.5) : 0;
    if (step.loads_directly) in_flight = direct_steps_in_flight;
    add_phase(step, steps, loop.axes.empty() ? 0 : in_flight, in_main || steps > 1);
    // Sums that stay in their registers need no finishing.
    const auto is_chained = [&](int id) { return placement_.uses[id].a_warps == mapping_.warps; };
    if (runs <= 1 || !std::ranges::all_of(loop.reductions, is_chained))
      demand_.phases.push_back({.steps = std::max(runs, 1.0), .step_cycles = finish_latency});
    for (const int id : loop.reductions) {
      const MatrixUse& use = placement_.uses[id];
      if (use.depth_warps == 1) continue;
      const double bytes = 4 * tile(use.a.axis) * tile(use.b.axis) * use.depth_warps;
      demand_.phases.push_back({.steps = std::max(runs, 1.0), .step_cycles = bytes / parts_bytes_per_cycle});
    }
  }

  void add_phase(const StepWork& step, double steps, double in_flight, bool streams) {
    const double instructions = step.instructions + step.instructions_on_sums;
    demand_.l2_bytes += steps * step.l2_bytes * l2_time_share;
    demand_.multicast_bytes += steps * step.multicast_bytes * l2_time_share;
    demand_.shared_traffic_bytes += steps * step.shared_bytes * core_time_share;
    demand_.engine_cycles += steps * step.engine_cycles;
    demand_.matrix_flops += steps * step.flops * core_time_share;
    demand_.vector_instructions += steps * (instructions + (12.0 * placement_.threads));
    const double issue =
        std::max(instructions / placement_.threads * cycles_per_instruction, vector_cycles(instructions));
    // A second warp group keeps the matrix units busy while the first waits.
    const double products = matrix_cycles(chip_, step.flops * core_time_share);
    const double exposed = mapping_.warps >= 8 && products > 4 * step.latency ? step.latency / 4 : step.latency;
    const double units = std::max(products, shared_cycles(step.shared_bytes * core_time_share));
    // Warp groups whose products lag fall into turns, and each has the units to itself for its half of the work.
    const bool alternates = mapping_.lag && mapping_.warps >= 8;
    const double consumer = exposed + step.copy_cycles + ((issue + units) / (alternates ? 2 : 1));
    const double producer =
        step.boxes > 0 ? std::max(step_issue_latency + (step.boxes * box_issue_latency), step.engine_cycles) : 0;
    const double loading = (step.l2_bytes / arrival_bytes_per_cycle) +
                           (step.multicast_bytes > 0 ? multicast_latency : 0) + (step.boxes > 0 ? engine_latency : 0);
    demand_.phases.push_back({steps, in_flight, std::max(consumer, producer), streams, loading});
  }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
  const GpuPlacement& placement_;
  const Chip& chip_;
  GpuDemand demand_;
  std::vector<const Access*> counted_;
  double queued_bytes_ = 0;
};

}  // namespace

GpuDemand demand_of(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping,
                    const GpuPlacement& placement, const Chip& chip) {
  return Counter(program, facts, mapping, placement, chip).count();
}

}  // namespace fw
