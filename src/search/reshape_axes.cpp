#include "search/reshape_axes.h"

#include <algorithm>
#include <optional>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/packed.h"

namespace fw {
namespace {

/// More axes than this cost more to tile than their digits cost to compute.
constexpr int max_axes_to_split = 12;

std::vector<Index> indices_of(const Nest& nest, const std::vector<Expr>& others) {
  std::vector<Expr> roots = nest.all_roots();
  std::ranges::remove_copy(others, std::back_inserter(roots), nullptr);
  std::vector<Index> indices;
  for (const Expr& node : nodes_of(roots)) {
    if (node->op == Op::Load || node->op == Op::Position) indices.push_back(node->indices[0]);
  }
  for (const Store& store : nest.stores) {
    indices.push_back(store.offset);
    if (store.in_place) indices.push_back(store.address());
  }
  return indices;
}

/// Gives each axis the list of extents at its id in place of its own, outermost first. An axis with none becomes 0,
/// unless it is the first of `digits`: it is then the upper digit of what the second becomes.
void replace_axes(Nest& nest, std::vector<Expr>& others, const std::vector<Shape>& extents, const Axes& digits = {}) {
  Axes axes;
  Substitution substitution;
  int output_rank = 0;
  for (const Axis old : nest.axes) {
    Index index;
    for (const i64 extent : extents[old.id]) index = (index * extent) + axes.emplace_back(Axis{count_of(axes), extent});
    substitution.emplace_back(old, index);
    if (old.id < nest.output_rank) output_rank = count_of(axes);
  }
  if (!digits.empty()) {
    Index& inner = substitution[digits[1].id].second;
    substitution[digits[0].id].second = inner / digits[1].extent;
    inner = inner % digits[1].extent;
  }
  const auto renamed = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op == Op::State) return state(node->id, node->kind, nest.reductions[node->id].axes);
      return with_own_axes(node, substitution);
    });
  };
  for (Reduction& reduction : nest.reductions) {
    Axes over;
    for (const Axis axis : reduction.over) over = set_union(over, substitution[axis.id].second.axes());
    reduction.over = over;
    reduction.term = renamed(reduction.term);
    if (reduction.exact_term) reduction.exact_term = renamed(reduction.exact_term);
    reduction.axes = set_difference(reduction.term->axes, over);
  }
  for (Store& store : nest.stores) {
    store.offset = store.offset.substitute(substitution);
    store.value = renamed(store.value);
    store.in_place.change_roots(renamed);
    if (store.in_place) store.in_place.target = with_own_axes(store.in_place.target, substitution);
  }
  for (Expr& other : others) other = other ? renamed(other) : nullptr;
  nest.axes = axes;
  nest.output_rank = output_rank;
}

std::vector<Shape> unchanged_extents(const Nest& nest) {
  std::vector<Shape> extents;
  for (const Axis axis : nest.axes) extents.push_back({axis.extent});
  return extents;
}

/// For each axis, how many neighbours along it share a word. It is never cut within them: a generator decodes whole
/// words into the lanes or fragments of one axis, along which the other operand is contiguous.
Shape codes_per_word(const Nest& nest) {
  Shape counts(nest.axes.size(), 1);
  for (const BitField& field : bit_fields_of(nest.roots())) {
    if (const auto packing = packing_of(field)) {
      counts[packing->axis.id] = std::max(counts[packing->axis.id], std::ssize(packing->shifts));
    }
  }
  return counts;
}

/// An axis, and the inner extent at which a digit of the index cuts it.
std::optional<std::pair<Axis, i64>> find_cut(const Index& index, const Shape& per_word) {
  for (const Term& term : index.terms()) {
    if (!term.atom.inner) continue;
    if (const auto deeper = find_cut(*term.atom.inner, per_word)) return deeper;
    const i64 boundary = term.atom.divisor > 1 ? term.atom.divisor : term.atom.modulus;
    for (const auto& [atom, coefficient] : term.atom.inner->terms()) {
      if (!atom.is_axis() || boundary % coefficient != 0) continue;
      const i64 inner = boundary / coefficient;
      if (inner <= per_word[atom.axis.id]) continue;
      if (inner < atom.axis.extent && atom.axis.extent % inner == 0) return std::pair(atom.axis, inner);
    }
  }
  return std::nullopt;
}

bool split_one(Nest& nest, std::vector<Expr>& others) {
  const Shape per_word = codes_per_word(nest);
  for (const Index& index : indices_of(nest, others)) {
    if (const auto cut = find_cut(index, per_word)) {
      std::vector<Shape> extents = unchanged_extents(nest);
      extents[cut->first.id] = {cut->first.extent / cut->second, cut->second};
      replace_axes(nest, others, extents);
      return true;
    }
  }
  return false;
}

bool move_together(const Nest& nest, const std::vector<Index>& indices, Axis outer, Axis inner) {
  if (outer == inner || (outer.id < nest.output_rank) != (inner.id < nest.output_rank)) return false;
  return std::ranges::all_of(
             nest.reductions,
             [&](const Reduction& each) { return contains(each.over, outer) == contains(each.over, inner); }) &&
         std::ranges::all_of(indices, [&](const Index& index) {
           return index.stride(outer) == index.stride(inner) * inner.extent && !index.has_digit_of(outer) &&
                  !index.has_digit_of(inner);
         });
}

bool join_one(Nest& nest, std::vector<Expr>& others) {
  const std::vector<Index> indices = indices_of(nest, others);
  for (const Axis outer : nest.axes) {
    for (const Axis inner : nest.axes) {
      if (!move_together(nest, indices, outer, inner)) continue;
      std::vector<Shape> extents = unchanged_extents(nest);
      extents[outer.id] = {};
      extents[inner.id] = {outer.extent * inner.extent};
      replace_axes(nest, others, extents);
      return true;
    }
  }
  return false;
}

/// The group and the place in it, if the product reads narrow codes whose groups lie end to end.
Axes grouped_depth(const Reduction& reduction) {
  const auto product = as_contraction(reduction.monoid, reduction.over, reduction.term);
  if (reduction.over.size() != 2 || !product || !product->half_type) return {};
  std::vector<Expr> codes = nodes_of({reduction.term}, Op::Load);
  std::erase_if(codes, [](const Expr& load) { return bytes_of(load->dtype) != 1; });
  for (const BitField& field : bit_fields_of({reduction.term})) codes.push_back(field.word);
  for (const Axes& order : {reduction.over, Axes{reduction.over[1], reduction.over[0]}}) {
    const Axis depth{order[0].id, volume(order)};
    const Substitution joined{{order[0], Index(depth) / order[1].extent}, {order[1], Index(depth) % order[1].extent}};
    for (const Expr& load : codes) {
      if (!depends_on(load, order[0]) || !depends_on(load, order[1]) || !is_pow2(order[1].extent)) continue;
      const Index offset = load->indices[0].substitute(joined);
      if (offset.terms().size() < load->indices[0].terms().size()) return order;
    }
  }
  return {};
}

}  // namespace

void join_groups(Nest& nest, std::vector<Expr>& others) {
  for (std::size_t id = 0; id < nest.reductions.size(); ++id) {
    const Axes digits = grouped_depth(nest.reductions[id]);
    const auto takes_both = [&](const Reduction& each) {
      return contains(each.over, digits[0]) == contains(each.over, digits[1]) && !contains(each.axes, digits[0]) &&
             !contains(each.axes, digits[1]);
    };
    if (digits.empty() || !std::ranges::all_of(nest.reductions, takes_both)) continue;
    std::vector<Shape> extents = unchanged_extents(nest);
    extents[digits[0].id] = {};
    extents[digits[1].id] = {volume(digits)};
    replace_axes(nest, others, extents, digits);
  }
}

void reshape_axes(Nest& nest, std::vector<Expr>& others) {
  while (count_of(nest.axes) < max_axes_to_split && split_one(nest, others)) {
  }
  while (join_one(nest, others)) {
  }
}

}  // namespace fw
