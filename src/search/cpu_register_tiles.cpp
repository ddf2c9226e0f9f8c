#include "search/cpu_register_tiles.h"

#include <array>
#include <cmath>

#include "tile/cpu_layout.h"

namespace fw {
namespace {

/// The streams that an L1 cache can hold when their addresses differ by a large power of two.
constexpr i64 cache_ways = 8;
constexpr double multiply_add_latency = 4;
/// To bring a vector from L2.
constexpr double miss_cycles = 2.1;
constexpr double call_cycles = 40;

i64 steps_of(const ProductTile& tile, const Chip& chip) {
  return tile.along_depth ? ceil_div(tile.depth, chip.lanes) : tile.depth;
}

/// Whether a panel of the streamed side is read as cheaply as a kept one. Longer rows spread it over too many pages.
bool is_at_hand(const ProductTile& tile) { return tile.is_in_scratch && (tile.along_depth || tile.columns <= 256); }

/// The words are those of the prelude: groups of rows pass over a panel, and panels along the lanes make a strip.
class ProductModel {
 public:
  ProductModel(const ProductTile& tile, const RegisterTile& registers, const Chip& chip)
      : tile_(tile),
        registers_(registers),
        chip_(chip),
        width_(i64{registers.columns} * (tile.along_depth ? 1 : chip.lanes)),
        streams_(tile.along_depth ? registers.columns : std::min<i64>(registers.chain, tile.depth) / tile.parts),
        steps_(real(steps_of(tile, chip))),
        chains_(std::ceil(steps_ / registers.chain)),
        panels_(real(ceil_div(tile.columns, width_))),
        groups_(real(ceil_div(tile.rows, registers.rows))),
        vectors_(panels_ * steps_ * registers.columns),
        packed_bytes_(4 * real(tile.rows) * real(tile.depth)),
        state_bytes_(4 * real(tile.rows) * panels_ * real(width_)),
        strip_bytes_(tile.stream_bytes * real(streams_) * real(tile.along_depth ? tile.depth : tile.columns)),
        l2_overflow_(
            overflow(strip_bytes_ + (tile.along_depth ? packed_bytes_ : state_bytes_ + (packed_bytes_ / chains_)),
                     chip.l2_bytes)) {}

  [[nodiscard]] ProductCost cost(double streamed_cycles) const {
    const double groups = (real(tile_.rows / registers_.rows) * group_cycles(registers_.rows)) +
                          group_cycles(tile_.rows % registers_.rows);
    const double lane_sums = tile_.along_depth ? 2.5 * real(tile_.rows) * registers_.columns : 0;
    return {
        .cycles = call_cycles + (panels_ * (groups + lane_sums)) + streaming_cycles(streamed_cycles) + edge_cycles(),
        .exposed = exposed(),
        .chains = chains_,
        .packed_bytes = packed_bytes_,
        .state_bytes = state_bytes_};
  }

 private:
  /// One group of rows over the whole depth. Along the depth the packed side passes through L1 at each step; along
  /// the columns the state does at each chain.
  [[nodiscard]] double group_cycles(i64 rows) const {
    if (rows == 0) return 0;
    const double sums = real(rows * registers_.columns);
    double step = std::max({sums / 2, 0.6 * real(rows + registers_.columns), multiply_add_latency});
    double flush = 0.4;
    if (tile_.along_depth) {
      const double misses =
          real(rows) * overflow(packed_bytes_ + std::min(packed_bytes_, strip_bytes_), chip_.local_bytes);
      step = std::max(step, misses * (miss_cycles + l2_overflow_)) + (misses * (0.2 + (0.6 * l2_overflow_)));
    } else {
      // Passing vectors by broadcasts is measurably slower than the reverse.
      if (rows < registers_.columns) step *= 1.05;
      // Loads take slots from the multiplications, and the packed side comes from L2 at each panel, or from further.
      step += (0.1 * real(std::max<i64>(rows, registers_.columns))) +
              (0.4 * real(rows) * overflow(packed_bytes_ / chains_, chip_.l2_bytes));
      flush += (0.2 * overflow(state_bytes_ + strip_bytes_, chip_.local_bytes)) + (miss_cycles * l2_overflow_);
    }
    return (steps_ * (step + 0.15)) + (chains_ * (3 + (sums * flush)));
  }

  /// What the streamed side costs beyond a load from L1. About half of its arithmetic hides behind the multiplications,
  /// and more of its misses do the more rows the first group has.
  [[nodiscard]] double streaming_cycles(double streamed_cycles) const {
    const bool is_bundled = tile_.parts > 1 && registers_.chain % tile_.parts == 0;
    const double computing = (tile_.is_in_scratch ? 0
                              : is_bundled        ? 0.25
                                                  : 0.5) *
                             std::max(0.0, streamed_cycles - (1.5 * vectors_));
    const double loaded = vectors_ * (tile_.stream_bytes > 0 ? tile_.stream_bytes / 4 : 1);
    const double misses = loaded * 1.5 * miss_cycles / (groups_ > 1 ? registers_.rows : 4);
    const double panel_bytes = (groups_ > 1 ? 4.0 : 0) * registers_.chain * registers_.columns * chip_.lanes;
    const double evicted =
        is_at_hand(tile_) ? 0 : miss_cycles * std::clamp(real(streams_ - cache_ways + 2) / 6, 0.05, 1.0);
    // The sums, the words that are being decoded and their masks all need registers.
    const bool spills = is_bundled && (registers_.rows + 1) * registers_.columns + 6 > chip_.registers;
    double cycles = computing + misses + (spills ? 2 * vectors_ : 0) +
                    (groups_ * vectors_ * overflow(1.3 * panel_bytes, chip_.local_bytes));
    if (groups_ > 1)
      cycles += registers_.keep_panel ? 0.4 * vectors_ : (groups_ - 1) * ((2 * computing) + (evicted * vectors_));
    // Nothing prefetches scratch memory that has left L2.
    if (tile_.is_in_scratch)
      cycles += far_miss_cycles * vectors_ * overflow(8 * real(tile_.columns * tile_.depth), chip_.l2_bytes);
    // Nor a panel whose lanes lie in different lines, and those evict one another.
    if (tile_.is_gathered) cycles += 3 * far_miss_cycles * vectors_;
    // A line that two panels share is often fetched twice.
    if (!tile_.along_depth && std::fmod(real(width_) * tile_.stream_bytes, cache_line_bytes) != 0)
      cycles += 0.3 * vectors_;
    if (registers_.prefetch) cycles += 0.5 * real(tile_.columns * tile_.depth) * tile_.stream_bytes / cache_line_bytes;
    return cycles;
  }

  [[nodiscard]] double edge_cycles() const {
    return tile_.columns % width_ == 0 ? 0 : (4 * vectors_ / panels_) + (call_cycles * chains_);
  }

  /// The hardware follows a few long streams by itself, but only while they are being read.
  [[nodiscard]] double exposed() const {
    if (tile_.is_in_scratch) return 1;
    if (tile_.stream_bytes == 0 || (!registers_.prefetch && streams_ > cache_ways)) return 1.5;
    if (tile_.has_gaps && strip_bytes_ < 256 * real(streams_)) return 2;
    if (registers_.prefetch) return (tile_.has_gaps ? 0.15 : 0.05) + l2_overflow_;
    return groups_ == 1 && tile_.stream_bytes >= 2 && strip_bytes_ >= 2048 * real(streams_) ? 0 : 0.5;
  }

  const ProductTile& tile_;
  const RegisterTile& registers_;
  const Chip& chip_;
  i64 width_;
  i64 streams_;
  double steps_;
  double chains_;
  double panels_;
  double groups_;
  double vectors_;
  double packed_bytes_;
  double state_bytes_;
  double strip_bytes_;
  double l2_overflow_;
};

/// The panel must stay in L1. Along the columns the next strip must fit L2 as well, and a single group of rows has too
/// little arithmetic to hide more streams than the cache has ways.
i64 longest_chain(const ProductTile& tile, i64 groups, int columns, const Chip& chip) {
  // Decoding leaves little time for the end of a chain, and one group keeps no panel.
  // A prefetch is even only if each call of it stays within one run.
  if (tile.along_depth && groups == 1 && tile.stream_bytes > 0 && tile.stream_bytes < 2)
    return std::clamp<i64>(steps_of(tile, chip) / (tile.has_gaps ? columns : 1), 1, max_chain);
  const i64 panel_bytes = chip.local_bytes / (tile.along_depth && groups <= 4 ? 5 : 2);
  i64 limit = panel_bytes / (i64{4} * chip.lanes * columns);
  if (!tile.along_depth && tile.stream_bytes > 0) {
    const double run_bytes = real(tile.columns) * tile.stream_bytes;
    const i64 runs =
        groups == 1 && run_bytes >= 2048 ? cache_ways : static_cast<i64>(real(chip.l2_bytes) / 4 / run_bytes);
    limit = std::min(limit, runs * tile.parts);
  }
  return i64{1} << log2_of(std::clamp<i64>(limit, cache_ways, max_chain / 2));
}

}  // namespace

std::span<const GroupShape> group_shapes(const Chip& chip) {
  static constexpr std::array<GroupShape, 7> few = {{{4, 3}, {4, 2}, {2, 6}, {6, 2}, {3, 4}, {1, 8}, {8, 1}}};
  static constexpr std::array<GroupShape, 7> many = {{{8, 3}, {8, 2}, {4, 6}, {6, 4}, {4, 4}, {2, 8}, {16, 1}}};
  return chip.registers >= 32 ? many : few;
}

RegisterTile usual_register_tile(const ProductTile& tile, GroupShape shape, const Chip& chip) {
  const i64 rows = std::min<i64>(shape.rows, tile.rows);
  const i64 columns =
      std::min<i64>(shape.columns, tile.along_depth ? tile.columns : ceil_div(tile.columns, chip.lanes));
  const i64 groups = ceil_div(tile.rows, rows);
  const i64 steps = steps_of(tile, chip);
  i64 chain = std::max(longest_chain(tile, groups, static_cast<int>(columns), chip),
                       ceil_pow2(ceil_div(steps, max_chains_per_step)));
  chain = std::min<i64>(chain, max_chain);
  // Chains of equal length spread the prefetch evenly.
  const i64 unit = tile.slab_steps != 0 ? tile.slab_steps : tile.parts;
  chain = std::min(round_up(ceil_div(steps, ceil_div(steps, chain)), unit), max_chain / unit * unit);
  const double run_bytes = real(tile.along_depth ? tile.depth : tile.columns) * tile.stream_bytes;
  return {
      .rows = static_cast<int>(rows),
      .columns = static_cast<int>(columns),
      .chain = static_cast<int>(chain),
      .keep_panel = groups > 1 && !is_at_hand(tile) && !(tile.is_plain_load && tile.along_depth && groups <= 4),
      .prefetch = tile.stream_bytes > 0 && (tile.rows > 2 || groups > 1 || tile.stream_bytes < 2 || run_bytes < 2048)};
}

ProductCost register_tile_cost(const ProductTile& tile, const RegisterTile& registers, double streamed_cycles,
                               const Chip& chip) {
  return ProductModel(tile, registers, chip).cost(streamed_cycles);
}

}  // namespace fw
