#pragma once

#include <string>
#include <vector>

#include "chip/gemm/tilers.h"

// What differs between the cores of the scratchpad chips: their tiles, their buffers, and the time of a step.
// On a CIM chip the "core" is a cluster of arrays with its scratchpad, and the "cluster" is a die.

namespace fw {

class CoreModel {
 public:
  CoreModel(const ChipSpec& spec, const Gemm& gemm, Tiler tiler);

  [[nodiscard]] i64 clusters() const { return tiler_ == Tiler::Cim ? spec_.dies : spec_.clusters(); }
  [[nodiscard]] i64 cores_per_cluster() const {
    return tiler_ == Tiler::Cim ? spec_.clusters_per_die : spec_.cores_per_cluster;
  }
  /// With every multiplier busy.
  [[nodiscard]] double macs_per_second() const { return macs_per_second_; }
  [[nodiscard]] double feed_bytes_per_second() const { return feed_bytes_per_second_; }
  [[nodiscard]] double vector_ops_per_second() const { return vector_ops_per_second_; }

  /// The two inner levels of the tilings that are worth trying, the largest first.
  [[nodiscard]] std::vector<GridShape> tiles() const;
  /// What a step along K is a multiple of.
  [[nodiscard]] i64 k_granule() const;
  /// The longest step whose buffers fit. 0 if there is none.
  [[nodiscard]] i64 longest_k(const GridShape& shape) const;

  /// The bytes of the buffers in one L1 and one L2, for a step of this length.
  [[nodiscard]] std::array<double, 2> footprints(const GridShape& shape, i64 k_tile) const;
  /// Throws ValueError, with the reason, unless the chip can run the tiling.
  void check(const GridShape& shape) const;

  /// The seconds for which a step keeps the matrix unit busy, and for which it reads the scratchpad.
  [[nodiscard]] double matrix_seconds(const GridShape& shape, i64 m, i64 n, i64 k) const;
  [[nodiscard]] double feed_seconds(i64 m, i64 n, i64 k) const;
  /// What the scratchpad must deliver to keep the matrix unit at its peak.
  [[nodiscard]] double feed_bytes_per_cycle(const GridShape& shape) const;
  /// What each step waits besides.
  [[nodiscard]] double step_overhead() const;

 private:
  [[nodiscard]] std::vector<GridShape> accumulator_tiles() const;
  [[nodiscard]] std::vector<GridShape> systolic_tiles() const;
  [[nodiscard]] std::vector<GridShape> stationary_tiles() const;

  const ChipSpec& spec_;
  const Gemm& gemm_;
  Tiler tiler_;
  const UnitShape& block_;
  double macs_per_second_;
  double vector_ops_per_second_;
  double feed_bytes_per_second_;
};

}  // namespace fw
