#pragma once

#include <functional>

#include "codegen/gpu/emitter.h"
#include "support/kernel_source.h"

namespace fw::gpu {

/// Brings the main loop's staged tiles into the ring, by the mapping's policy.
class Pipeline {
 public:
  /// Takes the start of shared memory for the ring, and at least `min_bytes` of it.
  Pipeline(Emitter& emitter, StepRange steps, i64 min_bytes);

  /// The tensor maps that the kernel takes.
  [[nodiscard]] std::vector<TensorMapLayout> maps() const;
  /// The threads that the policy adds to those that compute.
  [[nodiscard]] int extra_threads() const;

  /// At the top of the kernel, in every thread.
  void set_up();
  /// Sends the extra threads their own way. They run `leave` before they return.
  void produce(const std::function<void()>& leave);

  // Around the main loop and around each of its steps, in the threads that compute.
  void before_loop();
  void begin_step(const std::string& step);
  void end_step(const std::string& step);

 private:
  [[nodiscard]] bool uses(Copy copy) const { return emitter_.mapping.copy == copy; }
  [[nodiscard]] const Loop& loop() const { return emitter_.program.loops[emitter_.program.main_loop]; }
  [[nodiscard]] Axes map_axes(const StagedTile& staged) const;
  /// Calls `visit` with each box's offset in the tile and its coordinates.
  void each_box(const StagedTile& staged, const std::function<void(i64, const std::string&)>& visit) const;
  void prefetch_boxes();
  /// A thread for each 16 bytes.
  [[nodiscard]] Layout copy_layout(const StagedTile& staged) const;
  void copy_async(const std::string& step, const std::string& slot);
  [[nodiscard]] std::string previous_slot() const;
  void advance();

  Emitter& emitter_;
  StepRange steps_;
  i64 barriers_ = 0;
};

}  // namespace fw::gpu
