#pragma once

#include <span>
#include <vector>

#include "fusewright/kernel.h"
#include "support/dtype.h"

namespace fw {

/// Kernels of one device that run in order, in one call. What passes between them lies in one workspace, where tensors
/// with disjoint lifetimes share memory. Any number of threads may run it at once.
///
/// Tensors are numbered: the caller's inputs first, and then the outputs of each step in turn.
class Sequence {
 public:
  using Tensors = std::span<const fusewright::TensorView>;

  struct Step {
    fusewright::Kernel kernel;
    /// The tensor for each of the kernel's inputs.
    std::vector<int> inputs;
  };

  /// `results` are the steps' outputs that the caller gets. Throws ValueError if the steps do not fit together.
  Sequence(int inputs, std::vector<Step> steps, std::vector<int> results);

  [[nodiscard]] std::vector<TensorType> result_types() const;
  /// The part of the workspace that holds what passes between the steps.
  [[nodiscard]] i64 planned_bytes() const;

  /// Throws if an input has the wrong shape or type.
  [[nodiscard]] i64 workspace_bytes(Tensors inputs) const;
  /// `options.workspace` must hold `workspace_bytes`. All tensors must be in the kernels' own memory.
  void run(Tensors inputs, Tensors results, const fusewright::RunOptions& options) const;

 private:
  /// An output of a step.
  struct Value {
    const TensorType* type = nullptr;
    int first_step = 0;
    int last_step = 0;
    /// Its place among the results, or -1 if it lies in the workspace.
    int result = -1;
    i64 offset = 0;

    [[nodiscard]] i64 end() const;
  };

  void plan_memory();
  [[nodiscard]] fusewright::TensorView view_of(const Value& value, Tensors results, void* workspace) const;
  void collect_inputs(const Step& step, Tensors inputs, Tensors results, void* workspace,
                      std::vector<fusewright::TensorView>& views) const;

  int inputs_;
  std::vector<Step> steps_;
  std::vector<int> results_;
  std::vector<Value> values_;
  /// For each step, where the live values end and its own scratch memory starts.
  std::vector<i64> scratch_offsets_;
};

}  // namespace fw
