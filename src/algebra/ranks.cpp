#include "algebra/ranks.h"

#include <algorithm>

#include "algebra/build.h"
#include "algebra/scatter.h"

namespace fw {
namespace {

/// Above the axes of any definition.
constexpr int rank_axis_id = 1000;

TensorType for_each_rank(TensorType type, i64 count) {
  type.shape.push_back(count);
  return {type.dtype, type.shape, row_major_strides(type.shape)};
}

}  // namespace

bool RankedProgram::is_replicated(int input) const {
  return std::ranges::count(replicated, input) != 0 || std::ranges::count(sums, input, &RankSum::input) != 0;
}

Program over_ranks(const RankedProgram& ranked, i64 count) {
  const Axis rank{rank_axis_id, count};
  Program all = rewrite_nodes(ranked.program, [&](const Expr& node) {
    if (node->op != Op::Load || ranked.is_replicated(node->id)) return node;
    std::vector<Index> subscripts = node->indices;
    subscripts.emplace_back(rank);
    return with_indices(node, std::move(subscripts));
  });
  for (const RankSum& sum : ranked.sums) {
    const Expr total = reduce(Monoid::Sum, {rank}, all.outputs[sum.output].value);
    const Shape shape = all.inputs[sum.input].shape;
    all = rewrite_nodes(all, [&](const Expr& node) {
      return node->op == Op::Load && node->id == sum.input ? element_at(total, shape, node->indices) : node;
    });
  }

  Program whole{.inputs = all.inputs};
  for (int id = 0; id < count_of(all.inputs); ++id) {
    if (!ranked.is_replicated(id)) whole.inputs[id] = for_each_rank(all.inputs[id], count);
    if (std::ranges::count(ranked.sums, id, &RankSum::input) != 0) whole.inputs[id] = {};
  }
  while (std::ranges::count(ranked.sums, count_of(whole.inputs) - 1, &RankSum::input) != 0) whole.inputs.pop_back();
  for (int number = 0; number < count_of(all.outputs); ++number) {
    if (std::ranges::count(ranked.sums, number, &RankSum::output) != 0) continue;
    const auto& [type, value, in_place] = all.outputs[number];
    const Axis last{count_of(type.shape), count};
    whole.outputs.push_back({for_each_rank(type, count), substitute(value, {{rank, last}}), in_place});
  }
  return whole;
}

}  // namespace fw
