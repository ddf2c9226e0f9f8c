// The first level of verification. No step of it samples integers: an axis is either run over in full, or stays a
// symbol that stands for any of its values.

#include "verify/equivalence.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "support/format.h"
#include "support/hash.h"
#include "verify/axioms.h"
#include "verify/counterexample.h"
#include "verify/field_evaluator.h"

namespace fw {
namespace {

/// A long axis is stood for by this many symbolic points. Shorter ones than `shortest_symbolic` are run over.
constexpr int symbolic_points = 4;
constexpr i64 shortest_symbolic = 5;
constexpr int first_symbol_id = 1 << 20;
constexpr int max_splits_tried = 16;

/// In operations. A move that fails must fail quickly; a user's question may take longer.
struct Effort {
  i64 symbolic;
  i64 exhaustive;
};
constexpr Effort move_effort{2'000'000, 50'000};
constexpr Effort program_effort{8'000'000, 4'000'000};

/// A reduction over `extent` may be taken as one over `outer` pieces of length `inner`.
struct Split {
  i64 extent;
  i64 outer;
  i64 inner;
};

/// One way to look for a proof. Each is sound by itself.
struct Attempt {
  std::unordered_set<const Definition*> opaque;
  std::vector<Split> splits;
  bool runs_over_reductions = false;
  bool runs_over_outputs = false;
};

class Prover : public FieldEvaluator {
 public:
  Prover(Field& field, const Attempt& attempt, i64 work) : FieldEvaluator(field, work), attempt_(attempt) {}

  bool agree(const Definition& a, const Definition& b) {
    const Axes& axes = a.parameters;
    const bool enumerates = attempt_.runs_over_outputs && !axes.empty();
    const std::vector<Index> points =
        enumerates ? paid_domain(axes).coordinates : std::vector<Index>(axes.begin(), axes.end());
    std::size_t first = 0;
    do {
      const auto point = std::span(points).subspan(first, axes.size());
      if (!same_value(evaluate(a, point), evaluate(b, point))) return false;
      first += axes.size();
    } while (first < points.size());
    return true;
  }

 private:
  struct Point {
    Index coordinate;
    FieldValue weight;
    FieldValue condition;
  };

  FieldValue load(const Node& leaf, std::span<const Index> subscripts) override {
    return input(leaf.id, leaf.dtype, subscripts);
  }

  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    if (leaf.op == Op::State) return input(-1 - leaf.id, DType::Float32, arguments);
    return attempt_.opaque.contains(leaf.def.get()) ? opaque(*leaf.def, arguments) : evaluate(*leaf.def, arguments);
  }

  Domain paid_domain(const Axes& axes) {
    double points = 4.0 * count_of(axes);
    for (const Axis axis : axes) points *= static_cast<double>(axis.extent);
    spend(static_cast<i64>(std::min(points, 0x1p62)));
    return whole_domain(axes);
  }

  Domain domain(const Definition& definition) override {
    if (attempt_.runs_over_reductions) return paid_domain(definition.bound);
    Domain product{{}, {field().constant(1)}, {field().constant(1)}};
    for (int rank = 0; rank < count_of(definition.bound); ++rank) {
      const std::vector<Point> points = points_of(definition.bound[rank].extent);
      spend(static_cast<i64>(product.weights.size() * points.size()) * 8);
      Domain next;
      for (i64 i = 0; i < count_of(product.weights); ++i) {
        for (const Point& point : points) {
          std::copy_n(product.coordinates.begin() + (i * rank), rank, std::back_inserter(next.coordinates));
          next.coordinates.push_back(point.coordinate);
          next.weights.push_back(field().multiply(product.weights[i], point.weight));
          next.conditions.push_back(field().multiply(product.conditions[i], point.condition));
        }
      }
      product = std::move(next);
    }
    return product;
  }

  /// A sum over a long axis becomes a random linear functional on a few symbols, the same for every axis of that
  /// extent. Its weights add up to the extent, so that constants sum to what they should.
  std::vector<Point> points_of(i64 extent) {
    const auto split = std::ranges::find(attempt_.splits, extent, &Split::extent);
    if (split != attempt_.splits.end()) return points_of(*split);
    const FieldValue one = field().constant(1);
    std::vector<Point> points;
    if (extent < shortest_symbolic) {
      for (i64 i = 0; i < extent; ++i) points.push_back({i, one, one});
      return points;
    }
    FieldValue rest = field().position(extent);
    for (int i = 0; i < symbolic_points; ++i) {
      const FieldValue weight = i + 1 < symbolic_points ? field().variable(hash_of(extent, i, first_symbol_id)) : rest;
      rest = field().subtract(rest, weight);
      points.push_back({Axis{first_symbol_id + i, extent}, weight, one});
    }
    return points;
  }

  std::vector<Point> points_of(const Split& split) {
    std::vector<Point> points;
    const std::vector<Point> offsets = points_of(split.inner);
    for (const Point& piece : points_of(split.outer)) {
      spend(static_cast<i64>(offsets.size()) * 40);
      for (const Point& offset : offsets) {
        const Index coordinate = (piece.coordinate * split.inner) + offset.coordinate;
        const FieldValue inside = field().compare_with_zero(Op::Less, coordinate - split.extent);
        points.push_back({coordinate, field().multiply(piece.weight, offset.weight),
                          field().multiply(inside, field().multiply(piece.condition, offset.condition))});
      }
    }
    return points;
  }

  const Attempt& attempt_;
};

/// Ways in which one reduced extent may be two others, the tightest first.
std::vector<Split> possible_splits(const std::vector<Def>& definitions) {
  std::set<i64> extents;
  for (const Def& def : definitions) {
    for (const Axis axis : def->bound) extents.insert(axis.extent);
  }
  const auto excess = [](const Split& split) {
    return static_cast<double>(split.outer) * static_cast<double>(split.inner) / static_cast<double>(split.extent);
  };
  std::vector<Split> splits;
  for (const i64 extent : extents) {
    for (auto inner = extents.begin(); *inner < extent; ++inner) {
      for (auto outer = extents.lower_bound(ceil_div(extent, *inner)); *outer < extent; ++outer) {
        if (excess({extent, *outer, *inner}) >= 2) break;
        splits.push_back({extent, *outer, *inner});
      }
    }
  }
  std::ranges::stable_sort(splits, {}, excess);
  splits.resize(std::min(count_of(splits), max_splits_tried));
  return splits;
}

/// Roughly the least work that one element takes when every reduction is run over in full.
double work_to_run_over(const std::vector<Def>& definitions) {
  std::unordered_map<Def, double> elements;
  double work = 0;
  for (auto def = definitions.rbegin(); def != definitions.rend(); ++def) {
    const double calls = std::max(elements[*def], 1.0);
    const std::vector<Expr> nodes = nodes_of({(*def)->body});
    work += calls * static_cast<double>(volume((*def)->bound)) * count_of(nodes);
    for (const Expr& node : nodes) {
      if (node->op != Op::Apply) continue;
      const double repeats = set_intersection(node->axes, (*def)->parameters).empty() ? 1 : calls;
      const double needed = repeats * static_cast<double>(volume(set_intersection(node->axes, (*def)->bound)));
      const double distinct = std::min(needed, static_cast<double>(volume(node->def->parameters)));
      elements[node->def] = std::max(elements[node->def], distinct);
    }
  }
  return work;
}

class Question {
 public:
  Question(const Expr& a, const Expr& b, Effort effort, u64 seed)
      : a_{.parameters = set_union(a->axes, b->axes), .body = a},
        b_{.parameters = a_.parameters, .body = b},
        effort_(effort),
        seed_(seed),
        definitions_(definitions_of({a, b})) {}

  bool prove() {
    if (a_.body == b_.body) return true;
    Attempt sharing{.opaque = shared_definitions()};
    if (prove_symbolically(sharing) || (!sharing.opaque.empty() && prove_symbolically({}))) return true;
    if (work_to_run_over(definitions_) > static_cast<double>(effort_.exhaustive)) return false;
    return succeeds({.runs_over_reductions = true}, effort_.exhaustive) ||
           succeeds({.runs_over_reductions = true, .runs_over_outputs = true}, effort_.exhaustive);
  }

 private:
  [[nodiscard]] std::unordered_set<const Definition*> shared_definitions() const {
    std::unordered_set<const Definition*> of_a;
    std::unordered_set<const Definition*> shared;
    for (const Def& def : definitions_of({a_.body})) of_a.insert(def.get());
    for (const Def& def : definitions_of({b_.body})) {
      if (of_a.contains(def.get())) shared.insert(def.get());
    }
    return shared;
  }

  bool prove_symbolically(Attempt attempt) {
    if (succeeds(attempt, effort_.symbolic)) return true;
    std::vector<Def> opened = definitions_;
    std::erase_if(opened, [&](const Def& def) { return attempt.opaque.contains(def.get()); });
    const std::vector<Split> splits = possible_splits(opened);
    const i64 work = effort_.symbolic / std::max(count_of(splits), 1);
    for (std::size_t first = 0; first < splits.size(); ++first) {
      attempt.splits = {splits[first]};
      if (succeeds(attempt, work)) return true;
      // With it, the tightest split of each other extent.
      std::ranges::copy_if(splits, std::back_inserter(attempt.splits),
                           [&](const Split& split) { return split.extent != splits[first].extent; });
      if (attempt.splits.size() > 1 && succeeds(attempt, work)) return true;
    }
    return false;
  }

  bool succeeds(const Attempt& attempt, i64 work) {
    Field field(hash_of(seed_, ++attempts_));
    try {
      return Prover(field, attempt, work).agree(a_, b_);
    } catch (const OutOfWork&) {
      return false;
    }
  }

  Definition a_;
  Definition b_;
  Effort effort_;
  u64 seed_;
  std::vector<Def> definitions_;
  int attempts_ = 0;
};

std::string type_difference(std::string_view role, const std::vector<TensorType>& a, const std::vector<TensorType>& b) {
  if (a.size() != b.size()) return format("one has {} {}s and the other has {}", a.size(), role, b.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype == b[i].dtype && a[i].shape == b[i].shape) continue;
    return format("{} {} is {}{} in one and {}{} in the other", role, i, a[i].dtype, a[i].shape, b[i].dtype,
                  b[i].shape);
  }
  return "";
}

std::vector<TensorType> output_types(const Program& program) {
  std::vector<TensorType> types;
  for (const Output& output : program.outputs) types.push_back(output.type);
  return types;
}

Verdict proved() { return {Verdict::Outcome::Equal, "equal: the two agree on random inputs in a finite field"}; }

}  // namespace

Verdict equivalent(const Program& a, const Program& b, u64 seed) {
  std::string difference = type_difference("input", a.inputs, b.inputs);
  if (difference.empty()) difference = type_difference("output", output_types(a), output_types(b));
  for (std::size_t i = 0; difference.empty() && i < a.outputs.size(); ++i) {
    if (a.outputs[i].in_place.target != b.outputs[i].in_place.target ||
        a.outputs[i].in_place.condition != b.outputs[i].in_place.condition)
      difference = "they do not update the same inputs";
  }
  if (!difference.empty()) return {Verdict::Outcome::Different, "different: " + difference};
  for (std::size_t i = 0; i < a.outputs.size(); ++i) {
    if (Question(a.outputs[i].value, b.outputs[i].value, program_effort, seed).prove()) continue;
    const Expr left = with_axioms_applied({a.inputs, {a.outputs[i]}}).outputs[0].value;
    const Expr right = with_axioms_applied({b.inputs, {b.outputs[i]}}).outputs[0].value;
    const bool is_new = left != a.outputs[i].value || right != b.outputs[i].value;
    if (is_new && Question(left, right, program_effort, seed).prove()) continue;
    const std::string example = find_counterexample(a, b, i, seed);
    if (!example.empty()) return {Verdict::Outcome::Different, "different: " + example};
    return {Verdict::Outcome::NotProved, format("not proved: no known identity makes output {} the same in both", i)};
  }
  return proved();
}

Verdict equivalent(const Expr& a, const Expr& b, u64 seed) {
  if (a->kind != b->kind) return {Verdict::Outcome::Different, "different: the values are not of one kind"};
  if (Question(a, b, move_effort, seed).prove()) return proved();
  return {Verdict::Outcome::NotProved, "not proved: no known identity makes the two the same"};
}

}  // namespace fw
