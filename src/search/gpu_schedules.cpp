// GPU schedules, found by walking the tilings downhill on the chip model.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "search/gpu_demand.h"
#include "search/gpu_tilings.h"
#include "search/schedule_space.h"

namespace fw {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();
constexpr int max_stages = 16;
constexpr int max_warps = 32;

void sort_by_time(std::vector<RankedSchedule>& schedules) {
  std::erase_if(schedules, [](const RankedSchedule& each) { return !std::isfinite(each.modelled_seconds); });
  std::ranges::stable_sort(schedules, {}, &RankedSchedule::modelled_seconds);
}

class GpuSchedules final : public ScheduleSpace {
 public:
  GpuSchedules(const Nest& nest, Chip chip)
      : chip_(std::move(chip)),
        program_{.nest = nest},
        facts_(facts_of(nest)),
        tilings_(program_.nest, facts_, chip_) {}

  double estimate() override {
    const Tiling* start = nullptr;
    const std::vector<Tiling> seeds = tilings_.seeds();
    for (const Tiling& seed : seeds) {
      if (start == nullptr || visit(seed).modelled_seconds < visit(*start).modelled_seconds) start = &seed;
    }
    return descend(*start);
  }

  std::vector<RankedSchedule> best(int count) override {
    for (const Tiling& seed : tilings_.seeds()) descend(seed);
    for (int round = 0; round < 2; ++round) {
      for (const RankedSchedule& good : best_visited(count)) {
        for (const Tiling& next : tilings_.near(good.schedule.tiling)) visit(next);
      }
    }
    std::vector<RankedSchedule> found = best_visited(count);
    for (RankedSchedule& each : found) {
      for (const RankedSchedule& other : remapped(each.schedule)) {
        if (other.modelled_seconds < 0.97 * each.modelled_seconds) each = other;
      }
    }
    sort_by_time(found);
    return found;
  }

  std::vector<RankedSchedule> neighbours(const Schedule& schedule) override {
    std::vector<RankedSchedule> found = remapped(schedule);
    const auto& from = std::get<GpuMapping>(schedule.mapping);
    for (const Tiling& next : tilings_.near(schedule.tiling)) {
      RankedSchedule moved = visit(next);
      auto& mapping = std::get<GpuMapping>(moved.schedule.mapping);
      mapping.release = from.release;
      if (from.prefetch_steps == 0) mapping.prefetch_steps = 0;
      found.push_back(std::move(moved));
    }
    sort_by_time(found);
    return found;
  }

  std::optional<Schedule> random(Random& random) override {
    for (int attempt = 0; attempt < 200; ++attempt) {
      const Tiling tiling = tilings_.random(random);
      const GpuMapping mapping{.warps = random.pick(std::array{1, 2, 4, 4, 4, 4, 8, 8, 16}),
                               .copy = random.chance(0.5) ? best_copy() : random.pick(copies()),
                               .stages = 1 + static_cast<int>(random.below(4)),
                               .unit = random.chance(0.6) ? best_unit() : random.pick(units()),
                               .prefetch_steps = chip_.has_dependent_launch ? static_cast<int>(random.below(4)) : 0,
                               .release = static_cast<Release>(chip_.has_dependent_launch ? random.below(3) : 0),
                               .spread = random.chance(0.2)};
      // Tiny tiles of a large nest would take an emulator minutes.
      if (!retile(program_, tiling) || (attempt < 150 && program_.tile_count(program_.nest.axes) > 300)) continue;
      if (const RankedSchedule found = ranked(mapping); std::isfinite(found.modelled_seconds)) return found.schedule;
    }
    const std::vector<RankedSchedule> first = best(1);
    return first.empty() ? std::nullopt : std::optional(first[0].schedule);
  }

 private:
  [[nodiscard]] std::vector<Copy> copies() const {
    std::vector<Copy> all{Copy::Direct};
    if (chip_.has_async_copy) all.push_back(Copy::Async);
    if (chip_.has_copy_engine) all.push_back(Copy::Engine);
    return all;
  }

  [[nodiscard]] std::vector<MatrixUnit> units() const {
    std::vector<MatrixUnit> all{MatrixUnit::None};
    if (!has_half_product()) return all;
    if (chip_.has_warp_matrix) all.push_back(MatrixUnit::Warp);
    if (chip_.has_warp_group_matrix) all.push_back(MatrixUnit::WarpGroup);
    return all;
  }

  [[nodiscard]] Copy best_copy() const { return copies().back(); }
  [[nodiscard]] MatrixUnit best_unit() const { return units().back(); }

  [[nodiscard]] bool has_half_product() const {
    return std::ranges::any_of(facts_.reductions, [](const ReductionFacts& reduction) {
      return reduction.contraction && reduction.contraction->half_type;
    });
  }

  /// The current tiling with a mapping, which then names only a unit that is used.
  [[nodiscard]] RankedSchedule ranked(GpuMapping mapping) const {
    const GpuPlacement placement = place_on_gpu(program_, facts_, mapping, chip_.lanes);
    mapping.unit = MatrixUnit::None;
    for (const MatrixUse& use : placement.uses) mapping.unit = std::max(mapping.unit, use.unit);
    if (!placement.refusal.empty()) return {{program_.tiling, mapping}, never};
    return {{program_.tiling, mapping}, gpu_seconds(chip_, demand_of(program_, facts_, mapping, placement, chip_))};
  }

  [[nodiscard]] i64 main_steps() const {
    if (program_.main_loop < 0) return 1;
    return ceil_div(program_.tile_count(program_.loops[program_.main_loop].axes), program_.tiling.split);
  }

  /// Enough for each thread to have a vector or two of the largest tile, or its share of the products' states.
  [[nodiscard]] int usual_warps() const {
    i64 points = program_.tile_volume(program_.nest.output_axes());
    i64 states = 0;
    i64 products = 0;
    for (int id = 0; id < count_of(facts_.reductions); ++id) {
      const ReductionFacts& reduction = facts_.reductions[id];
      const i64 all = program_.tile_volume(reduction.all_axes);
      if (!reduction.contraction) {
        points = std::max(points, all);
      } else if (reduction.contraction->half_type) {
        states += program_.tile_volume(program_.nest.reductions[id].axes);
      } else {
        products = std::max(products, all);
      }
    }
    if (states > 0) return states > 128LL * 96 ? 8 : 4;
    if (products > 0) return products > 128LL * 512 ? 8 : 4;
    return static_cast<int>(std::clamp<i64>(points / 8 / chip_.lanes, 1, points > 16384 ? 32 : 16));
  }

  /// As many as fit in the block's share of shared memory. Half of that is left for the next kernel, unless the ring
  /// would then be too short to hide the latency.
  [[nodiscard]] int usual_stages(const GpuPlacement& two_stages) const {
    const i64 blocks = program_.tile_count(program_.nest.output_axes()) * program_.tiling.split;
    const i64 stage = two_stages.stage_bytes;
    const i64 rest = std::max<i64>(two_stages.shared_bytes - (2 * stage), 0) + 1024;
    const i64 sharers = std::min<i64>(ceil_div(blocks, chip_.cores), stage > (16 << 10) ? 2 : 4);
    const auto fitting = [&](i64 ways) { return ((chip_.local_bytes / ways) - rest) / stage; };
    i64 stages = std::min<i64>(fitting(2 * sharers), 10);
    if (stages < 4) stages = std::min<i64>(fitting(sharers), 4);
    if (stages < 3) stages = std::min<i64>(fitting(1), 4);
    return static_cast<int>(std::max<i64>(std::min(stages, main_steps()), best_copy() == Copy::Async ? 2 : 1));
  }

  [[nodiscard]] GpuMapping usual_mapping() const {
    const bool has_products =
        program_.main_loop >= 0 && std::ranges::any_of(program_.loops[program_.main_loop].reductions, [&](int id) {
          return facts_.reductions[id].contraction.has_value();
        });
    GpuMapping mapping{.warps = usual_warps(), .unit = best_unit()};
    if (has_products && best_copy() != Copy::Direct) {
      GpuMapping staged = mapping;
      staged.copy = best_copy();
      staged.stages = 2;
      const GpuPlacement placement = place_on_gpu(program_, facts_, staged, chip_.lanes);
      if (!placement.staged.empty()) {
        mapping = staged;
        mapping.stages = usual_stages(placement);
      }
    }
    if (chip_.has_dependent_launch) mapping.prefetch_steps = mapping.copy == Copy::Engine ? mapping.stages : 1;
    return mapping;
  }

  /// The tiling with its usual mapping.
  const RankedSchedule& visit(const Tiling& tiling) {
    const auto [entry, is_new] = visited_.try_emplace({tiling.tiles, tiling.split});
    if (is_new) {
      entry->second =
          retile(program_, tiling) ? ranked(usual_mapping()) : RankedSchedule{{tiling, GpuMapping{}}, never};
    }
    return entry->second;
  }

  double descend(Tiling tiling) {
    for (bool moved = true; moved;) {
      moved = false;
      for (const Tiling& next : tilings_.near(tiling)) {
        if (visit(next).modelled_seconds >= 0.995 * visit(tiling).modelled_seconds) continue;
        tiling = next;
        moved = true;
      }
    }
    return visit(tiling).modelled_seconds;
  }

  [[nodiscard]] std::vector<RankedSchedule> best_visited(int count) const {
    std::vector<RankedSchedule> all;
    all.reserve(visited_.size());
    for (const auto& entry : visited_) all.push_back(entry.second);
    sort_by_time(all);
    all.resize(std::min(count_of(all), count));
    return all;
  }

  /// The same tiling with one change to its mapping. Those that the model cannot tell apart come first.
  std::vector<RankedSchedule> remapped(const Schedule& schedule) {
    std::vector<RankedSchedule> found;
    if (!retile(program_, schedule.tiling)) return found;
    const auto& from = std::get<GpuMapping>(schedule.mapping);
    const auto change = [&](auto GpuMapping::* field, auto value) {
      GpuMapping mapping = from;
      mapping.*field = value;
      if (mapping.copy != from.copy) mapping.stages = mapping.copy == Copy::Direct ? 1 : std::max(from.stages, 3);
      if (mapping.copy != Copy::Engine) mapping.prefetch_steps = std::min(mapping.prefetch_steps, 1);
      const RankedSchedule next = ranked(mapping);
      if (next.schedule != schedule &&
          std::ranges::find(found, next.schedule, &RankedSchedule::schedule) == found.end()) {
        found.push_back(next);
      }
    };
    const int steps = static_cast<int>(std::min<i64>(main_steps(), 256));
    if (chip_.has_dependent_launch) {
      for (const Release release : {Release::AtStart, Release::AfterWait, Release::AfterLoads})
        change(&GpuMapping::release, release);
      change(&GpuMapping::spread, !from.spread);
      for (const int ahead : {0, from.prefetch_steps / 2, std::max(from.prefetch_steps * 2, 1)}) {
        change(&GpuMapping::prefetch_steps, std::min(ahead, steps));
      }
    }
    if (from.copy != Copy::Direct) {
      for (const int stages : {from.stages * 2 / 3, from.stages - 1, from.stages + 1, from.stages * 3 / 2}) {
        change(&GpuMapping::stages, std::clamp(stages, 1, std::min(steps, max_stages)));
      }
    }
    change(&GpuMapping::warps, std::min(from.warps * 2, max_warps));
    change(&GpuMapping::warps, std::max(from.warps / 2, 1));
    for (const Copy copy : copies()) change(&GpuMapping::copy, copy);
    for (const MatrixUnit unit : units()) {
      if (unit != MatrixUnit::None) change(&GpuMapping::unit, unit);
    }
    return found;
  }

  Chip chip_;
  TileProgram program_;
  NestFacts facts_;
  GpuTilings tilings_;
  std::map<std::pair<std::vector<i64>, int>, RankedSchedule> visited_;
};

}  // namespace

std::unique_ptr<ScheduleSpace> gpu_schedule_space(const Nest& nest, const Chip& chip) {
  return std::make_unique<GpuSchedules>(nest, chip);
}

}  // namespace fw
