#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "chip/chip.h"
#include "support/hash.h"
#include "tile/nest_facts.h"
#include "tile/tile_program.h"

namespace fw {

/// The tilings of a nest for a GPU, as places to start from and steps between them. Not all of them are legal.
class GpuTilings {
 public:
  GpuTilings(const Nest& nest, const NestFacts& facts, const Chip& chip);

  /// The last one is small enough for any nest that can run at all.
  [[nodiscard]] std::vector<Tiling> seeds() const;
  [[nodiscard]] std::vector<Tiling> near(Tiling tiling) const;
  [[nodiscard]] Tiling random(Random& random) const;
  /// Whether a 16-bit product reads narrow codes along its depth.
  [[nodiscard]] bool has_codes() const { return has_codes_; }
  /// Whether one product reduces the sums of another.
  [[nodiscard]] bool has_chain() const { return std::ranges::any_of(roles_, &AxisRole::is_row); }

 private:
  struct AxisRole {
    /// The tile that covers the axis, or the smallest that a matrix instruction takes.
    i64 largest = 1;
    /// The longest free axis of one side of a contraction.
    bool is_side = false;
    /// The axis along which a contraction's operands are read.
    bool is_depth = false;
    /// A side of a contraction whose sums another one uses, and keeps.
    bool is_row = false;
  };

  /// The tiling with one tile narrowed so that the blocks fill whole rounds of the multiprocessors.
  [[nodiscard]] std::optional<Tiling> fitted(Tiling tiling) const;
  /// With as many tiles, but even ones, along a side that would end in much padding.
  [[nodiscard]] std::optional<Tiling> trimmed(Tiling tiling) const;
  [[nodiscard]] Tiling product_seed(i64 side, i64 depth) const;
  /// For chained products: so many rows, so much of the axis that links them, and short axes whole.
  [[nodiscard]] Tiling chain_seed(i64 rows, i64 link) const;
  /// Whether each load serves many results, as in the distances between two sets of points. A square tile suits that.
  [[nodiscard]] bool reduces_pairs() const;
  [[nodiscard]] Tiling square_seed() const;
  /// Fills each tile along memory up to `points`, after the axes that `tiling` has already set.
  [[nodiscard]] Tiling filled(Tiling tiling, i64 points) const;
  [[nodiscard]] Tiling ones() const { return {std::vector<i64>(roles_.size(), 1)}; }

  const Nest& nest_;
  const NestFacts& facts_;
  int max_split_;
  int cores_;
  i64 granule_;
  bool has_codes_ = false;
  bool all_half_ = true;
  std::vector<AxisRole> roles_;
};

}  // namespace fw
