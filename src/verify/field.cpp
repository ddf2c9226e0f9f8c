#include "verify/field.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "support/hash.h"

namespace fw {
namespace {

__extension__ using u128 = unsigned __int128;

/// Arithmetic on residues in Montgomery form.
template <u64 prime>
struct Modular {
  static constexpr u64 one = (u128{1} << 64U) % prime;

  static constexpr u64 add(u64 a, u64 b) { return a + b >= prime ? a + b - prime : a + b; }
  static constexpr u64 subtract(u64 a, u64 b) { return a >= b ? a - b : a + prime - b; }
  static constexpr u64 multiply(u64 a, u64 b) {
    const u128 product = u128{a} * b;
    const u64 correction = static_cast<u64>(product) * inverse_of_prime;
    return subtract(static_cast<u64>(product >> 64U), static_cast<u64>((u128{correction} * prime) >> 64U));
  }
  static constexpr u64 of(i64 value) {
    return multiply(static_cast<u64>(floor_mod(value, static_cast<i64>(prime))), one_squared);
  }
  static constexpr u64 plain(u64 a) { return multiply(a, 1); }
  static constexpr u64 power(u64 base, u64 exponent) {
    u64 result = one;
    for (; exponent != 0; exponent >>= 1U, base = multiply(base, base)) {
      if ((exponent & 1U) != 0) result = multiply(result, base);
    }
    return result;
  }
  static constexpr u64 inverse(u64 a) { return power(a, prime - 2); }
  /// `significand * 2^exponent`.
  static constexpr u64 of(i64 significand, int exponent) {
    return multiply(of(significand), power(of(exponent < 0 ? (prime + 1) / 2 : 2), std::abs(exponent)));
  }

 private:
  static constexpr u64 one_squared = u128{one} * one % prime;
  /// Modulo 2^64, by Newton's iteration.
  static constexpr u64 inverse_of_prime = [] {
    u64 inverse = prime;
    for (int i = 0; i < 6; ++i) inverse *= 2 - (prime * inverse);
    return inverse;
  }();
};

// Drawn at random: near a power of two, small constants would be congruent to large powers of two.
constexpr u64 prime_q = 0x1c6a538777330bf3;
constexpr u64 prime_p = (2 * prime_q) + 1;
using P = Modular<prime_p>;
using Q = Modular<prime_q>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double largest_exact_integer = 0x1p53;

/// What a hash is of, beside the operations.
enum class Name : std::uint8_t { Infinity = op_count, NotANumber, Axis, Digit, BelowZero, Absence };

Residues operator+(Residues a, Residues b) { return {P::add(a.p, b.p), Q::add(a.q, b.q)}; }
Residues operator-(Residues a, Residues b) { return {P::subtract(a.p, b.p), Q::subtract(a.q, b.q)}; }
Residues operator*(Residues a, Residues b) { return {P::multiply(a.p, b.p), Q::multiply(a.q, b.q)}; }
Residues inverse(Residues a) { return {P::inverse(a.p), Q::inverse(a.q)}; }
Residues residues_of(i64 value) { return {P::of(value), Q::of(value)}; }

Residues residues_of_finite(double value) {
  if (value == std::trunc(value) && std::fabs(value) < 0x1p62) return residues_of(static_cast<i64>(value));
  int exponent = 0;
  const auto significand = static_cast<i64>(std::ldexp(std::frexp(value, &exponent), 53));
  return {P::of(significand, exponent - 53), Q::of(significand, exponent - 53)};
}

FieldValue value_of(Residues number, u64 presence = P::one) { return {.number = number, .presence = presence}; }

/// A fixed square, whose order is therefore q, raised to a residue modulo q. One multiplication for each byte.
u64 generator_power(u64 exponent) {
  static const auto table = [] {
    std::array<std::array<u64, 256>, 8> powers{};
    u64 base = P::power(P::of(0x5851f42d4c957f2d), 2);
    for (auto& row : powers) {
      row[0] = P::one;
      for (std::size_t i = 1; i < row.size(); ++i) row.at(i) = P::multiply(row.at(i - 1), base);
      base = P::multiply(row.back(), base);
    }
    return powers;
  }();
  u64 result = P::one;
  exponent = Q::plain(exponent);
  for (const auto& row : table) {
    result = P::multiply(result, row.at(exponent & 0xFFU));
    exponent >>= 8U;
  }
  return result;
}

/// The result of an operation on constants, where a double holds it exactly.
std::optional<double> fold_reals(Op op, double a, double b) {
  const double result = evaluate_real(op, a, b);
  if (is_comparison(op) || op == Op::Min || op == Op::Max || !std::isfinite(a) || !std::isfinite(b)) return result;
  const bool underflows = a != 0 && b != 0 && std::fabs(result) < 0x1p-900;
  bool exact = false;
  if (op == Op::Add) exact = result - a == b && result - b == a;
  if (op == Op::Sub) exact = result - a == -b && result + b == a;
  if (op == Op::Mul) exact = std::fma(a, b, -result) == 0 && !underflows;
  if (op == Op::Recip) exact = a == 0 || std::fma(result, a, -1) == 0;
  return exact ? std::optional(result) : std::nullopt;
}

std::optional<double> fold(Op op, Kind kind, const FieldValue& a, const FieldValue& b) {
  if (!a.is_known || !b.is_known) return std::nullopt;
  // A NaN is a variable here, so folding it into a constant would make a sum or a product depend on its order.
  const bool has_nan = std::isnan(a.known) || std::isnan(b.known);
  // Beside -inf it is folded even so, or it would count as masked.
  const bool has_mask = a.known == -infinity || b.known == -infinity;
  if ((op == Op::Add || op == Op::Sub || op == Op::Mul) && has_nan && !has_mask) return std::nullopt;
  if (kind == Kind::Real || op <= Op::Equal) return fold_reals(op, a.known, b.known);
  const auto result =
      static_cast<double>(evaluate_integer(op, truncate_to_integer(a.known), truncate_to_integer(b.known)));
  return std::fabs(result) < largest_exact_integer ? std::optional(result) : std::nullopt;
}

}  // namespace

bool same_value(const FieldValue& a, const FieldValue& b) {
  return a.presence == b.presence && (a.presence == 0 || a.number.p == b.number.p);
}
bool is_zero(const FieldValue& value) { return value.number.p == 0; }
bool is_one(const FieldValue& value) { return value.number.p == P::one; }

Field::Field(u64 seed, bool follows_infinity) : key_(hash_of(seed, prime_p)), follows_infinity_(follows_infinity) {}

FieldValue Field::variable(u64 name) const {
  const u64 bits = hash_of(key_, name);
  return value_of({bits % prime_p, scramble(bits ^ key_) % prime_q});
}

FieldValue Field::constant(double value) const {
  FieldValue result;
  if (std::isfinite(value)) {
    result = value_of(residues_of_finite(value));
    result.is_positive = value > 0;
  } else {
    result = variable(hash_of(0, std::isnan(value) ? Name::NotANumber : Name::Infinity));
    if (value < 0) result = value_of(Residues() - result.number, follows_infinity_ ? 0 : P::one);
  }
  result.known = value;
  result.is_known = follows_infinity_ || value != -infinity;
  return result;
}

FieldValue Field::position(const Index& index) const {
  const auto offset = static_cast<double>(index.constant());
  if (index.is_constant() && std::fabs(offset) < largest_exact_integer) return constant(offset);
  Residues total = residues_of(index.constant());
  for (const auto& [atom, coefficient] : index.terms()) {
    const u64 name = atom.is_axis() ? hash_of(0, Name::Axis, atom.axis.id, atom.axis.extent)
                                    : hash_of(0, Name::Digit, atom.inner->hash(), atom.divisor, atom.modulus);
    total = total + (variable(name).number * residues_of(coefficient));
  }
  return value_of(total);
}

FieldValue Field::below_zero(const Index& index) const {
  const auto [low, high] = index.range();
  if (high < 0 || low >= 0) return constant(high < 0 ? 1 : 0);
  if (index.terms().front().coefficient < 0) return subtract(constant(1), below_zero(Index(-1) - index));
  i64 factor = 0;
  for (const Term& term : index.terms()) factor = std::gcd(factor, term.coefficient);
  return variable(hash_of(0, Name::BelowZero, (factor > 1 ? index / factor : index).hash()));
}

FieldValue Field::compare_with_zero(Op comparison, const Index& difference) const {
  if (comparison == Op::Less) return below_zero(difference);
  const FieldValue at_most_zero = below_zero(difference - 1);
  return comparison == Op::LessEqual ? at_most_zero : subtract(at_most_zero, below_zero(difference));
}

FieldValue Field::function(Op op, const FieldValue& a, u64 more) const {
  return variable(hash_of(finite(a).number.p, op, more));
}

/// For operations that know nothing of -inf. The factor keeps the value apart from the one that was never masked.
FieldValue Field::finite(const FieldValue& a) const {
  if (a.presence == P::one) return a;
  const Residues number = is_zero(a) ? residues_of(1) : a.number;
  return value_of(number * variable(hash_of(a.presence, Name::Absence, is_zero(a))).number);
}

FieldValue Field::add(const FieldValue& a, const FieldValue& b) const {
  if (const auto folded = fold(Op::Add, Kind::Real, a, b)) return constant(*folded);
  return value_of(a.number + b.number, P::multiply(a.presence, b.presence));
}

FieldValue Field::subtract(const FieldValue& a, const FieldValue& b) const {
  if (const auto folded = fold(Op::Sub, Kind::Real, a, b)) return constant(*folded);
  return value_of(a.number - finite(b).number, a.presence);
}

FieldValue Field::negative(const FieldValue& a) const { return subtract(constant(0), a); }

FieldValue Field::multiply(const FieldValue& a, const FieldValue& b) const {
  if (const auto folded = fold(Op::Mul, Kind::Real, a, b)) return constant(*folded);
  if (!a.is_positive && !b.is_positive) return value_of(finite(a).number * finite(b).number);
  FieldValue product = value_of(a.number * b.number, a.is_positive ? b.presence : a.presence);
  product.is_positive = a.is_positive && b.is_positive;
  return product;
}

FieldValue Field::reciprocal(const FieldValue& a) const {
  if (is_zero(finite(a))) return constant(infinity);
  FieldValue result = value_of(inverse(finite(a).number));
  result.is_positive = a.is_positive;
  return result;
}

FieldValue Field::square_root(const FieldValue& a) const {
  if (a.is_known && a.known >= 0) {
    const double root = std::sqrt(a.known);
    if (fold_reals(Op::Mul, root, root) == a.known) return constant(root);
  }
  FieldValue root = function(Op::Sqrt, a);
  root.is_positive = a.is_positive;
  return root;
}

/// No exponent has a residue that could be raised again, so within an exponent this is only a random function.
FieldValue Field::exp(const FieldValue& a) const {
  const u64 raised = P::multiply(generator_power(a.number.q), a.presence);
  if (raised == 0 || raised == P::one) return constant(raised == 0 ? 0 : 1);
  FieldValue result = value_of({raised, variable(hash_of(raised, Op::Exp)).number.q});
  result.is_positive = a.presence == P::one;
  return result;
}

FieldValue Field::power(const FieldValue& a, const FieldValue& b) const {
  const double halves = 2 * std::fabs(b.known);
  if (!b.is_known || halves != std::trunc(halves) || halves > 0x1p20) return function(Op::Pow, a, finite(b).number.p);
  const auto whole = static_cast<u64>(halves) / 2;
  const Residues base = finite(a).number;
  FieldValue result = value_of({P::power(base.p, whole), Q::power(base.q, whole)});
  if (static_cast<u64>(halves) % 2 != 0) result = multiply(result, square_root(a));
  return b.known < 0 ? reciprocal(result) : result;
}

FieldValue Field::less(Kind kind, const FieldValue& a, const FieldValue& b) const {
  if (a.is_known && a.known == 0 && b.is_positive && b.presence == P::one) return constant(1);
  // Integers wrap, so their difference does not decide their order.
  return kind == Kind::Real ? function(Op::Less, subtract(a, b)) : function(Op::Less, a, finite(b).number.p);
}

FieldValue Field::logical(Op op, const FieldValue& a, const FieldValue& b) const {
  const FieldValue both = multiply(a, b);
  if (op == Op::And) return both;
  const FieldValue either = subtract(add(a, b), both);
  return op == Op::Or ? either : subtract(either, both);
}

/// Linear in the condition: what holds for any residue holds for 0 and for 1.
FieldValue Field::select(const FieldValue& condition, const FieldValue& a, const FieldValue& b) const {
  if (is_one(condition) || same_value(a, b)) return a;
  if (is_zero(condition)) return b;
  const u64 presence = P::add(b.presence, P::multiply(condition.number.p, P::subtract(a.presence, b.presence)));
  if (a.presence == 0 || b.presence == 0) return value_of(a.presence == 0 ? b.number : a.number, presence);
  return value_of(b.number + (condition.number * (a.number - b.number)), presence);
}

FieldValue Field::cast(const FieldValue& a, Kind from, DType to) const {
  const bool is_byte = a.type == DType::Int8 || a.type == DType::UInt8;
  const bool fits = from == Kind::Integer && (to == DType::Int64 || (is_byte && to == DType::Int32));
  if (to == DType::Float32 || from == Kind::Boolean || fits || (a.type == to && from == kind_of(to))) return a;
  FieldValue result = a.is_known ? constant(round_to(to, a.known)) : function(Op::Cast, a, hash_of(0, from, to));
  result.type = to;
  return result;
}

FieldValue Field::unify(FieldValue value) {
  value.number.q = exponent_residues_.try_emplace(value.number.p, value.number.q).first->second;
  return value;
}

int Field::set_size(const FieldValue& value) const { return value.set < 0 ? 1 : count_of(sets_[value.set]); }

/// The distinct arguments, with those of inner maxima, and with only the largest of the constants.
std::vector<FieldValue> Field::members_of(std::span<const FieldValue> arguments) const {
  std::vector<FieldValue> members;
  double largest = -infinity;
  for (const FieldValue& argument : arguments) {
    for (const FieldValue& member : argument.set < 0 ? std::span(&argument, 1) : std::span(sets_[argument.set])) {
      if (member.is_known) {
        largest = evaluate_real(Op::Max, largest, member.known);
      } else if (member.presence != 0) {
        members.push_back(member);
      }
    }
  }
  if (largest != -infinity || members.empty()) members.push_back(constant(largest));
  std::ranges::sort(members, {}, [](const FieldValue& member) { return std::pair(member.number.p, member.presence); });
  members.erase(std::unique(members.begin(), members.end(), same_value), members.end());
  return members;
}

/// The mean of the set, plus a hash of the set less its mean: associative, idempotent, and moving with a shift.
FieldValue Field::maximum(std::span<const FieldValue> arguments) {
  std::vector<FieldValue> members = members_of(arguments);
  if (members.size() == 1) return members[0];
  Residues total;
  u64 all_absent = P::one;
  for (FieldValue& member : members) {
    member = unify(member);
    total = total + member.number;
    all_absent = P::multiply(all_absent, P::subtract(P::one, member.presence));
  }
  static const Residues half = inverse(residues_of(2));
  const Residues mean = total * (members.size() == 2 ? half : inverse(residues_of(count_of(members))));
  u64 spread = 0;
  for (const FieldValue& member : members) spread += hash_of(key_, (member.number - mean).p, member.presence);
  FieldValue result = value_of(mean + variable(hash_of(spread, Op::Max)).number, P::subtract(P::one, all_absent));
  result.set = count_of(sets_);
  sets_.push_back(std::move(members));
  return result;
}

FieldValue Field::operate(Op op, Kind kind, const FieldValue& a, const FieldValue& b) {
  if (const auto folded = fold(op, kind, a, b)) return constant(*folded);
  switch (op) {
    case Op::Add: return add(a, b);
    // An exponent may be taken to its maximum in several differences, which must agree on their parts.
    case Op::Sub: return subtract(unify(a), unify(b));
    case Op::Mul: return multiply(a, b);
    case Op::Max: return maximum(std::array{a, b});
    case Op::Min: return same_value(a, b) ? a : negative(maximum(std::array{negative(a), negative(b)}));
    case Op::Pow: return power(a, b);
    case Op::Recip: return reciprocal(a);
    case Op::Exp: return exp(unify(a));
    case Op::Sqrt: return square_root(a);
    case Op::Rsqrt: return reciprocal(square_root(a));
    case Op::Tanh: {
      const FieldValue grown = exp(unify(multiply(constant(2), a)));
      return multiply(subtract(grown, constant(1)), reciprocal(add(grown, constant(1))));
    }
    case Op::Erf:
    case Op::Sin: return subtract(function(op, a), function(op, negative(a)));
    case Op::Cos:
    case Op::Binade: return add(function(op, a), function(op, negative(a)));
    case Op::Less: return less(kind, a, b);
    case Op::LessEqual: return subtract(constant(1), less(kind, b, a));
    case Op::And:
    case Op::Or:
    case Op::Xor:
      if (kind == Kind::Boolean) return logical(op, a, b);
      [[fallthrough]];
    case Op::Equal: return add(function(op, a, finite(b).number.p), function(op, b, finite(a).number.p));
    default: return function(op, a, finite(b).number.p);
  }
}

}  // namespace fw
