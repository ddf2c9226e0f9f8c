#pragma once

#include <vector>

#include "codegen/triton/emitter.h"

namespace fw::triton {

/// Writes the loops of a tile program, and leaves their states in the emitter.
class LoopWriter {
 public:
  LoopWriter(Emitter& emitter, const NestFacts& facts, const std::vector<Use>& uses);

  /// Triton pipelines the loads of a dot by itself. `stages` above 1 asks the same for a loop that has none.
  void write(const Loop& loop, int stages = 1);

  /// For work on these axes, in which `over` shares no dimension with the others: the frame of a dot's operand or
  /// result if there is one, so that values are shared, and else one that follows the access.
  [[nodiscard]] Frame frame_for(const Axes& axes, const Axes& over, const Access* access) const;

 private:
  [[nodiscard]] Frame frame_of(const Dot& dot, const DotSide& side, const Frame& as_multiplied) const;
  [[nodiscard]] Frame term_frame(int id) const;
  [[nodiscard]] const Reduction& reduction(int id) const { return program_.nest.reductions[id]; }

  std::string steps_of(const Loop& loop);
  void open(const Loop& loop, const std::string& steps, int stages);
  void start(int id, const Loop& loop);
  void repair(int id);
  void multiply(int id, const Loop& loop);
  void accumulate(int id, const Loop& loop);
  void redo_if_not_finite(int id, const Loop& loop, const std::string& steps);

  Emitter& emitter_;
  Writer& writer_;
  const TileProgram& program_;
  const NestFacts& facts_;
  const std::vector<Use>& uses_;
  std::vector<Frame> dot_frames_;
};

}  // namespace fw::triton
