#pragma once

#include <string>
#include <vector>

#include "codegen/triton/writer.h"
#include "tile/tile_program.h"

namespace fw::triton {

/// How a tile's points lie in a Triton tensor. A value that depends on no axis of a dimension has size 1 there, and one
/// that depends on no dimension at all is a scalar.
struct Frame {
  /// The wide axes that share each dimension, outermost first.
  std::vector<Axes> dimensions;
  /// Wide axes that are taken one point at a time, outermost first, and the variable that counts those points.
  Axes walked;
  Value point;

  /// A dimension for each of these.
  static Frame of(const Axes& axes);

  /// The dimension that holds an axis, or -1.
  [[nodiscard]] int find(Axis axis) const;
  /// Without the dimensions that hold any of these.
  [[nodiscard]] Frame without(const Axes& axes) const;
  /// Those of its dimensions, as a set.
  [[nodiscard]] Axes axes() const;
};

/// Such as "[16, 64]".
std::string shape_of(const TileProgram& program, const Frame& frame);

/// One digit of a count whose digits have these radixes, the first of which is the most significant.
std::string digit_of(const Value& count, const std::vector<i64>& radixes, int position);

/// The positions of an axis within its tile: a scalar if it is walked, and else a tensor of one dimension.
Value positions_of(const TileProgram& program, const Frame& frame, Axis axis);

/// A tensor of one dimension, laid along the axis's dimension of the frame.
Value laid_along(const Frame& frame, Axis axis, const Value& value);

/// A value that depends on `axes`, at the frame's full size.
Value filled(const TileProgram& program, const Frame& frame, const Axes& axes, const Value& value);

/// A tensor of the full size of `from`, as a value in `to`, which holds or walks each of its axes.
Value converted(const TileProgram& program, Value value, Frame from, const Frame& to);

}  // namespace fw::triton
