#pragma once

#include "chip/gemm/core.h"

// The pipeline that DSM_LOCAL, DSM_SHARED, TPU and CIM chips share: a unit loads one buffer while it works on another.

namespace fw {

/// The seconds of the first unit's steps.
struct StepTimes {
  double matrix = 0;
  double feed = 0;
  double vector = 0;
  /// With what overlaps taken into account, and the waits between steps.
  double total = 0;
};

class BufferedCost {
 public:
  BufferedCost(const ChipSpec& spec, const Gemm& gemm, Tiler tiler);

  [[nodiscard]] const CoreModel& core() const { return core_; }
  /// The same for both orders of the tiles.
  [[nodiscard]] StepTimes work_of(const GridShape& shape, const Cut& cut) const;
  /// Only the time is filled in if that is over `cutoff`.
  [[nodiscard]] Candidate cost(const GridShape& shape, const Cut& cut, const StepTimes& work, double cutoff) const;

 private:
  [[nodiscard]] bool merges_in_cluster(const GridShape& shape) const;
  /// What the first unit covers of an axis.
  [[nodiscard]] double first_units(const Cut& cut, GemmAxis axis) const;
  /// The extents that the first core of the first unit meets along an axis, each with how often.
  [[nodiscard]] std::array<std::pair<i64, double>, 2> extents(const Cut& cut, GemmAxis axis, i64 core_tile) const;
  void count_traffic(const Traffic& traffic, Candidate& candidate) const;

  const ChipSpec& spec_;
  const Gemm& gemm_;
  Tiler tiler_;
  CoreModel core_;
  /// The most that one unit's buffers take in.
  double port_rate_;
  double weight_ops_;
};

}  // namespace fw
