// The builders of scalar operations, and the simplifications that make two spellings one expression.

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <tuple>

#include "algebra/build.h"
#include "algebra/check.h"
#include "support/error.h"

namespace fw {
namespace {

/// Wider sums and products stay nested, or repeated squaring would double a node's size at each step.
constexpr std::size_t max_flat_operands = 64;
/// Indices stay far enough from 2^63 that range analysis cannot overflow.
constexpr double max_position = 0x1p30;

Expr node_of(Op op, Kind kind, std::vector<Expr> operands, DType dtype = DType::Float32) {
  return intern(Node{.op = op, .kind = kind, .dtype = dtype, .operands = std::move(operands)});
}

void sort_operands(std::vector<Expr>& operands) {
  std::ranges::sort(operands, [](const Expr& a, const Expr& b) {
    if ((a->op == Op::Constant) != (b->op == Op::Constant)) return a->op == Op::Constant;
    return std::tie(a->shape_hash, a->axes, a->hash) < std::tie(b->shape_hash, b->axes, b->hash);
  });
}

/// `(x / m) * (x / m)` is how programs square what is too large or too small to be squared first.
bool is_power_of_quotient(const Expr& factor, const std::vector<Expr>& factors) {
  const auto divides = [](const Expr& inner) { return inner->op == Op::Recip; };
  return factor->op == Op::Mul && std::ranges::any_of(factor->operands, divides) &&
         std::ranges::count(factors, factor) > 1;
}

std::vector<Expr> flattened(Op op, const std::vector<Expr>& operands) {
  std::vector<Expr> flat;
  for (const Expr& operand : operands) {
    if (operand->op == op && !is_power_of_quotient(operand, operands)) {
      flat.insert(flat.end(), operand->operands.begin(), operand->operands.end());
    } else {
      flat.push_back(operand);
    }
  }
  return flat.size() <= max_flat_operands ? flat : operands;
}

/// Whether a folded constant still means the same in a kernel, which holds it as fp32 or int64.
bool fits(double value, Kind kind) {
  if (kind != Kind::Real) return std::fabs(value) < 0x1p53;
  return value == 0 || (std::fabs(value) >= 0x1p-126 && std::fabs(value) <= 0x1p127);
}

/// The result of an operation on two constants, if a double holds it exactly.
std::optional<double> exactly(Op op, double a, double b, Kind kind) {
  const double result = op == Op::Recip ? a / b : evaluate_real(op, a, b);
  bool exact = false;
  if (op == Op::Add) exact = result - a == b && result - b == a;
  if (op == Op::Mul) exact = std::fma(a, b, -result) == 0;
  if (op == Op::Recip) exact = std::fma(result, b, -a) == 0;
  const bool only_the_sign = op == Op::Mul && (std::fabs(a) == 1 || std::fabs(b) == 1) && kind == Kind::Real;
  return only_the_sign || (exact && fits(result, kind)) ? std::optional(result) : std::nullopt;
}

/// Takes out of `operands` the constants that fold exactly, and returns their sum or product.
double fold_constants(Op op, std::vector<Expr>& operands) {
  double folded = op == Op::Add ? 0 : 1;
  const double neutral = folded;
  std::erase_if(operands, [&](const Expr& operand) {
    if (operand->op != Op::Constant) return false;
    const auto next = folded == neutral ? operand->value : exactly(op, folded, operand->value, operand->kind);
    folded = next.value_or(folded);
    return next.has_value();
  });
  return folded;
}

std::optional<Index> as_index(const Expr& expr) {
  if (expr->op == Op::Position) {
    const IndexRange range = expr->indices[0].range();
    if (static_cast<double>(std::max(-range.low, range.high)) < max_position * max_position) return expr->indices[0];
  }
  if (expr->op == Op::Constant && expr->kind == Kind::Integer && std::fabs(expr->value) < max_position * max_position) {
    return Index(static_cast<i64>(expr->value));
  }
  return std::nullopt;
}

bool is_small(const Index& index) {
  const IndexRange range = index.range();
  return static_cast<double>(std::max(-range.low, range.high)) < max_position;
}

/// Affine arithmetic on positions stays one position, where range analysis can see it.
std::optional<Expr> fold_positions(Op op, const Expr& left, const Expr& right) {
  const auto a = as_index(left);
  const auto b = as_index(right);
  if (!a || !b) return std::nullopt;
  if (is_comparison(op)) {
    const auto [low, high] = (*a - *b).range();
    const i64 at_low = evaluate_integer(op, low, 0);
    const bool decided = op == Op::Equal ? low > 0 || high < 0 || low == high : at_low == evaluate_integer(op, high, 0);
    return decided ? std::optional(constant(static_cast<double>(at_low), Kind::Boolean)) : std::nullopt;
  }
  if (!is_small(*a) || !is_small(*b)) return std::nullopt;
  if (op == Op::Add) return position(*a + *b);
  if (op == Op::Sub) return position(*a - *b);
  if (op == Op::Mul && a->is_constant()) return position(*b * a->constant());
  if (op == Op::Mul && b->is_constant()) return position(*a * b->constant());
  return std::nullopt;
}

bool is_negative(const Expr& term) {
  if (term->op == Op::Mul) return is_constant(term->operands[0], -1);
  return term->op == Op::Constant && term->value < 0 && std::isfinite(term->value) &&
         (term->kind == Kind::Real || fits(term->value, term->kind));
}

Expr make_sum(const std::vector<Expr>& operands, Kind kind) {
  std::vector<Expr> terms = flattened(Op::Add, operands);
  sort_operands(terms);
  const double folded = fold_constants(Op::Add, terms);
  std::vector<Expr> added;
  std::vector<Expr> subtracted;
  const auto place = [&](const Expr& term) {
    is_negative(term) ? subtracted.push_back(negate(term)) : added.push_back(term);
  };
  for (auto run = terms.begin(); run != terms.end();) {
    const auto end = std::find_if(run, terms.end(), [&](const Expr& term) { return term != *run; });
    place(end - run == 1 ? *run : mul({constant(static_cast<double>(end - run), kind), *run}));
    run = end;
  }
  if (folded != 0) place(constant(folded, kind));
  if (!subtracted.empty()) return added.empty() ? negate(add(subtracted)) : sub(add(added), add(subtracted));
  if (added.size() <= 1) return added.empty() ? constant(0, kind) : added[0];
  sort_operands(added);
  return node_of(Op::Add, kind, added);
}

/// `exp(a) / exp(a)` is what normalising over an axis of extent 1 leaves, and must not overflow. `a - a` keeps a NaN.
void cancel_exponentials(std::vector<Expr>& factors) {
  for (Expr& factor : factors) {
    if (factor->op != Op::Recip || factor->operands[0]->op != Op::Exp) continue;
    const auto same = std::ranges::find(factors, factor->operands[0]);
    if (same == factors.end()) continue;
    *same = make(Op::Exp, {sub((*same)->operands[0], (*same)->operands[0])});
    factor = constant(1);
  }
}

Expr make_product(const std::vector<Expr>& operands, Kind kind) {
  std::vector<Expr> factors = flattened(Op::Mul, operands);
  cancel_exponentials(factors);
  sort_operands(factors);
  double folded = fold_constants(Op::Mul, factors);
  std::erase_if(factors, [&](const Expr& factor) {
    if (factor->op != Op::Recip || factor->operands[0]->op != Op::Constant) return false;
    const auto quotient = exactly(Op::Recip, folded, factor->operands[0]->value, kind);
    folded = quotient.value_or(folded);
    return quotient.has_value();
  });
  if (folded != 1 || factors.empty()) factors.push_back(constant(folded, kind));
  if (factors.size() == 1) return factors[0];
  sort_operands(factors);
  return node_of(Op::Mul, kind, factors);
}

Expr make_difference(const Expr& a, const Expr& b) {
  if (is_constant(b, 0)) return a;
  if (is_constant(a, 0)) return negate(b);
  if (a->op == Op::Constant && b->op == Op::Constant) {
    if (const auto value = exactly(Op::Add, a->value, -b->value, a->kind)) return constant(*value, a->kind);
  }
  return node_of(Op::Sub, a->kind, {a, b});
}

Expr make_reciprocal(const Expr& a) {
  if (a->op == Op::Recip) return a->operands[0];
  if (a->op == Op::Sqrt) return make(Op::Rsqrt, a->operands);
  if (a->op == Op::Rsqrt) return make(Op::Sqrt, a->operands);
  if (a->op == Op::Constant) {
    if (const auto value = exactly(Op::Recip, 1, a->value, Kind::Real)) return constant(*value);
  }
  return node_of(Op::Recip, Kind::Real, {a});
}

Expr make_select(std::vector<Expr> operands) {
  const Expr condition = operands[0];
  ensure(condition->kind == Kind::Boolean && operands[1]->kind == operands[2]->kind, "select of mixed kinds");
  if (condition->op == Op::Constant) return operands[condition->value != 0 ? 1 : 2];
  if (operands[1] == operands[2]) return operands[1];
  const Kind kind = operands[1]->kind;
  return node_of(Op::Select, kind, std::move(operands));
}

bool commutes(Op op) {
  return op == Op::Max || op == Op::Min || op == Op::Equal || op == Op::And || op == Op::Or || op == Op::Xor;
}

Expr make_other(Op op, std::vector<Expr> operands, Kind kind) {
  if (commutes(op)) sort_operands(operands);
  const Expr& first = operands.front();
  const Expr& last = operands.back();
  if (first->op == Op::Constant && last->op == Op::Constant && (is_comparison(op) || op == Op::Max || op == Op::Min)) {
    return constant(evaluate_real(op, first->value, last->value), is_comparison(op) ? Kind::Boolean : kind);
  }
  if (first->op == Op::Constant && kind == Kind::Boolean && (op == Op::And || op == Op::Or)) {
    return (first->value != 0) == (op == Op::And) ? last : first;
  }
  if (first == last && (op == Op::Max || op == Op::Min)) return first;
  return node_of(op, is_comparison(op) ? Kind::Boolean : kind, std::move(operands));
}

}  // namespace

Expr constant(double value, Kind kind) {
  if (std::isnan(value)) value = std::numeric_limits<double>::quiet_NaN();
  return intern(Node{.op = Op::Constant, .kind = kind, .value = value == 0 ? 0 : value});
}

Expr make(Op op, std::vector<Expr> operands) {
  const bool variadic = op == Op::Add || op == Op::Mul;
  ensure(!is_leaf(op) && op != Op::Cast && op != Op::Round && !operands.empty() &&
             (variadic || count_of(operands) == arity_of(op)),
         "{} cannot be made of {} operands", name_of(op), operands.size());
  if (op == Op::Select) return make_select(std::move(operands));
  const Kind kind = operands[0]->kind;
  ensure(takes(op, kind) && std::ranges::all_of(operands, [&](const Expr& operand) { return operand->kind == kind; }),
         "{} got an operand of a kind that it does not take", name_of(op));
  if (kind == Kind::Integer && operands.size() == 2) {
    if (const auto folded = fold_positions(op, operands[0], operands[1])) return *folded;
  }
  if (variadic && operands.size() == 1) return operands[0];
  switch (op) {
    case Op::Add: return make_sum(operands, kind);
    case Op::Mul: return make_product(operands, kind);
    case Op::Sub: return make_difference(operands[0], operands[1]);
    case Op::Recip: return make_reciprocal(operands[0]);
    default: return make_other(op, std::move(operands), kind);
  }
}

Expr cast(const Expr& value, DType dtype) {
  const Kind kind = kind_of(dtype);
  if (kind == Kind::Real && dtype != DType::Float8E4M3) dtype = DType::Float32;
  const bool widest = dtype == DType::Float32 || dtype == DType::Int64 || dtype == DType::Bool;
  const bool already = (value->op == Op::Load || value->op == Op::Cast) && value->dtype == dtype;
  if ((widest && value->kind == kind) || already) return value;
  if (value->op == Op::Constant) {
    return constant(dtype == DType::Float32 ? value->value : round_to(dtype, value->value), kind);
  }
  if (value->op == Op::Position && kind == Kind::Integer) {
    const IndexRange range = value->indices[0].range();
    if (range.low >= 0 && static_cast<double>(range.high) <= largest_value(dtype)) return value;
  }
  return node_of(Op::Cast, kind, {dtype == DType::Float8E4M3 ? cast(value, DType::Float32) : value}, dtype);
}

Expr round_operand(const Expr& value, DType dtype) {
  ensure(is_half(dtype) && value->kind == Kind::Real, "only reals are rounded, and only to 16 bits");
  if ((value->op == Op::Load || value->op == Op::Round) && value->dtype == dtype) return value;
  if (value->op == Op::Constant) return value;
  return node_of(Op::Round, Kind::Real, {value}, dtype);
}

}  // namespace fw
