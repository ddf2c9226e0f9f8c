#include "verify/axioms.h"

#include <algorithm>

#include "algebra/build.h"
#include "algebra/frames.h"

namespace fw {
namespace {

Expr logarithm(const Expr& value);

Expr logarithm_of_sum(const Expr& applied) {
  const OpenDefinition sum = open(applied, next_axis_id(applied->axes));
  const Expr exponent = sum.body->op == Op::Exp ? sum.body->operands[0] : nullptr;
  if (!exponent || exponent->op != Op::Sub || depends_on(exponent->operands[1], sum.bound)) {
    return make(Op::Log, {applied});
  }
  return sub(logarithm(reduce(Monoid::Sum, sum.bound, make(Op::Exp, {exponent->operands[0]}))), exponent->operands[1]);
}

Expr logarithm(const Expr& value) {
  if (is_constant(value, 1)) return constant(0);
  if (value->op == Op::Exp) return value->operands[0];
  if (value->op == Op::Recip) return negate(logarithm(value->operands[0]));
  if (value->op == Op::Apply && value->def->monoid == Monoid::Sum) return logarithm_of_sum(value);
  std::vector<Expr> others = factors_of(value);
  const auto exponential = std::ranges::find(others, Op::Exp, &Node::op);
  if (exponential == others.end()) return make(Op::Log, {value});
  const Expr exponent = (*exponential)->operands[0];
  others.erase(exponential);
  return add({exponent, logarithm(times(others))});
}

/// Takes one `factor` out of `factors`, if it is there.
bool take(std::vector<Expr>& factors, const Expr& factor) {
  const auto found = std::ranges::find(factors, factor);
  if (found == factors.end()) return false;
  factors.erase(found);
  return true;
}

/// `op` is `Max` or `Min`.
Expr extreme(Op op, const Expr& a, const Expr& b) {
  if (is_constant(a, 0) && !is_constant(b, 0)) return extreme(op, b, a);
  std::vector<Expr> left;
  std::vector<Expr> right = factors_of(b);
  std::vector<Expr> outside;
  for (const Expr& factor : factors_of(a)) {
    (is_positive_number(factor) && (is_constant(b, 0) || take(right, factor)) ? outside : left).push_back(factor);
  }
  outside.push_back(make(op, {times(left), times(right)}));
  return mul(outside);
}

Expr reduced_maximum(const Expr& applied) {
  const OpenDefinition maximum = open(applied, next_axis_id(applied->axes));
  std::vector<Expr> inside;
  std::vector<Expr> outside;
  for (const Expr& factor : factors_of(maximum.body)) {
    (is_positive_number(factor) ? outside : inside).push_back(factor);
  }
  if (outside.empty()) return applied;
  outside.push_back(reduce(Monoid::Max, maximum.bound, times(inside)));
  return mul(outside);
}

Expr choice(const Expr& node) {
  const Expr& condition = node->operands[0];
  if (condition->op != Op::Less && condition->op != Op::LessEqual) return node;
  const Expr& smaller = condition->operands[0];
  const Expr& larger = condition->operands[1];
  if (node->operands[1] == larger && node->operands[2] == smaller) return extreme(Op::Max, smaller, larger);
  if (node->operands[1] == smaller && node->operands[2] == larger) return extreme(Op::Min, smaller, larger);
  return node;
}

Expr apply_axiom(const Expr& node) {
  if (node->kind != Kind::Real) return node;
  switch (node->op) {
    case Op::Log: return logarithm(node->operands[0]);
    case Op::Exp: return node->operands[0]->op == Op::Log ? node->operands[0]->operands[0] : node;
    case Op::Max:
    case Op::Min: return extreme(node->op, node->operands[0], node->operands[1]);
    case Op::Select: return choice(node);
    case Op::Apply: return node->def->monoid == Monoid::Max ? reduced_maximum(node) : node;
    default: return node;
  }
}

}  // namespace

Program with_axioms_applied(const Program& program) { return rewrite_nodes(program, apply_axiom); }

}  // namespace fw
