#include "verify/range.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <unordered_map>

#include "algebra/build.h"

namespace fw {
namespace {

constexpr double largest_real = std::numeric_limits<float>::max();
constexpr Interval any_real{-largest_real, largest_real};
constexpr Interval any_integer{-0x1p63, 0x1p63};
constexpr size_t most_memoised = 1U << 14U;
constexpr int most_guesses = 32;
/// Nodes further down may hold anything, so a long chain of definitions cannot overflow the stack.
constexpr int deepest_walk = 512;

bool is_reduction(const Expr& expr, Monoid monoid) { return expr->op == Op::Apply && expr->def->monoid == monoid; }

/// The values of `axis` that might turn `pattern` into `term`. All are within the axis.
std::vector<Index> guesses_for(Axis axis, const OpenDefinition& pattern, const Expr& term) {
  std::vector<Index> guesses;
  const auto guess = [&](const Index& index) {
    if (std::ranges::find(guesses, index) == guesses.end()) guesses.push_back(index);
  };
  Substitution origin;
  for (const Axis bound : pattern.bound) origin.emplace_back(bound, Index(0));
  const std::vector<Expr> found = nodes_of({term});
  for (const Expr& leaf : nodes_of({pattern.body})) {
    for (size_t d = 0; d < leaf->indices.size(); ++d) {
      const i64 stride = leaf->indices[d].stride(axis);
      if (stride <= 0) continue;
      for (const Expr& other : found) {
        if (other->op != leaf->op || other->id != leaf->id || other->def != leaf->def) continue;
        if (other->indices.size() != leaf->indices.size()) continue;
        const Index offset = other->indices[d] - leaf->indices[d].substitute(origin);
        if (offset.range().low >= 0) guess(offset / stride % axis.extent);
      }
    }
  }
  for (const Axis other : term->axes) {
    if (other.extent == axis.extent) guess(other);
  }
  return guesses;
}

bool is_instance(const Expr& term, const OpenDefinition& pattern) {
  std::vector<std::vector<Index>> guesses;
  for (const Axis axis : pattern.bound) {
    guesses.push_back(guesses_for(axis, pattern, term));
    if (guesses.back().empty()) return false;
  }
  for (int attempt = 0; attempt < most_guesses; ++attempt) {
    Substitution substitution;
    size_t digits = attempt;
    for (size_t a = 0; a < guesses.size(); ++a) {
      substitution.emplace_back(pattern.bound[a], guesses[a][digits % guesses[a].size()]);
      digits /= guesses[a].size();
    }
    if (digits > 0) break;
    if (substitute(pattern.body, substitution) == term) return true;
  }
  return false;
}

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

/// Larger reals are infinite, and larger integers wrap.
Interval representable(Interval range, Kind kind) {
  if (kind == Kind::Boolean) return {0, 1};
  if (kind == Kind::Integer) return range.magnitude() < any_integer.high ? range : any_integer;
  return {std::clamp(range.low, -largest_real, largest_real), std::clamp(range.high, -largest_real, largest_real)};
}

Interval times(Interval a, Interval b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return representable({low, high}, Kind::Real);
}

Interval range_of_type(DType dtype) {
  const double largest = largest_value(dtype);
  return {is_float(dtype) ? -largest : lowest_value(dtype), largest};
}

/// The largest constant `c` for which `total` is provably at least `c * term`, where `term` is never negative.
std::optional<double> share_of(const Expr& term, const Expr& total) {
  const std::vector<Expr> parts = terms_of(total);
  if (std::ranges::any_of(parts, [](const Expr& part) { return range_of(part).low < 0; })) return std::nullopt;
  for (const Expr& part : parts) {
    double share = 1;
    int sums = 0;
    for (const Expr& factor : factors_of(part)) {
      if (factor->op == Op::Constant) {
        share *= factor->value;
      } else if (factor->op == Op::Recip && factor->operands[0]->op == Op::Constant) {
        share /= factor->operands[0]->value;
      } else if (is_reduction(factor, Monoid::Sum) && range_of(factor->def->body).low >= 0 &&
                 is_term_of(term, factor, Monoid::Sum)) {
        ++sums;
      } else {
        share = 0;
      }
    }
    if (sums == 1 && share > 0) return share;
  }
  return std::nullopt;
}

/// The range of `value * divisor`, if the divisor is the reciprocal of a norm of that value.
std::optional<Interval> range_of_normalised(const Expr& value, const Expr& divisor) {
  if (value->axes.empty() || (divisor->op != Op::Recip && divisor->op != Op::Rsqrt)) return std::nullopt;
  const Expr& norm = divisor->operands[0];
  if (divisor->op == Op::Rsqrt || norm->op == Op::Sqrt) {
    const auto share = share_of(mul({value, value}), divisor->op == Op::Rsqrt ? norm : norm->operands[0]);
    if (!share) return std::nullopt;
    const double limit = 2 / std::sqrt(*share);  // Doubled, because a subnormal square may round down.
    return Interval{-limit, limit};
  }
  const auto share = range_of(value).low >= 0 ? share_of(value, norm) : std::nullopt;
  return share ? std::optional(Interval{0, 1 / *share}) : std::nullopt;
}

std::optional<Interval> range_of_pair(const Expr& a, const Expr& b) {
  if (a == b) return Interval{0, times(range_of(a), range_of(a)).high};
  const auto range = range_of_normalised(a, b);
  return range ? range : range_of_normalised(b, a);
}

Interval range_of_product(std::vector<Expr> factors) {
  Interval product{1, 1};
  while (!factors.empty()) {
    const Expr factor = factors.back();
    factors.pop_back();
    std::optional<Interval> pair;
    for (auto other = factors.begin(); other != factors.end(); ++other) {
      pair = range_of_pair(factor, *other);
      if (!pair) continue;
      factors.erase(other);
      break;
    }
    const Interval next = pair.value_or(range_of(factor));
    // A bound that was cut off at the largest real must not be scaled down again.
    const bool unbounded = product.magnitude() >= largest_real;
    product = times(product, next);
    if (unbounded) product = {product.low < 0 ? -largest_real : 0, product.high > 0 ? largest_real : 0};
  }
  return product;
}

/// An infinite operand lets the other one through, so only a constant narrows the range.
Interval range_of_extreme(const Expr& expr) {
  Interval range = hull(range_of(expr->operands[0]), range_of(expr->operands[1]));
  for (const Expr& operand : expr->operands) {
    if (operand->op != Op::Constant || !std::isfinite(operand->value)) continue;
    (expr->op == Op::Max ? range.low : range.high) = operand->value;
  }
  return range;
}

Interval range_of_applied(const Definition& def) {
  const Interval term = range_of(def.body);
  if (def.monoid != Monoid::Sum) return term;
  const auto count = static_cast<double>(volume(def.bound));
  return {term.low * count, term.high * count};
}

Interval range_of_cast(const Expr& expr) {
  const Interval all = range_of_type(expr->dtype);
  const Interval value = range_of(expr->operands[0]);
  if (expr->operands[0]->kind == Kind::Real || value.low < all.low || value.high > all.high) return all;
  return is_float(expr->dtype) ? Interval{round_to(expr->dtype, value.low), round_to(expr->dtype, value.high)} : value;
}

Interval range_of_function(Op op, Interval x) {
  switch (op) {
    case Op::Round: return x;
    case Op::Recip: return x.low > 0 ? Interval{0, 1 / x.low} : Interval{x.low < 0 ? -largest_real : 0, largest_real};
    case Op::Exp: return {0, std::exp(x.high)};
    case Op::Log: return {-104, x.high > 0 ? std::max(std::log(x.high), 0.0) : 0};
    case Op::Sqrt: return {std::sqrt(std::max(x.low, 0.0)), std::sqrt(std::max(x.high, 0.0))};
    case Op::Rsqrt: return {0, x.low > 0 ? 1 / std::sqrt(x.low) : largest_real};
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return {-1, 1};
    case Op::Binade: return {0x1p-60, 0x1p60};
    default: return any_real;
  }
}

Interval compute_range(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  switch (expr->op) {
    case Op::Constant: return std::isfinite(expr->value) ? Interval{expr->value, expr->value} : Interval{0, 0};
    case Op::Position: {
      const IndexRange range = expr->indices[0].range();
      return {static_cast<double>(range.low), static_cast<double>(range.high)};
    }
    case Op::Load: return range_of_type(expr->dtype);
    case Op::Apply: return range_of_applied(*expr->def);
    case Op::Add: {
      Interval sum;
      for (const Expr& term : operands) sum = {sum.low + range_of(term).low, sum.high + range_of(term).high};
      return sum;
    }
    case Op::Mul: return range_of_product(operands);
    case Op::Sub: {
      const Interval a = range_of(operands[0]);
      const Interval b = range_of(operands[1]);
      const bool shifted = expr->kind == Kind::Real && is_at_most(operands[0], operands[1]);
      return {std::min(a.low - b.high, shifted ? 0 : largest_real), shifted ? 0 : a.high - b.low};
    }
    case Op::Max:
    case Op::Min: return range_of_extreme(expr);
    case Op::Select: return hull(range_of(operands[1]), range_of(operands[2]));
    case Op::Cast: return range_of_cast(expr);
    case Op::And:
      for (const Expr& operand : operands) {
        if (operand->op == Op::Constant && operand->value >= 0) return {0, operand->value};
      }
      return any_real;
    case Op::Xor: {
      const Interval both = hull(range_of(operands[0]), range_of(operands[1]));
      return both.low >= 0 ? Interval{0, std::exp2(std::ilogb(std::max(both.high, 1.0)) + 1) - 1} : any_real;
    }
    case Op::ShiftRight: return hull(range_of(operands[0]), {0, 0});
    default: return operands.size() == 1 ? range_of_function(expr->op, range_of(operands[0])) : any_real;
  }
}

}  // namespace

Interval range_of(const Expr& expr) {
  thread_local std::unordered_map<Expr, Interval> memo;
  thread_local int depth = 0;
  if (const auto known = memo.find(expr); known != memo.end()) return known->second;
  if (depth > deepest_walk) return representable(any_real, expr->kind);
  // Emptying it in the middle of a walk would make shared nodes cost exponential time.
  if (depth == 0 && memo.size() > most_memoised) memo.clear();
  struct Nesting {
    Nesting() { ++depth; }
    ~Nesting() { --depth; }
  } const nesting;
  const Interval range = representable(compute_range(expr), expr->kind);
  memo.emplace(expr, range);
  return range;
}

bool is_term_of(const Expr& term, const Expr& applied, Monoid monoid) {
  OpenDefinition pattern{{}, applied};
  Axes in_use = set_union(term->axes, applied->axes);
  while (is_reduction(pattern.body, monoid)) {
    const OpenDefinition inner = open(pattern.body, next_axis_id(in_use));
    pattern = {set_union(pattern.bound, inner.bound), inner.body};
    in_use = set_union(in_use, inner.bound);
    if (is_instance(term, pattern)) return true;
  }
  return false;
}

bool is_at_most(const Expr& value, const Expr& bound) {
  if (value == bound || is_constant(value, -largest_real)) return true;
  const auto includes = [&](const Expr& part) { return is_at_most(value, part); };
  if (bound->op == Op::Max && std::ranges::any_of(bound->operands, includes)) return true;
  const auto is_above = [&](const Expr& part) { return is_constant(part, largest_real) || includes(part); };
  if (bound->op == Op::Min && std::ranges::all_of(bound->operands, is_above)) return true;
  if (is_term_of(value, bound, Monoid::Max)) return true;
  const auto is_included = [&](const Expr& part) { return is_at_most(part, bound); };
  if (value->op == Op::Min) return std::ranges::any_of(value->operands, is_included);
  return value->op == Op::Max && std::ranges::all_of(value->operands, is_included);
}

}  // namespace fw
