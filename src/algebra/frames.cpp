#include "algebra/frames.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "algebra/build.h"

namespace fw {
namespace {

/// Each is a state of the kernel, so a term that needs more takes two passes.
constexpr int most_companions = 4;

/// The nodes of an expression that are or hold one of `parts`.
std::unordered_set<Expr> holders_of(const Expr& expr, const std::vector<Expr>& parts) {
  std::unordered_set<Expr> holders(parts.begin(), parts.end());
  for (const Expr& node : nodes_of({expr})) {
    if (std::ranges::any_of(node->operands, [&](const Expr& operand) { return holders.contains(operand); }))
      holders.insert(node);
  }
  return holders;
}

Expr with_parts(const Expr& expr, std::unordered_map<Expr, Expr>& done) {
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  std::vector<Expr> operands = expr->operands;
  for (Expr& operand : operands) operand = with_parts(operand, done);
  return done[expr] = with_operands(expr, std::move(operands));
}

class Separator {
 public:
  using Result = std::optional<Separation>;

  Separator(const Expr& term, const Axes& over, const Pairs& drops) : over_(over) {
    std::vector<Expr> frames;
    for (const auto& [frame, drop] : drops) {
      frames.push_back(frame);
      done_[frame] = Separation{one_, {{negate(drop), one_}}};
    }
    moving_ = holders_of(term, frames);
  }

  Result of(const Expr& node) {
    if (const auto found = done_.find(node); found != done_.end()) return found->second;
    Result result = moving_.contains(node) ? of_operation(node) : Separation{one_, {}};
    if (result && count_of(result->companions) > most_companions) result.reset();
    return done_[node] = result;
  }

 private:
  Result of_operation(const Expr& node) {
    switch (node->op) {
      case Op::Add:
      case Op::Sub: return of_sum(node);
      case Op::Mul: return of_product(node->operands);
      case Op::Pow: return of_power(node->operands[0], node->operands[1]);
      case Op::Exp: return of_exponential(node->operands[0]);
      case Op::Round: return of(node->operands[0]);
      case Op::Select: return of_select(node);
      default: return std::nullopt;
    }
  }

  /// Adds `coefficient * term` to the companions.
  void include(Separation& into, const Expr& coefficient, const Expr& term) const {
    std::vector<Expr> outside{coefficient};
    std::vector<Expr> inside{one_};
    for (const Expr& factor : factors_of(term))
      (depends_on(factor, over_) || moving_.contains(factor) ? inside : outside).push_back(factor);
    const auto same = std::ranges::find(into.companions, mul(inside), &Pairs::value_type::second);
    if (same == into.companions.end()) {
      into.companions.emplace_back(mul(outside), mul(inside));
    } else {
      same->first = add({same->first, mul(outside)});
    }
  }

  /// Parts that are added, or chosen between, must scale alike.
  static bool agree(Separation& whole, const Result& part) {
    if (part && !whole.scale) whole.scale = part->scale;
    return part && whole.scale == part->scale;
  }

  Result of_sum(const Expr& node) {
    Separation whole;
    for (std::size_t i = 0; i < node->operands.size(); ++i) {
      const Result part = of(node->operands[i]);
      if (!agree(whole, part)) return std::nullopt;
      for (const auto& [coefficient, term] : part.value().companions)
        include(whole, node->op == Op::Sub && i == 1 ? negate(coefficient) : coefficient, term);
    }
    return whole;
  }

  Result of_select(const Expr& node) {
    if (moving_.contains(node->operands[0])) return std::nullopt;
    Separation whole;
    for (const std::size_t branch : {1, 2}) {
      if (is_constant(node->operands[branch], 0)) continue;
      const Result part = of(node->operands[branch]);
      if (!agree(whole, part)) return std::nullopt;
      for (const auto& [coefficient, term] : part.value().companions) {
        std::vector<Expr> operands{node->operands[0], constant(0), constant(0)};
        operands[branch] = term;
        include(whole, coefficient, make(Op::Select, operands));
      }
    }
    return whole;
  }

  Result of_product(const std::vector<Expr>& factors) {
    Separation whole{one_, {}};
    Expr so_far = one_;
    for (const Expr& factor : factors) {
      const Result part = of(factor);
      if (!part) return std::nullopt;
      Separation next{mul({whole.scale, part->scale}), {}};
      for (const auto& [coefficient, term] : whole.companions) {
        include(next, mul({coefficient, part->scale}), mul({term, factor}));
        for (const auto& [other, other_term] : part->companions)
          include(next, mul({coefficient, other}), mul({term, other_term}));
      }
      for (const auto& [other, other_term] : part->companions)
        include(next, mul({whole.scale, other}), mul({so_far, other_term}));
      if (count_of(next.companions) > most_companions) return std::nullopt;
      whole = std::move(next);
      so_far = mul({so_far, factor});
    }
    return whole;
  }

  Result of_power(const Expr& base, const Expr& exponent) {
    for (int power = 1; power <= most_companions; ++power) {
      if (is_constant(exponent, power)) return of_product(std::vector(power, base));
    }
    return std::nullopt;
  }

  /// exp(a + d) = exp(a) exp(d), for an exponent that only moves by some d.
  Result of_exponential(const Expr& exponent) {
    const Result part = of(exponent);
    if (!part || part->scale != one_ || part->companions.size() != 1 || part->companions[0].second != one_)
      return std::nullopt;
    return Separation{make(Op::Exp, {part->companions[0].first}), {}};
  }

  const Axes& over_;
  Expr one_ = constant(1);
  std::unordered_set<Expr> moving_;
  std::unordered_map<Expr, Result> done_;
};

}  // namespace

std::vector<Expr> frames_in(const Expr& term, const Axes& over, const std::vector<Expr>& leaders) {
  const std::unordered_set<Expr> holders = holders_of(term, leaders);
  std::vector<Expr> frames;
  for (const Expr& node : nodes_of({term})) {
    if (!depends_on(node, over)) continue;
    for (const Expr& operand : node->operands) {
      if (holders.contains(operand) && !depends_on(operand, over) && std::ranges::count(frames, operand) == 0)
        frames.push_back(operand);
    }
  }
  if (std::ranges::count(frames, Kind::Real, &Node::kind) != count_of(frames)) frames.clear();
  return frames;
}

Expr with_parts(const Expr& expr, const Pairs& replacements) {
  std::unordered_map<Expr, Expr> done(replacements.begin(), replacements.end());
  return with_parts(expr, done);
}

Expr Separation::shift(const std::function<Expr(const Expr&)>& sum_of) const {
  if (companions.empty()) return nullptr;
  std::vector<Expr> parts;
  for (const auto& [coefficient, term] : companions) parts.push_back(mul({coefficient, sum_of(term)}));
  // Where the scale underflows, a coefficient's other factors may overflow.
  return select(make(Op::Less, {constant(0), scale}), add(parts), constant(0));
}

std::optional<Separation> separate(const Expr& term, const Axes& over, const Pairs& drops) {
  return Separator(term, over, drops).of(term);
}

bool has_finite_floor(const Expr& frame) {
  return frame->op == Op::Max && frame->operands[0]->op == Op::Constant && std::isfinite(frame->operands[0]->value);
}

Expr with_finite_floor(const Expr& frame) {
  return has_finite_floor(frame) ? frame : make(Op::Max, {frame, constant(std::numeric_limits<float>::lowest())});
}

bool is_positive_number(const Expr& expr) {
  if (expr->op == Op::Constant) return expr->value > 0 && std::isfinite(expr->value);
  const bool keeps_sign = expr->op == Op::Recip || expr->op == Op::Sqrt || expr->op == Op::Rsqrt;
  return keeps_sign && is_positive_number(expr->operands[0]);
}

Expr without_positive_numbers(const Expr& product) {
  std::vector<Expr> factors = factors_of(product);
  std::erase_if(factors, is_positive_number);
  return factors.empty() ? constant(1) : mul(factors);
}

}  // namespace fw
