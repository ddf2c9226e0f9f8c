#include "algebra/index.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>

#include "algebra/build.h"
#include "algebra/print.h"
#include "support/format.h"
#include "support/hash.h"

namespace fw {
namespace {

u64 atom_hash(const Atom& atom) {
  if (atom.is_axis()) return hash_of(1, atom.axis.id, atom.axis.extent);
  if (atom.looked_up) return hash_of(6, atom.looked_up->hash, atom.axis.extent);
  return hash_of(2, atom.inner->hash(), atom.divisor, atom.modulus);
}

bool same_atom(const Atom& a, const Atom& b) {
  if (a.is_axis() || b.is_axis()) return a.is_axis() && b.is_axis() && a.axis == b.axis;
  if (a.looked_up || b.looked_up) return a.looked_up == b.looked_up && a.axis == b.axis;
  return a.divisor == b.divisor && a.modulus == b.modulus && *a.inner == *b.inner;
}

bool atom_before(const Atom& a, const Atom& b) {
  if (a.is_axis() != b.is_axis()) return a.is_axis();
  return a.is_axis() ? a.axis < b.axis : atom_hash(a) < atom_hash(b);
}

IndexRange atom_range(const Atom& atom) {
  if (!atom.inner) return {0, atom.axis.extent - 1};
  if (atom.modulus != 0) return {0, atom.modulus - 1};
  const IndexRange inner = atom.inner->range();
  return {inner.low / atom.divisor, inner.high / atom.divisor};
}

/// The digit that an index consists of, if it is nothing else.
const Atom* lone_digit(const Index& index) {
  if (index.constant() != 0 || index.terms().size() != 1) return nullptr;
  const Term& term = index.terms().front();
  return term.coefficient == 1 && term.atom.inner ? &term.atom : nullptr;
}

/// The factors that a term of the index shares with `divisor`, largest first.
std::vector<i64> common_factors(const Index& index, i64 divisor) {
  std::vector<i64> factors;
  for (const Term& term : index.terms()) {
    if (const i64 factor = std::gcd(term.coefficient, divisor); factor > 1) factors.push_back(factor);
  }
  std::ranges::sort(factors, std::greater{});
  return factors;
}

}  // namespace

bool contains(const Axes& axes, Axis axis) { return std::ranges::find(axes, axis) != axes.end(); }

Axes set_union(const Axes& a, const Axes& b) {
  Axes result;
  std::ranges::set_union(a, b, std::back_inserter(result));
  return result;
}

Axes set_difference(const Axes& a, const Axes& b) {
  Axes result;
  std::ranges::copy_if(a, std::back_inserter(result), [&](Axis axis) { return !contains(b, axis); });
  return result;
}

Axes set_intersection(const Axes& a, const Axes& b) {
  Axes result;
  std::ranges::copy_if(a, std::back_inserter(result), [&](Axis axis) { return contains(b, axis); });
  return result;
}

i64 volume(const Axes& axes) {
  i64 product = 1;
  for (const Axis axis : axes) product *= axis.extent;
  return product;
}

Axes Atom::axes() const {
  if (is_axis()) return {axis};
  return inner ? inner->axes() : looked_up->axes;
}

Index::Index(Axis axis) {
  if (axis.extent != 1) terms_.push_back({Atom{.axis = axis}, 1});
}

Index::Index(i64 constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, atom_before, &Term::atom);
  for (Term& term : terms) {
    if (!terms_.empty() && same_atom(terms_.back().atom, term.atom)) {
      terms_.back().coefficient += term.coefficient;
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
}

Index Index::of(const Atom& atom) { return {0, {{atom, 1}}}; }

Index Index::digit(const Index& inner, i64 divisor, i64 modulus) {
  return of({.inner = std::make_shared<const Index>(inner), .divisor = divisor, .modulus = modulus});
}

bool Index::is_affine() const {
  return std::ranges::all_of(terms_, [](const Term& term) { return term.atom.is_axis(); });
}

i64 Index::stride(Axis axis) const {
  for (const Term& term : terms_) {
    if (term.atom.is_axis() && term.atom.axis == axis) return term.coefficient;
  }
  return 0;
}

bool Index::has_digit_of(Axis axis) const {
  return std::ranges::any_of(
      terms_, [&](const Term& term) { return !term.atom.is_axis() && contains(term.atom.axes(), axis); });
}

Axes Index::axes() const {
  Axes result;
  for (const Term& term : terms_) {
    if (term.atom.is_axis()) {
      result.push_back(term.atom.axis);  // Axes come first, in order.
    } else {
      result = set_union(result, term.atom.axes());
    }
  }
  return result;
}

std::vector<Expr> Index::lookups() const {
  std::vector<Expr> found;
  for (const Term& term : terms_) {
    if (term.atom.looked_up) found.push_back(term.atom.looked_up);
    if (term.atom.inner) std::ranges::copy(term.atom.inner->lookups(), std::back_inserter(found));
  }
  return found;
}

IndexRange Index::range() const {
  IndexRange total{constant_, constant_};
  for (const auto& [atom, coefficient] : terms_) {
    const IndexRange part = atom_range(atom);
    total.low += coefficient * (coefficient > 0 ? part.low : part.high);
    total.high += coefficient * (coefficient > 0 ? part.high : part.low);
  }
  return total;
}

u64 Index::hash() const {
  u64 hash = hash_of(3, constant_);
  for (const Term& term : terms_) hash = hash_of(hash, atom_hash(term.atom), term.coefficient);
  return hash;
}

u64 Index::shape_hash() const {
  u64 hash = hash_of(4, constant_);
  for (const auto& [atom, coefficient] : terms_) {
    if (atom.looked_up) hash += hash_of(7, atom.looked_up->shape_hash, coefficient);
    hash += !atom.inner ? hash_of(5, atom.axis.extent, coefficient)
                        : hash_of(atom.inner->shape_hash(), atom.divisor, atom.modulus, coefficient);
  }
  return hash;
}

i64 Index::evaluate(const i64* coordinates, const std::function<i64(const Node&)>& look_up) const {
  i64 total = constant_;
  for (const auto& [atom, coefficient] : terms_) {
    if (atom.looked_up) {
      total += look_up(*atom.looked_up) * coefficient;
      continue;
    }
    i64 value = atom.is_axis() ? coordinates[atom.axis.id]
                               : floor_div(atom.inner->evaluate(coordinates, look_up), atom.divisor);
    if (atom.modulus != 0) value = floor_mod(value, atom.modulus);
    total += value * coefficient;
  }
  return total;
}

Index Index::substitute(const Substitution& substitution) const {
  return substitute(substitution, [&](const Atom& atom) {
    return of({.axis = atom.axis, .looked_up = fw::substitute(atom.looked_up, substitution)});
  });
}

Index Index::substitute(const Substitution& substitution, const std::function<Index(const Atom&)>& resolve) const {
  Index total = constant_;
  for (const Term& term : terms_) {
    Index value;
    if (term.atom.is_axis()) {
      const auto found = std::ranges::find(substitution, term.atom.axis, &Substitution::value_type::first);
      value = found == substitution.end() ? Index(term.atom.axis) : found->second;
    } else if (term.atom.looked_up) {
      value = resolve(term.atom);
    } else {
      value = term.atom.inner->substitute(substitution, resolve) / term.atom.divisor;
      if (term.atom.modulus != 0) value = value % term.atom.modulus;
    }
    total = total + (value * term.coefficient);
  }
  return total;
}

/// Rejoins neighbouring digits of one index: `x / 4 * 4 + x % 4` is `x`.
Index Index::with_digits_joined() const {
  for (const Term& low : terms_) {
    if (low.atom.modulus == 0) continue;
    const Index whole = *low.atom.inner / low.atom.divisor;
    const Index above = whole / low.atom.modulus;
    for (const Term& high : terms_) {
      if (!high.atom.inner || high.coefficient != low.coefficient * low.atom.modulus) continue;
      if (of(high.atom) != (high.atom.modulus == 0 ? above : above % high.atom.modulus)) continue;
      std::vector<Term> others;
      std::ranges::copy_if(terms_, std::back_inserter(others),
                           [&](const Term& term) { return &term != &low && &term != &high; });
      const Index joined = high.atom.modulus == 0 ? whole : whole % (low.atom.modulus * high.atom.modulus);
      return Index(constant_, others) + (joined * low.coefficient);
    }
  }
  return *this;
}

/// The q and r of `divisor * q + r`, where r has no negative part.
std::pair<Index, Index> Index::divide_exactly(i64 divisor) const {
  std::vector<Term> quotient;
  std::vector<Term> remainder;
  for (const auto& [atom, coefficient] : terms_) {
    quotient.push_back({atom, floor_div(coefficient, divisor)});
    remainder.push_back({atom, floor_mod(coefficient, divisor)});
  }
  return {Index(floor_div(constant_, divisor), quotient), Index(floor_mod(constant_, divisor), remainder)};
}

Index operator+(const Index& a, const Index& b) {
  std::vector<Term> terms = a.terms_;
  terms.insert(terms.end(), b.terms_.begin(), b.terms_.end());
  const Index sum(a.constant_ + b.constant_, std::move(terms));
  return a.is_affine() || b.is_affine() ? sum : sum.with_digits_joined();
}

Index operator*(const Index& a, i64 factor) {
  if (factor == 0) return 0;
  Index product = a;
  product.constant_ *= factor;
  for (Term& term : product.terms_) term.coefficient *= factor;
  return product;
}

Index operator/(const Index& a, i64 divisor) {
  const auto [quotient, rest] = a.divide_exactly(divisor);
  const IndexRange range = rest.range();
  if (range.low / divisor == range.high / divisor) return quotient + (range.low / divisor);
  for (const i64 factor : common_factors(rest, divisor)) {
    const auto [high, low] = rest.divide_exactly(factor);
    if (low.range().high < factor) return quotient + (high / (divisor / factor));
  }
  if (const Atom* digit = lone_digit(rest); digit != nullptr && digit->modulus % divisor == 0) {
    const Index shifted = *digit->inner / (digit->divisor * divisor);
    return quotient + (digit->modulus == 0 ? shifted : shifted % (digit->modulus / divisor));
  }
  return quotient + Index::digit(rest, divisor, 0);
}

Index operator%(const Index& a, i64 modulus) {
  const Index rest = a.divide_exactly(modulus).second;
  const IndexRange range = rest.range();
  if (range.low / modulus == range.high / modulus) return rest - (range.low / modulus * modulus);
  for (const i64 factor : common_factors(rest, modulus)) {
    const auto [high, low] = rest.divide_exactly(factor);
    if (low.range().high < factor) return (high % (modulus / factor) * factor) + low;
  }
  if (const Atom* digit = lone_digit(rest); digit != nullptr && digit->modulus % modulus == 0) {
    return digit->divisor == 1 ? *digit->inner % modulus : Index::digit(*digit->inner, digit->divisor, modulus);
  }
  return Index::digit(rest, 1, modulus);
}

bool operator==(const Index& a, const Index& b) {
  return a.constant_ == b.constant_ && std::ranges::equal(a.terms_, b.terms_, [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && same_atom(x.atom, y.atom);
         });
}

Index flat_offset(const std::vector<Index>& subscripts, const std::vector<i64>& strides) {
  Index offset;
  for (std::size_t i = 0; i < subscripts.size(); ++i) offset = offset + (subscripts[i] * strides[i]);
  return offset;
}

std::vector<Index> unflatten(const Index& flat, const std::vector<i64>& shape) {
  std::vector<Index> subscripts(shape.size());
  Index rest = flat;
  for (std::size_t i = shape.size(); i-- > 0;) {
    subscripts[i] = i == 0 ? rest : rest % shape[i];
    rest = rest / shape[i];
  }
  return subscripts;
}

std::string to_string(Axis axis) { return format("i{}", axis.id); }

std::string to_string(const Index& index) {
  return to_string(index, [](const Expr& value) { return to_string(value); });
}

std::string to_string(const Index& index, const std::function<std::string(const Expr&)>& value_text) {
  std::string text;
  const auto append = [&](i64 sign, const std::string& magnitude) {
    if (!text.empty()) text += sign < 0 ? " - " : " + ";
    if (text.empty() && sign < 0) text += "-";
    text += magnitude;
  };
  for (const auto& [atom, coefficient] : index.terms()) {
    std::string part =
        atom.looked_up ? format("at({}, {})", value_text(atom.looked_up), atom.axis.extent) : to_string(atom.axis);
    if (atom.inner) {
      part = to_string(*atom.inner, value_text);
      if (part.find(' ') != std::string::npos) part = format("({})", part);
      if (atom.divisor != 1) part += format(" / {}", atom.divisor);
      if (atom.modulus != 0) part += format(" % {}", atom.modulus);
      if (coefficient != 1) part = format("({})", part);
    }
    append(coefficient, std::abs(coefficient) == 1 ? part : format("{} * {}", std::abs(coefficient), part));
  }
  if (index.constant() != 0 || text.empty()) append(index.constant(), text_of(std::abs(index.constant())));
  return text;
}

}  // namespace fw
