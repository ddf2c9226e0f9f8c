#include "tile/gpu_masks.h"

#include <algorithm>

#include "algebra/build.h"
#include "tile/bounds.h"
#include "tile/gpu_placement.h"

namespace fw {

std::optional<std::vector<Bound>> bounds_on_tiles(const TileProgram& program, const Expr& condition, bool value) {
  auto [bounds, is_exact] = bounds_of(value ? condition : make(Op::Xor, {condition, constant(1, Kind::Boolean)}), {});
  if (!is_exact) return std::nullopt;
  for (Bound& bound : bounds) {
    if (bound.loaded && padded_volume(program, bound.loaded->axes) > 1) return std::nullopt;
    i64 least = 0;
    for (const auto& [atom, coefficient] : bound.index.terms())
      least += std::min<i64>(coefficient, 0) * (std::min(program.tile(atom.axis), atom.axis.extent) - 1);
    bound.index = bound.index + least;
  }
  return std::move(bounds);
}

std::vector<std::pair<Expr, bool>> usual_conditions(const TileProgram& program, const Loop& loop) {
  std::vector<Expr> terms;
  terms.reserve(loop.reductions.size());
  for (const int id : loop.reductions) terms.push_back(program.nest.reductions[id].term);
  std::vector<std::pair<Expr, bool>> conditions;
  for (const Expr& select : nodes_of(terms, Op::Select)) {
    const Expr& condition = select->operands[0];
    const Expr& chosen = select->operands[1];
    const Expr& other = select->operands[2];
    if (chosen->op != Op::Constant && other->op != Op::Constant) continue;
    const bool value = chosen->op != Op::Constant || (other->op == Op::Constant && chosen->value > other->value);
    const bool is_new = std::ranges::find(conditions, condition, &std::pair<Expr, bool>::first) == conditions.end();
    if (is_new && depends_on(condition, loop.axes) && bounds_on_tiles(program, condition, value))
      conditions.emplace_back(condition, value);
  }
  return conditions;
}

std::optional<GuardedLoad> as_guarded_load(const TileProgram& program, const Expr& operand) {
  if (operand->op != Op::Round || operand->operands[0]->op != Op::Select) return std::nullopt;
  const Expr& select = operand->operands[0];
  GuardedLoad guarded{select->operands[0], select->operands[1]};
  if (guarded.load->op != Op::Load || guarded.load->dtype != operand->dtype || guarded.load->axes != select->axes ||
      !is_constant(select->operands[2], 0) || !bounds_on_tiles(program, guarded.guard, true)) {
    return std::nullopt;
  }
  const std::vector<Expr> roots = program.nest.roots();
  const auto uses_load = [&](const Expr& node) {
    return node != select && std::ranges::count(node->operands, guarded.load) > 0;
  };
  if (std::ranges::count(roots, guarded.load) > 0 || std::ranges::any_of(nodes_of(roots), uses_load))
    return std::nullopt;
  return guarded;
}

}  // namespace fw
