// Keeps exponentials in range where a sum of them normalises something. A quotient does not change when both of its
// sides are divided by exp(m), and a logarithm changes by m; m is the largest exponent of the sum.

#include <algorithm>
#include <limits>

#include "algebra/build.h"
#include "search/moves/moves.h"
#include "search/moves/product.h"
#include "verify/range.h"
#include "verify/safeguards.h"

namespace fw {
namespace {

/// The exponential of anything smaller is a normal float16.
constexpr double harmless_exponent = 8;
constexpr double largest_real = std::numeric_limits<float>::max();

Expr exp_of(const Expr& exponent) { return make(Op::Exp, {exponent}); }
Expr larger(const Expr& a, const Expr& b) { return a ? make(Op::Max, {a, b}) : b; }

bool is_shifted(const Expr& exponent) {
  return std::ranges::any_of(factors_of(exponent),
                             [](const Expr& factor) {
                               return factor->op == Op::Sub && is_at_most(factor->operands[0], factor->operands[1]);
                             }) &&
         range_of(exponent).high <= 0;
}

/// `s`, if `expr` is exp(s) and could leave the range; else null. A masked exponential has the exponent -inf.
Expr exponent_of(const Expr& expr) {
  if (expr->op == Op::Exp) {
    const Expr& exponent = expr->operands[0];
    return is_shifted(exponent) || range_of(exponent).magnitude() <= harmless_exponent ? nullptr : exponent;
  }
  if (expr->op != Op::Select) return nullptr;
  const std::size_t masked = is_constant(expr->operands[1], 0) ? 1 : 2;
  const Expr exponent = is_constant(expr->operands[masked], 0) ? exponent_of(expr->operands[3 - masked]) : nullptr;
  if (!exponent) return nullptr;
  std::vector<Expr> operands = expr->operands;
  operands[masked] = constant(-std::numeric_limits<double>::infinity());
  operands[3 - masked] = exponent;
  return make(Op::Select, operands);
}

/// The factors of a term, looking through roundings.
std::vector<Expr> plain_factors(const Expr& term) {
  std::vector<Expr> factors = factors_of(term);
  for (Expr& factor : factors) factor = unrounded(factor);
  return factors_of(mul(factors));
}

bool is_real_sum(const Expr& expr) {
  return expr->op == Op::Apply && expr->def->monoid == Monoid::Sum && expr->kind == Kind::Real;
}

/// The largest exponent of an exponential, or of a sum of multiples of one; else null.
Expr peak_of_factor(const Expr& factor) {
  if (!is_real_sum(factor)) return exponent_of(factor);
  const OpenDefinition sum = open(factor, next_axis_id(factor->axes));
  for (const Expr& inner : plain_factors(sum.body)) {
    const Expr exponent = inner == sum.body ? peak_of_factor(inner) : exponent_of(inner);
    if (exponent && depends_on(exponent, sum.bound)) {
      return reduce(Monoid::Max, sum.bound, exponent);
    }
  }
  return nullptr;
}

/// The first factor of a term that has a peak, or null.
Expr leading_factor(const Expr& term) {
  const std::vector<Expr> factors = factors_of(term);
  const auto found =
      std::ranges::find_if(factors, [](const Expr& factor) { return peak_of_factor(factor) != nullptr; });
  return found == factors.end() ? nullptr : *found;
}

Expr with_factor(const Expr& term, const Expr& old, const Expr& replacement) {
  std::vector<Expr> factors = factors_of(term);
  *std::ranges::find(factors, old) = replacement;
  return mul(factors);
}

/// `factor / exp(shift)`, for a factor that has a peak. Null if a sum would have to be done again for more axes.
Expr shifted_factor(const Expr& factor, const Expr& shift, const Chip& chip) {
  const auto product = product_of(factor, chip);
  if (!product) return exp_of(sub(exponent_of(factor), shift));
  if (!std::ranges::includes(factor->axes, shift->axes)) return nullptr;
  const Expr term = mul(product->sides);
  const Expr peak = peak_of_factor(factor);
  for (std::size_t s = 0; s < product->sides.size(); ++s) {
    for (const Expr& inner : factors_of(product->sides[s])) {
      const Expr exponent = inner == term ? peak_of_factor(inner) : exponent_of(inner);
      if (!exponent || reduce(Monoid::Max, product->over, exponent) != peak) continue;
      const Expr shifted = shifted_factor(inner, shift, chip);
      return shifted ? contract(product->with_side(s, with_factor(product->sides[s], inner, shifted))) : nullptr;
    }
  }
  return nullptr;
}

/// The same for a sum of terms, of which some may have no exponential.
Expr shifted_terms(const Expr& total, const Expr& shift, const Chip& chip) {
  std::vector<Expr> terms = terms_of(total);
  for (Expr& term : terms) {
    const Expr factor = leading_factor(term);
    const Expr shifted = factor ? shifted_factor(factor, shift, chip) : exp_of(negate(shift));
    if (!shifted) return nullptr;
    term = factor ? with_factor(term, factor, shifted) : mul({term, shifted});
  }
  return add(terms);
}

/// The largest exponent in a sum of terms.
struct Peak {
  /// Null if no term has an exponential.
  Expr exponent;
  bool has_reduction = false;
  /// A term without an exponential counts as having the exponent 0.
  bool has_plain_term = false;

  [[nodiscard]] Expr shift() const { return has_plain_term ? larger(exponent, constant(0)) : exponent; }
  /// Never infinite, so that the logarithm of a sum that is 0 or infinite keeps its value.
  [[nodiscard]] Expr finite_shift() const {
    return larger(make(Op::Min, {exponent, constant(largest_real)}), constant(has_plain_term ? 0 : -largest_real));
  }
};

Peak peak_of(const Expr& total) {
  Peak peak;
  for (const Expr& term : terms_of(total)) {
    const Expr factor = leading_factor(term);
    if (factor) peak.exponent = larger(peak.exponent, peak_of_factor(factor));
    peak.has_reduction |= factor && is_real_sum(factor);
    peak.has_plain_term |= !factor;
  }
  return peak;
}

/// A sum that is written out is shifted only against overflow, which a shifted one no longer risks. A single term is
/// what is left of a sum over one element, or over equal ones.
bool needs_shift(const Expr& total, const Peak& peak) {
  if (!peak.exponent) return false;
  return peak.has_reduction || total->op != Op::Add || range_of(peak.exponent).high > harmless_exponent;
}

Rewrites shift_logarithm(const Expr& total, const Chip& chip) {
  const Peak peak = peak_of(total);
  if (!needs_shift(total, peak)) return {};
  const Expr shift = peak.finite_shift();
  const Expr shifted = shifted_terms(total, shift, chip);
  if (!shifted) return {};
  return {{add({shift, make(Op::Log, {shifted})}), {total, mul({exp_of(shift), shifted})}}};
}

/// `log(exp(s - m) / z)` is `s - m - log(z)`, which stays finite where the exponential underflows.
Rewrites logarithm_of_share(const Expr& share) {
  if (share->operands.size() != 2) return {};
  const auto weight = std::ranges::find(share->operands, Op::Exp, &Node::op);
  const auto divisor = std::ranges::find(share->operands, Op::Recip, &Node::op);
  if (weight == share->operands.end() || divisor == share->operands.end()) return {};
  const Expr& exponent = (*weight)->operands[0];
  const Expr& total = (*divisor)->operands[0];
  if (!is_shifted(exponent) || !is_real_sum(total)) return {};
  return {{sub(exponent, make(Op::Log, {total})), {share, mul({exp_of(exponent), recip(total)})}}};
}

Rewrites shift_quotient(const Expr& quotient, const Expr& divisor, const Chip& chip) {
  const Peak peak = peak_of(divisor->operands[0]);
  if (!needs_shift(divisor->operands[0], peak)) return {};
  const Expr shift = peak.shift();
  const Expr total = shifted_terms(divisor->operands[0], shift, chip);
  if (!total) return {};
  const Expr divided = with_factor(quotient, divisor, recip(total));
  Rewrites unrelated;
  for (const Expr& dividend : quotient->operands) {
    const Expr own = peak_of(dividend).exponent ? peak_of(dividend).shift() : nullptr;
    if (!own) continue;
    const bool is_part = is_at_most(own, shift);
    if (!is_part && !peak.has_reduction) continue;
    const Expr top = is_part ? shift : larger(own, shift);
    const Expr shifted = shifted_terms(dividend, top, chip);
    if (!shifted) continue;
    if (is_part) return {{with_factor(divided, dividend, shifted)}};
    // A dividend that may exceed the sum has a shift of its own, and the two shifts' difference is divided out.
    unrelated = {{with_factor(divided, dividend, mul({shifted, recip(exp_of(sub(shift, top)))}))}};
  }
  return unrelated;
}

}  // namespace

Rewrites subtract_maximum(const Expr& node, const Chip& chip) {
  if (node->op == Op::Log) {
    const Expr& value = node->operands[0];
    Rewrites rewrites = value->op == Op::Mul ? logarithm_of_share(value) : Rewrites();
    return rewrites.empty() ? shift_logarithm(value, chip) : rewrites;
  }
  if (node->op != Op::Mul) return {};
  for (const Expr& divisor : node->operands) {
    if (divisor->op != Op::Recip) continue;
    if (Rewrites rewrites = shift_quotient(node, divisor, chip); !rewrites.empty()) return rewrites;
  }
  return {};
}

}  // namespace fw
