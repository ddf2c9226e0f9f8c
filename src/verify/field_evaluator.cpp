#include "verify/field_evaluator.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "algebra/build.h"
#include "support/hash.h"

namespace fw {
namespace {

/// Evaluation recurses, and must fit a thread's stack.
constexpr int max_depth = 3000;
/// What these cost, in plain operations.
constexpr i64 inversion_work = 20;
constexpr i64 substitution_work = 10;

/// Each reshape that an index passes through can double it.
constexpr i64 max_nested_terms = 512;

/// The axes that stand for lookups are numbered above all others.
constexpr int first_lookup_id = 1 << 28;
constexpr u64 lookup_ids = u64{1} << 30U;

/// The terms within an index's digits, at every depth. Stops counting past the limit.
i64 nested_terms(const Index& index) {
  i64 count = 0;
  for (const Term& term : index.terms()) {
    if (!term.atom.inner || count > max_nested_terms) continue;
    count += count_of(term.atom.inner->terms()) + nested_terms(*term.atom.inner);
  }
  return count;
}

u64 hash_of_indices(u64 hash, std::span<const Index> indices) {
  for (const Index& index : indices) {
    hash = index.is_constant() ? hash_of(hash, index.constant()) : hash_of(hash, index.hash(), 0);
  }
  return hash;
}

std::optional<Index> as_index(const Node& node) {
  if (node.op == Op::Position && node.operands.empty()) return node.indices[0];
  const bool is_small_integer = node.op == Op::Constant && node.kind == Kind::Integer && std::fabs(node.value) < 0x1p60;
  return is_small_integer ? std::optional(Index(static_cast<i64>(node.value))) : std::nullopt;
}

/// For a comparison of two positions, their difference.
std::optional<Index> compared_positions(const Node& node) {
  if (!is_comparison(node.op)) return std::nullopt;
  const auto left = as_index(*node.operands[0]);
  const auto right = as_index(*node.operands[1]);
  return left && right ? std::optional(*left - *right) : std::nullopt;
}

}  // namespace

/// One definition's nodes and their values at the current point. Definitions do not recur, so one frame is enough.
struct FieldEvaluator::Frame {
  struct Slot {
    const Node* node = nullptr;
    std::vector<int> operands;
    /// The indices that make this a leaf: its own, or the difference of the positions that it compares.
    std::vector<Index> indices;
    std::vector<Index> indices_here;
    bool varies = false;
    i64 computed_at = -1;
    FieldValue value;
  };

  std::vector<Slot> slots;
  /// The parameters, then the bound axes.
  Substitution point;
  /// The same by axis id, of use when no coordinate is symbolic.
  std::vector<i64> numbers;
  int symbolic = 0;
  /// Advances with each point.
  i64 time = 0;
  i64 called_at = 0;
  std::optional<Domain> domain;
  std::unordered_map<u64, FieldValue> elements;

  void move(std::size_t first, std::span<const Index> coordinates) {
    for (const Index& coordinate : coordinates) {
      auto& [axis, current] = point[first++];
      symbolic += static_cast<int>(current.is_constant()) - static_cast<int>(coordinate.is_constant());
      current = coordinate;
      numbers[axis.id] = coordinate.constant();
    }
    ++time;
  }
};

Domain whole_domain(const Axes& axes) {
  Domain domain;
  domain.coordinates.resize(volume(axes) * axes.size());
  auto coordinate = domain.coordinates.rbegin();
  for (i64 point = volume(axes) - 1; point >= 0; --point) {
    i64 rest = point;
    for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= (axis++)->extent) *coordinate++ = rest % axis->extent;
  }
  return domain;
}

FieldEvaluator::FieldEvaluator(Field& field, i64 work) : field_(field), work_left_(work) {}
FieldEvaluator::~FieldEvaluator() = default;

void FieldEvaluator::spend(i64 work) {
  work_left_ -= work;
  if (work_left_ < 0) throw OutOfWork();
}

FieldValue FieldEvaluator::opaque(const Definition& definition, std::span<const Index> arguments) const {
  return field_.variable(hash_of_indices(hash_of(definition.hash, Op::Apply), arguments));
}

FieldValue FieldEvaluator::input(int id, DType dtype, std::span<const Index> subscripts) const {
  FieldValue value = field_.variable(hash_of_indices(hash_of(id, Op::Load), subscripts));
  value.type = dtype;
  return value;
}

Index FieldEvaluator::subscript(const FieldValue& value, i64 extent) const {
  if (value.is_known) return truncate_to_integer(value.known);
  return Axis{first_lookup_id + static_cast<int>(scramble(value.number.p) % lookup_ids), extent};
}

FieldEvaluator::Frame& FieldEvaluator::frame_of(const Definition& definition) {
  std::unique_ptr<Frame>& frame = frames_[&definition];
  if (frame) return *frame;
  frame = std::make_unique<Frame>();
  for (const Axis axis : definition.parameters) frame->point.emplace_back(axis, 0);
  for (const Axis axis : definition.bound) frame->point.emplace_back(axis, 0);
  frame->numbers.resize(std::max(next_axis_id(definition.parameters), next_axis_id(definition.bound)));
  std::unordered_map<const Node*, int> slot_of;
  for (const Expr& node : nodes_of({definition.body})) {
    Frame::Slot slot{.node = node.get(), .indices = node->indices, .varies = depends_on(node, definition.bound)};
    for (const Expr& operand : node->operands) slot.operands.push_back(slot_of.at(operand.get()));
    if (const auto difference = compared_positions(*node)) slot.indices = {*difference};
    slot.indices_here.resize(slot.indices.size());
    if (node->op == Op::Constant) {
      slot.value = field_.constant(node->value);
      slot.computed_at = std::numeric_limits<i64>::max();
    }
    slot_of[node.get()] = count_of(frame->slots);
    frame->slots.push_back(std::move(slot));
  }
  return *frame;
}

FieldValue FieldEvaluator::evaluate(const Definition& definition, std::span<const Index> arguments) {
  Frame& frame = frame_of(definition);
  const u64 key = hash_of_indices(0, arguments);
  if (const auto found = frame.elements.find(key); found != frame.elements.end()) return found->second;
  frame.move(0, arguments);
  frame.called_at = frame.time;
  const bool reduces = definition.monoid != Monoid::None && !definition.bound.empty();
  return frame.elements[key] =
             field_.unify(reduces ? reduce(frame, definition) : value(frame, count_of(frame.slots) - 1));
}

FieldValue FieldEvaluator::reduce(Frame& frame, const Definition& definition) {
  if (!frame.domain) frame.domain = domain(definition);
  const auto& [coordinates, weights, conditions] = *frame.domain;
  const std::size_t rank = definition.bound.size();
  const bool is_sum = definition.monoid == Monoid::Sum;
  const FieldValue identity = field_.constant(identity_of(definition.monoid, Kind::Real));
  FieldValue sum = identity;
  std::vector<FieldValue> terms;
  for (std::size_t point = 0; point * rank < coordinates.size(); ++point) {
    frame.move(definition.parameters.size(), std::span(coordinates).subspan(point * rank, rank));
    FieldValue term = value(frame, count_of(frame.slots) - 1);
    spend(is_sum ? 1 : 2 * field_.set_size(term));
    if (!conditions.empty()) term = field_.select(conditions[point], term, identity);
    if (is_sum) {
      sum = field_.add(sum, weights.empty() ? term : field_.multiply(weights[point], term));
    } else {
      terms.push_back(term);
    }
  }
  return is_sum ? sum : field_.maximum(terms);
}

const FieldValue& FieldEvaluator::value(Frame& frame, int slot) {
  Frame::Slot& entry = frame.slots[slot];
  if (entry.computed_at < (entry.varies ? frame.time : frame.called_at)) {
    if (++depth_ > max_depth) throw OutOfWork();
    entry.value = is_leaf(entry.node->op) || !entry.indices.empty() ? leaf_value(frame, slot) : compute(frame, slot);
    if (entry.node->kind == Kind::Boolean && !is_zero(entry.value) && !is_one(entry.value))
      entry.value = undecided(entry.value);
    entry.computed_at = frame.time;
    --depth_;
  }
  return entry.value;
}

FieldValue FieldEvaluator::leaf_value(Frame& frame, int slot) {
  Frame::Slot& entry = frame.slots[slot];
  std::vector<Index>& here = entry.indices_here;
  spend(1 + (frame.symbolic == 0 ? 0 : substitution_work * count_of(here)));
  const bool looks_up = is_leaf(entry.node->op) && !entry.operands.empty();
  const auto resolve = [&](const Atom& atom) {
    const auto place = std::ranges::find(entry.node->operands, atom.looked_up) - entry.node->operands.begin();
    return subscript(value(frame, entry.operands[place]), atom.axis.extent);
  };
  for (std::size_t i = 0; i < here.size(); ++i) {
    const Index& index = entry.indices[i];
    here[i] = frame.symbolic == 0 && !looks_up ? index.evaluate(frame.numbers.data())
                                               : index.substitute(frame.point, resolve);
    if (frame.symbolic != 0 && nested_terms(here[i]) > max_nested_terms) throw OutOfWork();
  }
  const Node& node = *entry.node;
  if (is_comparison(node.op)) return field_.compare_with_zero(node.op, here[0]);
  if (node.op == Op::Position) return field_.position(here[0]);
  return node.op == Op::Load ? load(node, here) : element(node, here);
}

FieldValue FieldEvaluator::compute(Frame& frame, int slot) {
  const Node& node = *frame.slots[slot].node;
  const std::vector<int>& operands = frame.slots[slot].operands;
  const Kind kind = node.operands[0]->kind;
  const bool inverts = node.op == Op::Recip || node.op == Op::Rsqrt || node.op == Op::Tanh || node.op == Op::Pow;
  spend(inverts ? inversion_work : count_of(operands));
  FieldValue result = value(frame, operands[0]);
  if (node.op == Op::Round) return result;
  if (node.op == Op::Cast) return field_.cast(result, kind, node.dtype);
  if (node.op == Op::Select) {
    if (is_one(result) || is_zero(result)) return value(frame, operands[is_one(result) ? 1 : 2]);
    return field_.select(result, value(frame, operands[1]), value(frame, operands[2]));
  }
  if (operands.size() == 1) return field_.operate(node.op, kind, result, result);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const FieldValue& next = value(frame, operands[i]);
    if (node.op == Op::Max) spend(field_.set_size(result) + field_.set_size(next));
    result = field_.operate(node.op, kind, result, next);
  }
  return result;
}

}  // namespace fw
