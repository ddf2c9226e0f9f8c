#include "algebra/masks.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "algebra/build.h"
#include "algebra/frames.h"

namespace fw {
namespace {

constexpr double minus_infinity = -HUGE_VAL;
/// Keeps the walks short in expressions that share their parts many times over.
constexpr int most_visits = 64;

bool has(const Expr& expr, Op op) { return !nodes_of({expr}, op).empty(); }

/// What `value == number` says of the boolean that `value` is made from, as in `tril(ones) == 0`.
std::optional<Condition> as_choice(const Expr& value, double number) {
  if (value->op == Op::Cast && value->operands[0]->kind == Kind::Boolean && (number == 0 || number == 1))
    return Condition{value->operands[0], number == 1};
  if (value->op != Op::Select || value->operands[1]->op != Op::Constant || value->operands[2]->op != Op::Constant)
    return std::nullopt;
  const int other = unmasked_operand(value, number);
  return other == 0 ? std::nullopt : std::optional(Condition{value->operands[0], other == 2});
}

/// The same condition on an operand of its test, if the test only negates or repeats that.
std::optional<Condition> simpler(const Condition& condition) {
  const Node& test = *condition.test;
  if ((test.op != Op::Xor && test.op != Op::Equal) || test.operands[0]->op != Op::Constant) return std::nullopt;
  const double number = test.operands[0]->value;
  const Expr& value = test.operands[1];
  auto same = value->kind == Kind::Boolean ? Condition{value, (number != 0) == (test.op == Op::Equal)}
                                           : as_choice(value, number);
  if (same && !condition.wanted) same->wanted = !same->wanted;
  return same;
}

class MaskFinder {
 public:
  MaskFinder(const Axes& over, Masked how) : over_(over), how_(how) {}

  std::vector<Condition> found;

  void zero_unless(const Expr& value) {
    if (!enter(value)) return;
    if (value->op == Op::Exp) minus_infinity_unless(value->operands[0]);
    if (value->op == Op::Round) zero_unless(value->operands[0]);
    if (is_plain_definition(value)) zero_unless(open(value, 0).body);
    if (value->op == Op::Mul && std::ranges::all_of(value->operands, [&](const Expr& f) { return keeps_zero(f); })) {
      for (const Expr& factor : value->operands) zero_unless(factor);
    }
    if (const int kept = unmasked_operand(value, 0)) {
      under({value->operands[0], kept == 1}, false, [&] { zero_unless(value->operands[kept]); });
    }
  }

  void minus_infinity_unless(const Expr& value) {
    if (!enter(value)) return;
    if (is_plain_definition(value)) minus_infinity_unless(open(value, 0).body);
    if (value->op == Op::Sub && keeps_infinity(value->operands[1])) minus_infinity_unless(value->operands[0]);
    if (value->op == Op::Mul) {
      if (const Expr scaled = without_positive_numbers(value); scaled != value) minus_infinity_unless(scaled);
    }
    if (const int kept = unmasked_operand(value, minus_infinity)) {
      under({value->operands[0], kept == 1}, true, [&] { minus_infinity_unless(value->operands[kept]); });
    }
  }

 private:
  bool enter(const Expr& value) { return depends_on(value, over_) && ++visits_ <= most_visits; }

  static bool is_plain_definition(const Expr& value) {
    return value->op == Op::Apply && value->def->monoid == Monoid::None;
  }

  /// A masked score is -inf, and its product with its own exponential is NaN as written.
  [[nodiscard]] bool keeps_zero(const Expr& factor) const {
    if (!depends_on(factor, over_)) return how_ == Masked::UnlessItsRowIsNan || is_positive_number(factor);
    return masks_of(factor, Monoid::Max, over_, Masked::UnlessItsRowIsNan).empty();
  }

  [[nodiscard]] bool keeps_infinity(const Expr& subtracted) const {
    return how_ == Masked::UnlessItsRowIsNan || depends_on(subtracted, over_) || has_finite_floor(subtracted);
  }

  /// Notes a select's masks, and then looks at what it keeps.
  void under(const Condition& whole, bool is_exponent, const std::function<void()>& look) {
    const std::vector<Condition> outer = paddings_;
    for (const Condition& part : conjuncts_of(whole)) {
      note(part, is_exponent, outer);
      if (is_padding(part)) paddings_.push_back(part);
    }
    look();
    paddings_ = outer;
  }

  static bool is_padding(const Condition& part) {
    const auto is_fixed = [](const Expr& side) { return side->axes.empty(); };
    return compares_positions(part) && !has(part.test, Op::Load) && std::ranges::any_of(part.test->operands, is_fixed);
  }

  void note(Condition part, bool is_exponent, const std::vector<Condition>& paddings) {
    const Expr test = part.test;
    if (!depends_on(test, over_) || has(test, Op::Apply) || has(test, Op::State)) return;
    const bool moves = has(test, Op::Load) || !set_difference(test->axes, over_).empty();
    if (!is_exponent && !(moves && compares_positions(part))) return;
    // A mask is used outside its select, where its loads must still not be made in the padding.
    for (const Condition& padding : paddings) {
      const auto is_guarded = [&](const Expr& load) { return depends_on(load, padding.test->axes); };
      if (std::ranges::any_of(nodes_of({test}, Op::Load), is_guarded))
        part = {select(padding.expr(), part.expr(), constant(0, Kind::Boolean))};
    }
    if (std::ranges::count(found, part) == 0) found.push_back(part);
  }

  const Axes& over_;
  Masked how_;
  int visits_ = 0;
  /// The comparisons of positions with numbers under which the walk is.
  std::vector<Condition> paddings_;
};

}  // namespace

Expr Condition::expr() const { return wanted ? test : make(Op::Xor, {test, constant(1, Kind::Boolean)}); }

std::vector<Condition> conjuncts_of(const Condition& condition) {
  std::vector<Condition> parts;
  std::vector<Condition> pending{condition};
  for (int visits = 0; !pending.empty(); ++visits) {
    const Condition next = pending.back();
    pending.pop_back();
    if (const auto same = simpler(next)) {
      pending.push_back(*same);
    } else if (next.test->op == (next.wanted ? Op::And : Op::Or) && visits < most_visits) {
      for (const Expr& operand : next.test->operands) pending.push_back({operand, next.wanted});
    } else {
      parts.push_back(next);
    }
  }
  return parts;
}

bool compares_positions(const Condition& condition) {
  const Expr& test = condition.test;
  return is_comparison(test->op) && test->operands[0]->kind == Kind::Integer && has(test, Op::Position);
}

std::vector<Condition> masks_of(const Expr& term, Monoid monoid, const Axes& over, Masked how) {
  MaskFinder finder(over, how);
  if (term->kind == Kind::Real) monoid == Monoid::Max ? finder.minus_infinity_unless(term) : finder.zero_unless(term);
  return finder.found;
}

Expr masked_factor(const Expr& factor, const Expr& condition) {
  const Expr value = skip_round(factor);
  const Expr masked = select(condition, value, constant(0, value->kind));
  if (masked == value) return factor;
  const bool is_operand = (factor->op == Op::Round || factor->op == Op::Load) && is_half(factor->dtype);
  return is_operand ? round_operand(masked, factor->dtype) : masked;
}

Expr with_masks_on_factors(const Expr& term, const Axes& over,
                           const std::function<bool(const Condition&, const Expr& factor)>& is_wanted) {
  const std::vector<Condition> masks = masks_of(term, Monoid::Sum, over, Masked::UnlessItsRowIsNan);
  if (masks.empty()) return term;
  std::vector<Expr> factors = factors_of(term);
  for (Expr& factor : factors) {
    if (!depends_on(factor, over)) continue;
    const std::vector<Condition> own = masks_of(factor, Monoid::Sum, over, Masked::UnlessItsRowIsNan);
    Expr all = constant(1, Kind::Boolean);
    for (const Condition& mask : masks) {
      if (std::ranges::count(own, mask) == 0 && (!is_wanted || is_wanted(mask, factor)))
        all = make(Op::And, {all, mask.expr()});
    }
    factor = masked_factor(factor, all);
  }
  return mul(factors);
}

int unmasked_operand(const Expr& node, double otherwise) {
  if (node->op != Op::Select) return 0;
  if (is_constant(node->operands[2], otherwise)) return 1;
  return is_constant(node->operands[1], otherwise) ? 2 : 0;
}

}  // namespace fw
