#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/graph.h"
#include "support/dtype.h"

namespace fw::fuzz {

/// How an input is filled: uniformly in `mean` ± `spread`, then rounded to its type.
struct Filling {
  u64 seed = 0;
  double mean = 0;
  double spread = 1;
  /// One element is a NaN.
  bool has_nan = false;
};

/// The parameters of "unpack" and "dequantize". The operands of the second are the codes, the scale, perhaps the zero
/// point, which may also be a scalar, and perhaps the table.
struct Coding {
  std::optional<fusewright::PackedType> packed;
  i64 packed_dim = 0;
  Shape order;
  Shape dims;
  Shape groups;
  bool has_table = false;
};

/// An operator of the public API, or "input". Its arguments are its operands, then its scalars, then its integers.
struct Operation {
  std::string name;
  std::vector<int> operands;
  std::vector<double> scalars;
  /// Axes, and the bounds of a slice.
  std::vector<i64> integers;
  /// The result's. Given for "input", and as far as they choose it for "iota", "cast", "dequantize",
  /// "reshape" and "broadcast_to".
  DType dtype = DType::Float32;
  Shape shape;
  /// Of an input. Empty is row-major.
  Shape strides;
  Filling filling;
  Coding coding;
};

struct Result {
  int operation = 0;
  Shape strides;
  /// The input that it is written to, or -1 for an output.
  int updates = -1;
};

/// A graph with its data, as plain values that can be edited and evaluated without the library.
struct Recipe {
  std::vector<Operation> operations;
  std::vector<Result> results;
};

/// Adds one operation to a graph that holds those before it as `tensors`, and fills in its type and shape.
fusewright::Tensor add_operation(fusewright::Graph& graph, const std::vector<fusewright::Tensor>& tensors,
                                 Operation& operation);

/// Brings every type and shape up to date. Throws what the graph throws for a recipe that makes no sense.
fusewright::Graph build_graph(Recipe& recipe);

/// Drops what no result needs.
Recipe without_unused(const Recipe& recipe);

std::string to_string(const Recipe& recipe);

enum class Family : std::uint8_t {
  Any,
  /// Masked scores from a product, and reductions of them that depend on one another.
  Dependent,
  /// Indices from memory, some out of range, and inputs that are updated in place.
  Indexed,
  /// Products with weights that are codes, packed or not, with scales and zero points for groups.
  Quantized,
};

/// As `--graphs` takes them, in the order of `Family`.
constexpr std::array<std::string_view, 4> family_names = {"any", "dependent", "indexed", "quantized"};

/// A well-conditioned recipe. No matmul in it has more than about `work` products.
Recipe random_recipe(u64 seed, i64 work, Family family = Family::Any);

/// Recipes that are one step simpler, the boldest first. All build and are well conditioned.
std::vector<Recipe> simpler_recipes(const Recipe& recipe);

}  // namespace fw::fuzz
