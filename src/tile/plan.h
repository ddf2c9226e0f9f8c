#pragma once

#include <vector>

#include "algebra/program.h"
#include "tile/nest.h"

namespace fw {

/// A tensor that passes between the kernels of a plan.
struct Temporary {
  /// Dimension `d` is parameter `d` of `holds`. Rows may be padded.
  TensorType type;
  /// A definition of the plan's form. Two temporaries may hold the same one in different types.
  Def holds;
};

struct Step {
  Nest nest;
  /// The plan's tensor for each buffer of the nest. Tensors count the inputs, then the outputs, then the temporaries.
  std::vector<int> arguments;
};

/// A form cut into kernels that run in order.
struct Plan {
  /// Equal to the form that was cut, with operands outlined so that temporaries can hold them.
  Program form;
  std::vector<Temporary> temporaries;
  std::vector<Step> steps;
  /// From the chip model.
  double modelled_seconds = 0;

  /// The types of the inputs, the outputs and the temporaries.
  [[nodiscard]] std::vector<TensorType> tensors() const;
  [[nodiscard]] i64 temporary_bytes() const;
  /// The tensor whose memory this one is in: an input's for a version or an output in place, and else its own.
  [[nodiscard]] int home_of(int tensor) const;
  /// The output with this number among the tensors, if it is one in place; else null.
  [[nodiscard]] const Output* in_place(int tensor) const;
  [[nodiscard]] u64 fingerprint() const;
};

}  // namespace fw
