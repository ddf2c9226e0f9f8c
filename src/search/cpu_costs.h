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
  /// What a pass costs, once or in a whole block.
  struct Cost {
    double cycles = 0;
    double scratch_bytes = 0;

    void operator+=(const Cost& other) {
      cycles += other.cycles;
      scratch_bytes += other.scratch_bytes;
    }
  };

  /// The cycles that a pass waits for memory each time it runs, and the part of them that is past L2.
  struct Traffic {
    double cycles = 0;
    double far_cycles = 0;
    /// The part of those for what other blocks read too.
    double shared_cycles = 0;
  };

  /// What follows from which reduced axes take several tiles.
  struct Placement {
    std::vector<Loop> loops;
    u64 running = 0;
  };

  void count_repeats(const std::vector<Loop>& loops, AxisBits around, double live, u64& ready);
  template <class Visit>
  void each_update(int reduction, const Visit& visit) const;
  [[nodiscard]] bool has_legal_slabs(const ProductWork& product) const;
  [[nodiscard]] bool can_read_in_place(const ProductWork& product, int group_rows) const;
  [[nodiscard]] bool stages_once(int reduction, const ProductWork& product) const;
  [[nodiscard]] ProductTile tile_of(int reduction, const ProductWork& product, bool is_staged) const;

  [[nodiscard]] double points(AxisBits axes) const;
  [[nodiscard]] double tile_count(AxisBits axes) const;
  [[nodiscard]] double run_bytes(const CpuAccess& access) const;
  [[nodiscard]] double cycles_per_byte(double working_set) const;
  [[nodiscard]] Traffic traffic(const std::vector<CpuAccess>& accesses, double repeats) const;
  [[nodiscard]] double vectors(AxisBits axes, int vector_axis) const;
  [[nodiscard]] double arithmetic(const Arithmetic& work, int vector_axis, AxisBits axes, AxisBits inner) const;
  [[nodiscard]] double fill_cycles(const Arithmetic& work, AxisBits axes, int vector_axis, int last_axis) const;
  [[nodiscard]] int best_fill_axis(const Arithmetic& work, AxisBits axes, int last_axis) const;
  [[nodiscard]] Cost plain_cost(int reduction, int vector_axis) const;
  [[nodiscard]] Cost product_cost(int reduction, const ProductWork& product, const RegisterTile& registers) const;
  [[nodiscard]] Cost update_cost(int reduction, const CpuUpdate& update) const;
  [[nodiscard]] Cost store_cost(int vector_axis) const;
  Cost block_cost(int reduction, const CpuUpdate& update);
  double total_seconds(const Cost& stores);

  Chip chip_;
  StagedNest staged_;
  TileProgram program_;
  NestWork work_;
  int main_reduction_ = -1;
  double hertz_;
  bool has_bounds_ = false;
  /// For each reduction, a bit for each stage that no earlier one needs.
  std::vector<u64> new_stages_;
  std::unordered_map<AxisBits, std::optional<Placement>> placements_;

  // Of the tiling.
  std::vector<i64> tiles_;
  double blocks_ = 1;
  double memory_cycles_per_byte_ = 0;
  /// These two are by the id of a state: the reductions, and then the stages.
  std::vector<double> repeats_;
  std::vector<Traffic> traffic_;
  Traffic store_traffic_;
  /// The axes of the loops around each reduction, its own included.
  std::vector<AxisBits> looped_;

  // Of the mapping.
  std::vector<int> contiguous_axis_;
  Cost total_;
};

}  // namespace fw
