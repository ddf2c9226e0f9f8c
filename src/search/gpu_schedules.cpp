// GPU schedules, found by walking the tilings downhill on the chip model.

#include <algorithm>
#include <cmath>
#include <map>

#include "search/gpu_mappings.h"
#include "search/gpu_tilings.h"
#include "search/schedule_space.h"

namespace fw {
namespace {

void sort_by_time(std::vector<RankedSchedule>& schedules) {
  std::erase_if(schedules, [](const RankedSchedule& each) { return !std::isfinite(each.modelled_seconds); });
  std::ranges::stable_sort(schedules, {}, &RankedSchedule::modelled_seconds);
}

/// From 0 to 1: how likely the model is to be wrong about both in the same way.
double likeness(const Schedule& a, const Schedule& b) {
  const auto& x = std::get<GpuMapping>(a.mapping);
  const auto& y = std::get<GpuMapping>(b.mapping);
  int differences =
      (x.copy != y.copy ? 2 : 0) + (x.unit != y.unit && std::min(x.unit, y.unit) == MatrixUnit::None ? 2 : 0) +
      (x.warps != y.warps ? 1 : 0) + (a.tiling.split != b.tiling.split ? 2 : 0) +
      (x.persistent != y.persistent ? 1 : 0) + (x.sharers != y.sharers ? 1 : 0) + (x.scatter != y.scatter ? 1 : 0) +
      (x.lag != y.lag ? 1 : 0) + (4 * std::min(x.stages, y.stages) < 3 * std::max(x.stages, y.stages) ? 1 : 0);
  for (std::size_t id = 0; id < a.tiling.tiles.size(); ++id)
    differences += a.tiling.tiles[id] != b.tiling.tiles[id] ? 1 : 0;
  return 1.0 / (1 + (differences * differences));
}

/// The best of the pool, where each that is taken counts against those like it.
std::vector<RankedSchedule> varied(std::vector<RankedSchedule> pool, int count) {
  constexpr double handicap_of_a_twin = 0.04;
  // Splits come in so many sizes that they would crowd out the rest, and the model errs alike on them all.
  constexpr double handicap_among_splits = 0.01;
  sort_by_time(pool);
  std::vector<double> scores;
  scores.reserve(pool.size());
  for (const RankedSchedule& each : pool) scores.push_back(each.modelled_seconds);
  std::vector<RankedSchedule> taken;
  while (count_of(taken) < std::min(count, count_of(pool))) {
    const auto best = std::ranges::min_element(scores);
    if (!std::isfinite(*best)) break;
    const Schedule& chosen = taken.emplace_back(pool[best - scores.begin()]).schedule;
    for (std::size_t i = 0; i < pool.size(); ++i) {
      scores[i] *= pool[i].schedule == chosen ? never : 1 + (handicap_of_a_twin * likeness(pool[i].schedule, chosen));
      if (chosen.tiling.split > 1 && pool[i].schedule.tiling.split > 1) scores[i] *= 1 + handicap_among_splits;
    }
  }
  return taken;
}

class GpuSchedules final : public ScheduleSpace {
 public:
  GpuSchedules(const Nest& nest, Chip chip)
      : chip_(std::move(chip)),
        program_{.nest = nest},
        facts_(facts_of(nest)),
        tilings_(program_.nest, facts_, chip_),
        mappings_(program_, facts_, tilings_, chip_) {}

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
    std::vector<RankedSchedule> pool = best_visited(3 * count);
    if (pool.empty()) return pool;
    for (RankedSchedule& each : std::span(pool).first(std::min(count, count_of(pool)))) each = with_best_ring(each);
    sort_by_time(pool);
    // The model is less sure of unusual mappings than their times suggest, so none goes ahead of the best usual one.
    const double first = pool[0].modelled_seconds;
    const auto offer = [&](RankedSchedule unusual) {
      unusual.modelled_seconds = std::max(unusual.modelled_seconds, first) * 1.01;
      pool.push_back(std::move(unusual));
    };
    for (int i = std::min(count, count_of(pool)) - 1; i >= 0; --i) {
      for (RankedSchedule& other : remapped(pool[i].schedule)) {
        if (likeness(other.schedule, pool[i].schedule) < 1) offer(std::move(other));
      }
    }
    for (const auto& entry : visited_) {
      if (!retile(program_, entry.second.schedule.tiling)) continue;
      if (std::optional<RankedSchedule> plain = mappings_.on_vector_units()) offer(std::move(*plain));
    }
    return varied(std::move(pool), count);
  }

  std::vector<RankedSchedule> neighbours(const Schedule& schedule) override {
    std::vector<RankedSchedule> found = remapped(schedule);
    const auto& from = std::get<GpuMapping>(schedule.mapping);
    for (const Tiling& next : tilings_.near(schedule.tiling)) {
      RankedSchedule moved = visit(next);
      auto& mapping = std::get<GpuMapping>(moved.schedule.mapping);
      if (!mapping.spread && !from.spread) mapping.release = from.release;
      if (next != schedule.tiling) found.push_back(std::move(moved));
    }
    sort_by_time(found);
    return found;
  }

  std::optional<Schedule> random(Random& random) override {
    for (int attempt = 0; attempt < 200; ++attempt) {
      const Tiling tiling = tilings_.random(random);
      // Tiny tiles of a large nest would take an emulator minutes.
      if (!retile(program_, tiling) || (attempt < 150 && program_.tile_count(program_.nest.axes) > 300)) continue;
      if (std::optional<Schedule> schedule = mappings_.random(random)) return schedule;
    }
    const std::vector<RankedSchedule> first = best(1);
    return first.empty() ? std::nullopt : std::optional(first[0].schedule);
  }

 private:
  /// The tiling with its usual mapping.
  const RankedSchedule& visit(const Tiling& tiling) {
    const auto [entry, is_new] = visited_.try_emplace({tiling.tiles, tiling.split});
    if (is_new) {
      entry->second = retile(program_, tiling) ? mappings_.usual() : RankedSchedule{{tiling, GpuMapping{}}, never};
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

  /// The rule of thumb for the length of the ring, and for spreading, gives way where the model sees a clear gain.
  RankedSchedule with_best_ring(const RankedSchedule& usual) {
    RankedSchedule best = usual;
    for (const RankedSchedule& other : remapped(usual.schedule)) {
      if (likeness(other.schedule, usual.schedule) == 1 &&
          std::get<GpuMapping>(other.schedule.mapping).unit == std::get<GpuMapping>(usual.schedule.mapping).unit &&
          other.modelled_seconds < std::min(best.modelled_seconds, 0.98 * usual.modelled_seconds))
        best = other;
    }
    return best;
  }

  std::vector<RankedSchedule> remapped(const Schedule& schedule) {
    if (!retile(program_, schedule.tiling)) return {};
    return mappings_.near(std::get<GpuMapping>(schedule.mapping));
  }

  Chip chip_;
  TileProgram program_;
  NestFacts facts_;
  GpuTilings tilings_;
  GpuMappings mappings_;
  std::map<std::pair<std::vector<i64>, int>, RankedSchedule> visited_;
};

}  // namespace

std::unique_ptr<ScheduleSpace> gpu_schedule_space(const Nest& nest, const Chip& chip) {
  return std::make_unique<GpuSchedules>(nest, chip);
}

}  // namespace fw
