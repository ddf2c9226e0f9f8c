#include "verify/stability.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "algebra/build.h"
#include "algebra/frames.h"
#include "verify/range.h"
#include "verify/safeguards.h"

namespace fw {
namespace {

/// How many definitions deep a move may open an expression.
constexpr int reach = 2;
constexpr int any_depth = 1 << 30;

using Refusal = std::optional<std::string>;
using DefSet = std::unordered_set<Def>;

/// The definitions within `levels` of `root`. Those in `boundary` are not entered, and go to `reached` instead.
std::vector<Def> definitions_near(const Expr& root, int levels, const DefSet& boundary, DefSet& reached) {
  std::vector<Def> found;
  DefSet seen;
  std::vector<Expr> users{root};
  for (int level = 0; level < levels && !users.empty(); ++level) {
    for (const Expr& applied : nodes_of(std::exchange(users, {}), Op::Apply)) {
      if (boundary.contains(applied->def)) {
        reached.insert(applied->def);
      } else if (seen.insert(applied->def).second) {
        found.push_back(applied->def);
        users.push_back(applied->def->body);
      }
    }
  }
  return found;
}

/// One side of a change: its own definitions, and the nodes of those and of the expression around them.
struct Side {
  std::vector<Def> definitions;
  std::vector<Expr> nodes;

  Side(const Expr& root, std::vector<Def> own) : definitions(std::move(own)) {
    std::vector<Expr> roots{root};
    for (const Def& def : definitions) roots.push_back(def->body);
    nodes = nodes_of(roots);
  }

  [[nodiscard]] bool has_like(const Expr& expr) const {
    const u64 skeleton = skeleton_of(expr);
    return std::ranges::any_of(nodes,
                               [&](const Expr& node) { return node->op == expr->op && skeleton_of(node) == skeleton; });
  }
};

/// The factors of a sum's term that vary along it, looking through roundings.
std::vector<Expr> varying_factors(const Expr& term, const Axes& over) {
  std::vector<Expr> varying;
  for (const Expr& operand : factors_of(term)) {
    for (const Expr& factor : factors_of(unrounded(operand))) {
      if (depends_on(factor, over)) varying.push_back(factor);
    }
  }
  return varying;
}

bool is_half_operand(const Expr& expr) {
  return (expr->op == Op::Round || expr->op == Op::Load) && is_half(expr->dtype);
}

/// With a 16-bit operand the contract allows 16-bit error, and an fp32 sum has bits to spare.
bool has_spare_bits(const Definition& def) {
  return def.monoid == Monoid::Sum && std::ranges::any_of(factors_of(def.body), is_half_operand);
}

Refusal check_exponents(const Side& old, const Side& made) {
  for (const Expr& node : made.nodes) {
    if (node->op == Op::Exp && !old.has_like(node) && range_of(node->operands[0]).high > 0) {
      return "an exponent is not provably at most 0";
    }
  }
  return std::nullopt;
}

bool is_scaled(const Expr& operand, const Axes& over) {
  std::vector<Expr> factors = factors_of(operand);
  const auto scale = std::ranges::find_if(
      factors, [&](const Expr& factor) { return factor->op == Op::Binade && !depends_on(factor, over); });
  if (scale == factors.end() || factors.size() == 1) return false;
  const u64 skeleton = skeleton_of(*scale);
  factors.erase(scale);
  return skeleton == skeleton_of(scale_for(mul(factors), over));
}

Refusal check_operands(const Side& old, const Side& made) {
  std::vector<Expr> rounded;
  for (const Expr& node : old.nodes) {
    if (node->op == Op::Round && node->dtype == DType::Float16) rounded.push_back(node->operands[0]);
  }
  for (const Def& def : made.definitions) {
    for (const Expr& factor : factors_of(def->body)) {
      if (factor->op != Op::Round || factor->dtype != DType::Float16) continue;
      const Expr& operand = factor->operands[0];
      if (needs_scale(operand, def->bound, rounded) && !is_scaled(operand, def->bound)) {
        return "a new float16 operand has no scale, and could underflow";
      }
    }
  }
  return std::nullopt;
}

/// Whether a term may be an operand by itself. A load is exact, a 16-bit product was rounded as written, and a centred
/// value has no common part for the other terms to cancel.
bool may_stand_alone(const Expr& term, const Axes& over) {
  if (term->op == Op::Constant || is_half_operand(term)) return true;
  const std::vector<Expr> varying = varying_factors(term, over);
  if (varying.size() == 1 && varying[0]->op == Op::Apply) return has_spare_bits(*varying[0]->def);
  return std::ranges::any_of(varying, [&](const Expr& factor) { return is_centred(factor, over); });
}

/// Checks a sum or a difference that was a factor of `def`, and is now taken apart.
Refusal check_separation(const Definition& def, const Expr& factor, const Side& made) {
  const std::vector<Expr> varying = varying_factors(def.body, def.bound);
  const auto keeps_sign = [&](const Expr& other) { return other == factor || other->op == Op::Exp; };
  if (has_one_sign(factor, def.bound) && std::ranges::all_of(varying, keeps_sign)) return std::nullopt;
  if (is_offset_code(factor, def.bound)) {
    const auto is_rounded = [&](const Expr& operand) {
      return operand->op == Op::Round && std::ranges::count(factors_of(unrounded(operand)), factor) == 0;
    };
    if (std::ranges::any_of(factors_of(def.body), is_rounded) || std::ranges::count(varying, factor) > 1) {
      return "a code without its zero point would magnify the other operand's rounding";
    }
  } else if (factor->op == Op::Sub) {
    const Expr& value = factor->operands[0];
    const auto pivot = is_centred(factor, def.bound) ? pivot_for(value, def.bound) : std::nullopt;
    if (!pivot || !made.has_like(sub(value, *pivot))) return "a difference leaves its sum without a pivot";
  } else if (varying.size() > 2 || !std::ranges::all_of(factor->operands, [&](const Expr& term) {
               return may_stand_alone(term, def.bound);
             })) {
    return "terms that may cancel would be rounded apart";
  }
  // What is left about a pivot still adds up along weights of one sign, which costs a few bits. Squares cost none.
  const bool is_square = factor->op == Op::Sub && varying == std::vector{factor, factor};
  if (!is_square && !has_spare_bits(def)) return "float32 sums have no bits to spare for terms that cancel";
  return std::nullopt;
}

/// Such a difference may go by way of a chunk's maximum: both parts are at most 0, so nothing cancels.
bool is_shifted_by_maximum(const Expr& node) {
  return node->op == Op::Sub && is_at_most(node->operands[0], node->operands[1]);
}

Refusal check_cancellation(const Side& old, const Side& after) {
  const Side made(constant(0), after.definitions);  // A difference that is left only outside the sums does not count.
  for (const Def& def : old.definitions) {
    if (def->monoid != Monoid::Sum || def->body->kind != Kind::Real) continue;
    for (const Expr& factor : varying_factors(def->body, def->bound)) {
      if ((factor->op != Op::Sub && factor->op != Op::Add) || made.has_like(factor)) continue;
      if (is_shifted_by_maximum(factor) && std::ranges::any_of(made.nodes, is_shifted_by_maximum)) continue;
      if (Refusal refusal = check_separation(*def, factor, made)) return refusal;
    }
  }
  return std::nullopt;
}

/// Whether an exponent is a positive multiple of a term of `leader` less a finite frame that is never below `leader`.
bool stays_below_zero(const Expr& exponent, const Expr& leader, const Reduction& maximum) {
  const Expr difference = without_positive_numbers(exponent);
  return difference->op == Op::Sub && difference->operands[0] == maximum.term &&
         has_finite_floor(difference->operands[1]) && is_at_most(leader, difference->operands[1]);
}

Refusal check_running_maximum(const Reduction& sum, const Expr& leader, const Reduction& maximum) {
  int exponentials = 0;
  for (const Expr& node : nodes_of({sum.term}, Op::Exp)) {
    if (std::ranges::count(nodes_of({node}), leader) == 0) continue;
    if (!stays_below_zero(node->operands[0], leader, maximum)) return "an exponent is not at most 0 at every step";
    ++exponentials;
  }
  return exponentials > 0 ? Refusal() : "a running maximum moves too far for a sum that it does not weigh";
}

Refusal check_running_means(const Reduction& sum, const std::vector<Expr>& leaders,
                            const std::vector<Reduction>& reductions) {
  const auto count =
      std::ranges::find_if(leaders, [&](const Expr& n) { return is_constant(reductions[n->id].term, 1); });
  const auto is_centred_by_a_leader = [&](const Expr& factor) {
    const Expr& base = factor->op == Op::Pow ? factor->operands[0] : factor;
    return base->op == Op::Sub && count != leaders.end() && std::ranges::any_of(leaders, [&](const Expr& total) {
             // A constant factor of the value stands outside its sum.
             return mul({base->operands[1], reductions[total->id].term}) ==
                    mul({base->operands[0], total, recip(*count)});
           });
  };
  if (std::ranges::all_of(factors_of(sum.term), is_centred_by_a_leader)) return std::nullopt;
  return "a running mean leads a term that is not a product of centred values";
}

}  // namespace

std::optional<std::string> why_unstable_frames(const Reduction& sum, const std::vector<Reduction>& reductions) {
  const std::vector<Expr> earlier = nodes_of(sum.repairs(), Op::Earlier);
  std::vector<Expr> totals;
  for (const Expr& used : nodes_of({sum.term}, Op::State)) {
    if (std::ranges::count(earlier, used->id, &Node::id) == 0) continue;
    if (reductions[used->id].monoid == Monoid::Sum) {
      totals.push_back(used);
    } else if (Refusal refusal = check_running_maximum(sum, used, reductions[used->id])) {
      return refusal;
    }
  }
  return totals.empty() ? Refusal() : check_running_means(sum, totals, reductions);
}

std::optional<std::string> why_unstable(const Expr& before, const Expr& after) {
  DefSet shared;
  const std::vector<Def> nearby = definitions_near(before, reach + 1, {}, shared);
  const Side made(after, definitions_near(after, any_depth, {nearby.begin(), nearby.end()}, shared));
  DefSet unused;
  const Side old(before, definitions_near(before, reach, shared, unused));
  for (const auto check : {check_exponents, check_operands, check_cancellation}) {
    if (Refusal refusal = check(old, made)) return refusal;
  }
  return std::nullopt;
}

}  // namespace fw
