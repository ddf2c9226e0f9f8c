// In float32 and bfloat16, adding the type's lowest number absorbs a score by itself. Kernels compute in float32, where
// the lowest float16 absorbs nothing, so that one rounding is written into the program. A mask of
// -inf that a select makes becomes a select on the sum, so that the positions which it hides are no dependency.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <unordered_set>

#include "algebra/masks.h"
#include "graph/state.h"

namespace fw {
namespace {

constexpr double lowest_float16 = -65504;
/// Half the spacing of float16 there.
constexpr double half_step = 16;

/// A shift that is common to a row changes what these return, or what is done with it, unless it absorbs.
constexpr auto rankers = std::to_array<std::string_view>({"softmax", "reduce_max"});
/// A masked score is still one after these.
constexpr auto carriers = std::to_array<std::string_view>(
    {"add", "mul", "div", "cast", "where", "maximum", "clamp", "reshape", "transpose", "permute", "slice", "concat"});

bool is_among(const GraphNode& node, std::span<const std::string_view> names) {
  return node.op != nullptr && std::ranges::find(names, node.op->name) != names.end();
}

/// Rounds to float16 only what then becomes its lowest number.
Expr absorbed(const Expr& sum) {
  const Expr lowest = constant(lowest_float16);
  const Expr gap = sub(sum, lowest);
  return select(make(Op::Less, {mul({gap, gap}), constant(half_step * half_step)}), lowest, sum);
}

Expr masked_sum(const Expr& sum, bool absorbs) {
  std::vector<Expr> terms = terms_of(sum);
  for (Expr& term : terms) {
    const int kept = unmasked_operand(term, -HUGE_VAL);
    if (kept == 0) continue;
    std::vector<Expr> operands = term->operands;
    term = operands[kept];
    const bool is_alone = terms.size() == 1 || (terms.size() == 2 && is_constant(term, 0));
    operands[kept] = masked_sum(add(terms), absorbs && !is_alone);
    return make(Op::Select, operands);
  }
  return absorbs ? absorbed(sum) : sum;
}

}  // namespace

std::vector<bool> masked_scores(const GraphContents& contents) {
  std::vector<bool> ranked(contents.nodes.size());
  std::unordered_set<Expr> compared;
  for (int id = count_of(contents.nodes) - 1; id >= 0; --id) {
    const GraphNode& node = *contents.nodes[id];
    if (!is_among(node, rankers) && !(ranked[id] && is_among(node, carriers))) continue;
    compared.insert(node.value.expr);
    std::vector<Argument> arguments = node.arguments;
    for (const Tensor* tensor : tensors_among(arguments)) ranked[GraphAccess::node(*tensor).id] = true;
  }
  // By value, because a sum may be written once for its maximum and again for its exponential.
  std::vector<bool> masked;
  masked.reserve(contents.nodes.size());
  for (const auto& node : contents.nodes) {
    masked.push_back(node->op != nullptr && node->op->name == "add" && is_float(node->value.dtype) &&
                     compared.contains(node->value.expr));
  }
  return masked;
}

Expr masked_score(const TensorValue& sum) { return masked_sum(sum.expr, sum.dtype == DType::Float16); }

}  // namespace fw
