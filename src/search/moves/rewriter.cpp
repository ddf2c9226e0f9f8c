#include "search/moves/rewriter.h"

#include <algorithm>
#include <unordered_set>

#include "algebra/build.h"
#include "algebra/check.h"
#include "search/moves/product.h"
#include "verify/equivalence.h"
#include "verify/safeguards.h"
#include "verify/stability.h"

namespace fw {
namespace {

/// Smaller savings are the rounding of the measure.
constexpr double least_saving = 1e-14;

bool is_offered(const Move& move, const Expr& node) {
  if (move.scope == Scope::Nodes) return !is_leaf(node->op);
  return node->op == Op::Apply && node->def->monoid != Monoid::None;
}

/// Passes each reduction through `change`. A new value may bring the reciprocal of a scale that its user holds.
Program rewrite_reductions(const Program& program, const std::function<Expr(const Expr&)>& change) {
  Program result = rewrite_definitions(program, [&](const Def& def, const Expr& body) {
    return rewrite(keep(def, body == def->body ? body : cancel_scales(body)), change);
  });
  for (Output& output : result.outputs) output.change_roots(cancel_scales);
  return result;
}

/// An axis for each argument that may leave its definition's range, where the `Select` that guards it is outside
/// `expr`. A move must see that axis instead: a definition opened at the argument and closed again would read out of
/// bounds.
Substitution stray_arguments(const Expr& expr) {
  Substitution strays;
  for (const Expr& applied : unguarded_leaves({expr})) {
    if (applied->op != Op::Apply) continue;
    for (const auto& [parameter, argument] : arguments_of(applied)) {
      const IndexRange range = argument.range();
      if (range.low >= 0 && range.high < parameter.extent) continue;
      if (std::ranges::find(strays, argument, &Substitution::value_type::second) != strays.end()) continue;
      strays.emplace_back(Axis{next_axis_id(expr->axes) + count_of(strays), parameter.extent}, argument);
    }
  }
  return strays;
}

/// The expression with those axes in place of their arguments.
Expr generalised(const Expr& expr, const Substitution& strays) {
  if (strays.empty()) return expr;
  return rewrite(expr, [&](const Expr& node) {
    std::vector<Index> indices = node->indices;
    for (const auto& [axis, argument] : strays) std::ranges::replace(indices, argument, Index(axis));
    return with_indices(node, std::move(indices));
  });
}

}  // namespace

std::vector<Proposal>& Rewriter::proposals(const Move& move, const Expr& expr) {
  const auto [entry, is_new] = proposals_.try_emplace({&move, expr});
  if (!is_new) return entry->second;
  for (Rewrite& rewrite : move.propose(expr, chip_)) {
    if (rewrite.value == expr) continue;
    const double saving = move.ignores_measure() ? 0 : meter_.saving(expr, rewrite.value);
    entry->second.push_back({.move = &move, .before = expr, .rewrite = std::move(rewrite), .saving = saving});
  }
  return entry->second;
}

std::vector<Proposal*> Rewriter::sites(const Program& program, const Move& move) {
  std::vector<Expr> roots;
  for (const Def& def : program.definitions()) {
    roots.push_back(move.scope == Scope::Nodes ? def->body : keep(def, def->body));
  }
  if (move.scope == Scope::Nodes) std::ranges::copy(program.values(), std::back_inserter(roots));
  std::vector<Proposal*> found;
  std::unordered_set<u64> skeletons;
  for (const Expr& node : nodes_of(roots)) {
    if (!is_offered(move, node)) continue;
    std::vector<Proposal>& here = proposals(move, generalised(node, stray_arguments(node)));
    if (here.empty() || !skeletons.insert(skeleton_of(here[0].before)).second) continue;
    for (Proposal& proposal : here) found.push_back(&proposal);
  }
  return found;
}

std::optional<Rewritten> Rewriter::apply(const Program& program, const Move& move, const Choice& choose) {
  std::vector<Proposal*> taken;
  const auto change = [&](const Expr& node) {
    if (!is_offered(move, node)) return node;
    const Substitution strays = stray_arguments(node);
    std::vector<Proposal>& here = proposals(move, generalised(node, strays));
    Proposal* const chosen = here.empty() ? nullptr : choose(here);
    if (chosen == nullptr) return node;
    taken.push_back(chosen);
    return substitute(chosen->rewrite.value, strays);
  };
  Program result = move.scope == Scope::Nodes ? rewrite_nodes(program, change) : rewrite_reductions(program, change);
  if (taken.empty()) return std::nullopt;
  return Rewritten{std::move(result), std::move(taken)};
}

std::optional<Rewritten> Rewriter::apply_at(const Program& program, Proposal& site) {
  if (!is_stable(site)) return std::nullopt;
  const u64 skeleton = skeleton_of(site.before);
  const auto which = static_cast<std::size_t>(&site - proposals(*site.move, site.before).data());
  return apply(program, *site.move, [&](std::vector<Proposal>& here) {
    return which < here.size() && skeleton_of(here[0].before) == skeleton && is_stable(here[which]) ? &here[which]
                                                                                                    : nullptr;
  });
}

std::optional<Rewritten> Rewriter::apply_everywhere(const Program& program, const Move& move) {
  return apply(program, move, [&](std::vector<Proposal>& here) {
    Proposal* best = nullptr;
    for (Proposal& proposal : here) {
      const bool is_wanted =
          move.ignores_measure() || proposal.saving > (best != nullptr ? best->saving : least_saving);
      // Every form starts from the demanded and the free moves, so their proofs cannot wait.
      const bool may_wait = !move.demanded && !move.is_free;
      if (is_wanted && is_stable(proposal) && (may_wait || is_proved(proposal))) best = &proposal;
    }
    return best;
  });
}

bool Rewriter::is_stable(Proposal& proposal) {
  if (!proposal.stable) {
    const auto reason = why_unstable(proposal.before, proposal.rewrite.value);
    if (reason) refuse(*proposal.move, "unstable: " + *reason);
    proposal.stable = !reason;
  }
  return *proposal.stable;
}

bool Rewriter::is_proved(Proposal& proposal) {
  if (!proposal.proved) {
    const Rewrite& rewrite = proposal.rewrite;
    const Equation claim = rewrite.premise.left ? rewrite.premise : Equation{proposal.before, rewrite.value};
    const Verdict verdict = equivalent(claim.left, claim.right);
    if (!verdict) refuse(*proposal.move, "unverified: " + verdict.reason);
    proposal.proved = static_cast<bool>(verdict);
  }
  return *proposal.proved;
}

void Rewriter::refuse(const Move& move, const std::string& reason) {
  const auto is_same = [&](const RefusedMove& other) { return other.move == move.name && other.reason == reason; };
  if (std::ranges::none_of(refused_, is_same)) refused_.push_back({std::string(move.name), reason});
}

}  // namespace fw
