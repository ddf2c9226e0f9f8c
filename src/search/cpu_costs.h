#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "chip/chip.h"
#include "search/cpu_register_tiles.h"
#include "search/cpu_work.h"
#include "tile/cpu_mapping.h"
#include "tile/tile_program.h"

namespace fw {

/// Models the time of a nest's schedules on a CPU, one tiling at a time.
///
/// A block is a series of passes over tiles: the updates and the stores. A pass takes about the longer of its
/// arithmetic and its memory traffic. Blocks run in waves over the cores, after one fork and join.
class CpuCosts {
 public:
  CpuCosts(const Nest& nest, const Chip& chip);

  /// False if the tiling is not legal. The functions below need a legal one.
  bool set_tiles(const std::vector<i64>& tiles);

  /// The ways to run a reduction that are worth a look.
  [[nodiscard]] std::vector<CpuUpdate> updates(int reduction) const;
  /// Chooses the fastest of `updates` for each reduction in turn, and returns the time. If `like` is given, reductions
  /// that can take the axes and the shape of its register tile do.
  double choose(CpuMapping& mapping, const std::optional<CpuUpdate>& like = std::nullopt);
  /// Infinite if the mapping is not legal.
  double seconds(const CpuMapping& mapping);
  /// Whether the last mapping chosen or timed needs a reasonable amount of scratch memory.
  [[nodiscard]] bool fits() const;

  /// The reduction with the most terms, or -1 if there is none.
  [[nodiscard]] int main_reduction() const { return main_reduction_; }

 private:
  /// What a pass costs in one block.
  struct Cost {
    double cycles = 0;
    double scratch_bytes = 0;
  };

  /// The cycles that a pass waits for memory each time it runs, and the part of them that is past L2.
  struct Traffic {
    double cycles = 0;
    double far_cycles = 0;
  };

  /// Where a reduction is computed: inside loops over these axes, its own included.
  struct Placement {
    int reduction;
    AxisBits loops;
  };

  static void list_placements(const std::vector<Loop>& loops, AxisBits around, std::vector<Placement>& placements);
  template <class Visit>
  void each_update(int reduction, const Visit& visit) const;
  [[nodiscard]] ProductTile tile_of(const ProductWork& product) const;

  [[nodiscard]] double points(AxisBits axes) const;
  [[nodiscard]] double tile_count(AxisBits axes) const;
  [[nodiscard]] double run_bytes(const Access& access) const;
  [[nodiscard]] double cycles_per_byte(double working_set) const;
  [[nodiscard]] Traffic traffic(const std::vector<Access>& accesses, double repeats) const;
  [[nodiscard]] double arithmetic(const Arithmetic& work, int vector_axis, AxisBits axes, AxisBits inner) const;
  [[nodiscard]] Cost plain_cost(int reduction, int vector_axis) const;
  [[nodiscard]] Cost product_cost(int reduction, const ProductWork& product, const RegisterTile& registers) const;
  [[nodiscard]] Cost update_cost(int reduction, const CpuUpdate& update) const;
  [[nodiscard]] double store_cycles(int vector_axis) const;
  void commit(int reduction, const CpuUpdate& update, const Cost& cost);
  [[nodiscard]] double total_seconds(double store_cycles) const;

  Chip chip_;
  TileProgram program_;
  NestWork work_;
  int main_reduction_ = -1;
  double hertz_;
  /// Loops depend only on which axes take several tiles.
  std::unordered_map<AxisBits, std::optional<std::vector<Placement>>> placements_;

  // Of the tiling.
  std::vector<i64> tiles_;
  double blocks_ = 1;
  double memory_cycles_per_byte_ = 0;
  std::vector<double> repeats_;
  std::vector<Traffic> traffic_;
  Traffic store_traffic_;

  // Of the mapping.
  std::vector<int> contiguous_axis_;
  Cost total_;
};

}  // namespace fw
