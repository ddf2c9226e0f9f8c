#pragma once

#include <vector>

#include "framework.h"

namespace fw::python {

/// A kernel as Python holds it.
struct BoundKernel {
  explicit BoundKernel(fusewright::Kernel compiled);

  fusewright::Kernel kernel;
  /// Empty if they depend on the call.
  std::vector<Layout> outputs;
};

/// `kernel(a, b)` gives an array or a tuple, and `kernel(inputs=[a, b])` a list.
nb::object call(const BoundKernel& bound, const nb::args& positional, const nb::kwargs& keywords);

}  // namespace fw::python
