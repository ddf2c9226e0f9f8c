#include "tile/nest_facts.h"

#include <algorithm>
#include <numeric>

#include "algebra/packed.h"

namespace fw {
namespace {

int instructions_of(const Expr& node) {
  switch (node->op) {
    case Op::Constant:
    case Op::Earlier:
    case Op::State: return 0;
    case Op::Add:
    case Op::Mul: return count_of(node->operands) - 1;
    case Op::Rsqrt: return 4;
    case Op::Recip:
    case Op::Exp:
    case Op::Sqrt: return 8;
    case Op::Log:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return 20;
    case Op::Pow: return 60;
    default: return 1;
  }
}

/// Neighbours go together only if one condition holds for them all.
Access access_of(const Nest& nest, const Store& store) {
  Access access = fw::access_of(nest, store.buffer, store.address());
  access.axes = store.offset.axes();
  const Expr& condition = store.in_place.condition;
  if (condition && access.contiguous && depends_on(condition, *access.contiguous)) {
    access.contiguous.reset();
    access.alignment_bytes = access.element_bytes;
  }
  return access;
}

Work work_of(const std::vector<Expr>& roots, const NestFacts& facts) {
  Work work;
  for (const Expr& node : nodes_of(roots)) {
    if (node->op == Op::Load) {
      work.loads.push_back(static_cast<int>(std::ranges::find(facts.loads, node) - facts.loads.begin()));
    }
    if (node->op == Op::State) work.states.push_back(node);
    auto same_axes = std::ranges::find(work.instructions, node->axes, &std::pair<Axes, int>::first);
    if (same_axes == work.instructions.end()) same_axes = work.instructions.emplace(same_axes, node->axes, 0);
    same_axes->second += instructions_of(node);
  }
  return work;
}

}  // namespace

Access access_of(const Nest& nest, int buffer, const Index& offset) {
  const IndexRange range = offset.range();
  Access access{.buffer = buffer,
                .offset = offset,
                .axes = offset.axes(),
                .element_bytes = bytes_of(nest.buffers[buffer].dtype),
                .in_bounds = range.low >= 0 && range.high < nest.buffers[buffer].span};
  i64 alignment = std::gcd(16 / access.element_bytes, offset.constant());
  for (const auto& [atom, coefficient] : offset.terms()) {
    if (atom.is_axis() && coefficient == 1 && !access.contiguous && !offset.has_digit_of(atom.axis)) {
      access.contiguous = atom.axis;
    } else {
      alignment = std::gcd(alignment, coefficient);
    }
  }
  access.alignment_bytes = access.element_bytes * (access.contiguous ? static_cast<int>(alignment) : 1);
  return access;
}

Axes along_memory(Axes axes, const Access* access) {
  std::ranges::reverse(axes);
  if (access == nullptr) return axes;
  std::ranges::stable_sort(axes, {}, [&](Axis axis) {
    return std::pair(!contains(access->axes, axis), std::abs(access->offset.stride(axis)));
  });
  return axes;
}

NestFacts facts_of(const Nest& nest) {
  NestFacts facts{.loads = nodes_of(nest.roots(), Op::Load)};
  for (const Expr& load : facts.loads) facts.accesses.push_back(access_of(nest, load));
  for (const Reduction& reduction : nest.reductions) {
    ReductionFacts each{.work = work_of({reduction.term}, facts),
                        .all_axes = set_union(reduction.axes, reduction.over),
                        .contraction = as_contraction(reduction.monoid, reduction.over, reduction.term)};
    if (each.contraction) {
      each.left = work_of({each.contraction->left}, facts);
      each.right = work_of({each.contraction->right}, facts);
    }
    each.repair = work_of(reduction.repairs(), facts);
    facts.reductions.push_back(std::move(each));
  }
  std::vector<Expr> stored;
  for (const Store& store : nest.stores) {
    std::ranges::copy(store.roots(), std::back_inserter(stored));
    facts.stores.push_back(access_of(nest, store));
  }
  facts.stored = work_of(stored, facts);
  return facts;
}

const Access* largest_access(const NestFacts& facts, const Work& work) {
  const auto largest = std::ranges::max_element(work.loads, {}, [&](int load) {
    const Access& access = facts.accesses[load];
    const double points =
        access.offset.is_affine() ? static_cast<double>(volume(access.axes)) : distinct_points(facts.loads[load]);
    return points * access.element_bytes;
  });
  return largest == work.loads.end() ? nullptr : &facts.accesses[*largest];
}

}  // namespace fw
