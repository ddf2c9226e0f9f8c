#include "search/cpu_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "search/schedule_space.h"
#include "tile/cpu_codes.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

constexpr double max_scratch_bytes = 64 << 20;
/// What is assumed of the cache that the cores share.
constexpr double shared_cache_bytes = 8 << 20;
/// For each vector of a square that is transposed in registers.
constexpr double turn_cycles = 2;
constexpr double max_in_place_pitch = 1024;

/// The share of a loop's steps that a length in memory leaves, if every length is as likely. Long steps skip less.
double share_within_a_length(const TileProgram& program, const Loop& loop) {
  const auto is_length = [](const StepLimit& limit) { return limit.loaded != nullptr; };
  if (std::ranges::none_of(step_limits(program, loop), is_length)) return 1;
  const auto steps = static_cast<double>(program.tile_count(loop.axes));
  return (steps + 1) / (2 * steps);
}
/// With fewer rows, a copy of the streamed side cannot pay.
constexpr double least_rows_to_stage = 32;

/// Two kinds of work that overlap, but not perfectly.
double overlapped(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return high == 0 ? 0 : high + (0.3 * low * low / high);
}

bool is_like(const CpuUpdate& a, const CpuUpdate& b) {
  if (a.vector_axis != b.vector_axis || a.registers.has_value() != b.registers.has_value()) return false;
  const auto shape = [](const RegisterTile& tile) {
    return std::tuple(tile.column_axis, tile.rows, tile.columns, tile.stage_axis >= 0);
  };
  return !a.registers || shape(*a.registers) == shape(*b.registers);
}

}  // namespace

CpuCosts::CpuCosts(const Nest& nest, const Chip& chip)
    : chip_(chip),
      staged_(with_stages(nest)),
      program_{.nest = nest},
      work_(count_work(staged_, chip.lanes)),
      hertz_(chip.vector_flops / (4.0 * chip.cores * chip.lanes)),
      repeats_(nest.reductions.size() + staged_.stages.size()),
      traffic_(repeats_.size()),
      looped_(nest.reductions.size()),
      contiguous_axis_(repeats_.size()) {
  double most = 0;
  u64 needed = 0;
  for (int r = 0; r < count_of(nest.reductions); ++r) {
    const double terms = real(volume(nest.reductions[r].axes)) * real(volume(nest.reductions[r].over));
    if (terms > most) std::tie(most, main_reduction_) = std::pair(terms, r);
    has_bounds_ |= !nest.reductions[r].support.empty();
    new_stages_.push_back(staged_.needs[r] & ~needed);
    needed |= staged_.needs[r];
  }
}

/// `live` is the share of the steps around that masks leave, and `ready` has a bit for each stage that is up to date.
void CpuCosts::count_repeats(const std::vector<Loop>& loops, AxisBits around, double live, u64& ready) {
  for (const Loop& loop : loops) {
    const AxisBits inside = around | axis_bits(loop.axes);
    const double share = has_bounds_ ? live * live_share(program_, loop) * share_within_a_length(program_, loop) : 1;
    u64 in_step = ready;
    count_repeats(loop.inner, inside, share, in_step);
    // A short last step costs more than its share.
    const double steps = tile_count(inside);
    const double repeats = share * (steps + (0.2 * (std::ceil(steps) - steps)));
    for (const int reduction : loop.reductions) {
      repeats_[reduction] += repeats;
      looped_[reduction] |= inside;
      each_axis(staged_.needs[reduction] & ~in_step, [&](int stage) { repeats_[looped_.size() + stage] += repeats; });
      in_step |= staged_.needs[reduction];
    }
    if (loop.axes.empty()) ready = in_step;
  }
}

bool CpuCosts::set_tiles(const std::vector<i64>& tiles) {
  tiles_ = tiles;
  AxisBits looped = 0;
  for (const Axis axis : program_.nest.axes) {
    tiles_[axis.id] = std::min(tiles[axis.id], axis.extent);
    if (tiles[axis.id] < axis.extent) looped |= axis_bit(axis.id);
  }
  const auto [entry, is_new] = placements_.try_emplace(looped & ~work_.stores.axes);
  if (is_new && retile(program_, {.tiles = tiles})) entry->second = {program_.loops, program_.running};
  if (!entry->second) return false;
  program_.tiling.tiles = tiles;
  program_.running = entry->second->running;

  blocks_ = tile_count(work_.stores.axes);
  // A core that works alone gets more than its share of the bandwidth, but not all of it.
  const double sharing = std::max(std::min(std::ceil(blocks_), real(chip_.cores)), std::max(1.0, 0.7 * chip_.cores));
  memory_cycles_per_byte_ = hertz_ * sharing / chip_.memory_bytes_per_second;
  std::ranges::fill(repeats_, 0);
  std::ranges::fill(looped_, 0);
  u64 ready = 0;
  count_repeats(entry->second->loops, 0, 1, ready);
  for (std::size_t id = 0; id < traffic_.size(); ++id) {
    const PassWork& work = id < looped_.size() ? work_.reductions[id] : work_.stages[id - looped_.size()];
    traffic_[id] = traffic(work.accesses, repeats_[id]);
  }
  store_traffic_ = traffic(work_.stores.accesses, 1);
  return true;
}

double CpuCosts::points(AxisBits axes) const {
  double product = 1;
  each_axis(axes, [&](int id) { product *= real(tiles_[id]); });
  return product;
}

/// A ragged tile counts as a part of one.
double CpuCosts::tile_count(AxisBits axes) const {
  double product = 1;
  each_axis(axes, [&](int id) { product *= real(program_.nest.axes[id].extent) / real(tiles_[id]); });
  return product;
}

// Memory.

/// The length of the contiguous pieces of a tile.
double CpuCosts::run_bytes(const CpuAccess& access) const {
  i64 run = 1;
  for (const auto& [axis, stride] : access.steps) {
    if (stride > 2 * run) break;
    run = std::max(run, stride * tiles_[axis]);
  }
  return real(run) * access.element_bytes;
}

/// For data that was read before, with this much read since.
double CpuCosts::cycles_per_byte(double working_set) const {
  const double near = hertz_ * chip_.cores / chip_.l2_bytes_per_second;
  const double far = memory_cycles_per_byte_ * (working_set <= shared_cache_bytes ? 0.5 : 1);
  return near + (overflow(working_set, chip_.l2_bytes) * std::max(0.0, far - near));
}

CpuCosts::Traffic CpuCosts::traffic(const std::vector<CpuAccess>& accesses, double repeats) const {
  Traffic sum;
  for (const CpuAccess& access : accesses) {
    const double touched = points(access.axes) * access.point_bytes * repeats;
    const double distinct = std::min(touched, access.bytes / tile_count(access.axes & work_.stores.axes));
    const double fresh = access.first ? std::min(distinct, access.bytes / blocks_) : 0;
    const double shared = access.first ? distinct - fresh : 0;
    const double again = touched - fresh - shared;
    // Each run starts with a miss that no prefetcher foresees.
    const double run = run_bytes(access);
    const double slowdown =
        run >= access.bytes ? 1 : 1 + (1500 / (run + (4 * cache_line_bytes))) + (cache_line_bytes / run);
    const auto add = [&](double bytes, double rate, double far_share) {
      sum.cycles += bytes * rate * (1 + (far_share * (slowdown - 1))) / repeats;
      sum.far_cycles += bytes * rate * far_share * slowdown / repeats;
    };
    add(fresh * access.crossings, memory_cycles_per_byte_, 1);
    const double before = sum.far_cycles;
    add(shared, cycles_per_byte(access.bytes), overflow(access.bytes, chip_.l2_bytes));
    sum.shared_cycles += sum.far_cycles - before;
    add(again, cycles_per_byte(distinct), overflow(distinct, chip_.l2_bytes));
  }
  return sum;
}

// Passes.

double CpuCosts::vectors(AxisBits axes, int vector_axis) const {
  const AxisBits along = axes & axis_bit(vector_axis);
  return points(axes & ~along) * (along == 0 ? 1 : real(ceil_div(tiles_[vector_axis], chip_.lanes)));
}

/// The cycles for a tile of `axes`. Parts that depend on none of `inner` are computed outside the innermost loops.
double CpuCosts::arithmetic(const Arithmetic& work, int vector_axis, AxisBits axes, AxisBits inner) const {
  const AxisBits along = axis_bit(vector_axis);
  const double vectors = this->vectors(axes, vector_axis);
  double cycles = 0;
  for (const Arithmetic::Part& part : work.parts) {
    if (part.vector_axis >= 0 && part.vector_axis != vector_axis) continue;
    if (part.state >= 0 && ((part.axes & along) == 0 || contiguous_axis_[part.state] == vector_axis)) continue;
    // Each lane of a gather brings its own line, which should last until the next row needs it.
    const double misses =
        part.vector_axis >= 0 && inner == along ? overflow(2 * cache_line_bytes * points(along), chip_.local_bytes) : 0;
    cycles += part.cycles * (1 + (2 * misses)) *
              ((part.axes & inner) != 0 ? vectors : std::min(vectors, points(part.axes & axes)));
  }
  // A short vector goes through memory an element at a time.
  if ((along & axes) != 0 && tiles_[vector_axis] % chip_.lanes != 0) cycles += 6 * points(axes & ~along);
  return cycles + vectors + (along == 0 ? 0 : 2 * points(axes & ~along));
}

/// Computes a tile along one axis, into scratch memory that lies along the same or another.
double CpuCosts::fill_cycles(const Arithmetic& work, AxisBits axes, int vector_axis, int last_axis) const {
  const double cycles = arithmetic(work, vector_axis, axes, axis_bit(vector_axis) | axis_bit(last_axis));
  if (vector_axis == last_axis) return cycles;
  const double squares =
      vectors(axes & ~axis_bit(last_axis), vector_axis) * real(ceil_div(tiles_[last_axis], chip_.lanes));
  return cycles + (squares * chip_.lanes * turn_cycles);
}

int CpuCosts::best_fill_axis(const Arithmetic& work, AxisBits axes, int last_axis) const {
  std::pair best(fill_cycles(work, axes, last_axis, last_axis), last_axis);
  each_axis(axes & ~axis_bit(last_axis), [&](int id) {
    if (tiles_[id] > 1) best = std::min(best, {fill_cycles(work, axes, id, last_axis), id});
  });
  return best.second;
}

CpuCosts::Cost CpuCosts::plain_cost(int reduction, int vector_axis) const {
  const PassWork& work = work_.reductions[reduction];
  const AxisBits along = axis_bit(vector_axis);
  const bool across_lanes = (work.over & along) != 0;
  const double sums = vectors(work.axes, vector_axis);
  // Each term waits for the sum before it.
  const double chained = points(work.axes | work.over) / chip_.lanes;
  const double cycles =
      chained + arithmetic(work.arithmetic, vector_axis, work.axes | work.over, across_lanes ? along : work.over) +
      (sums * (across_lanes ? 14 : 6));
  // One stream does not keep memory busy, and lanes along a free axis may walk down too many.
  const double streams = across_lanes ? 1 : points(work.over);
  const double waiting = traffic_[reduction].cycles +
                         (traffic_[reduction].far_cycles * (0.15 + (0.5 * std::log2(std::max(1.0, streams / 8)))));
  return {overlapped(cycles, waiting) + 20, 12 * chip_.lanes * sums};
}

bool CpuCosts::has_legal_slabs(const ProductWork& product) const {
  const i64 depth = program_.nest.axes[product.depth].extent;
  return product.slabs < 0 ||
         (tiles_[product.depth] == depth && depth <= i64{max_chain} * (product.along_depth ? chip_.lanes : 1));
}

/// Rows further apart would crowd into a few sets of the caches.
bool CpuCosts::can_read_in_place(const ProductWork& product, int group_rows) const {
  if (!product.in_place_pitch || *product.in_place_pitch > max_in_place_pitch) return false;
  const int row = std::countr_zero(product.rows);
  return product.rows == 0 || groups_end_with(program_.nest.axes[row].extent, tiles_[row], group_rows);
}

bool CpuCosts::stages_once(int reduction, const ProductWork& product) const {
  return product.reads_finished_states && (product.streamed_axes & looped_[reduction]) == 0;
}

ProductTile CpuCosts::tile_of(int reduction, const ProductWork& product, bool is_staged) const {
  // A stage lies along the lanes of the first reduction to need it.
  const int state = product.streamed_state;
  const bool is_own_stage = (new_stages_[reduction] & axis_bit(state - count_of(looped_))) != 0;
  const i64 depth_step = product.along_depth ? chip_.lanes : 1;
  const i64 common_depth = std::gcd(tiles_[product.depth], program_.nest.axes[product.depth].extent);
  const double depth = points(axis_bit(product.depth) | axis_bit(product.slabs));
  const bool can_bundle = !is_staged && common_depth % depth_step == 0;
  return {
      .rows = static_cast<i64>(points(product.rows)),
      .columns = tiles_[product.column],
      .depth = static_cast<i64>(depth),
      .along_depth = product.along_depth,
      .stream_bytes = is_staged ? 0 : product.stream_bytes,
      .is_plain_load = !is_staged && product.is_plain_load,
      .is_in_scratch = is_staged || is_own_stage || (state >= 0 && contiguous_axis_[state] == product.vector_axis()),
      .is_gathered = !is_staged && product.is_gathered,
      .has_gaps = product.along_depth && product.column_bytes > product.stream_bytes * depth,
      .slab_steps = product.slabs < 0 ? 0 : common_depth / depth_step,
      .parts = can_bundle ? bundle_parts(product.most_parts, product.along_depth, common_depth / depth_step) : 1};
}

CpuCosts::Cost CpuCosts::product_cost(int reduction, const ProductWork& product, const RegisterTile& registers) const {
  const AxisBits depth = axis_bit(product.depth) | axis_bit(product.slabs);
  const bool is_staged = registers.stage_axis >= 0;
  const ProductTile tile = tile_of(reduction, product, is_staged);
  if (tile.slab_steps != 0 && registers.chain % tile.slab_steps != 0) return {never, 0};
  const AxisBits face = axis_bit(product.column) | depth;
  const double streamed = is_staged ? 0
                                    : arithmetic(product.streamed, product.vector_axis(), face,
                                                 product.slabs < 0 ? face : axis_bit(product.depth));
  const ProductCost cost = register_tile_cost(tile, registers, streamed, chip_);
  const double other_depths = points(product.other_depths);
  if (std::max(cost.chains, other_depths * (product.along_depth ? 1 : cost.chains)) > max_chains_per_step)
    return {never, 0};

  const int pack_axis = registers.pack_axis < 0 ? product.depth : registers.pack_axis;
  if (registers.in_place && !can_read_in_place(product, registers.rows)) return {never, 0};
  const double packing =
      (registers.in_place ? 0 : fill_cycles(product.packed, product.rows | depth, pack_axis, product.depth)) +
      (cost.packed_bytes * cycles_per_byte(cost.packed_bytes + cost.state_bytes));
  const double calls = points(product.batch) * other_depths;
  double cycles = calls * (packing + (points(product.other_columns) * cost.cycles));
  const double staged_bytes = is_staged ? 4 * points(product.streamed_axes) : 0;
  if (is_staged) {
    const double passing = staged_bytes * cycles_per_byte(staged_bytes + cost.state_bytes);
    const double staging =
        fill_cycles(product.streamed, product.streamed_axes, registers.stage_axis, product.vector_axis());
    cycles += ((staging + passing) / (stages_once(reduction, product) ? repeats_[reduction] : 1)) + (0.5 * passing);
  }
  const Traffic& traffic = traffic_[reduction];
  const double exposed = registers.in_place && tile.is_in_scratch ? 0.3 : cost.exposed;
  // Whichever side other blocks read too, measured times grow with each reading, prefetched or not.
  const double stalls = (exposed * traffic.far_cycles) + (std::max(0.0, 0.8 - exposed) * traffic.shared_cycles);
  return {overlapped(cycles, traffic.cycles) + stalls,
          (3 * cost.state_bytes * points(product.batch | product.other_columns)) +
              (2 * (cost.packed_bytes + staged_bytes))};
}

CpuCosts::Cost CpuCosts::update_cost(int reduction, const CpuUpdate& update) const {
  if (!update.registers) return plain_cost(reduction, update.vector_axis);
  const RegisterTile& tile = *update.registers;
  if (!fits_registers(tile.rows, tile.columns, chip_.registers) || tile.chain < 1 || tile.chain > max_chain)
    return {never, 0};
  for (const ProductWork& product : work_.reductions[reduction].products) {
    if (product.column == tile.column_axis && product.depth == tile.depth_axis && product.slabs == tile.slab_axis &&
        product.vector_axis() == update.vector_axis && has_legal_slabs(product)) {
      return product_cost(reduction, product, tile);
    }
  }
  return {never, 0};
}

CpuCosts::Cost CpuCosts::store_cost(int vector_axis) const {
  const PassWork& work = work_.stores;
  Arithmetic direct;
  Cost before;
  for (const Arithmetic::Part& part : work.arithmetic.parts) {
    const int along = part.state >= 0 ? contiguous_axis_[part.state] : part.turnable_axis;
    const bool is_gathered = part.state >= 0 ? along != vector_axis && (part.axes & axis_bit(vector_axis)) != 0
                                             : part.vector_axis == vector_axis;
    if (is_gathered && along >= 0 && is_worth_turning(tiles_[vector_axis], tiles_[along], chip_.lanes)) {
      const double bytes = 4 * points(part.axes);
      before.cycles += fill_cycles({}, part.axes, along, vector_axis) + (bytes * cycles_per_byte(2 * bytes));
      before.scratch_bytes += 2 * bytes;
    } else {
      direct.parts.push_back(part);
    }
  }
  for (const PassWork& value : work_.reused_by_stores) {
    before.cycles += arithmetic(value.arithmetic, vector_axis, value.axes, value.axes);
    before.scratch_bytes += 8.0 * chip_.lanes * vectors(value.axes, vector_axis);
  }
  const double cycles = arithmetic(direct, vector_axis, work.axes, axis_bit(vector_axis)) + before.cycles;
  return {overlapped(cycles, store_traffic_.cycles) + 20, before.scratch_bytes};
}

// Mappings.

template <class Visit>
void CpuCosts::each_update(int reduction, const Visit& visit) const {
  const PassWork& work = work_.reductions[reduction];
  if ((work.axes | work.over) == 0) visit(CpuUpdate());
  each_axis(work.axes | work.over, [&](int id) { visit(CpuUpdate{.vector_axis = id}); });
  for (const ProductWork& product : work.products) {
    if (!has_legal_slabs(product) || (product.slabs >= 0 && tiles_[product.slabs] == 1)) continue;
    const AxisBits packed_axes = product.rows | axis_bit(product.depth) | axis_bit(product.slabs);
    const int pack_axis = best_fill_axis(product.packed, packed_axes, product.depth);
    const auto visit_shapes = [&](int stage_axis) {
      const ProductTile tile = tile_of(reduction, product, stage_axis >= 0);
      for (const GroupShape shape : group_shapes(chip_)) {
        RegisterTile registers = usual_register_tile(tile, shape, chip_);
        registers.column_axis = product.column;
        registers.depth_axis = product.depth;
        registers.slab_axis = product.slabs;
        registers.in_place = can_read_in_place(product, registers.rows);
        registers.pack_axis = pack_axis == product.depth || registers.in_place ? -1 : pack_axis;
        registers.stage_axis = stage_axis;
        visit(CpuUpdate{product.vector_axis(), registers});
      }
    };
    visit_shapes(-1);
    const bool is_reused =
        points(product.rows) * (stages_once(reduction, product) ? repeats_[reduction] : 1) >= least_rows_to_stage;
    if (is_reused && !product.along_depth)
      visit_shapes(best_fill_axis(product.streamed, product.streamed_axes, product.column));
  }
}

std::vector<CpuUpdate> CpuCosts::updates(int reduction) const {
  std::vector<CpuUpdate> all;
  each_update(reduction, [&](const CpuUpdate& update) {
    if (std::ranges::count(all, update) == 0 && std::isfinite(update_cost(reduction, update).cycles))
      all.push_back(update);
  });
  return all;
}

/// All that a block does for a reduction and the stages that it is the first to need. Settles their layouts.
CpuCosts::Cost CpuCosts::block_cost(int reduction, const CpuUpdate& update) {
  Cost total;
  each_axis(new_stages_[reduction], [&](int stage) {
    const std::size_t id = looped_.size() + stage;
    const PassWork& work = work_.stages[stage];
    const int axis = contiguous_axis_[id] = stage_axis(staged_.stages[stage], update.vector_axis);
    const double bytes = 4.0 * chip_.lanes * vectors(work.axes, axis);
    const int along = stage_fill_axis(staged_.stages[stage], axis, tiles_, chip_.lanes);
    const double cycles = overlapped(fill_cycles(work.arithmetic, work.axes, along, axis), traffic_[id].cycles);
    const double misses = far_miss_cycles * vectors(work.axes, axis) * overflow(3 * bytes, chip_.l2_bytes);
    total.cycles += repeats_[id] * (cycles + (bytes * cycles_per_byte(3 * bytes)) + misses);
    total.scratch_bytes += 2 * bytes;
  });

  const PassWork& work = work_.reductions[reduction];
  const int plain_axis = (work.axes & axis_bit(update.vector_axis)) != 0
                             ? update.vector_axis
                             : static_cast<int>(std::bit_width(work.axes)) - 1;
  const int axis = contiguous_axis_[reduction] = update.registers ? update.registers->column_axis : plain_axis;
  Cost cost = update_cost(reduction, update);
  if (program_.runs_with_leaders(reduction))
    cost.cycles += arithmetic(work.repair, axis, work.axes, 0) + vectors(work.axes, axis);
  // A state is also cleared and read, which costs more once it has left L2.
  const double state_bytes = 4 * points(work.axes);
  const double starts = repeats_[reduction] / tile_count(work.over);
  total.cycles += (cost.cycles * repeats_[reduction]) + (starts * state_bytes * cycles_per_byte(2 * state_bytes) * 0.5);
  total.scratch_bytes += cost.scratch_bytes * (staged_.nest.reductions[reduction].exact_term ? 2 : 1);
  return total;
}

double CpuCosts::total_seconds(const Cost& stores) {
  total_ += stores;
  const double whole = std::floor(blocks_);
  const double waves = std::floor(whole / chip_.cores) + (std::fmod(whole, chip_.cores) > 0 ? 1 : blocks_ - whole);
  const bool forks = blocks_ > 1 && chip_.cores > 1;
  // Cores never run quite in step, and smaller blocks even that out.
  const double block_seconds = total_.cycles / hertz_;
  const double seconds = (block_seconds * (waves + (forks ? 0.05 : 0))) + (chip_.launch_seconds * (forks ? 1 : 0.1));
  // Not infinite, so that a search can find its way back.
  return fits() ? seconds : seconds * 1e3 * total_.scratch_bytes / max_scratch_bytes;
}

bool CpuCosts::fits() const { return total_.scratch_bytes <= max_scratch_bytes; }

double CpuCosts::choose(CpuMapping& mapping, const std::optional<CpuUpdate>& like) {
  total_ = {};
  mapping.updates.resize(work_.reductions.size());
  for (int r = 0; r < count_of(work_.reductions); ++r) {
    Cost best{never, 0};
    bool best_is_like = false;
    each_update(r, [&](const CpuUpdate& update) {
      const bool alike = like && (like->registers || r == main_reduction_) && is_like(update, *like);
      if (best_is_like && !alike) return;
      const Cost cost = block_cost(r, update);
      if (cost.cycles < best.cycles || (alike && !best_is_like && std::isfinite(cost.cycles))) {
        std::tie(best, best_is_like, mapping.updates[r]) = std::tuple(cost, alike, update);
      }
    });
    total_ += block_cost(r, mapping.updates[r]);
  }
  mapping.store_axis = -1;
  Cost best = work_.stores.axes == 0 ? store_cost(-1) : Cost{never, 0};
  each_axis(work_.stores.axes, [&](int id) {
    if (const Cost cost = store_cost(id); cost.cycles <= best.cycles)
      std::tie(best, mapping.store_axis) = std::pair(cost, id);
  });
  return total_seconds(best);
}

double CpuCosts::seconds(const CpuMapping& mapping) {
  total_ = {};
  for (int r = 0; r < count_of(work_.reductions); ++r) {
    const CpuUpdate update = mapping.updates.empty() ? CpuUpdate() : mapping.updates[r];
    total_ += block_cost(r, update);
  }
  return total_seconds(store_cost(mapping.store_axis));
}

}  // namespace fw
