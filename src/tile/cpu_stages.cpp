#include "tile/cpu_stages.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <unordered_map>

#include "algebra/build.h"
#include "tile/cpu_layout.h"

namespace fw {
namespace {

constexpr int max_stages = 8;

/// Whether computing it again takes clearly longer than storing and loading it.
bool is_costly(const Expr& value) {
  bool loads = false;
  bool reads_state = false;
  const auto is_smaller = [&](const Expr& node) { return node->axes != value->axes; };
  for (const Expr& node : nodes_above({value}, is_smaller)) {
    if (is_smaller(node)) continue;
    if (node->op >= Op::Pow && node->op <= Op::Cos) return true;
    loads |= node->op == Op::Load;
    reads_state |= node->op == Op::State;
  }
  // The two may lie along different axes.
  return loads && reads_state;
}

/// The largest real values that the terms of several reductions over the same axes share, operands first.
std::vector<Expr> shared_values(const Nest& nest) {
  std::vector<Expr> terms;
  std::unordered_map<Expr, u64> users;
  for (const Reduction& reduction : nest.reductions) {
    for (const Expr& node : nodes_of({reduction.term})) users[node] |= u64{1} << terms.size();
    terms.push_back(reduction.term);
  }
  std::vector<Expr> nodes = nodes_of(terms);
  std::vector<Expr> largest = terms;
  for (const Expr& node : nodes) {
    std::ranges::copy_if(node->operands, std::back_inserter(largest),
                         [&](const Expr& operand) { return users[operand] != users[node]; });
  }
  std::erase_if(nodes, [&](const Expr& node) {
    // A reciprocal is a divisor, and has no value of its own.
    if (std::has_single_bit(users[node]) || node->kind != Kind::Real || node->op == Op::Recip) return true;
    const Axes& over = nest.reductions[std::countr_zero(users[node])].over;
    for (u64 rest = users[node]; rest != 0; rest &= rest - 1) {
      const Reduction& user = nest.reductions[std::countr_zero(rest)];
      if (user.over != over || (user.term == node && as_contraction(user.monoid, over, node))) return true;
    }
    return !depends_on(node, over) || std::ranges::count(largest, node) == 0;
  });
  return nodes;
}

bool is_read_in_one_loop(const Nest& nest, const Expr& load) {
  std::vector<Axes> loops;
  for (const Reduction& reduction : nest.reductions) {
    if (std::ranges::count(nodes_of({reduction.term}, Op::Load), load) != 0) loops.push_back(reduction.over);
  }
  return std::ranges::count(loops, loops.front()) == count_of(loops);
}

/// The loads of a value that have an element for each pair of a product's rows and columns, as a mask in memory does.
/// The product's lanes may run across them.
std::vector<Expr> loads_beside_sums(const Nest& nest, const Expr& value) {
  std::vector<Expr> found;
  for (const Expr& used : nodes_of({value}, Op::State)) {
    if (used->id >= count_of(nest.reductions)) continue;
    const Reduction& sum = nest.reductions[used->id];
    const std::optional<Contraction> product = as_contraction(sum.monoid, sum.over, sum.term);
    if (!product) continue;
    for (const Expr& load : nodes_of({value}, Op::Load)) {
      if (load->kind != Kind::Integer && load->operands.empty() && turnable_axis(*load) >= 0 &&
          depends_on(load, product->left_axes) && depends_on(load, product->right_axes) &&
          std::ranges::count(found, load) == 0 && is_read_in_one_loop(nest, load))
        found.push_back(load);
    }
  }
  return found;
}

/// Scratch memory holds a boolean load as 0 or 1.
Expr as_stored(const Expr& value) {
  return value->op == Op::Load && value->kind == Kind::Boolean ? select(value, constant(1), constant(0)) : value;
}

}  // namespace

StagedNest with_stages(const Nest& nest) {
  StagedNest staged{.nest = nest};
  const int first = count_of(nest.reductions);
  const auto with_states = [&](const Expr& expr) {
    return staged.stages.empty() ? expr : rewrite(expr, [&](const Expr& node) {
      const auto found = std::ranges::find(staged.stages, as_stored(node));
      if (found == staged.stages.end()) return node;
      const Expr stored = state(first + static_cast<int>(found - staged.stages.begin()), Kind::Real, node->axes);
      return node->kind == Kind::Real ? stored : make(Op::Less, {constant(0), stored});
    });
  };
  std::vector<u64> stage_needs;
  const auto needs_of = [&](const Expr& expr) {
    u64 needs = 0;
    for (const Expr& used : nodes_of({expr}, Op::State)) needs |= used->id < first ? 0 : stage_needs[used->id - first];
    return needs;
  };
  const auto add_stage = [&](const Expr& value) {
    if (count_of(staged.stages) == max_stages) return;
    stage_needs.push_back(needs_of(value) | (u64{1} << staged.stages.size()));
    staged.stages.push_back(value);
  };
  for (const Expr& shared : shared_values(nest)) {
    const Expr value = with_states(shared);
    if (!is_costly(value)) continue;
    for (const Expr& load : loads_beside_sums(nest, value)) add_stage(as_stored(load));
    add_stage(with_states(shared));
  }
  for (Reduction& reduction : staged.nest.reductions) {
    reduction.exact_term = distinct_exact_term(reduction);
    reduction.term = with_states(reduction.term);
    staged.needs.push_back(needs_of(reduction.term));
  }
  return staged;
}

std::vector<Expr> reused_by_stores(const Nest& nest) {
  std::vector<Expr> values;
  for (const Store& store : nest.stores) values.push_back(store.value);
  const auto is_reused = [&](const Expr& node) {
    return node->kind == Kind::Real && node->op != Op::Recip && !node->axes.empty() &&
           count_of(node->axes) < nest.output_rank && is_costly(node);
  };
  std::vector<Expr> nodes = nodes_above(values, is_reused);
  std::erase_if(nodes, std::not_fn(is_reused));
  return nodes;
}

int stage_axis(const Expr& stage, int users_axis) {
  return std::ranges::count(stage->axes, users_axis, &Axis::id) != 0 ? users_axis : stage->axes.back().id;
}

int stage_fill_axis(const Expr& stage, int layout_axis, const std::vector<i64>& tiles, int lanes) {
  const Expr& source = stage->op == Op::Select ? stage->operands[0] : stage;
  const int along = stage == as_stored(source) ? turnable_axis(*source) : -1;
  return along >= 0 && is_worth_turning(tiles[layout_axis], tiles[along], lanes) ? along : layout_axis;
}

Expr distinct_exact_term(const Reduction& reduction) {
  if (!reduction.exact_term) return nullptr;
  return rewrite(reduction.term, skip_round) == rewrite(reduction.exact_term, skip_round) ? nullptr
                                                                                          : reduction.exact_term;
}

}  // namespace fw
