#pragma once

#include "codegen/gpu/emitter.h"

namespace fw::gpu {

/// Brings staged tiles into their rings, by the mapping's policy. For a loop without a ring, it does nothing.
class Pipeline {
 public:
  /// Takes the start of shared memory for the rings, and at least `min_bytes` of it.
  Pipeline(Emitter& emitter, i64 min_bytes);

  /// At the top of the kernel, in every thread.
  void set_up();
  /// Once in each role, since slots go on from one run of a loop to the next.
  void declare_slots(bool for_producer);

  // In the thread that drives the copy engine. It walks the loops as the others do.
  void prefetch(const StepRange& main_steps);
  void produce(const Loop& loop, const StepRange& steps);

  // In the threads that compute. The two for a step find it in the innermost scope.
  void before_loop(const Loop& loop, const StepRange& steps);
  void begin_step(const Loop& loop);
  void end_step(const Loop& loop);
  void after_loop(const Loop& loop, const StepRange& steps);

 private:
  [[nodiscard]] bool uses(Copy copy) const { return emitter_.mapping.copy == copy; }
  [[nodiscard]] const GpuPlacement& placement() const { return emitter_.placement; }
  [[nodiscard]] bool has_rings(const Loop& loop) const;
  [[nodiscard]] bool is_multicast(int ring) const;
  [[nodiscard]] std::string stage_address(int ring, const std::string& slot) const;
  [[nodiscard]] std::string previous_slot(int ring) const;
  void copy_boxes(int ring);
  /// A thread for each 16 bytes.
  [[nodiscard]] Layout copy_layout(const StagedTile& staged) const;
  void copy_async(const StepRange& steps, const std::string& step, const std::string& slot);
  void apply_guard(int staged);
  void free_slot(int ring, const std::string& slot, const std::string& condition);
  void advance(int ring);

  Emitter& emitter_;
  /// Where each ring's barriers are.
  std::vector<i64> barriers_;
};

}  // namespace fw::gpu
