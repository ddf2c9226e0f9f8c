#include "tile/nest.h"

#include <algorithm>
#include "support/hash.h"

namespace fw {

std::vector<Expr> Reduction::repairs() const {
  std::vector<Expr> repairs{scale, shift};
  std::erase(repairs, nullptr);
  return repairs;
}

std::vector<Expr> Reduction::roots() const {
  std::vector<Expr> roots{term, exact_term, scale, shift};
  std::erase(roots, nullptr);
  return roots;
}

std::vector<Expr> Store::roots() const {
  std::vector<Expr> all = in_place.roots();
  all.insert(all.begin(), value);
  return all;
}

bool Nest::replaces_what_it_reads(const Store& store, int buffer) const {
  std::vector<Expr> others;
  for (const Reduction& reduction : reductions) std::ranges::copy(reduction.roots(), std::back_inserter(others));
  for (const Store& other : stores) {
    if (&other != &store) std::ranges::copy(other.roots(), std::back_inserter(others));
  }
  const auto is_own = [&](const Expr& load) { return load->id != buffer || load->indices[0] == store.address(); };
  return !store.in_place.is_partial() && std::ranges::count(nodes_of(others, Op::Load), buffer, &Node::id) == 0 &&
         std::ranges::all_of(nodes_of(store.roots(), Op::Load), is_own);
}

std::vector<Expr> Nest::roots() const {
  std::vector<Expr> roots;
  roots.reserve(reductions.size() + stores.size());
  for (const Reduction& reduction : reductions) roots.push_back(reduction.term);
  for (const Store& store : stores) std::ranges::copy(store.roots(), std::back_inserter(roots));
  return roots;
}

std::vector<Expr> Nest::all_roots() const {
  std::vector<Expr> all;
  for (const Reduction& reduction : reductions) {
    for (const Expr& root : reduction.roots()) all.push_back(root);
  }
  for (const Store& store : stores) std::ranges::copy(store.roots(), std::back_inserter(all));
  return all;
}

u64 Nest::fingerprint() const {
  u64 hash = hash_of(buffers.size(), axes.size(), output_rank, reductions.size());
  for (const Buffer& buffer : buffers) hash = hash_of(hash, buffer.dtype, buffer.span, buffer.written);
  for (const Axis axis : axes) hash = hash_of(hash, axis.extent);
  for (const Reduction& reduction : reductions) {
    hash = hash_of(hash, reduction.monoid, reduction.term->hash, reduction.exact_term ? reduction.exact_term->hash : 0);
    for (const Axis axis : reduction.over) hash = hash_of(hash, axis.id);
    for (const Expr& repair : reduction.repairs()) hash = hash_of(hash, repair->hash);
    for (const auto& [index, loaded] : reduction.support) hash = hash_of(hash, index.hash(), loaded ? loaded->hash : 0);
  }
  for (const Store& store : stores) {
    hash = hash_of(hash, store.buffer, store.offset.hash(), store.value->hash, store.only_if_overflowing);
    if (store.in_place) hash = hash_of(hash, store.in_place.target->hash);
    if (store.in_place.condition) hash = hash_of(hash, store.in_place.condition->hash);
  }
  return hash;
}

}  // namespace fw
