#include "search/fuse.h"

#include <algorithm>
#include <set>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/size.h"
#include "search/reshape_axes.h"

namespace fw {
namespace {

// Past these, one kernel is slow to compile and short of registers.
constexpr int max_reductions = 12;
constexpr int max_inlined = 40;

Expr without_rounding(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) { return node->op == Op::Round ? node->operands[0] : node; });
}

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

/// Under a `Select` a definition may be applied out of range. A state has no such guard: its terms would be read there.
bool is_reduced_out_of_range(const Expr& applied) {
  if (applied->def->bound.empty()) return false;
  return std::ranges::any_of(applied->def->parameters, [&](Axis parameter) {
    const IndexRange range = applied->indices[parameter.id].range();
    return range.low < 0 || range.high >= parameter.extent;
  });
}

class Fuser {
 public:
  Fuser(const Values& values, const std::vector<bool>& kept) : values_(values), kept_(kept) {}

  std::optional<Step> build(const std::vector<int>& roots) {
    const TensorType& first = values_.all[roots[0]].type;
    for (const int dimension : memory_order(first))
      nest().axes.push_back({nest().output_rank++, first.shape[dimension]});
    for (const int root : roots) store(root);
    if (refused_) return std::nullopt;
    reshape_axes(nest());
    for (Reduction& reduction : nest().reductions) settle_rounding(reduction);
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

  Expr load_tensor(int tensor, const std::vector<Index>& subscripts) {
    const TensorType type = values_.type_of_tensor(tensor);
    return load(buffer_for(tensor, false), type.dtype, {flat_offset(subscripts, type.strides)});
  }

  void store(int root) {
    const Value& value = values_.all[root];
    const Axes own_axes = axes_of(value.type.shape);
    std::vector<Index> subscripts(own_axes.size());
    Substitution renaming;
    for (const int dimension : memory_order(value.type)) {
      subscripts[dimension] = nest().axes[renaming.size()];
      renaming.emplace_back(own_axes[dimension], subscripts[dimension]);
    }
    const Expr element = substitute(value.element, renaming);
    const Expr stored = without_rounding(value.def ? compute(element) : lower(element));
    const Index offset = flat_offset(subscripts, value.type.strides);
    nest().stores.push_back({buffer_for(values_.tensor_of(root), true), offset, stored});
    if (value.needs_exact_copy)
      nest().stores.push_back({buffer_for(values_.exact_tensor_of(root), true), offset, stored, true});
  }

  /// An expression of the form as one of the nest. With `exact`, kept operands that overflowed come from their fp32
  /// copies.
  Expr lower(const Expr& expr, bool exact = false) {
    return rewrite(expr, [&](const Expr& node) -> Expr {
      if (node->op == Op::Load) return load_tensor(node->id, node->indices);
      if (node->op != Op::Apply || refused_) return node;
      const int value = values_.position.at(node->def);
      if (!kept_[value]) return compute(node);
      Expr held = load_tensor(values_.tensor_of(value), node->indices);
      if (!exact || !values_.all[value].needs_exact_copy) return held;
      const Expr is_finite = make(Op::Equal, {sub(held, held), constant(0)});
      return select(is_finite, held, load_tensor(values_.exact_tensor_of(value), node->indices));
    });
  }

  Expr compute(const Expr& applied) {
    if (const auto found = computed_.find(applied); found != computed_.end()) return found->second;
    const int position = values_.position.at(applied->def);
    const Value& value = values_.all[position];
    if (++inlined_ > max_inlined || (value.compute_once && !seen_.insert(position).second)) refused_ = true;
    if (is_reduced_out_of_range(applied) || has_long_index(applied)) refused_ = true;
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
    const Expr term = lower(body);
    if (over.empty()) return computed_[applied] = term;

    std::ranges::sort(over);
    const Reduction reduction{applied->def->monoid, set_difference(term->axes, over), over, term,
                              can_overflow(value) ? lower(body, true) : nullptr};
    if (count_of(nest().reductions) == max_reductions) refused_ = true;
    nest().reductions.push_back(reduction);
    return computed_[applied] = state(count_of(nest().reductions) - 1, term->kind, reduction.axes);
  }

  /// A rounding that was not outlined is no operand of a contraction in the form, but a stride of 0 can make it one.
  [[nodiscard]] bool can_overflow(const Value& sum) const {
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
  const std::vector<bool>& kept_;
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
