#include "tile/bounds.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "algebra/build.h"
#include "algebra/masks.h"

namespace fw {
namespace {

/// With these limits on its parts, no sum on either side of a comparison wraps.
constexpr double largest_part = 0x1p40;
constexpr double largest_coefficient = 0x1p16;
constexpr int most_parts = 16;
/// As a loaded part, this meets every bound.
constexpr double no_limit = 0x1p61;

/// An integer as an affine index plus multiples of values from memory.
class LinearForm {
 public:
  explicit LinearForm(const Axes& over) : over_(over) {}

  Index index;
  std::vector<std::pair<double, Expr>> loaded;

  /// False if the value has no such form.
  bool include(const Expr& value, double times) {
    if (++parts_ > most_parts || std::fabs(times) > largest_coefficient) return false;
    if (value->op == Op::Constant || value->op == Op::Position) return include_index(value, static_cast<i64>(times));
    if (nodes_of({value}, Op::Position).empty()) {
      loaded.emplace_back(times, value);
      return !depends_on(value, over_) && nodes_of({value}, Op::State).empty();
    }
    const std::vector<Expr>& operands = value->operands;
    if (value->op == Op::Sub) return include(operands[0], times) && include(operands[1], -times);
    if (value->op == Op::Add) return std::ranges::all_of(operands, [&](const Expr& x) { return include(x, times); });
    return value->op == Op::Mul && operands.size() == 2 && operands[0]->op == Op::Constant &&
           include(operands[1], times * operands[0]->value);
  }

 private:
  bool include_index(const Expr& value, i64 times) {
    if (std::fabs(value->value) > largest_part) return false;
    const Index part = value->op == Op::Position ? value->indices[0] : Index(static_cast<i64>(value->value));
    if (static_cast<double>(std::max(-part.range().low, part.range().high)) > largest_part) return false;
    index = index + (part * times);
    return part.is_affine();
  }

  const Axes& over_;
  int parts_ = 0;
};

bool is_narrow(const Expr& value) {
  return (value->op == Op::Load || value->op == Op::Cast) && value->dtype != DType::Int64;
}

/// Adds `low + gap <= high`.
void add_bound(const Expr& low, i64 gap, const Expr& high, const Axes& over, Bounds& bounds) {
  LinearForm form(over);
  if (!form.include(high, 1) || !form.include(low, -1)) {
    bounds.is_exact = false;
    return;
  }
  Bound bound{form.index - gap, nullptr};
  if (form.loaded.size() == 1 && form.loaded[0].second == high) {
    bound.loaded = high;
  } else if (form.loaded.size() == 1 && form.loaded[0].second == low) {
    bound = {bound.index + 1, sub(integer(-1), low)};  // Unlike a negation, this cannot wrap.
  } else if (!form.loaded.empty()) {
    std::vector<Expr> terms;
    Expr tame = constant(1, Kind::Boolean);
    for (const auto& [times, value] : form.loaded) {
      terms.push_back(mul({integer(times), value}));
      if (is_narrow(value)) continue;
      tame = make(Op::And, {tame, make(Op::Less, {integer(-largest_part), value})});
      tame = make(Op::And, {tame, make(Op::Less, {value, integer(largest_part)})});
      bounds.is_exact = false;
    }
    bound.loaded = select(tame, add(terms), integer(no_limit));
  }
  bounds.all.push_back(bound);
}

}  // namespace

Bounds bounds_of(const Expr& condition, const Axes& over) {
  Bounds bounds;
  for (const Condition& part : conjuncts_of({condition})) {
    const auto& [test, wanted] = part;
    if (!compares_positions(part) || (test->op == Op::Equal && !wanted)) {
      bounds.is_exact = false;
      continue;
    }
    const Expr& low = test->operands[wanted ? 0 : 1];
    const Expr& high = test->operands[wanted ? 1 : 0];
    add_bound(low, (test->op == Op::Less) == wanted ? 1 : 0, high, over, bounds);
    if (test->op == Op::Equal) add_bound(high, 0, low, over, bounds);
  }
  return bounds;
}

std::vector<Bound> support_of(const Reduction& reduction) {
  std::vector<Bound> support;
  for (const Condition& mask : masks_of(reduction.term, reduction.monoid, reduction.over, Masked::Always)) {
    for (const Bound& bound : bounds_of(mask.expr(), reduction.over).all) support.push_back(bound);
  }
  return support;
}

}  // namespace fw
