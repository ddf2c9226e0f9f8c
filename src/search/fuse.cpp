#include "search/fuse.h"

#include <algorithm>
#include <map>
#include <set>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/masks.h"
#include "algebra/size.h"
#include "search/reshape_axes.h"
#include "search/running.h"
#include "tile/bounds.h"

namespace fw {
namespace {

// Past these, one kernel is slow to compile and short of registers.
constexpr int max_reductions = 12;
constexpr int max_inlined = 40;

Expr without_rounding(const Expr& expr) { return rewrite(expr, skip_round); }

/// Rounds only what a matrix unit can use, and keeps the exact term only where that can overflow.
void settle_rounding(Reduction& reduction) {
  const auto contraction = as_contraction(reduction.monoid, reduction.over, reduction.term);
  if (!contraction || !contraction->half_type) {
    reduction.term = without_rounding(reduction.exact_term ? reduction.exact_term : reduction.term);
    reduction.exact_term = nullptr;
    return;
  }
  const auto side = [&](const Expr& value) { return round_operand(without_rounding(value), *contraction->half_type); };
  reduction.term = mul({side(contraction->left), side(contraction->right)});
  if (reduction.exact_term) reduction.exact_term = without_rounding(reduction.exact_term);
}

/// Under a `Select` a definition may be applied out of range. A state has no such guard, so the factors of its term
/// that would be read there get their own.
Expr within_range(const Expr& term, const Expr& applied) {
  std::vector<Expr> factors = factors_of(term);
  for (const auto& [parameter, argument] : arguments_of(applied)) {
    const Expr inside = make(
        Op::And, {make(Op::LessEqual, {position(0), position(argument)}), index_below(argument, parameter.extent)});
    for (Expr& factor : factors) {
      if (inside->op == Op::Constant ? inside->value == 0 : depends_on(factor, inside->axes))
        factor = masked_factor(factor, inside);
    }
  }
  return factors == factors_of(term) ? term : mul(factors);
}

class Fuser {
 public:
  Fuser(const Values& values, std::vector<bool> kept) : values_(values), kept_(std::move(kept)) {}

  std::optional<Step> build(const std::vector<int>& roots) {
    const TensorType& first = values_.all[roots[0]].type;
    for (const int dimension : memory_order(first))
      nest().axes.push_back({nest().output_rank++, first.shape[dimension]});
    for (const int root : roots) kept_[root] = false;
    for (const int root : roots) store(root, subscripts_of(root));
    if (refused_ || !overwrites_safely(roots)) return std::nullopt;
    reshape_axes(nest(), guarded_);
    if (values_.joins_groups) join_groups(nest(), guarded_);
    for (std::size_t id = 0; id < guarded_.size(); ++id) {
      settle_rounding(nest().reductions[id]);
      if (guarded_[id]) nest().reductions[id].exact_term = without_rounding(guarded_[id]);
    }
    derive_running_sums(nest());
    for (Reduction& reduction : nest().reductions) reduction.support = support_of(reduction);
    return std::move(step_);
  }

 private:
  Nest& nest() { return step_.nest; }

  int buffer_for(int tensor, bool written) {
    const auto found = std::ranges::find(step_.arguments, tensor);
    if (found != step_.arguments.end()) return static_cast<int>(found - step_.arguments.begin());
    const TensorType type = values_.type_of_tensor(tensor);
    step_.arguments.push_back(tensor);
    nest().buffers.push_back({type.dtype, type.span(), written});
    return count_of(step_.arguments) - 1;
  }

  bool overwrites_safely(const std::vector<int>& roots) {
    return std::ranges::all_of(roots, [&](int root) {
      const InPlace& in_place = values_.all[root].in_place;
      const auto read = in_place ? std::ranges::find(step_.arguments, in_place.target->id) : step_.arguments.end();
      if (read == step_.arguments.end()) return true;
      const Store& own = *std::ranges::find(nest().stores, buffer_for(values_.tensor_of(root), true), &Store::buffer);
      return nest().replaces_what_it_reads(own, static_cast<int>(read - step_.arguments.begin()));
    });
  }

  Expr load_tensor(int tensor, const std::vector<Index>& subscripts) {
    const TensorType type = values_.type_of_tensor(tensor);
    return load(buffer_for(tensor, false), type.dtype, {flat_offset(subscripts, type.strides)});
  }

  /// The element of a root that a point of the output axes stands for.
  std::vector<Index> subscripts_of(int root) {
    if (leader_subscripts_.contains(root)) return leader_subscripts_[root];
    const Storable& value = values_.all[root];
    if (value.rides) return subscripts_within(value.type, nest().output_axes()).value();
    const int leader = values_.leader_of(root);
    std::vector<Index> subscripts(value.type.shape.size());
    int next = 0;
    if (leader_subscripts_.contains(leader) && value.leader->indices.size() == subscripts.size()) {
      for (const Index& own : value.leader->indices) subscripts[own.axes()[0].id] = leader_subscripts_[leader][next++];
      return subscripts;
    }
    for (const int dimension : memory_order(value.type)) subscripts[dimension] = nest().axes[next++];
    if (leader >= 0 && !leader_subscripts_.contains(leader)) {
      std::vector<Index>& at = leader_subscripts_[leader];
      for (const Index& own : value.leader->indices) at.push_back(subscripts[own.axes()[0].id]);
    }
    return subscripts;
  }

  void store(int root, const std::vector<Index>& subscripts) {
    const Storable& value = values_.all[root];
    Substitution renaming;
    for (const Axis own : axes_of(value.type.shape)) renaming.emplace_back(own, subscripts[own.id]);
    const Expr element = substitute(value.element, renaming);
    const Expr stored = without_rounding(value.def ? compute(element) : lower(element));
    const Index offset = flat_offset(subscripts, value.type.strides);
    nest().stores.push_back({buffer_for(values_.tensor_of(root), true), offset, stored});
    if (value.in_place) {
      const InPlace in_place = lower(value.in_place, renaming, root);
      nest().stores.back().in_place = in_place;
    }
    if (value.needs_exact_copy)
      nest().stores.push_back({buffer_for(values_.exact_tensor_of(root), true), offset, stored, true});
  }

  InPlace lower(InPlace in_place, const Substitution& renaming, int root) {
    in_place.target = substitute(in_place.target, renaming);
    if (in_place.condition) in_place.condition = substitute(in_place.condition, renaming);
    in_place.change_roots([&](const Expr& part) { return without_rounding(lower(part)); });
    const TensorType& type = values_.form.inputs[in_place.target->id];
    in_place.target = load(buffer_for(values_.tensor_of(root), true), type.dtype,
                           {flat_offset(in_place.target->indices, type.strides)});
    return in_place;
  }

  /// An expression of the form as one of the nest. With `exact`, kept operands that overflowed come from their fp32
  /// copies.
  Expr lower(const Expr& expr, bool exact = false) {
    std::unordered_map<Expr, Expr> done;
    return lower(expr, exact, done);
  }

  Expr lower(const Expr& node, bool exact, std::unordered_map<Expr, Expr>& done) {
    if (const auto found = done.find(node); found != done.end()) return found->second;
    if (refused_) return node;
    const int value = node->op == Op::Apply ? values_.position.at(node->def) : -1;
    // Its lookups go into its body as they are, and are lowered with that.
    if (value >= 0 && !kept_[value]) return done[node] = compute(node);
    std::vector<Expr> operands = node->operands;
    for (Expr& operand : operands) operand = lower(operand, exact, done);
    const Expr own = with_operands(node, std::move(operands));
    if (value < 0) return done[node] = node->op == Op::Load ? load_tensor(own->id, own->indices) : own;
    const Expr held = load_tensor(values_.tensor_of(value), own->indices);
    if (!exact || !values_.all[value].needs_exact_copy) return done[node] = held;
    const Expr is_finite = make(Op::Equal, {sub(held, held), constant(0)});
    return done[node] = select(is_finite, held, load_tensor(values_.exact_tensor_of(value), own->indices));
  }

  Expr compute(const Expr& applied) {
    if (const auto found = computed_.find(applied); found != computed_.end()) return found->second;
    const int position = values_.position.at(applied->def);
    const Storable& value = values_.all[position];
    if (++inlined_ > max_inlined || (value.compute_once && !seen_.insert(position).second)) refused_ = true;
    if (has_long_index(applied)) refused_ = true;
    if (refused_) return applied;

    Substitution substitution = arguments_of(applied);
    Axes taken = applied->axes;
    Axes over;
    for (const Axis bound : applied->def->bound) {
      over.push_back(reduced_axis(bound.extent, taken));
      taken.push_back(over.back());
      substitution.emplace_back(bound, over.back());
    }
    const Expr body = substitute(applied->def->body, substitution);
    if (over.empty()) return computed_[applied] = lower(body);

    std::ranges::sort(over);
    // Masks of the range go on lowered factors.
    std::vector<Expr> lookups = applied->operands;
    for (Expr& lookup : lookups) lookup = lower(lookup);
    const Expr lowered = with_operands(applied, std::move(lookups));
    const Expr term = within_range(lower(body), lowered);
    const Expr guarded = applied->def->monoid == Monoid::Sum ? with_masks_on_factors(body, over) : body;
    const auto exact = [&](const Expr& of) { return within_range(lower(of, true), lowered); };
    const Reduction reduction{applied->def->monoid, set_difference(term->axes, over), over, term,
                              can_overflow(value) ? exact(body) : nullptr};
    const Expr guarded_term = guarded == body ? nullptr : exact(guarded);
    if (count_of(nest().reductions) == max_reductions) refused_ = true;
    nest().reductions.push_back(reduction);
    guarded_.push_back(guarded_term);
    return computed_[applied] = state(count_of(nest().reductions) - 1, term->kind, reduction.axes);
  }

  /// A rounding that was not outlined is no operand of a contraction in the form, but a stride of 0 can make it one.
  [[nodiscard]] bool can_overflow(const Storable& sum) const {
    const auto rounds = [](const Expr& factor) { return factor->op == Op::Round && factor->dtype == DType::Float16; };
    return std::ranges::any_of(sum.uses, [&](int use) { return values_.all[use].needs_exact_copy; }) ||
           std::ranges::any_of(factors_of(sum.def->body), rounds);
  }

  Axis reduced_axis(i64 extent, const Axes& taken) {
    for (const Axis axis : nest().axes) {
      if (axis.id >= nest().output_rank && axis.extent == extent && !contains(taken, axis)) return axis;
    }
    return nest().axes.emplace_back(Axis{count_of(nest().axes), extent});
  }

  const Values& values_;
  std::vector<bool> kept_;
  /// Where each leader among the roots is computed.
  std::map<int, std::vector<Index>> leader_subscripts_;
  /// For each reduction, null or its exact term with its masks on all factors.
  std::vector<Expr> guarded_;
  Step step_;
  std::unordered_map<Expr, Expr> computed_;
  std::set<int> seen_;
  int inlined_ = 0;
  bool refused_ = false;
};

}  // namespace

std::optional<Step> fuse(const Values& values, const std::vector<int>& roots, const std::vector<bool>& kept) {
  return Fuser(values, kept).build(roots);
}

}  // namespace fw
