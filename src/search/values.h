#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "algebra/program.h"
#include "chip/chip.h"

namespace fw {

/// Something that a kernel can store: a definition, or an output.
struct Storable {
  /// Null for an output.
  Def def;
  /// The tensor that would hold it.
  TensorType type;
  /// Its element, over `axes_of(type.shape)`.
  Expr element;
  /// The definitions that it applies, as positions in `Values::all`.
  std::vector<int> uses;
  /// A float16 operand that could overflow. If it is kept, an fp32 copy is kept beside it where it does.
  bool needs_exact_copy = false;
  /// A sum under the maximum of a stabilised exponent. Two computations of it could round differently and push the
  /// exponent above 0, so it is computed once.
  bool compute_once = false;
  /// For a sum that can share the loop of a stabilising maximum: that maximum, applied to parameters of the sum.
  Expr leader;

  /// Of an output in place.
  InPlace in_place;
  /// The outputs in place that make what it loads, and those that overwrite it.
  std::vector<int> follows;
  std::vector<int> precedes;
  /// A check of indices, or an update of one element: too little work to be worth a kernel of its own.
  bool rides = false;
};

/// What a plan chooses from: every value of a form, with the layout that it would have in memory.
struct Values {
  /// The form, with each operand of a contraction that is worth keeping outlined as a definition.
  Program form;
  /// The definitions, producers first, and then the outputs.
  std::vector<Storable> all;
  int definitions = 0;
  std::unordered_map<Def, int> position;
  /// Whether the chip's generator takes products whose depth spans several groups of codes, each with its own scale.
  bool joins_groups = false;

  /// The position of a value's leader, or -1.
  [[nodiscard]] int leader_of(int value) const { return all[value].leader ? position.at(all[value].leader->def) : -1; }

  // Until a plan is settled, every value has a tensor number, kept or not, and one for its exact copy.
  [[nodiscard]] int tensor_of(int value) const { return count_of(form.inputs) + (2 * value); }
  [[nodiscard]] int exact_tensor_of(int value) const { return tensor_of(value) + 1; }
  [[nodiscard]] TensorType type_of_tensor(int tensor) const;
};

Values values_of(const Program& form, const Chip& chip);

/// A form that reads each tensor that it overwrites only through a definition that copies it. With those kept, there
/// is an order of kernels whatever the form does.
Program with_snapshots(const Program& form);

/// The subscripts of a smaller tensor along the output axes of a kernel. Each of its dimensions takes some neighbouring
/// axes whole.
std::optional<std::vector<Index>> subscripts_within(const TensorType& type, const Axes& axes);

/// The dimensions of a tensor, from the largest stride to the smallest, without those of extent 1.
std::vector<int> memory_order(const TensorType& type);

}  // namespace fw
