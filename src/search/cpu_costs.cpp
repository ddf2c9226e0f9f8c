#include "search/cpu_costs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tile/cpu_layout.h"

namespace fw {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double max_scratch_bytes = 64 << 20;
/// What is assumed of the cache that the cores share.
constexpr double shared_cache_bytes = 8 << 20;

double real(i64 number) { return static_cast<double>(number); }

/// Two kinds of work that overlap, but not perfectly.
double overlapped(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return high == 0 ? 0 : high + (0.3 * low * low / high);
}

bool is_like(const CpuUpdate& a, const CpuUpdate& b) {
  if (a.vector_axis != b.vector_axis || a.registers.has_value() != b.registers.has_value()) return false;
  return !a.registers || (a.registers->column_axis == b.registers->column_axis &&
                          a.registers->rows == b.registers->rows && a.registers->columns == b.registers->columns);
}

}  // namespace

CpuCosts::CpuCosts(const Nest& nest, const Chip& chip)
    : chip_(chip),
      program_{.nest = nest},
      work_(count_work(nest, chip.lanes)),
      hertz_(chip.vector_flops / (4.0 * chip.cores * chip.lanes)),
      repeats_(nest.reductions.size()),
      traffic_(nest.reductions.size()),
      contiguous_axis_(nest.reductions.size()) {
  double most = 0;
  for (int r = 0; r < count_of(nest.reductions); ++r) {
    const double terms = real(volume(nest.reductions[r].axes)) * real(volume(nest.reductions[r].over));
    if (terms > most) std::tie(most, main_reduction_) = std::pair(terms, r);
  }
}

void CpuCosts::list_placements(const std::vector<Loop>& loops, AxisBits around, std::vector<Placement>& placements) {
  for (const Loop& loop : loops) {
    const AxisBits inside = around | axis_bits(loop.axes);
    list_placements(loop.inner, inside, placements);
    for (const int reduction : loop.reductions) placements.push_back({reduction, inside});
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
  if (is_new && retile(program_, {.tiles = tiles})) list_placements(program_.loops, 0, entry->second.emplace());
  if (!entry->second) return false;

  blocks_ = tile_count(work_.stores.axes);
  // A core that works alone gets more than its share of the bandwidth, but not all of it.
  const double sharing = std::max(std::min(std::ceil(blocks_), real(chip_.cores)), std::max(1.0, 0.7 * chip_.cores));
  memory_cycles_per_byte_ = hertz_ * sharing / chip_.memory_bytes_per_second;
  std::ranges::fill(repeats_, 0);
  for (const auto& [reduction, loops] : *entry->second) {
    // A short last step costs more than its share.
    const double steps = tile_count(loops);
    repeats_[reduction] += steps + (0.2 * (std::ceil(steps) - steps));
  }
  for (int r = 0; r < count_of(traffic_); ++r) traffic_[r] = traffic(work_.reductions[r].accesses, repeats_[r]);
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
double CpuCosts::run_bytes(const Access& access) const {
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

CpuCosts::Traffic CpuCosts::traffic(const std::vector<Access>& accesses, double repeats) const {
  Traffic sum;
  for (const Access& access : accesses) {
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
    add(fresh, memory_cycles_per_byte_, 1);
    add(shared, cycles_per_byte(access.bytes), overflow(access.bytes, chip_.l2_bytes));
    add(again, cycles_per_byte(distinct), overflow(distinct, chip_.l2_bytes));
  }
  return sum;
}

// Passes.

/// The cycles for a tile of `axes`. Parts that depend on none of `inner` are computed outside the innermost loops.
double CpuCosts::arithmetic(const Arithmetic& work, int vector_axis, AxisBits axes, AxisBits inner) const {
  const AxisBits along = axis_bit(vector_axis);
  const double vectors = points(axes & ~along) * (along == 0 ? 1 : real(ceil_div(tiles_[vector_axis], chip_.lanes)));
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
  if (along != 0 && tiles_[vector_axis] % chip_.lanes != 0) cycles += 6 * points(axes & ~along);
  return cycles + vectors + (along == 0 ? 0 : 2 * points(axes & ~along));
}

CpuCosts::Cost CpuCosts::plain_cost(int reduction, int vector_axis) const {
  const PassWork& work = work_.reductions[reduction];
  const AxisBits along = axis_bit(vector_axis);
  const bool across_lanes = (work.over & along) != 0;
  const double sums =
      points(work.axes & ~along) * ((work.axes & along) != 0 ? real(ceil_div(tiles_[vector_axis], chip_.lanes)) : 1);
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

ProductTile CpuCosts::tile_of(const ProductWork& product) const {
  return {.rows = static_cast<i64>(points(product.rows)),
          .columns = tiles_[product.column],
          .depth = tiles_[product.depth],
          .along_depth = product.along_depth,
          .stream_bytes = product.stream_bytes,
          .is_plain_load = product.is_plain_load};
}

CpuCosts::Cost CpuCosts::product_cost(int reduction, const ProductWork& product, const RegisterTile& registers) const {
  const AxisBits depth = axis_bit(product.depth);
  const AxisBits face = axis_bit(product.column) | depth;
  const ProductCost cost = register_tile_cost(tile_of(product), registers,
                                              arithmetic(product.streamed, product.vector_axis(), face, face), chip_);
  const double other_depths = points(product.other_depths);
  if (std::max(cost.chains, other_depths * (product.along_depth ? 1 : cost.chains)) > max_chains_per_step)
    return {infinity, 0};

  const double packing = arithmetic(product.packed, product.depth, product.rows | depth, depth) +
                         (cost.packed_bytes * cycles_per_byte(cost.packed_bytes + cost.state_bytes));
  const double cycles =
      points(product.batch) * other_depths * (packing + (points(product.other_columns) * cost.cycles));
  const Traffic& traffic = traffic_[reduction];
  return {overlapped(cycles, traffic.cycles) + (cost.exposed * traffic.far_cycles),
          (3 * cost.state_bytes * points(product.batch | product.other_columns)) + (2 * cost.packed_bytes)};
}

CpuCosts::Cost CpuCosts::update_cost(int reduction, const CpuUpdate& update) const {
  if (!update.registers) return plain_cost(reduction, update.vector_axis);
  const RegisterTile& tile = *update.registers;
  if (!fits_registers(tile.rows, tile.columns, chip_.registers) || tile.chain < 1 || tile.chain > max_chain)
    return {infinity, 0};
  for (const ProductWork& product : work_.reductions[reduction].products) {
    if (product.column == tile.column_axis && product.depth == tile.depth_axis &&
        product.vector_axis() == update.vector_axis) {
      return product_cost(reduction, product, tile);
    }
  }
  return {infinity, 0};
}

double CpuCosts::store_cycles(int vector_axis) const {
  const PassWork& work = work_.stores;
  return overlapped(arithmetic(work.arithmetic, vector_axis, work.axes, axis_bit(vector_axis)), store_traffic_.cycles) +
         20;
}

// Mappings.

template <class Visit>
void CpuCosts::each_update(int reduction, const Visit& visit) const {
  const PassWork& work = work_.reductions[reduction];
  if ((work.axes | work.over) == 0) visit(CpuUpdate());
  each_axis(work.axes | work.over, [&](int id) { visit(CpuUpdate{.vector_axis = id}); });
  for (const ProductWork& product : work.products) {
    const ProductTile tile = tile_of(product);
    for (const GroupShape shape : group_shapes(chip_)) {
      RegisterTile registers = usual_register_tile(tile, shape, chip_);
      registers.column_axis = product.column;
      registers.depth_axis = product.depth;
      visit(CpuUpdate{product.vector_axis(), registers});
    }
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

void CpuCosts::commit(int reduction, const CpuUpdate& update, const Cost& cost) {
  const AxisBits axes = work_.reductions[reduction].axes;
  const int plain_axis =
      (axes & axis_bit(update.vector_axis)) != 0 ? update.vector_axis : static_cast<int>(std::bit_width(axes)) - 1;
  contiguous_axis_[reduction] = update.registers ? update.registers->column_axis : plain_axis;
  // A state is also cleared and read, which costs more once it has left L2.
  const double state_bytes = 4 * points(axes);
  const double starts = repeats_[reduction] / tile_count(work_.reductions[reduction].over);
  total_.cycles +=
      (cost.cycles * repeats_[reduction]) + (starts * state_bytes * cycles_per_byte(2 * state_bytes) * 0.5);
  total_.scratch_bytes += cost.scratch_bytes;
}

double CpuCosts::total_seconds(double store_cycles) const {
  const double whole = std::floor(blocks_);
  const double waves = std::floor(whole / chip_.cores) + (std::fmod(whole, chip_.cores) > 0 ? 1 : blocks_ - whole);
  const bool forks = blocks_ > 1 && chip_.cores > 1;
  // Cores never run quite in step, and smaller blocks even that out.
  const double block_seconds = (total_.cycles + store_cycles) / hertz_;
  const double seconds = (block_seconds * (waves + (forks ? 0.05 : 0))) + (chip_.launch_seconds * (forks ? 1 : 0.1));
  // Not infinite, so that a search can find its way back.
  return fits() ? seconds : seconds * 1e3 * total_.scratch_bytes / max_scratch_bytes;
}

bool CpuCosts::fits() const { return total_.scratch_bytes <= max_scratch_bytes; }

double CpuCosts::choose(CpuMapping& mapping, const std::optional<CpuUpdate>& like) {
  total_ = {};
  mapping.updates.resize(work_.reductions.size());
  for (int r = 0; r < count_of(work_.reductions); ++r) {
    Cost best{infinity, 0};
    bool best_is_like = false;
    each_update(r, [&](const CpuUpdate& update) {
      const bool alike = like && (like->registers || r == main_reduction_) && is_like(update, *like);
      if (best_is_like && !alike) return;
      const Cost cost = update_cost(r, update);
      if (cost.cycles < best.cycles || (alike && !best_is_like && std::isfinite(cost.cycles))) {
        std::tie(best, best_is_like, mapping.updates[r]) = std::tuple(cost, alike, update);
      }
    });
    commit(r, mapping.updates[r], best);
  }
  mapping.store_axis = -1;
  double best = work_.stores.axes == 0 ? store_cycles(-1) : infinity;
  each_axis(work_.stores.axes, [&](int id) {
    if (const double cycles = store_cycles(id); cycles <= best)
      std::tie(best, mapping.store_axis) = std::pair(cycles, id);
  });
  return total_seconds(best);
}

double CpuCosts::seconds(const CpuMapping& mapping) {
  total_ = {};
  for (int r = 0; r < count_of(work_.reductions); ++r) {
    const CpuUpdate update = mapping.updates.empty() ? CpuUpdate() : mapping.updates[r];
    commit(r, update, update_cost(r, update));
  }
  return total_seconds(store_cycles(mapping.store_axis));
}

}  // namespace fw
