#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "chip/triton_chip.h"
#include "support/hash.h"
#include "tile/schedule.h"

namespace fw {

/// The time of what cannot run.
constexpr double never = std::numeric_limits<double>::infinity();

struct RankedSchedule {
  Schedule schedule;
  double modelled_seconds = 0;
};

/// The ways to run one nest on one chip. Not for use by several threads at once.
class ScheduleSpace {
 public:
  virtual ~ScheduleSpace() = default;

  /// About the time of the best schedule, found in well under a millisecond, since partitioning asks it of hundreds of
  /// nests. Infinite if the nest cannot run as one kernel. A nest with at most one reduction always can.
  virtual double estimate() = 0;
  /// Up to `count` schedules that differ in structure, the model's best first.
  virtual std::vector<RankedSchedule> best(int count) = 0;
  /// The legal schedules one change away, the model's best first.
  virtual std::vector<RankedSchedule> neighbours(const Schedule& schedule) = 0;
  /// Any legal schedule, slow ones included, for fuzzing.
  virtual std::optional<Schedule> random(Random& random) = 0;
};

std::unique_ptr<ScheduleSpace> cpu_schedule_space(const Nest& nest, const Chip& chip);
std::unique_ptr<ScheduleSpace> gpu_schedule_space(const Nest& nest, const Chip& chip);
std::unique_ptr<ScheduleSpace> triton_schedule_space(const Nest& nest, const Chip& chip);

inline std::unique_ptr<ScheduleSpace> schedule_space(const Nest& nest, const Chip& chip) {
  if (is_triton(chip.target)) return triton_schedule_space(nest, chip);
  return chip.kind == ChipKind::Cpu ? cpu_schedule_space(nest, chip) : gpu_schedule_space(nest, chip);
}

}  // namespace fw
