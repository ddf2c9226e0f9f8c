// Schedules for Triton: the GPU's tilings, padded for `tl.dot`, with a number of warps and of pipeline stages.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "search/gpu_tilings.h"
#include "search/schedule_space.h"
#include "search/triton_demand.h"

namespace fw {
namespace {

constexpr int max_threads = 1024;
constexpr int max_usual_stages = 5;
constexpr int max_stages = 8;

bool is_faster(const RankedSchedule& a, const RankedSchedule& b) { return a.modelled_seconds < b.modelled_seconds; }

std::vector<RankedSchedule> legal_in_order(std::vector<RankedSchedule> schedules) {
  std::ranges::stable_sort(schedules, is_faster);
  std::vector<RankedSchedule> kept;
  for (RankedSchedule& each : schedules) {
    if (std::isfinite(each.modelled_seconds) && std::ranges::count(kept, each.schedule, &RankedSchedule::schedule) == 0)
      kept.push_back(std::move(each));
  }
  return kept;
}

class TritonSchedules final : public ScheduleSpace {
 public:
  TritonSchedules(const Nest& nest, Chip chip)
      : chip_(std::move(chip)),
        program_{.nest = nest},
        facts_(facts_of(nest)),
        tilings_(program_.nest, facts_, chip_) {}

  double estimate() override {
    const RankedSchedule* start = nullptr;
    for (const Tiling& seed : tilings_.seeds()) {
      if (const RankedSchedule& each = usual(seed); start == nullptr || is_faster(each, *start)) start = &each;
    }
    return downhill(start).modelled_seconds;
  }

  // The model has not been fitted to Triton's kernels. So every third in the list is another mapping of a good tiling.
  std::vector<RankedSchedule> best(int count) override {
    for (const Tiling& seed : tilings_.seeds()) downhill(&usual(seed));
    std::vector<RankedSchedule> tilings;
    for (const auto& known : usual_) tilings.push_back(known.second);
    std::ranges::stable_sort(tilings, is_faster);
    tilings.resize(std::min(count_of(tilings), count));
    tilings = legal_in_order(std::move(tilings));
    std::vector<RankedSchedule> listed;
    for (std::size_t i = 0; i < tilings.size(); ++i) {
      listed.push_back(tilings[i]);
      if (i % 2 == 0) continue;
      const std::vector<RankedSchedule> others = legal_in_order(remapped(tilings[i / 2].schedule, false));
      if (!others.empty()) listed.push_back(others[0]);
    }
    listed.resize(std::min(count_of(listed), count));
    return listed;
  }

  std::vector<RankedSchedule> neighbours(const Schedule& schedule) override {
    std::vector<RankedSchedule> found = remapped(schedule, true);
    for (const Tiling& tiling : tilings_.near(schedule.tiling)) {
      if (usual(tiling).schedule.tiling != schedule.tiling) found.push_back(usual(tiling));
    }
    return legal_in_order(std::move(found));
  }

  std::optional<Schedule> random(Random& random) override {
    for (int attempt = 0; attempt < 200; ++attempt) {
      const Tiling tiling = tilings_.random(random);
      // Triton's interpreter takes a millisecond for a step.
      if (!retile(program_, random.chance(0.8) ? padded(tiling) : tiling)) continue;
      if (attempt < 150 && program_.tile_count(program_.nest.axes) > 100) continue;
      const RankedSchedule found = ranked(1 << random.below(4), 1 + static_cast<int>(random.below(3)));
      if (std::isfinite(found.modelled_seconds)) return found.schedule;
    }
    const std::vector<RankedSchedule> first = best(1);
    return first.empty() ? std::nullopt : std::optional(first[0].schedule);
  }

 private:
  /// Widens each tile that covers a side or the depth of a product, and is still too small for a dot.
  [[nodiscard]] Tiling padded(Tiling tiling) const {
    const auto pad = [&](const Axes& axes) {
      i64 points = 1;
      for (const Axis axis : axes) {
        if (tiling.tiles[axis.id] < axis.extent) return;
        points *= axis.extent == 1 ? 1 : ceil_pow2(tiling.tiles[axis.id]);
      }
      i64& tile = tiling.tiles[std::ranges::max(axes, {}, &Axis::extent).id];
      if (points < triton::min_dot_side) tile = ceil_pow2(tile) * (triton::min_dot_side / points);
    };
    for (int id = 0; id < count_of(facts_.reductions); ++id) {
      const std::optional<Contraction>& product = facts_.reductions[id].contraction;
      if (!product || product->left_axes.empty() || product->right_axes.empty()) continue;
      pad(program_.nest.reductions[id].over);
      if (!product->half_type) continue;
      pad(product->left_axes);
      pad(product->right_axes);
    }
    return tiling;
  }

  [[nodiscard]] i64 main_steps() const {
    return program_.main_loop < 0 ? 1 : program_.tile_count(program_.loops[program_.main_loop].axes);
  }

  /// The current tiling with this mapping.
  [[nodiscard]] RankedSchedule ranked(int warps, int stages, std::optional<Release> release = std::nullopt) const {
    GpuMapping mapping{.warps = warps, .stages = static_cast<int>(std::min<i64>(stages, main_steps()))};
    if (chip_.has_dependent_launch)
      mapping.release = release.value_or(main_steps() > 1 ? Release::AfterLoads : Release::AtStart);
    const GpuDemand demand = triton::demand_of(program_, facts_, mapping, chip_);
    const bool fits = demand.threads <= max_threads && demand.shared_bytes <= chip_.local_bytes &&
                      demand.blocks <= std::numeric_limits<int>::max();
    return {{program_.tiling, mapping}, fits ? gpu_seconds(chip_, demand) : never};
  }

  /// Products get four warps, and large ones eight if that is faster. Cards that copy asynchronously get the deepest
  /// pipeline that pays; the others pass each stage through registers, and get the two that Triton advises for them.
  [[nodiscard]] RankedSchedule with_usual_mapping() const {
    i64 points = triton::width_of(program_, program_.nest.output_axes());
    bool has_product = false;
    for (const ReductionFacts& reduction : facts_.reductions) {
      points = std::max(points, triton::width_of(program_, reduction.all_axes));
      has_product |= reduction.contraction && triton::width_of(program_, reduction.contraction->left_axes) > 1;
    }
    const int warps = static_cast<int>(std::clamp<i64>(points / 8 / chip_.lanes, 1, has_product ? 4 : 8));
    const int deepest = has_product ? (chip_.has_async_copy ? max_usual_stages : 2) : 1;
    RankedSchedule best = ranked(warps, deepest);
    for (int stages = static_cast<int>(std::min<i64>(deepest, main_steps())) - 1; stages >= 1; --stages) {
      RankedSchedule shallower = ranked(warps, stages);
      if (std::isfinite(best.modelled_seconds) && !is_faster(shallower, best)) break;
      best = std::move(shallower);
    }
    const i64 shared_out = has_product ? triton::width_of(program_, program_.nest.output_axes()) : points;
    if (std::isfinite(best.modelled_seconds) && shared_out < 32LL * warps * chip_.lanes) return best;
    const int stages = std::isfinite(best.modelled_seconds) ? std::get<GpuMapping>(best.schedule.mapping).stages : 3;
    return std::min(best, ranked(2 * warps, std::min(stages, deepest)), is_faster);
  }

  const RankedSchedule& usual(const Tiling& wanted) {
    const Tiling tiling = padded(wanted);
    const auto [known, is_new] = usual_.try_emplace(tiling.tiles, RankedSchedule{{tiling, GpuMapping{}}, never});
    if (is_new && retile(program_, tiling)) known->second = with_usual_mapping();
    return known->second;
  }

  const RankedSchedule& downhill(const RankedSchedule* at) {
    for (const RankedSchedule* before = nullptr; at != before;) {
      before = at;
      for (const Tiling& tiling : tilings_.near(before->schedule.tiling)) {
        if (usual(tiling).modelled_seconds < 0.995 * at->modelled_seconds) at = &usual(tiling);
      }
    }
    return *at;
  }

  /// The same tiling with other warps or stages, or with `every_change` also another release.
  std::vector<RankedSchedule> remapped(const Schedule& schedule, bool every_change) {
    if (!retile(program_, schedule.tiling)) return {};
    const auto& from = std::get<GpuMapping>(schedule.mapping);
    std::vector<RankedSchedule> found;
    for (const int warps : {2 * from.warps, std::max(from.warps / 2, 1)})
      found.push_back(ranked(warps, from.stages, from.release));
    for (const int stages : {from.stages - 1, from.stages + 1, from.stages + 2})
      found.push_back(ranked(from.warps, std::clamp(stages, 1, max_stages), from.release));
    for (const Release release : {Release::AtStart, Release::AfterWait, Release::AfterLoads}) {
      if (every_change) found.push_back(ranked(from.warps, from.stages, release));
    }
    std::erase_if(found, [&](const RankedSchedule& each) { return each.schedule == schedule; });
    return found;
  }

  Chip chip_;
  TileProgram program_;
  NestFacts facts_;
  GpuTilings tilings_;
  std::map<std::vector<i64>, RankedSchedule> usual_;
};

}  // namespace

std::unique_ptr<ScheduleSpace> triton_schedule_space(const Nest& nest, const Chip& chip) {
  return std::make_unique<TritonSchedules>(nest, chip);
}

}  // namespace fw
