#include "search/gpu_mappings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "search/gpu_demand.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

constexpr int max_stages = 16;
constexpr int max_warps = 32;
/// Enough to cover the latency of memory. More only lengthens its queues.
constexpr i64 ring_bytes_per_core = 104 << 10;
/// What a block can use of the pause between two kernels, beyond its first two steps.
constexpr i64 prefetch_bytes = 80 << 10;

/// In a kernel this short, starting the copy engine can cost more than it saves.
constexpr double brief_seconds = 4e-6;

/// The share of the time below which a ring that leaves the next kernel no room is the usual one.
constexpr double clear_gain = 0.95;

/// From so many steps on, a tile's start is negligible, and multicast pays once the card is at its power limit.
constexpr i64 long_chain_steps = 32;

/// Past this, the first block of a split takes longer to merge than all take to share it out.
constexpr i64 scatter_bytes = 32 << 10;
/// The rows of a band of tiles: about the side of the square that a wave of large tiles covers.
constexpr i64 band_rows = 2048;

/// The model is not fitted to GPUs of 64 lanes, so there it must see a clear gain before it leaves the matrix units.
constexpr double wide_vector_handicap = 2;

}  // namespace

std::vector<Copy> GpuMappings::copies() const {
  std::vector<Copy> all{Copy::Direct};
  if (chip_.has_async_copy) all.push_back(Copy::Async);
  if (chip_.has_copy_engine) all.push_back(Copy::Engine);
  return all;
}

std::vector<MatrixUnit> GpuMappings::units() const {
  std::vector<MatrixUnit> all{MatrixUnit::None};
  if (!has_half_product()) return all;
  if (chip_.has_warp_matrix) all.push_back(MatrixUnit::Warp);
  if (chip_.has_warp_group_matrix) all.push_back(MatrixUnit::WarpGroup);
  return all;
}

Copy GpuMappings::best_copy() const { return copies().back(); }
MatrixUnit GpuMappings::best_unit() const { return units().back(); }

bool GpuMappings::has_half_product() const {
  return std::ranges::any_of(facts_.reductions, [](const ReductionFacts& reduction) {
    return reduction.contraction && reduction.contraction->half_type;
  });
}

bool GpuMappings::leaves_matrix_units(const GpuMapping& mapping) const {
  const GpuPlacement placement = place_on_gpu(program_, facts_, mapping, chip_.lanes);
  return std::ranges::any_of(std::views::iota(0, count_of(placement.uses)), [&](int id) {
    const auto& product = facts_.reductions[id].contraction;
    return product && product->half_type && !product->left_axes.empty() && placement.uses[id].unit == MatrixUnit::None;
  });
}

RankedSchedule GpuMappings::ranked(GpuMapping mapping) const {
  const GpuPlacement placement = place_on_gpu(program_, facts_, mapping, chip_.lanes);
  mapping.unit = MatrixUnit::None;
  for (const MatrixUse& use : placement.uses) mapping.unit = std::max(mapping.unit, use.unit);
  if (!placement.refusal.empty()) return {{program_.tiling, mapping}, never};
  return {{program_.tiling, mapping}, gpu_seconds(chip_, demand_of(program_, facts_, mapping, placement, chip_))};
}

template <class Choice>
GpuMapping GpuMappings::with(GpuMapping mapping, Choice GpuMapping::* field, Choice value) {
  mapping.*field = value;
  if (mapping.persistent) mapping.prefetch_steps = 0;
  return mapping;
}

template <class Choice>
void GpuMappings::try_option(GpuMapping& mapping, Choice GpuMapping::* field, Choice value) const {
  const GpuMapping changed = with(mapping, field, value);
  if (place_on_gpu(program_, facts_, changed, chip_.lanes).refusal.empty()) mapping = changed;
}

i64 GpuMappings::blocks() const { return program_.tile_count(program_.nest.output_axes()) * program_.tiling.split; }

i64 GpuMappings::steps_of(const Loop& loop) const {
  i64 inside = 1;
  for (const Loop& inner : loop.inner) inside = std::max(inside, steps_of(inner));
  return inside * program_.tile_count(loop.axes);
}

i64 GpuMappings::main_steps() const {
  return program_.main_loop < 0 ? 1 : ceil_div(steps_of(program_.loops[program_.main_loop]), program_.tiling.split);
}

int GpuMappings::usual_warps(MatrixUnit unit) const {
  i64 points = padded_volume(program_, program_.nest.output_axes());
  i64 states = 0;
  i64 products = 0;
  for (int id = 0; id < count_of(facts_.reductions); ++id) {
    const ReductionFacts& reduction = facts_.reductions[id];
    const i64 all = padded_volume(program_, reduction.all_axes);
    if (!reduction.contraction) {
      points = std::max(points, all);
    } else if (reduction.contraction->half_type && unit != MatrixUnit::None) {
      states += padded_volume(program_, program_.nest.reductions[id].axes);
    } else {
      products = std::max(products, all);
    }
  }
  if (states > 0) return states > 64LL * 96 ? 8 : 4;
  if (products > 0) return products > 128LL * (unit == best_unit() ? 512 : 32) ? 8 : 4;
  return static_cast<int>(
      std::clamp<i64>(points / (points > 2048 ? 16 : 8) / chip_.lanes, 1, points > 16384 ? 32 : 16));
}

int GpuMappings::usual_stages(const GpuPlacement& two_stages, Copy copy) const {
  const i64 stage = two_stages.stage_bytes;
  const i64 rest = std::max<i64>(two_stages.shared_bytes - (2 * stage), 0) + 1024;
  const i64 sharers = std::min<i64>(ceil_div(blocks(), chip_.cores), stage > (16 << 10) ? 2 : 4);
  const auto fitting = [&](i64 ways) { return ((chip_.local_bytes / ways) - rest) / stage; };
  i64 stages = std::min({fitting(2 * sharers), std::max<i64>(ring_bytes_per_core / sharers / stage, 3), i64{8}});
  if (stages < 3) stages = std::min<i64>(fitting(sharers), 4);
  if (stages < 3) stages = std::min<i64>(fitting(1), 4);
  return static_cast<int>(std::max<i64>(std::min(stages, main_steps()), copy == Copy::Async ? 2 : 1));
}

void GpuMappings::stream_tiles(GpuMapping& mapping, const GpuPlacement& placement) const {
  const auto is_large = [&](const MatrixUse& use) {
    return use.unit != MatrixUnit::None && use.a.feed == Feed::Ring && use.b.feed == Feed::Ring &&
           std::min(padded_tile(program_, use.a.axis), padded_tile(program_, use.b.axis)) >= 64;
  };
  if (program_.tile_count(placement.grid) <= chip_.cores || std::ranges::none_of(placement.uses, is_large)) return;
  try_option(mapping, &GpuMapping::band, static_cast<int>(band_rows / padded_tile(program_, placement.grid.back())));
  if (mapping.copy != Copy::Engine) return;
  try_option(mapping, &GpuMapping::sharers, 2);
  if (live_share(program_, program_.loops[program_.main_loop]) == 1) try_option(mapping, &GpuMapping::persistent, true);
}

void GpuMappings::overlap_chain(GpuMapping& mapping) const {
  const i64 steps = program_.tile_count(program_.loops[program_.main_loop].axes) / program_.tiling.split;
  if (steps >= 2 && mapping.stages >= std::min<i64>(steps, 3)) try_option(mapping, &GpuMapping::lag, true);
  const i64 tiles = program_.tile_count(program_.nest.output_axes());
  if (!mapping.lag || tiles <= chip_.cores) return;
  if (steps >= long_chain_steps) {
    try_option(mapping, &GpuMapping::sharers, 2);
  } else if (mapping.warps == 8 && live_share(program_, program_.loops[program_.main_loop]) == 1) {
    try_option(mapping, &GpuMapping::persistent, true);
  }
}

std::optional<RankedSchedule> GpuMappings::with_longest_ring(GpuMapping mapping) const {
  if (mapping.copy != Copy::Engine || blocks() > chip_.cores) return std::nullopt;
  const GpuPlacement placement = place_on_gpu(program_, facts_, mapping, chip_.lanes);
  if (placement.stage_bytes == 0) return std::nullopt;
  const i64 more = (chip_.local_bytes - placement.shared_bytes - 1024) / placement.stage_bytes;
  const i64 stages = std::min({mapping.stages + more, main_steps(), i64{max_stages}});
  if (stages <= mapping.stages) return std::nullopt;
  mapping.stages = static_cast<int>(stages);
  // Such a ring seldom leaves room, so the next kernel's blocks mostly take idle multiprocessors.
  if (program_.tiling.split == 1) mapping.release = Release::AtStart;
  return ranked(mapping);
}

GpuMapping GpuMappings::usual_mapping(MatrixUnit unit, Copy copy, int warps) const {
  GpuMapping mapping{.warps = warps > 0 ? warps : usual_warps(unit), .copy = copy, .stages = 2, .unit = unit};
  const GpuPlacement placement =
      copy == Copy::Direct ? GpuPlacement{} : place_on_gpu(program_, facts_, mapping, chip_.lanes);
  if (placement.staged.empty()) mapping.copy = Copy::Direct;
  mapping.stages = placement.staged.empty() ? 1 : usual_stages(placement, copy);
  if (chip_.has_dependent_launch) overlap_neighbours(mapping, placement);
  if (placement.staged.empty()) return mapping;
  if (program_.tiling.split > 2 && placement.merge_bytes > scatter_bytes)
    try_option(mapping, &GpuMapping::scatter, true);
  if (placement.chains_products(program_.loops[program_.main_loop])) overlap_chain(mapping);
  stream_tiles(mapping, placement);
  return mapping;
}

bool GpuMappings::wants_cores_alone(const GpuPlacement& placement) const {
  return !placement.staged.empty() && program_.tiling.split == 1 &&
         program_.tile_count(placement.grid) <= chip_.cores &&
         std::ranges::none_of(placement.staged, &StagedTile::exclusive);
}

void GpuMappings::overlap_neighbours(GpuMapping& mapping, const GpuPlacement& placement) const {
  // Threads pay for each line that they call ahead, which is worth it only in a kernel bound by latency.
  const bool is_small = program_.tile_count(program_.nest.output_axes()) <= 2LL * chip_.cores;
  mapping.prefetch_steps = is_small || mapping.copy == Copy::Engine ? 1 : 0;
  const bool is_one_wave = blocks() <= chip_.cores;
  if (mapping.copy == Copy::Engine && main_steps() > 1) {
    const bool streams = std::ranges::any_of(placement.staged, &StagedTile::exclusive);
    const bool has_room = mapping.stages > 4 && 4 * placement.stage_bytes <= prefetch_bytes;
    mapping.prefetch_steps = is_one_wave && streams && has_room ? 4 : 2;
  }
  // Such a kernel is all latency, and can have its data in L2 before it may start.
  const bool is_brief =
      mapping.copy == Copy::Async && is_one_wave && main_steps() * placement.stage_bytes <= prefetch_bytes;
  if (is_brief) mapping.prefetch_steps = static_cast<int>(main_steps());
  if (reads_its_limits(program_)) mapping.prefetch_steps = 0;
  if (is_brief || wants_cores_alone(placement)) {
    mapping.spread = true;
  } else if (main_steps() > 1) {
    mapping.release = Release::AfterLoads;
  } else if (main_loop_has_products()) {
    mapping.release = Release::AfterWait;
  }
}

bool GpuMappings::has_products(const Loop& loop) const {
  return std::ranges::any_of(loop.reductions, [&](int id) { return facts_.reductions[id].contraction.has_value(); }) ||
         std::ranges::any_of(loop.inner, [&](const Loop& inner) { return has_products(inner); });
}

bool GpuMappings::main_loop_has_products() const {
  return program_.main_loop >= 0 && has_products(program_.loops[program_.main_loop]);
}

RankedSchedule GpuMappings::with_usual_mapping(MatrixUnit unit, int warps) const {
  RankedSchedule usual = ranked(usual_mapping(unit, main_loop_has_products() ? best_copy() : Copy::Direct, warps));
  const auto& mapping = std::get<GpuMapping>(usual.schedule.mapping);
  if (mapping.copy != Copy::Direct && mapping.stages == 1 && main_steps() > 1) usual.modelled_seconds = never;
  return usual;
}

RankedSchedule GpuMappings::usual() const {
  RankedSchedule best = with_usual_mapping(best_unit(), usual_warps(best_unit()));
  const auto consider = [&](MatrixUnit unit, int warps) {
    best = std::ranges::min(best, with_usual_mapping(unit, warps), {}, &RankedSchedule::modelled_seconds);
  };
  // Fewer warps may let each keep its own rows of chained products, and only single warps decode into registers.
  if (tilings_.has_chain() && usual_warps(best_unit()) == 8) consider(best_unit(), 4);
  if (tilings_.has_codes() && chip_.has_warp_matrix) consider(MatrixUnit::Warp, 4);
  if (chip_.has_copy_engine && main_loop_has_products() && best.modelled_seconds < brief_seconds)
    best =
        std::ranges::min(best, ranked(usual_mapping(best_unit(), Copy::Async)), {}, &RankedSchedule::modelled_seconds);
  if (const auto longest = with_longest_ring(std::get<GpuMapping>(best.schedule.mapping));
      longest && longest->modelled_seconds < clear_gain * best.modelled_seconds)
    best = *longest;
  if (chip_.lanes == 64 && leaves_matrix_units(std::get<GpuMapping>(best.schedule.mapping)))
    best.modelled_seconds *= wide_vector_handicap;
  return best;
}

bool GpuMappings::main_loop_has_one_row() const {
  return main_loop_has_products() && std::ranges::all_of(program_.loops[program_.main_loop].reductions, [&](int id) {
           const auto& contraction = facts_.reductions[id].contraction;
           return !contraction || contraction->left_axes.empty();
         });
}

std::optional<RankedSchedule> GpuMappings::on_vector_units() const {
  if (!main_loop_has_one_row()) return std::nullopt;
  return ranked(usual_mapping(MatrixUnit::None, Copy::Direct));
}

std::vector<RankedSchedule> GpuMappings::near(const GpuMapping& from) const {
  std::vector<RankedSchedule> found;
  const Schedule schedule{program_.tiling, from};
  const auto offer = [&](const RankedSchedule& next) {
    if (next.schedule != schedule && std::ranges::count(found, next.schedule, &RankedSchedule::schedule) == 0)
      found.push_back(next);
  };
  const auto change = [&](auto GpuMapping::* field, auto value) {
    const GpuMapping mapping = with(from, field, value);
    offer(ranked(mapping.copy == from.copy ? mapping : usual_mapping(mapping.unit, mapping.copy)));
  };
  const int steps = static_cast<int>(std::min<i64>(main_steps(), 256));
  if (chip_.has_dependent_launch) {
    for (const Release release : {Release::AtStart, Release::AfterWait, Release::AfterLoads})
      change(&GpuMapping::release, release);
    change(&GpuMapping::spread, !from.spread);
    for (const int ahead : {from.prefetch_steps / 2, std::max(from.prefetch_steps * 2, 1)}) {
      change(&GpuMapping::prefetch_steps, std::min(ahead, steps));
    }
  }
  if (from.copy != Copy::Direct) {
    for (const int stages : {from.stages * 2 / 3, from.stages - 1, from.stages + 1, from.stages * 3 / 2}) {
      change(&GpuMapping::stages, std::min({std::max(stages, 2), steps, max_stages}));
    }
  }
  if (from.copy == Copy::Engine) {
    if (from.persistent || program_.tile_count(program_.nest.output_axes()) > chip_.cores)
      change(&GpuMapping::persistent, !from.persistent);
    change(&GpuMapping::sharers, from.sharers == 1 ? 2 : 1);
    change(&GpuMapping::lag, !from.lag);
  }
  if (const auto longest = with_longest_ring(from)) {
    change(&GpuMapping::stages, std::get<GpuMapping>(longest->schedule.mapping).stages);
    offer(*longest);
  }
  if (schedule.tiling.split > 1) change(&GpuMapping::scatter, !from.scatter);
  for (const int band : {from.band / 2, from.band * 2}) change(&GpuMapping::band, band);
  change(&GpuMapping::warps, std::min(from.warps * 2, max_warps));
  change(&GpuMapping::warps, std::max(from.warps / 2, 1));
  for (const Copy copy : copies()) change(&GpuMapping::copy, copy);
  for (const MatrixUnit unit : units()) {
    if (unit != MatrixUnit::None || main_loop_has_one_row()) change(&GpuMapping::unit, unit);
  }
  return found;
}

std::optional<Schedule> GpuMappings::random(Random& random) const {
  GpuMapping mapping{.warps = random.pick(std::array{1, 2, 4, 4, 4, 4, 8, 8, 16}),
                     .copy = random.chance(0.5) ? best_copy() : random.pick(copies()),
                     .stages = 1 + static_cast<int>(random.below(4)),
                     .unit = random.chance(0.6) ? best_unit() : random.pick(units()),
                     .prefetch_steps = chip_.has_dependent_launch ? static_cast<int>(random.below(4)) : 0,
                     .release = static_cast<Release>(chip_.has_dependent_launch ? random.below(3) : 0),
                     .spread = random.chance(0.2)};
  // Few draws would meet all that a chain of warp groups needs.
  for (const int warps : {4, 8}) {
    const GpuMapping chained{.warps = warps,
                             .copy = best_copy(),
                             .stages = mapping.stages + 1,
                             .unit = best_unit(),
                             .prefetch_steps = mapping.prefetch_steps,
                             .release = mapping.release};
    if (tilings_.has_chain() && chip_.has_warp_group_matrix && random.chance(0.7) &&
        place_on_gpu(program_, facts_, with(chained, &GpuMapping::lag, true), chip_.lanes).refusal.empty())
      mapping = chained;
  }
  if (mapping.copy == Copy::Direct) mapping.stages = 1;
  if (reads_its_limits(program_)) mapping.prefetch_steps = 0;
  if (!std::isfinite(ranked(mapping).modelled_seconds)) return std::nullopt;
  if (random.chance(0.6)) try_option(mapping, &GpuMapping::lag, true);
  if (random.chance(0.5)) try_option(mapping, &GpuMapping::scatter, true);
  if (random.chance(0.3)) try_option(mapping, &GpuMapping::persistent, true);
  if (random.chance(0.4) && chip_.max_cluster > 1) try_option(mapping, &GpuMapping::sharers, 2 << random.below(2));
  if (random.chance(0.3)) try_option(mapping, &GpuMapping::band, 1 + static_cast<int>(random.below(4)));
  return ranked(mapping).schedule;
}

}  // namespace fw
