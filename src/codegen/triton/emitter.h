#pragma once

#include <map>
#include <optional>
#include <vector>

#include "codegen/triton/frame.h"
#include "codegen/triton/writer.h"
#include "tile/triton_placement.h"

namespace fw::triton {

/// A reduction's variable, which has the full size of its frame. A boolean one is held as an integer.
struct State {
  Value now;
  /// Before the current step, for a leader.
  Value earlier;
  Frame frame;
};

/// Writes the values of one kernel's expressions.
class Emitter {
 public:
  explicit Emitter(const TileProgram& program);

  /// The first coordinate of an axis's tile, from a scalar that says which tile it is.
  void set_origin(Axis axis, const Value& tile);
  /// An axis that the frame neither holds nor walks stands for the first coordinate of its tile.
  Value index(const Index& index, const Frame& frame);
  /// Adds the conditions under which a point lies inside its tile, and inside the program, along these axes.
  void add_edges(std::vector<Value>& conditions, const Axes& axes, const Frame& frame);

  Value evaluate(const Expr& expr, const Frame& frame);
  /// The same, with the monoid's identity past the edges of the reduced axes, and a boolean as an integer.
  Value term(const Expr& expr, const Reduction& reduction, const Frame& frame);
  /// One side of a dot, as `term` gives it but in the dot's type.
  Value operand(const Expr& side, const Reduction& reduction, DType dtype, const Frame& frame);

  const TileProgram& program;
  Writer writer;
  std::vector<State> states;

 private:
  using Memo = std::map<const Node*, Value>;

  Value coordinate(Axis axis, const Frame& frame);
  /// Its elements as they are in memory, with 0 past the edges and where `conditions` fail.
  Value load(const Expr& load, const Frame& frame, std::vector<Value> conditions = {});
  Value evaluate(const Expr& expr, const Frame& frame, Memo& memo);
  Value operation(const Expr& expr, const Frame& frame, Memo& memo);
  [[nodiscard]] bool is_zero_past_edges(const Expr& expr, const Axes& axes) const;
  [[nodiscard]] bool has_edge(Axis axis) const;

  /// Whether indices need 64 bits.
  bool is_large_;
  bool is_rough_;
  /// For each axis that takes several tiles.
  std::vector<std::optional<Value>> origins_;
  std::map<const Node*, int> users_;
};

/// The conditions' conjunction.
Value all_of(const std::vector<Value>& conditions);

}  // namespace fw::triton
