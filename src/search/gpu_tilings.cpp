#include "search/gpu_tilings.h"

#include <algorithm>
#include <array>
#include <span>

#include "chip/gpu_cost.h"
#include "tile/gpu_access.h"
#include "tile/gpu_placement.h"

namespace fw {
namespace {

constexpr i64 max_tile = 1 << 16;

/// An axis that fills an instruction, and among those the one nearest in memory.
Axis best_axis(const Axes& axes, const Access* access, i64 enough) {
  const Axes ordered = along_memory(axes, access);
  return *std::ranges::max_element(ordered, {}, [&](Axis axis) { return std::min(axis.extent, enough); });
}

/// Whether a contraction only weighs and adds up the results of a batch of products, each of which takes a step.
bool sums_a_batch(const Nest& nest, const NestFacts& facts, int id) {
  return std::ranges::any_of(facts.reductions[id].work.states, [&](const Expr& used) {
    const auto& inner = facts.reductions[used->id].contraction;
    return inner && inner->half_type && std::ranges::includes(inner->batch_axes, nest.reductions[id].over);
  });
}

}  // namespace

GpuTilings::GpuTilings(const Nest& nest, const NestFacts& facts, const Chip& chip)
    : nest_(nest), facts_(facts), max_split_(chip.max_cluster), cores_(chip.cores), granule_(tile_granule(nest)) {
  for (const Axis axis : nest.axes) roles_.push_back({std::min(ceil_pow2(axis.extent), max_tile)});
  for (int id = 0; id < count_of(nest.reductions); ++id) {
    const ReductionFacts& reduction = facts.reductions[id];
    if (!reduction.contraction || sums_a_batch(nest, facts, id)) continue;
    const Contraction& contraction = *reduction.contraction;
    all_half_ = all_half_ && contraction.half_type;
    if (const Access* largest = largest_access(facts, reduction.work); largest != nullptr && contraction.half_type) {
      for (const Axis axis : nest.reductions[id].over) has_codes_ = has_codes_ || points_per_word(*largest, axis) > 0;
    }
    const auto mark = [&](const Axes& axes, const Work& work, bool AxisRole::* role, i64 instruction) {
      if (axes.empty() || std::ranges::any_of(axes, [&](Axis axis) { return roles_[axis.id].*role; })) return;
      AxisRole& chosen = roles_[best_axis(axes, largest_access(facts, work), 64).id];
      chosen.*role = true;
      if (contraction.half_type) chosen.largest = std::max(chosen.largest, instruction);
    };
    mark(contraction.left_axes, reduction.left, &AxisRole::is_side, 8);
    mark(contraction.right_axes, reduction.right, &AxisRole::is_side, 8);
    mark(nest.reductions[id].over, reduction.work, &AxisRole::is_depth, 16);
    for (const Expr& used : reduction.work.states) {
      if (!facts.reductions[used->id].contraction || !depends_on(used, nest.reductions[id].over)) continue;
      for (const Axis axis : set_intersection(used->axes, nest.reductions[id].axes))
        roles_[axis.id].is_row = roles_[axis.id].is_side;
    }
  }
}

Tiling GpuTilings::filled(Tiling tiling, i64 points) const {
  const auto fill = [&](const Axes& all, const Axes& free_to_grow, const Access* lead) {
    for (const Axis axis : along_memory(free_to_grow, lead)) {
      if (tiling.tiles[axis.id] > 1) continue;
      i64 taken = 1;
      for (const Axis other : all) taken *= tiling.tiles[other.id];
      tiling.tiles[axis.id] = std::clamp<i64>(points / taken, 1, roles_[axis.id].largest);
    }
  };
  Axes in_products;
  for (const ReductionFacts& reduction : facts_.reductions) {
    if (reduction.contraction) in_products = set_union(in_products, reduction.all_axes);
  }
  for (const ReductionFacts& reduction : facts_.reductions) {
    fill(reduction.all_axes, set_difference(reduction.all_axes, in_products), largest_access(facts_, reduction.work));
  }
  fill(nest_.output_axes(), set_difference(nest_.output_axes(), in_products), facts_.stores.data());
  return tiling;
}

Tiling GpuTilings::product_seed(i64 side, i64 depth) const {
  Tiling tiling = ones();
  for (std::size_t id = 0; id < roles_.size(); ++id) {
    const AxisRole& role = roles_[id];
    if (role.is_side || role.is_depth) tiling.tiles[id] = std::min(role.largest, role.is_side ? side : depth);
  }
  return filled(tiling, 1024);
}

Tiling GpuTilings::chain_seed(i64 rows, i64 link) const {
  Tiling tiling = ones();
  for (std::size_t id = 0; id < roles_.size(); ++id) {
    const AxisRole& role = roles_[id];
    if (!role.is_side && !role.is_depth) continue;
    const i64 other = role.largest <= 256 ? 256 : (role.is_side ? 128 : 64);
    tiling.tiles[id] = std::min(role.largest, role.is_row ? rows : (role.is_side && role.is_depth ? link : other));
  }
  return filled(tiling, 1024);
}

bool GpuTilings::reduces_pairs() const {
  const auto has_all_axes = [&](const Access& access) {
    return std::ranges::includes(access.axes, nest_.output_axes());
  };
  return !nest_.reductions.empty() && nest_.output_rank >= 2 && std::ranges::none_of(facts_.accesses, has_all_axes);
}

Tiling GpuTilings::square_seed() const {
  Tiling tiling = ones();
  for (const int id : {nest_.output_rank - 2, nest_.output_rank - 1})
    tiling.tiles[id] = std::min<i64>(roles_[id].largest, 32);
  return filled(tiling, 8192);
}

std::vector<Tiling> GpuTilings::seeds() const {
  if (std::ranges::none_of(roles_, &AxisRole::is_depth)) {
    i64 row = 2048;
    for (const AxisRole& role : std::span(roles_).subspan(nest_.output_rank)) row = std::max(row, role.largest);
    std::vector<Tiling> seeds{filled(ones(), 2048), filled(ones(), row), filled(ones(), 16384), filled(ones(), 64),
                              ones()};
    if (reduces_pairs()) seeds.insert(seeds.begin(), square_seed());
    return seeds;
  }
  const i64 depth = all_half_ ? 64 : 16;
  std::vector<Tiling> seeds{product_seed(64, depth),     product_seed(128, depth), product_seed(32, 4 * depth),
                            product_seed(4, 32 * depth), product_seed(16, 16),     ones()};
  if (std::ranges::any_of(roles_, [](const AxisRole& role) { return role.is_side && role.is_depth; }))
    seeds.insert(seeds.begin(), {chain_seed(128, 128), chain_seed(128, 64), chain_seed(64, 64), chain_seed(16, 32)});
  if (has_codes_) seeds.insert(seeds.begin(), {product_seed(32, 1024), product_seed(64, 256), product_seed(128, 128)});
  return seeds;
}

std::optional<Tiling> GpuTilings::fitted(Tiling tiling) const {
  i64 blocks = tiling.split;
  const Axis* widest = nullptr;
  const auto count = [&](const Axis& axis) { return ceil_div(axis.extent, tiling.tiles[axis.id]); };
  for (const Axis& axis : std::span(nest_.axes).first(nest_.output_rank)) {
    blocks *= count(axis);
    if (roles_[axis.id].is_side && (widest == nullptr || count(axis) > count(*widest))) widest = &axis;
  }
  if (widest == nullptr || blocks > 12LL * cores_) return std::nullopt;
  const i64 tiles = round_up(blocks, cores_) / (blocks / count(*widest));
  const i64 tile = round_up(ceil_div(widest->extent, tiles), granule_);
  if (tile >= tiling.tiles[widest->id] || 2 * tile <= tiling.tiles[widest->id]) return std::nullopt;
  tiling.tiles[widest->id] = tile;
  return tiling;
}

std::optional<Tiling> GpuTilings::trimmed(Tiling tiling) const {
  for (const Axis axis : std::span(nest_.axes).first(nest_.output_rank)) {
    i64& tile = tiling.tiles[axis.id];
    const i64 even = round_up(ceil_div(axis.extent, ceil_div(axis.extent, tile)), granule_);
    if (!roles_[axis.id].is_side || tile < 64 || 8 * even > 7 * tile || 2 * even <= tile) continue;
    tile = even;
    return tiling;
  }
  return std::nullopt;
}

std::vector<Tiling> GpuTilings::near(Tiling tiling) const {
  std::ranges::transform(tiling.tiles, tiling.tiles.begin(), ceil_pow2);
  std::vector<Tiling> found{tiling};
  const auto add = [&](int grow, int shrink, int split) {
    Tiling next = tiling;
    next.split = split;
    if (grow >= 0 && (next.tiles[grow] *= 2) > roles_[grow].largest) return;
    if (shrink >= 0 && (next.tiles[shrink] /= 2) == 0) return;
    const bool is_useful = split >= 1 && split <= max_split_ && (split <= portable_cluster || is_pow2(split));
    if (is_useful && std::ranges::find(found, next) == found.end()) found.push_back(std::move(next));
  };
  for (const int split : {tiling.split * 2, tiling.split / 2, tiling.split + 1, tiling.split - 1}) add(-1, -1, split);
  for (int id = 0; id < count_of(roles_); ++id) {
    add(id, -1, tiling.split);
    add(-1, id, tiling.split);
    if (id < nest_.output_rank && !nest_.reductions.empty()) {
      add(id, -1, tiling.split * 2);
      add(-1, id, tiling.split / 2);
    }
    for (int other = 0; other < count_of(roles_); ++other) {
      if (other != id && tiling.tiles[id] > 1) add(id, other, tiling.split);
    }
    if (const i64 whole = roles_[id].largest; whole > 2 * tiling.tiles[id] && whole <= 16 * tiling.tiles[id]) {
      found.emplace_back(tiling).tiles[id] = whole;
    }
  }
  for (int i = count_of(found) - 1; i >= 0; --i) {
    if (auto narrower = fitted(found[i])) found.push_back(std::move(*narrower));
    if (auto narrower = trimmed(found[i])) found.push_back(std::move(*narrower));
  }
  return found;
}

Tiling GpuTilings::random(Random& random) const {
  Tiling tiling = ones();
  const bool shaped_for_products = random.chance(0.8) && std::ranges::any_of(roles_, &AxisRole::is_depth);
  for (std::size_t id = 0; id < roles_.size(); ++id) {
    const AxisRole& role = roles_[id];
    if (!shaped_for_products) {
      tiling.tiles[id] = i64{1} << random.below(log2_of(role.largest) + 1);
    } else if (role.is_side || role.is_depth) {
      const i64 wanted = random.pick(std::array<i64, 8>{role.is_depth ? 16 : 8, 16, 32, 64, 64, 64, 128, 256});
      tiling.tiles[id] = std::min(wanted, std::max<i64>(role.largest, random.chance(0.5) ? 64 : 16));
    }
  }
  if (shaped_for_products && has_chain() && random.chance(0.6)) {
    const i64 rows = i64{16} << random.below(4);
    tiling = chain_seed(rows, i64{16} << random.below(3));
    // Warp groups chain products only with many rows, which small programs lack.
    for (std::size_t id = 0; id < roles_.size() && rows >= 64; ++id) {
      if (roles_[id].is_row) tiling.tiles[id] = rows;
    }
  }
  if (shaped_for_products) tiling = filled(tiling, i64{16} << random.below(7));
  for (int id = 0; id < nest_.output_rank; ++id) {
    const i64 granules = tiling.tiles[id] / 2 / granule_;
    if (granules > 1 && random.chance(0.25)) tiling.tiles[id] -= granule_ * random.below(granules);
  }
  if (random.chance(0.5))
    tiling.split = 1 + static_cast<int>(random.below(std::min(max_split_, random.chance(0.7) ? 3 : portable_cluster)));
  if (tiling.split == 7 && max_split_ >= 16) tiling.split = 16;
  return tiling;
}

}  // namespace fw
