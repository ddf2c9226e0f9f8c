#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "algebra/packed.h"
#include "codegen/code.h"
#include "codegen/cpu/scratch.h"
#include "codegen/cpu/value.h"

// In generated code, axis 3 has the coordinate `i3`, and its current tile is [begin3, end3).

namespace fw::cpu {

/// What all parts of a kernel share while it is written.
struct KernelWriter {
  const TileProgram& program;
  int lanes;
  Code& code;
  /// By the id that a `State` has: one for each reduction, then for each stage, then for what the generator adds.
  std::vector<ScratchTile> states;
  int values_named = 0;

  /// Adds a tile of reals, and returns the expression that reads it.
  Expr add_state(const Axes& axes, std::optional<Axis> last);
};

/// A place inside loops over a tile, where expressions are computed for one vector of points. A value that does not
/// vary along the vector fills every lane. No memory is touched for lanes past the tile's end.
class Point {
 public:
  using Body = std::function<void(Point&)>;

  /// Without a vector axis, all lanes are the same point. `roots` are what will be computed inside: each of their
  /// nodes is computed once, in the outermost loop that binds its axes.
  Point(KernelWriter& kernel, std::optional<Axis> vector_axis, const std::vector<Expr>& roots);

  /// Writes loops over the tiles of `axes`, outermost first, around what `body` writes. A loop over the vector axis
  /// calls it again if a short vector may end the tile.
  void for_each(const Axes& axes, const Body& body);
  /// The same for one axis and a part of its tile, which starts a whole number of vectors into it.
  void for_each(Axis axis, const std::string& begin, const std::string& end, const Body& body);
  /// Computes what needs no further loop. The loops do this by themselves.
  void hoist();
  /// For a caller that binds the coordinates itself, and names how many lanes exist.
  void set_count(std::string count) { count_ = std::move(count); }
  /// For a caller that has computed a node elsewhere.
  void set_value(const Expr& node, Value value) { values_[node.get()] = std::move(value); }
  /// Codes along `axis` come in bundles (tile/cpu_codes.h). Its coordinate is then the bundle's first, and the variable
  /// `part` says which vector is meant.
  void set_bundle(Axis axis, int parts) { bundle_ = {axis, parts}; }

  /// Writes what computes the expression, and returns its name.
  Value value(const Expr& expr);
  /// `expr` stands for the store's value.
  void store(const Store& store, const Expr& expr);
  /// Writes loops over the axes of the tile that are not bound yet, and the value into it. Zeros follow the end of its
  /// last axis. If that is not the vector axis, squares of vectors are turned in registers.
  void fill(const ScratchTile& tile, const Expr& value);
  /// Calls into the cache what follows a load in memory, if it runs along the lanes.
  void prefetch_after(const Node& load);

  /// What loads the words of the current bundle, if the field is one of its codes.
  [[nodiscard]] std::optional<std::string> bundled_words(const BitField& field) const;
  /// The value, with `rest` in the lanes past the tile's end.
  [[nodiscard]] std::string masked(const std::string& value, const std::string& rest) const;

 private:
  struct Bundle {
    Axis axis;
    int parts = 1;
  };

  void fill_turned(const ScratchTile& tile, const Expr& value);
  [[nodiscard]] Expr first_exponential(Axis axis) const;
  void take_turns(Axis axis, const std::string& begin, const std::string& end, const Expr& slow,
                  const Body& body) const;
  void enter(Axis axis, const std::string& count, const Body& body) const;
  void define(const Expr& node);
  Value known(const Expr& node);
  Value compute(const Expr& node);
  Value product(const Expr& node);
  [[nodiscard]] Value position(const Index& index) const;
  [[nodiscard]] Value load(const Node& node) const;
  [[nodiscard]] Value state(const Node& node) const;
  [[nodiscard]] std::optional<i64> stride_of(const Index& index) const;
  // These two need the index's lookups to be computed.
  [[nodiscard]] std::string at_first_lane(const Index& index) const;
  [[nodiscard]] std::string at_lane(const Index& index) const;
  [[nodiscard]] bool is_aligned() const;
  [[nodiscard]] bool is_inside(const Node& load) const;

  // In codes.cpp.
  std::optional<Value> decoded(const Expr& node);
  [[nodiscard]] std::optional<std::string> low_bits(const BitField& field) const;

  KernelWriter& kernel_;
  std::optional<Axis> vector_axis_;
  std::vector<Expr> nodes_;
  Axes bound_;
  std::string count_ = "lanes";
  Bundle bundle_;
  std::unordered_map<const Node*, Value> values_;
};

/// An index without lookups at the current coordinates, as C++.
std::string at_point(const Index& index);

}  // namespace fw::cpu
