#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "verify/field.h"

namespace fw {

/// The points at which a reduction takes its terms.
struct Domain {
  /// For each point, one index for each bound axis.
  std::vector<Index> coordinates;
  /// For each point, what its term is multiplied by in a sum. With none, all are 1.
  std::vector<FieldValue> weights;
  /// For each point, whether it counts. With none, all do.
  std::vector<FieldValue> conditions;
};

/// Every point of these axes, in row-major order.
Domain whole_domain(const Axes& axes);

/// Thrown when an evaluation needs more work or depth than it was given.
struct OutOfWork {};

/// Evaluates expressions in the field at one point, lazily, and remembers the elements of definitions. A coordinate is
/// an `Index`: a constant for one real point, or an axis that stands for any. Subclasses say what leaves mean.
class FieldEvaluator {
 public:
  /// `work` counts operations.
  FieldEvaluator(Field& field, i64 work);
  FieldEvaluator(const FieldEvaluator&) = delete;
  FieldEvaluator& operator=(const FieldEvaluator&) = delete;
  virtual ~FieldEvaluator();

  /// The definition need not be interned or numbered in order, but must outlive the evaluator.
  FieldValue evaluate(const Definition& definition, std::span<const Index> arguments);

 protected:
  virtual FieldValue load(const Node& leaf, std::span<const Index> subscripts) = 0;
  virtual Domain domain(const Definition& definition) = 0;
  /// The value of an `Apply` or a `State`: `evaluate` of its definition, or `opaque`.
  virtual FieldValue element(const Node& leaf, std::span<const Index> arguments) = 0;
  /// What a boolean that the field cannot decide is taken to be.
  virtual FieldValue undecided(const FieldValue& condition) { return condition; }

  /// The subscript that a value makes: a symbol that only equal values share.
  [[nodiscard]] virtual Index subscript(const FieldValue& value, i64 extent) const;

  /// An element of a definition that is treated as an input.
  [[nodiscard]] FieldValue opaque(const Definition& definition, std::span<const Index> arguments) const;
  /// An element of an input.
  [[nodiscard]] FieldValue input(int id, DType dtype, std::span<const Index> subscripts) const;
  [[nodiscard]] Field& field() const { return field_; }
  void spend(i64 work);

 private:
  struct Frame;

  Frame& frame_of(const Definition& definition);
  FieldValue reduce(Frame& frame, const Definition& definition);
  const FieldValue& value(Frame& frame, int slot);
  FieldValue compute(Frame& frame, int slot);
  FieldValue leaf_value(Frame& frame, int slot);

  Field& field_;
  i64 work_left_;
  int depth_ = 0;
  std::unordered_map<const Definition*, std::unique_ptr<Frame>> frames_;
};

}  // namespace fw
