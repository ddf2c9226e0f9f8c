#include <algorithm>
#include <cmath>
#include <utility>

#include "search/cpu_costs.h"
#include "search/schedule_space.h"

namespace fw {
namespace {

/// A smaller gain is below the model's accuracy, and following it leads into corners.
constexpr double least_gain = 0.995;

using Tiles = std::vector<i64>;

/// Sizes that cut an axis into nearly equal tiles of whole vectors, in rising order.
Tiles tile_sizes(Axis axis, const Chip& chip, bool fine) {
  Tiles sizes = {1, axis.extent};
  const auto add = [&](i64 parts) {
    const i64 size = ceil_div(axis.extent, parts);
    const i64 granule = size > 16 * chip.lanes ? 4 * chip.lanes : std::min<i64>(chip.lanes, ceil_pow2(size));
    sizes.push_back(round_up(size, granule));
    // Register tiles are often three or six wide.
    if (fine && size > 6 * chip.lanes) sizes.push_back(round_up(size, 6 * chip.lanes));
  };
  for (i64 parts = 1; parts < axis.extent; parts *= 2) {
    add(parts);
    if (!is_pow2(chip.cores)) add(parts * chip.cores);
    if (fine) add(parts * 3);
    if (fine) sizes.push_back(parts);
  }
  std::erase_if(sizes, [&](i64 size) { return size > axis.extent; });
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

const CpuMapping& mapping_of(const RankedSchedule& ranked) { return std::get<CpuMapping>(ranked.schedule.mapping); }

void sort_by_time(std::vector<RankedSchedule>& schedules) {
  std::ranges::stable_sort(schedules, {}, &RankedSchedule::modelled_seconds);
}

void add_if_new(std::vector<RankedSchedule>& schedules, const std::optional<RankedSchedule>& ranked) {
  if (ranked && std::ranges::count(schedules, ranked->schedule, &RankedSchedule::schedule) == 0) {
    schedules.push_back(*ranked);
  }
}

class CpuScheduleSpace final : public ScheduleSpace {
 public:
  CpuScheduleSpace(const Nest& nest, const Chip& chip)
      : axes_(nest.axes),
        output_rank_(nest.output_rank),
        reductions_(count_of(nest.reductions)),
        chip_(chip),
        costs_(nest, chip) {}

  double estimate() override { return rough() ? rough()->modelled_seconds : never; }

  std::vector<RankedSchedule> best(int count) override {
    if (!rough()) return {};
    Tiles tiles = descend(rough()->schedule.tiling.tiles, true, std::nullopt);
    const Tiles small = descend(cached_tiles(), true, std::nullopt);
    if (seconds_of(small, std::nullopt) < least_gain * seconds_of(tiles, std::nullopt)) tiles = small;
    std::vector<RankedSchedule> found;
    add_if_new(found, complete(tiles, std::nullopt));
    add_if_new(found, rough());
    if (count > 1) add_rivals(found, tiles);
    sort_by_time(found);
    return most_varied(std::move(found), count);
  }

  std::vector<RankedSchedule> neighbours(const Schedule& schedule) override {
    const auto& mapping = std::get<CpuMapping>(schedule.mapping);
    std::vector<RankedSchedule> found;
    add_other_tiles(found, schedule.tiling.tiles, main_update(mapping));
    add_other_mappings(found, schedule.tiling.tiles, mapping);
    std::erase_if(found, [&](const RankedSchedule& ranked) { return ranked.schedule == schedule; });
    sort_by_time(found);
    return found;
  }

  std::optional<Schedule> random(Random& random) override {
    for (int attempt = 0; attempt < 100; ++attempt) {
      Tiles tiles;
      for (const Axis axis : axes_) tiles.push_back(random_tile(axis, random));
      if (!costs_.set_tiles(tiles)) continue;
      CpuMapping mapping{.store_axis = static_cast<int>(random.below(output_rank_ + 1)) - 1};
      for (int r = 0; r < reductions_; ++r) mapping.updates.push_back(random_update(r, random));
      if (const auto ranked = timed(tiles, mapping)) return ranked->schedule;
    }
    return rough() ? std::optional(rough()->schedule) : std::nullopt;
  }

 private:
  [[nodiscard]] std::optional<CpuUpdate> main_update(const CpuMapping& mapping) const {
    if (mapping.updates.empty()) return std::nullopt;
    return mapping.updates[costs_.main_reduction()];
  }

  std::optional<RankedSchedule> timed(const Tiles& tiles, const CpuMapping& mapping) {
    if (!costs_.set_tiles(tiles)) return std::nullopt;
    const double seconds = costs_.seconds(mapping);
    if (!std::isfinite(seconds) || !costs_.fits()) return std::nullopt;
    return RankedSchedule{{{.tiles = tiles}, mapping}, seconds};
  }

  /// The tiles with the model's choice of mapping.
  std::optional<RankedSchedule> complete(const Tiles& tiles, const std::optional<CpuUpdate>& like) {
    return std::isfinite(seconds_of(tiles, like)) ? timed(tiles, chosen_) : std::nullopt;
  }

  double seconds_of(const Tiles& tiles, const std::optional<CpuUpdate>& like) {
    return costs_.set_tiles(tiles) ? costs_.choose(chosen_, like) : never;
  }

  /// Improves one axis at a time, walking each way while the time falls, and past one size that does not help.
  Tiles descend(Tiles tiles, bool fine, const std::optional<CpuUpdate>& like) {
    double best = seconds_of(tiles, like);
    for (double before = never; best < 0.98 * before || std::isinf(before);) {
      before = best;
      for (const Axis axis : axes_) {
        const Tiles sizes = tile_sizes(axis, chip_, fine);
        Tiles trial = tiles;
        const auto improves = [&](i64 size) {
          trial[axis.id] = size;
          const double seconds = size == tiles[axis.id] ? never : seconds_of(trial, like);
          if (seconds >= best * least_gain) return false;
          std::tie(best, tiles[axis.id]) = std::pair(seconds, size);
          return true;
        };
        const int start = static_cast<int>(std::ranges::lower_bound(sizes, tiles[axis.id]) - sizes.begin());
        for (const int way : {-1, 1}) {
          int misses = 0;
          for (int i = start + std::min(way, 0); i >= 0 && i < count_of(sizes) && misses < (fine ? 8 : 3); i += way) {
            misses = improves(sizes[i]) ? 0 : misses + 1;
          }
        }
        improves(axis.extent);
      }
      if (std::isinf(best)) break;
    }
    return tiles;
  }

  /// Moderate tiles that give each core a block. Reduced axes are whole, which is always legal, unless `cut`.
  Tiles first_tiles(bool cut) {
    Tiles tiles;
    for (const Axis axis : axes_) tiles.push_back(axis.extent);
    i64 room = 32 << 10;
    for (int id = output_rank_ - 1; id >= 0; --id) {
      tiles[id] = std::clamp<i64>(std::min<i64>(room, 1024), 1, axes_[id].extent);
      room /= tiles[id];
    }
    for (int id = output_rank_; cut && id < count_of(axes_); ++id) {
      const i64 whole = std::exchange(tiles[id], std::min<i64>(tiles[id], 512));
      if (!costs_.set_tiles(tiles)) tiles[id] = whole;
    }
    return tiles;
  }

  /// Tiles whose every face fits L2. Between them and larger ones lie slow tilings that a descent does not cross.
  Tiles cached_tiles() {
    const i64 side = i64{1} << (log2_of(chip_.l2_bytes / 8) / 2);
    Tiles tiles;
    for (const Axis axis : axes_) tiles.push_back(std::min(axis.extent, axis.id < output_rank_ ? side : side / 2));
    for (int id = 0; id < output_rank_ - 2; ++id) tiles[id] = 1;
    return tiles;
  }

  const std::optional<RankedSchedule>& rough() {
    if (!std::exchange(has_rough_, true)) {
      const Tiles cut = first_tiles(true);
      const Tiles whole = first_tiles(false);
      const bool starts_cut = cut == whole || seconds_of(cut, std::nullopt) * 0.95 <= seconds_of(whole, std::nullopt);
      Tiles tiles = descend(starts_cut ? cut : whole, false, std::nullopt);
      if (seconds_of(cached_tiles(), std::nullopt) < seconds_of(tiles, std::nullopt))
        tiles = descend(cached_tiles(), false, std::nullopt);
      rough_ = complete(tiles, std::nullopt);
      if (!rough_) rough_ = complete(Tiles(axes_.size(), 1), std::nullopt);
    }
    return rough_;
  }

  /// The best tiles for each other way to run the main reduction, and the schedules around the best of those.
  void add_rivals(std::vector<RankedSchedule>& found, const Tiles& tiles) {
    if (reductions_ > 0 && costs_.set_tiles(tiles)) {
      for (const CpuUpdate& update : costs_.updates(costs_.main_reduction())) {
        if (seconds_of(tiles, update) > 3 * found[0].modelled_seconds) continue;
        add_if_new(found, complete(descend(tiles, true, update), update));
      }
    }
    sort_by_time(found);
    const std::vector<RankedSchedule> leaders(found.begin(), found.begin() + std::min(3, count_of(found)));
    for (const RankedSchedule& leader : leaders) {
      for (const RankedSchedule& neighbour : neighbours(leader.schedule)) add_if_new(found, neighbour);
    }
  }

  /// How much alike two schedules are, from 0 to 1.
  [[nodiscard]] double likeness(const RankedSchedule& a, const RankedSchedule& b) const {
    double distance = 0;
    for (const Axis axis : axes_) {
      const double ratio =
          static_cast<double>(a.schedule.tiling.tiles[axis.id]) / static_cast<double>(b.schedule.tiling.tiles[axis.id]);
      distance += std::abs(std::log2(ratio)) * (axis.id < output_rank_ ? 1 : 0.1);
    }
    const CpuUpdate x = main_update(mapping_of(a)).value_or(CpuUpdate());
    const CpuUpdate y = main_update(mapping_of(b)).value_or(CpuUpdate());
    if (x.vector_axis != y.vector_axis || x.registers.has_value() != y.registers.has_value()) return 0;
    if (x.registers != y.registers) distance += 1;
    return std::max(0.0, 1 - (distance / 1.5));
  }

  /// Takes schedules in order of time, but counts one as slower the more it is like one already taken.
  [[nodiscard]] std::vector<RankedSchedule> most_varied(std::vector<RankedSchedule> rest, int count) const {
    std::vector<RankedSchedule> taken;
    while (count_of(taken) < count && !rest.empty()) {
      const auto next = std::ranges::min_element(rest, {}, [&](const RankedSchedule& ranked) {
        double most = 0;
        for (const RankedSchedule& other : taken) most = std::max(most, likeness(ranked, other));
        return ranked.modelled_seconds * (1 + (0.3 * most));
      });
      taken.push_back(std::move(*next));
      rest.erase(next);
    }
    sort_by_time(taken);
    return taken;
  }

  void add_other_tiles(std::vector<RankedSchedule>& found, const Tiles& tiles, const std::optional<CpuUpdate>& like) {
    const double seconds = seconds_of(tiles, like);
    for (const Axis axis : axes_) {
      const Tiles sizes = tile_sizes(axis, chip_, true);
      const double size = static_cast<double>(std::min(tiles[axis.id], axis.extent));
      for (const double factor : {0.5, 0.7, 1.4, 2.0}) {
        Tiles other = tiles;
        other[axis.id] = *std::ranges::min_element(
            sizes, {}, [&](i64 choice) { return std::abs(std::log(static_cast<double>(choice) / (size * factor))); });
        // The tile of a reduced axis often changes nothing that matters, and such twins would crowd out the others.
        const bool is_twin = axis.id >= output_rank_ && std::abs((seconds_of(other, like) / seconds) - 1) < 0.015;
        if (!is_twin) add_if_new(found, complete(other, like));
      }
    }
  }

  /// Changes the main update, and those that are the same as it.
  void add_other_mappings(std::vector<RankedSchedule>& found, const Tiles& tiles, const CpuMapping& mapping) {
    const std::optional<CpuUpdate> main = main_update(mapping);
    if (!main || !costs_.set_tiles(tiles)) return;
    for (const CpuUpdate& update : costs_.updates(costs_.main_reduction())) add_if_new(found, complete(tiles, update));
    if (!main->registers) return;
    std::vector<RegisterTile> variants(5, *main->registers);
    const int depth = main->registers->depth_axis;
    const i64 steps = ceil_div(tiles[depth], main->vector_axis == depth ? chip_.lanes : 1);
    variants[0].chain = static_cast<int>(std::min(i64{2} * variants[0].chain, steps));
    variants[1].chain /= 2;
    variants[2].keep_panel = !variants[2].keep_panel;
    variants[3].prefetch = !variants[3].prefetch;
    variants[4].in_place = false;
    for (const RegisterTile& variant : variants) {
      CpuMapping other = mapping;
      std::ranges::replace(other.updates, *main, CpuUpdate{main->vector_axis, variant});
      // A change that the model does not notice makes no difference to the code.
      const std::optional<RankedSchedule> ranked = timed(tiles, other);
      if (ranked && ranked->modelled_seconds != costs_.seconds(mapping)) add_if_new(found, ranked);
    }
  }

  i64 random_tile(Axis axis, Random& random) const {
    if (random.chance(0.3)) return axis.extent + random.below(3);
    if (random.chance(0.5)) return random.pick(tile_sizes(axis, chip_, true));
    return 1 + random.below(std::min<i64>(axis.extent, 100));
  }

  CpuUpdate random_update(int reduction, Random& random) const {
    if (random.chance(0.05)) return {};
    CpuUpdate update = random.pick(costs_.updates(reduction));
    if (!update.registers || random.chance(0.3)) return update;
    RegisterTile& tile = *update.registers;
    tile.rows = 1 + static_cast<int>(random.below(4));
    tile.columns = 1 + static_cast<int>(random.below(3));
    if (tile.slab_axis < 0) tile.chain = 1 + static_cast<int>(random.below(20));
    if (random.chance(0.2)) tile.stage_axis = random.chance(0.5) ? tile.column_axis : tile.depth_axis;
    tile.in_place = tile.in_place && random.chance(0.7);
    tile.keep_panel = random.chance(0.5);
    tile.prefetch = random.chance(0.5);
    return update;
  }

  Axes axes_;
  int output_rank_;
  int reductions_;
  Chip chip_;
  CpuCosts costs_;
  /// What `seconds_of` last chose.
  CpuMapping chosen_;
  bool has_rough_ = false;
  std::optional<RankedSchedule> rough_;
};

}  // namespace

std::unique_ptr<ScheduleSpace> cpu_schedule_space(const Nest& nest, const Chip& chip) {
  return std::make_unique<CpuScheduleSpace>(nest, chip);
}

}  // namespace fw
