#pragma once

#include <vector>

#include "algebra/program.h"

// What writing values at computed places means: as a new tensor, and as stores that no two points share.

namespace fw {

/// At each point of `shape` where `condition` holds, `value` goes to the subscripts `at`. Of points with the same
/// subscripts, the last in row-major order counts.
struct Scatter {
  Shape shape;
  std::vector<Index> at;
  Expr value;
  Expr condition;
};

/// The element of a tensor, which is given over its own axes.
Expr element_at(const Expr& tensor, const Shape& shape, const std::vector<Index>& subscripts);

/// The element of a tensor of shape `into`, which was `before`, after the writes.
Expr scattered(const Scatter& scatter, const Shape& into, const Expr& before);

/// Where a point's write counts. Two points that differ along one of the `distinct` axes must differ in their
/// subscripts.
Expr is_last_write(const Scatter& scatter, const Axes& distinct);

/// A program that only computes, and what its outputs say of one with outputs in place.
struct PureProgram {
  Program program;

  struct Origin {
    /// The output whose tensor holds these values when the kernels have ended.
    int output = 0;
    /// Null if they are all of that tensor. Else a `Load` of the element for each, with the number after the inputs'.
    Expr element;
  };
  std::vector<Origin> origins;
};

/// Each updated input gives its whole new value. With `with_written`, a partial update also gives the new value at
/// each of its targets, which a sample of the whole would miss. Checks of indices give nothing.
PureProgram without_updates(const Program& program, bool with_written);

}  // namespace fw
