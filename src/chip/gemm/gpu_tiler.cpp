// A GEMM as a vendor's library runs it. Its demands are timed by gpu_cost.h, as those of our own kernels are.

#include <cmath>

#include "chip/gemm/tilers.h"
#include "chip/gpu_cost.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr i64 micro_tile = 8;
constexpr i64 tile_sizes[] = {256, 192, 160, 128, 96, 64, 32, 16, 8};
constexpr i64 split_counts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
/// A step takes one cache line of each row.
constexpr double step_row_bytes = 128;
constexpr i64 max_stages = 8;
constexpr i64 max_accumulators = 32768;
constexpr int threads_per_block = 256;
/// What a block can write of its results in a cycle, while it does nothing else.
constexpr double store_bytes_per_cycle = 56;
/// Large L2 caches come in two halves, each of which keeps its own copy of what its cores read.
constexpr double usable_l2_share = 0.5;

/// The chip with the library's sustained rates. Its kernels do not overlap their neighbours.
Chip library_chip(const ChipSpec& spec, const Gemm& gemm) {
  Chip chip = spec.gpu;
  chip.has_dependent_launch = false;
  chip.memory_bytes_per_second = spec.memory_rate();
  chip.l2_bytes_per_second = spec.l2.bytes_per_second;
  // gpu_cost.h finds the clock from this rate, taking a core to have 128 lanes.
  chip.vector_flops = 2 * real(spec.cores()) * spec.hertz / vector_cycles(1);
  chip.matrix_flops = spec.peak_flops(gemm.precision) * spec.sustained(gemm.precision);
  chip.memory_latency_seconds = spec.memory.latency_seconds;
  chip.launch_seconds = spec.launch_seconds;
  return chip;
}

double stage_bytes(const Gemm& gemm, const GridShape& shape) {
  // A step need not start on a group's edge.
  const i64 scale_rows = gemm.w_scales == Scales::Group ? ceil_div(shape.k_tile - 1, gemm.group) + 1 : 0;
  return (real(shape.k_tile) * ((real(shape.tile_m()) * gemm.a_bytes) + (real(shape.tile_n()) * gemm.w_bytes))) +
         (real(scale_rows * shape.tile_n()) * scale_bytes);
}

i64 stages_of(const ChipSpec& spec, const Gemm& gemm, const GridShape& shape) {
  return std::min(static_cast<i64>(spec.l1.bytes / stage_bytes(gemm, shape)), max_stages);
}

i64 most_accumulators(const ChipSpec& spec) { return std::min<i64>(spec.gpu.registers / 2, max_accumulators); }

/// The operands' bytes if each group of so many tiles along N and M reads its slices once.
double operand_bytes(const Traffic& traffic, const Cut& cut, const std::array<i64, 2>& group) {
  return (traffic.a_once * real(ceil_div(cut.tiles[AlongN], group[AlongN]))) +
         (traffic.w_once * real(ceil_div(cut.tiles[AlongM], group[AlongM])));
}

class GpuTiler {
 public:
  GpuTiler(const ChipSpec& spec, const Gemm& gemm) : spec_(spec), gemm_(gemm), chip_(library_chip(spec, gemm)) {}

  /// Infinitely slow if a core cannot hold a block.
  Candidate cost(const GridShape& shape) {
    const GpuReuse reuse = gpu_reuse(spec_, gemm_, shape);
    const Cut& cut = reuse.cut;
    const Traffic traffic = traffic_of(gemm_, cut);
    const double results = traffic.extras + traffic.c;
    const double partials_in_l3 = reuse.partials_in_l2 ? 0 : traffic.partials;
    const double from_l2 = operand_bytes(traffic, cut, reuse.cluster);
    const double from_l3 = operand_bytes(traffic, cut, reuse.window);

    Candidate candidate{{shape}, Tiler::Gpu};
    candidate.stages = stages_of(spec_, gemm_, shape);
    candidate.mem_access_total_l3 = from_l3 + results + (2 * partials_in_l3);
    candidate.mem_access_total_l2 = from_l2 + results + (2 * traffic.partials);
    candidate.mem_access_total_l1 = traffic.a + traffic.w;
    candidate.mem_access_l1_per_sip = real(candidate.stages) * stage_bytes(gemm_, shape);

    const double blocks = product(cut.units);
    const double steps = real(cut.turns[AlongK]);
    const double tile = real(shape.tile_m() * shape.tile_n());
    const double step_flops = 2 * tile * real(shape.k_tile);
    const double written = cut.is_split() ? traffic.partials : results;
    const double ops = (weight_ops(spec_, gemm_) * steps * real(shape.k_tile * shape.tile_n())) +
                       (cut.is_split() ? 0 : gemm_.output_ops() * tile);
    demand_.blocks = static_cast<i64>(blocks);
    demand_.threads = threads_per_block;
    demand_.registers = std::min(static_cast<int>(tile / threads_per_block) + 32, 255);
    // The library gives a block the whole of a core.
    demand_.shared_bytes = chip_.local_bytes;
    demand_.memory_bytes = from_l3 + (cut.is_split() ? partials_in_l3 : results);
    demand_.l2_bytes = (from_l2 + written) / blocks;
    demand_.matrix_flops = steps * step_flops;
    demand_.vector_instructions = ops / spec_.vector_ops_per_cycle / vector_cycles(1);
    demand_.phases = {
        {.steps = steps,
         .steps_in_flight = real(candidate.stages),
         .step_cycles = matrix_cycles(chip_, step_flops),
         .streams = true},
        {.step_cycles = (chip_.memory_latency_seconds * spec_.hertz) + (written / blocks / store_bytes_per_cycle)}};
    candidate.sol_cost = gpu_seconds(chip_, demand_);

    candidate.waves = ceil_div(demand_.blocks, spec_.cores());
    const double waves = real(candidate.waves);
    tiling::ResourceSeconds& seconds = candidate.seconds;
    seconds.of(Resource::Matrix) = waves * matrix_cycles(chip_, demand_.matrix_flops) / spec_.hertz;
    seconds.of(Resource::Vector) = waves * ops / spec_.vector_ops_per_cycle / spec_.hertz;
    seconds.of(Resource::L2) = candidate.mem_access_total_l2 / chip_.l2_bytes_per_second;
    seconds.of(Resource::L3) = candidate.mem_access_total_l3 / chip_.memory_bytes_per_second;
    seconds.of(Resource::Latency) = (1 + (waves * steps / real(candidate.stages))) * chip_.memory_latency_seconds;
    seconds.of(Resource::Launch) = chip_.launch_seconds * (cut.is_split() ? 2 : 1);

    double merge_ops = 0;
    if (cut.is_split()) {
      merge_ops = gemm_.outputs() * (real(cut.units[AlongK] - 1) + gemm_.output_ops());
      candidate.sol_cost +=
          chip_.launch_seconds + chip_.memory_latency_seconds +
          std::max({(traffic.partials + results) / chip_.l2_bytes_per_second,
                    (partials_in_l3 + results) / chip_.memory_bytes_per_second, merge_ops / spec_.vector_rate()});
    }
    candidate.sol_cost = settled(candidate.sol_cost);
    candidate.l1_bw_required = spec_.core_macs(gemm_.precision) * bytes_per_mac(gemm_, shape);
    complete(spec_, gemm_, (ops * blocks) + merge_ops, 0, candidate);
    return candidate;
  }

  void search(Ranking& ranking) {
    for (const i64 m : tile_sizes) {
      for (const i64 n : tile_sizes) {
        if (is_worth_trying(m, n)) search_splits(m, n, ranking);
      }
    }
  }

 private:
  [[nodiscard]] bool is_worth_trying(i64 m, i64 n) const {
    // The widest instruction has 64 rows. Without it, four warps divide a tile evenly.
    const bool has_instruction =
        spec_.gpu.has_warp_group_matrix
            ? m % 64 == 0 || n % 64 == 0
            : std::min(m, n) >= 16 && m * n >= 1024 && m % 160 != 0 && n % 160 != 0 && m != 192 && n != 192;
    return has_instruction && m * n <= most_accumulators(spec_) && m <= std::max<i64>(2 * gemm_.extent[AlongM], 64) &&
           n <= std::max<i64>(2 * gemm_.extent[AlongN], 64);
  }

  void search_splits(i64 m, i64 n, Ranking& ranking) {
    GridShape shape{.thread_dims = {n / micro_tile, m / micro_tile, 1, 1},
                    .subthread_dims = {micro_tile, micro_tile, 1, 1},
                    .k_tile = static_cast<i64>(step_row_bytes / gemm_.a_bytes)};
    while (stages_of(spec_, gemm_, shape) < 3 && shape.k_tile > 16) shape.k_tile /= 2;
    if (stages_of(spec_, gemm_, shape) < 2) return;

    const i64 along_n = ceil_div(gemm_.extent[AlongN], n);
    const i64 along_m = ceil_div(gemm_.extent[AlongM], m);
    if (spec_.gpu.has_copy_engine && spec_.gpu.max_cluster > 1) {
      // A pair of blocks shares the operand that saves most.
      const double a_saved = along_n > 1 ? real(std::min(m, gemm_.extent[AlongM])) * gemm_.a_bytes : 0;
      const double w_saved = along_m > 1 ? real(std::min(n, gemm_.extent[AlongN])) * gemm_.w_bytes : 0;
      if (a_saved + w_saved > 0) shape.block_dims[a_saved > w_saved ? AlongN : AlongM] = 2;
    }
    const double tiles = real(along_n) * real(along_m) * gemm_.size(AlongB);
    const i64 steps = ceil_div(gemm_.extent[AlongK], shape.k_tile);
    const double step_seconds = matrix_cycles(chip_, 2 * real(m * n * shape.k_tile)) / spec_.hertz;
    const double memory_seconds = gemm_.least_bytes() / chip_.memory_bytes_per_second;
    for (const i64 splits : split_counts) {
      if (splits > 1 && (tiles * real(splits) > 2 * real(spec_.cores()) || steps < 2 * splits)) break;
      const i64 turns = ceil_div(steps, splits);
      if (ceil_div(steps, turns) != splits) continue;
      const double start = chip_.launch_seconds + chip_.memory_latency_seconds;
      const double matrix_seconds = std::ceil(tiles * real(splits) / real(spec_.cores())) * real(turns) * step_seconds;
      const double least = splits > 1 ? (2 * start) + matrix_seconds : start + std::max(matrix_seconds, memory_seconds);
      if (least > ranking.cutoff()) continue;
      shape.grid_dims = {ceil_div(along_n, shape.block_dims[AlongN]), ceil_div(along_m, shape.block_dims[AlongM]),
                         gemm_.extent[AlongB], splits};
      ranking.offer(cost(shape));
    }
  }

  const ChipSpec& spec_;
  const Gemm& gemm_;
  Chip chip_;
  GpuDemand demand_;
};

}  // namespace

GpuReuse gpu_reuse(const ChipSpec& spec, const Gemm& gemm, const GridShape& shape) {
  const Counts tile = {shape.tile_n(), shape.tile_m(), 1, shape.k_tile};
  const Counts units = {gemm.extent[AlongN], gemm.extent[AlongM], gemm.extent[AlongB], shape.split_k()};
  GpuReuse reuse{.cut = Cut(gemm, tile, units, false), .cluster = {shape.block_dims[AlongN], shape.block_dims[AlongM]}};
  const Cut& cut = reuse.cut;
  const double room = usable_l2_share * spec.l2.bytes;
  reuse.partials_in_l2 = real(cut.units[AlongK]) * gemm.outputs() * partial_bytes <= room;

  // Blocks that run at the same time share what they read, however small the L2 is. Beyond that, a band of one
  // operand's panels can stay there while the whole of the other streams past.
  const double a_panel = real(cut.tile[AlongM]) * gemm.size(AlongK) * gemm.a_bytes;
  const double w_panel = real(cut.tile[AlongN]) * gemm.size(AlongK) * gemm.w_bytes;
  const double together = std::max(real(spec.cores()) / real(cut.units[AlongK]), 1.0);
  const auto window = [&](double along_n, double along_m) {
    const auto whole = [&](GemmAxis axis, double tiles) {
      return round_up(static_cast<i64>(std::clamp(tiles, 1.0, real(cut.tiles[axis]))), reuse.cluster[axis]);
    };
    return std::array{whole(AlongN, along_n), whole(AlongM, along_m)};
  };
  const double wave_m =
      std::floor(std::clamp(std::max(std::sqrt(together * w_panel / a_panel), together / real(cut.tiles[AlongN])), 1.0,
                            std::min(together, real(cut.tiles[AlongM]))));
  const Traffic panels{.a_once = a_panel * real(cut.tiles[AlongM]), .w_once = w_panel * real(cut.tiles[AlongN])};
  reuse.window = std::min(
      {window(together / wave_m, wave_m), window(a_panel <= room ? real(cut.tiles[AlongN]) : 1, room / a_panel),
       window(room / w_panel, w_panel <= room ? real(cut.tiles[AlongM]) : 1)},
      [&](const auto& x, const auto& y) { return operand_bytes(panels, cut, x) < operand_bytes(panels, cut, y); });
  return reuse;
}

void search_gpu(const ChipSpec& spec, const Gemm& gemm, Ranking& ranking) { GpuTiler(spec, gemm).search(ranking); }

Candidate cost_gpu(const ChipSpec& spec, const Gemm& gemm, const GridShape& shape) {
  const double cluster = product(shape.block_dims);
  require(cluster <= (spec.gpu.has_copy_engine ? spec.gpu.max_cluster : 1) &&
              shape.block_dims[AlongB] * shape.block_dims[AlongK] == 1,
          "tiling: {} cannot run clusters of {} blocks that share their loads", spec.name, shape.block_dims);
  require(shape.tile_m() * shape.tile_n() <= most_accumulators(spec),
          "tiling: a tile of {} x {} is more than the {} accumulators of a block", shape.tile_m(), shape.tile_n(),
          most_accumulators(spec));
  require(stages_of(spec, gemm, shape) >= 2, "tiling: two stages need {} bytes of L1, and {} has {}",
          2 * stage_bytes(gemm, shape), spec.name, spec.l1.bytes);
  GridShape covering = shape;
  covering.grid_dims[AlongN] = ceil_div(gemm.extent[AlongN], shape.tile_n() * shape.block_dims[AlongN]);
  covering.grid_dims[AlongM] = ceil_div(gemm.extent[AlongM], shape.tile_m() * shape.block_dims[AlongM]);
  covering.grid_dims[AlongB] = gemm.extent[AlongB];
  const Candidate candidate = GpuTiler(spec, gemm).cost(covering);
  require(std::isfinite(candidate.sol_cost), "tiling: a core of {} has too few registers or threads for it", spec.name);
  return candidate;
}

}  // namespace fw
