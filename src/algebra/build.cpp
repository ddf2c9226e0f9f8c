// The builders of leaves and definitions, and rewriting. Scalar operations are in normal_form.cpp.

#include "algebra/build.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "support/error.h"

namespace fw {
namespace {

/// Appends the new axes of an index, in an order that does not depend on their ids.
void append_axes(const Index& index, Axes& order) {
  std::vector<Term> terms = index.terms();
  std::ranges::stable_sort(terms, std::greater{}, &Term::coefficient);
  for (const Term& term : terms) {
    if (term.atom.inner) {
      append_axes(*term.atom.inner, order);
    } else if (term.atom.is_axis() && !contains(order, term.atom.axis)) {
      order.push_back(term.atom.axis);
    }
  }
}

Axes axes_in_order_of_use(const Expr& expr) {
  Axes order;
  for (const Expr& node : nodes_of({expr})) {
    for (const Index& index : node->indices) append_axes(index, order);
  }
  return order;
}

Expr close(Monoid monoid, const Axes& over, const Expr& body) {
  const Axes order = axes_in_order_of_use(body);
  Definition definition{.monoid = monoid};
  Substitution renaming;
  std::vector<Index> arguments;
  for (const Axis axis : set_difference(order, over)) {
    definition.parameters.push_back({count_of(renaming), axis.extent});
    renaming.emplace_back(axis, definition.parameters.back());
    arguments.emplace_back(axis);
  }
  for (const Axis axis : set_intersection(order, over)) {
    definition.bound.push_back({count_of(renaming), axis.extent});
    renaming.emplace_back(axis, definition.bound.back());
  }
  definition.body = substitute(body, renaming);
  return apply_def(intern(std::move(definition)), std::move(arguments));
}

bool is_number(const Expr& expr) {
  return expr->op == Op::Constant || (!is_leaf(expr->op) && expr->axes.empty() && expr->depth <= 3 &&
                                      std::ranges::all_of(expr->operands, is_number));
}

Expr rewrite_node(const Expr& expr, const std::function<Expr(const Expr&)>& change,
                  std::unordered_map<const Node*, Expr>& done) {
  if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(rewrite_node(operand, change, done));
  Expr result = with_operands(expr, std::move(operands));
  // An operation may simplify to a leaf under it, which has been changed already.
  if (is_leaf(expr->op) || !is_leaf(result->op)) result = change(result);
  return done[expr.get()] = result;
}

}  // namespace

Expr position(const Index& index) {
  if (index.is_constant()) return integer(real(index.constant()));
  return intern(Node{.op = Op::Position, .kind = Kind::Integer, .indices = {index}});
}

Expr load(int id, DType dtype, std::vector<Index> subscripts) {
  return intern(
      Node{.op = Op::Load, .kind = kind_of(dtype), .dtype = dtype, .id = id, .indices = std::move(subscripts)});
}

Expr state(int id, Kind kind, const Axes& axes) {
  return intern(Node{.op = Op::State, .kind = kind, .id = id, .indices = {axes.begin(), axes.end()}});
}

Expr earlier(int id, Kind kind, const Axes& axes) {
  return intern(Node{.op = Op::Earlier, .kind = kind, .id = id, .indices = {axes.begin(), axes.end()}});
}

Expr apply_def(const Def& def, std::vector<Index> arguments) {
  ensure(arguments.size() == def->parameters.size(), "a definition of {} parameters got {} arguments",
         def->parameters.size(), arguments.size());
  return intern(Node{.op = Op::Apply, .kind = def->body->kind, .def = def, .indices = std::move(arguments)});
}

bool is_clamped(const Expr& value, i64 extent) {
  if (value->op == Op::Constant) return value->value >= 0 && value->value < static_cast<double>(extent);
  return value->op == Op::Min && is_constant(value->operands[0], static_cast<double>(extent - 1)) &&
         value->operands[1]->op == Op::Max && is_constant(value->operands[1]->operands[0], 0);
}

Index look_up(const Expr& value, i64 extent) {
  ensure(value->kind == Kind::Integer, "only an integer can be a subscript");
  if (extent == 1) return 0;
  if (value->op == Op::Constant) return std::clamp<i64>(truncate_to_integer(value->value), 0, extent - 1);
  if (value->op == Op::Position) {
    if (const auto [low, high] = value->indices[0].range(); low >= 0 && high < extent) return value->indices[0];
  }
  const Expr clamped =
      is_clamped(value, extent) ? value : make(Op::Min, {position(extent - 1), make(Op::Max, {position(0), value})});
  return Index::of({.axis = {-1, extent}, .looked_up = clamped});
}

Expr reduce(Monoid monoid, const Axes& over, const Expr& body) {
  if (monoid == Monoid::None) return outline(body);
  const Axes used = set_intersection(over, body->axes);
  if (monoid == Monoid::Max) return used.empty() ? body : close(monoid, used, body);
  std::vector<Expr> outside{constant(static_cast<double>(volume(set_difference(over, used))), body->kind)};
  std::vector<Expr> inside;
  for (const Expr& factor : factors_of(body)) {
    if (used.empty()) {
      outside.push_back(skip_round(factor));
    } else {
      (is_number(factor) ? outside : inside).push_back(factor);
    }
  }
  if (!inside.empty()) outside.push_back(close(monoid, used, mul(inside)));
  return mul(outside);
}

Expr outline(const Expr& value) { return close(Monoid::None, {}, value); }

std::vector<Expr> factors_of(const Expr& expr) { return expr->op == Op::Mul ? expr->operands : std::vector{expr}; }
std::vector<Expr> terms_of(const Expr& expr) { return expr->op == Op::Add ? expr->operands : std::vector{expr}; }

Expr with_operands(const Expr& expr, std::vector<Expr> operands) {
  if (operands == expr->operands) return expr;
  if (is_leaf(expr->op)) {
    const auto changed = [&](const Atom& atom) {
      const auto place = std::ranges::find(expr->operands, atom.looked_up) - expr->operands.begin();
      return Index::of({.axis = atom.axis, .looked_up = operands[place]});
    };
    std::vector<Index> indices = expr->indices;
    for (Index& index : indices) index = index.substitute({}, changed);
    return with_indices(expr, std::move(indices));
  }
  if (expr->op == Op::Cast) return cast(operands[0], expr->dtype);
  if (expr->op == Op::Round) return round_operand(operands[0], expr->dtype);
  return make(expr->op, std::move(operands));
}

Expr with_indices(const Expr& expr, std::vector<Index> indices) {
  if (indices == expr->indices) return expr;
  if (expr->op == Op::Position) return position(indices[0]);
  Node node = *expr;
  node.indices = std::move(indices);
  return intern(std::move(node));
}

Expr with_own_axes(const Expr& expr, const Substitution& substitution) {
  if (expr->indices.empty()) return expr;
  std::vector<Index> indices;
  indices.reserve(expr->indices.size());
  for (const Index& index : expr->indices) indices.push_back(index.substitute(substitution, Index::of));
  return with_indices(expr, std::move(indices));
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  std::unordered_map<const Node*, Expr> done;
  return rewrite_node(expr, change, done);
}

Expr substitute(const Expr& expr, const Substitution& substitution) {
  const auto stays = [](const auto& pair) { return pair.second == Index(pair.first); };
  if (std::ranges::all_of(substitution, stays)) return expr;
  return rewrite(expr, [&](const Expr& node) { return with_own_axes(node, substitution); });
}

Substitution arguments_of(const Expr& applied) {
  Substitution substitution;
  for (std::size_t i = 0; i < applied->indices.size(); ++i) {
    substitution.emplace_back(applied->def->parameters[i], applied->indices[i]);
  }
  return substitution;
}

OpenDefinition open(const Expr& applied, int first_id) {
  Substitution substitution = arguments_of(applied);
  Axes bound;
  for (const Axis axis : applied->def->bound) {
    bound.push_back({first_id++, axis.extent});
    substitution.emplace_back(axis, bound.back());
  }
  return {bound, substitute(applied->def->body, substitution)};
}

int next_axis_id(const Axes& axes) {
  int next = 0;
  for (const Axis axis : axes) next = std::max(next, axis.id + 1);
  return next;
}

}  // namespace fw
