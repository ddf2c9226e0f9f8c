#pragma once

#include <functional>
#include <string>
#include <vector>

#include "algebra/ranks.h"
#include "support/dim.h"

namespace fw {

/// All that a graph asks for: a program for each size of its dims.
struct ProgramFamily {
  /// Their extents may be dims.
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  /// The inputs whose values never change.
  std::vector<int> constants;
  /// The graph, for the report.
  std::string text;
  /// The text of its file, which a saved kernel carries.
  std::string json;
  /// The program whose tensors have these extents, one for each of `dims()`. After the family's inputs it takes an
  /// int64 for each: the size at a call, which may be less. Up to that size its outputs are right, whatever lies past
  /// it in the inputs.
  std::function<RankedProgram(const Shape& extents)> at;

  [[nodiscard]] DimList dims() const { return dims_among(inputs); }
  [[nodiscard]] RankedProgram at_maximum() const {
    const DimList all = dims();
    return at(at_sizes({all.begin(), all.end()}));
  }
};

}  // namespace fw
