#pragma once

#include <optional>
#include <vector>

#include "search/gpu_tilings.h"
#include "search/schedule_space.h"
#include "tile/gpu_placement.h"

namespace fw {

/// The ways to lay a tile program on a GPU, for the tiling that it has at the time of each call.
class GpuMappings {
 public:
  GpuMappings(const TileProgram& program, const NestFacts& facts, const GpuTilings& tilings, const Chip& chip)
      : program_(program), facts_(facts), tilings_(tilings), chip_(chip) {}

  /// The one that rules of thumb give. Its time is infinite if it does not fit.
  [[nodiscard]] RankedSchedule usual() const;
  /// One without matrix units, where that may be as fast.
  [[nodiscard]] std::optional<RankedSchedule> on_vector_units() const;
  /// Those that are one change away. Those that the model cannot tell apart come first.
  [[nodiscard]] std::vector<RankedSchedule> near(const GpuMapping& from) const;
  /// One try at any that fits.
  [[nodiscard]] std::optional<Schedule> random(Random& random) const;

 private:
  [[nodiscard]] std::vector<Copy> copies() const;
  [[nodiscard]] std::vector<MatrixUnit> units() const;
  [[nodiscard]] Copy best_copy() const;
  [[nodiscard]] MatrixUnit best_unit() const;
  [[nodiscard]] bool has_half_product() const;
  /// Whether a 16-bit product of several rows runs on vector units.
  [[nodiscard]] bool leaves_matrix_units(const GpuMapping& mapping) const;
  /// The current tiling with a mapping, which then names only a unit that is used.
  [[nodiscard]] RankedSchedule ranked(GpuMapping mapping) const;
  /// The mapping with one choice changed. Persistent blocks prefetch nothing.
  template <class Choice>
  static GpuMapping with(GpuMapping mapping, Choice GpuMapping::* field, Choice value);
  /// Makes the change if the current tiling allows it.
  template <class Choice>
  void try_option(GpuMapping& mapping, Choice GpuMapping::* field, Choice value) const;
  [[nodiscard]] i64 blocks() const;
  /// Counts those of the longest loop inside.
  [[nodiscard]] i64 steps_of(const Loop& loop) const;
  [[nodiscard]] i64 main_steps() const;
  /// Enough for each thread to have a vector or two of the largest tile, or its share of the products' states.
  [[nodiscard]] int usual_warps(MatrixUnit unit) const;
  /// As many as fit in the block's share of shared memory. Half of that is left for the next kernel, unless the ring
  /// would then be too short to hide the latency.
  [[nodiscard]] int usual_stages(const GpuPlacement& two_stages, Copy copy) const;
  /// For several waves of large products: the choices that keep the units busy and L2 quiet.
  void stream_tiles(GpuMapping& mapping, const GpuPlacement& placement) const;
  /// For a main loop of chained products: the choices that hide the vector work between them.
  void overlap_chain(GpuMapping& mapping) const;
  /// For a grid of one wave, whose blocks may take all the shared memory. Nothing if the ring cannot grow.
  [[nodiscard]] std::optional<RankedSchedule> with_longest_ring(GpuMapping mapping) const;
  [[nodiscard]] GpuMapping usual_mapping(MatrixUnit unit, Copy copy, int warps = 0) const;
  /// One wave whose tiles all come from L2 is bound by the multiprocessors, so two blocks on one would double its time.
  [[nodiscard]] bool wants_cores_alone(const GpuPlacement& placement) const;
  void overlap_neighbours(GpuMapping& mapping, const GpuPlacement& placement) const;
  [[nodiscard]] bool has_products(const Loop& loop) const;
  [[nodiscard]] bool main_loop_has_products() const;
  [[nodiscard]] RankedSchedule with_usual_mapping(MatrixUnit unit, int warps) const;
  /// Such products use each element once, so plain loads and vector units may match the matrix units.
  [[nodiscard]] bool main_loop_has_one_row() const;

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuTilings& tilings_;
  const Chip& chip_;
};

}  // namespace fw
