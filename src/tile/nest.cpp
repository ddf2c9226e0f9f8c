#include "tile/nest.h"

#include "support/hash.h"

namespace fw {

std::vector<Expr> Nest::roots() const {
  std::vector<Expr> roots;
  roots.reserve(reductions.size() + stores.size());
  for (const Reduction& reduction : reductions) roots.push_back(reduction.term);
  for (const Store& store : stores) roots.push_back(store.value);
  return roots;
}

u64 Nest::fingerprint() const {
  u64 hash = hash_of(buffers.size(), axes.size(), output_rank, reductions.size());
  for (const Buffer& buffer : buffers) hash = hash_of(hash, buffer.dtype, buffer.span, buffer.written);
  for (const Axis axis : axes) hash = hash_of(hash, axis.extent);
  for (const Reduction& reduction : reductions) {
    hash = hash_of(hash, reduction.monoid, reduction.term->hash, reduction.exact_term ? reduction.exact_term->hash : 0);
    for (const Axis axis : reduction.over) hash = hash_of(hash, axis.id);
  }
  for (const Store& store : stores)
    hash = hash_of(hash, store.buffer, store.offset.hash(), store.value->hash, store.only_if_overflowing);
  return hash;
}

}  // namespace fw
