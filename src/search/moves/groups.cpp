// Takes out of a sum the factors that change only from one group of its terms to the next.

#include <algorithm>

#include "algebra/build.h"
#include "algebra/packed.h"
#include "search/moves/moves.h"
#include "search/moves/product.h"

namespace fw {
namespace {

/// A shorter group fills no matrix instruction, and saves too little.
constexpr i64 shortest_group = 16;

/// The sum over groups of the sum within each. A group takes `lengths[i]` neighbours along reduced axis `i`.
Expr sum_by_groups(Product product, const Shape& lengths) {
  int next_id = next_axis_id(product.over);
  Axes across;
  Axes within;
  Substitution split;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const Axis group{next_id++, product.over[i].extent / lengths[i]};
    const Axis member{next_id++, lengths[i]};
    if (group.extent > 1) across.push_back(group);
    if (member.extent > 1) within.push_back(member);
    split.emplace_back(product.over[i], (Index(group) * member.extent) + member);
  }
  for (Expr& side : product.sides) side = substitute(side, split);
  for (Expr& side : product.rounded) side = substitute(side, split);
  product.over = within;
  return contract({.over = across, .sides = {contract(product)}});
}

}  // namespace

Rewrites hoist_per_group(const Expr& applied, const Chip& chip) {
  const auto product = product_of(applied, chip);
  if (!product || product->sides.size() != 2) return {};
  std::vector<Shape> tried;
  Rewrites rewrites;
  for (const Expr& factor : factors_along(mul(product->sides), product->over).varying) {
    Shape lengths;
    i64 terms = 1;
    for (const Axis axis : product->over) terms *= lengths.emplace_back(run_length(factor, axis));
    if (terms < shortest_group || terms == volume(product->over) || std::ranges::count(tried, lengths) > 0) continue;
    tried.push_back(lengths);
    rewrites.push_back({sum_by_groups(*product, lengths)});
  }
  return rewrites;
}

}  // namespace fw
