#include "algebra/expr.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "support/hash.h"

namespace fw {
namespace {

bool same(const Node& a, const Node& b) {
  return a.op == b.op && a.kind == b.kind && a.dtype == b.dtype && a.id == b.id && a.def == b.def &&
         std::bit_cast<u64>(a.value) == std::bit_cast<u64>(b.value) && a.operands == b.operands &&
         a.indices == b.indices;
}

bool same(const Definition& a, const Definition& b) {
  return a.monoid == b.monoid && a.body == b.body && a.parameters == b.parameters && a.bound == b.bound;
}

/// The live objects of one type. An object leaves the table with its last owner.
template <class T>
class InternTable {
 public:
  static std::shared_ptr<const T> intern(T value) {
    InternTable& table = instance();
    const std::scoped_lock lock(table.mutex_);
    for (auto [entry, end] = table.entries_.equal_range(value.hash); entry != end; ++entry) {
      if (!same(*entry->second.object, value)) continue;
      if (auto found = entry->second.owner.lock()) return found;
    }
    std::shared_ptr<const T> made(new T(std::move(value)), release);
    table.entries_.emplace(made->hash, Entry{made.get(), made});
    return made;
  }

 private:
  struct Entry {
    const T* object;
    std::weak_ptr<const T> owner;
  };

  static InternTable& instance() {
    static auto* const table = new InternTable;  // Never destroyed: expressions may outlive other statics.
    return *table;
  }

  void forget(const T* object) {
    const std::scoped_lock lock(mutex_);
    auto entry = entries_.equal_range(object->hash).first;
    while (entry->second.object != object) ++entry;
    entries_.erase(entry);
  }

  /// Deletes from a list instead of recursively, so that a long chain cannot overflow the stack.
  static void release(const T* object) {
    instance().forget(object);
    thread_local std::vector<const T*>* pending = nullptr;
    if (pending != nullptr) return pending->push_back(object);
    std::vector<const T*> list{object};
    pending = &list;
    while (!list.empty()) {
      const T* next = list.back();
      list.pop_back();
      delete next;
    }
    pending = nullptr;
  }

  std::mutex mutex_;
  std::unordered_multimap<u64, Entry> entries_;
};

void collect(const Expr& expr, std::unordered_set<const Node*>& seen, std::vector<Expr>& order) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& operand : expr->operands) collect(operand, seen, order);
  order.push_back(expr);
}

/// Each once, in an order that renaming axes keeps.
std::vector<Expr> lookups_in(const std::vector<Index>& indices) {
  std::vector<Expr> all;
  for (const Index& index : indices) {
    for (Expr& value : index.lookups()) {
      if (std::ranges::count(all, value) == 0) all.push_back(std::move(value));
    }
  }
  std::ranges::sort(all, {}, [](const Expr& value) { return std::pair(value->shape_hash, value->hash); });
  return all;
}

}  // namespace

Expr intern(Node node) {
  if (is_leaf(node.op)) node.operands = lookups_in(node.indices);
  node.hash = hash_of(0, node.op, node.kind, node.dtype, std::bit_cast<u64>(node.value), node.id,
                      node.def ? node.def->hash : 0);
  node.shape_hash = node.hash;
  node.axes.clear();
  node.depth = 0;
  for (const Index& index : node.indices) {
    node.hash = hash_of(node.hash, index.hash());
    node.shape_hash = hash_of(node.shape_hash, index.shape_hash());
    node.axes = set_union(node.axes, index.axes());
  }
  for (const Expr& operand : node.operands) {
    node.hash = hash_of(node.hash, operand->hash);
    node.shape_hash = hash_of(node.shape_hash, operand->shape_hash);
    node.axes = set_union(node.axes, operand->axes);
    node.depth = std::max(node.depth, operand->depth + 1);
  }
  return InternTable<Node>::intern(std::move(node));
}

Def intern(Definition definition) {
  definition.hash = hash_of(definition.body->hash, definition.monoid, definition.parameters.size());
  return InternTable<Definition>::intern(std::move(definition));
}

std::vector<Expr> nodes_of(const std::vector<Expr>& roots) {
  std::unordered_set<const Node*> seen;
  std::vector<Expr> order;
  for (const Expr& root : roots) collect(root, seen, order);
  return order;
}

std::vector<Expr> nodes_of(const std::vector<Expr>& roots, Op op) {
  std::vector<Expr> nodes = nodes_of(roots);
  std::erase_if(nodes, [&](const Expr& node) { return node->op != op; });
  return nodes;
}

std::vector<Expr> nodes_above(const std::vector<Expr>& roots, const std::function<bool(const Expr&)>& stops) {
  std::vector<Expr> nodes = nodes_of(roots);
  std::unordered_set<Expr> reached(roots.begin(), roots.end());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (reached.contains(*node) && !stops(*node)) reached.insert((*node)->operands.begin(), (*node)->operands.end());
  }
  std::erase_if(nodes, [&](const Expr& node) { return !reached.contains(node); });
  return nodes;
}

std::vector<Def> definitions_of(const std::vector<Expr>& roots) {
  struct Visit {
    Def def;
    bool producers_done;
  };
  std::vector<Visit> stack;
  const auto push_applied = [&](const std::vector<Expr>& users) {
    const std::vector<Expr> applied = nodes_of(users, Op::Apply);
    for (auto node = applied.rbegin(); node != applied.rend(); ++node) stack.push_back({(*node)->def, false});
  };
  push_applied(roots);
  std::unordered_set<const Definition*> seen;
  std::vector<Def> order;
  while (!stack.empty()) {
    const Visit visit = stack.back();
    stack.pop_back();
    if (visit.producers_done) {
      order.push_back(visit.def);
    } else if (seen.insert(visit.def.get()).second) {
      stack.push_back({visit.def, true});
      push_applied({visit.def->body});
    }
  }
  return order;
}

}  // namespace fw
