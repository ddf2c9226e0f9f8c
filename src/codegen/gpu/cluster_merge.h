#pragma once

#include "codegen/gpu/emitter.h"

// Merging the main loop's states over the blocks of a split.

namespace fw::gpu {

/// The shared memory in which a block receives the others' states.
i64 cluster_merge_bytes(const Emitter& emitter);

/// At the top of the kernel, in every thread: sets up the barrier that counts the bytes as they arrive.
void expect_cluster_merge(Emitter& emitter);

/// After it the first block goes on alone. With a scatter each goes on with its own slice, which from then on is the
/// emitter's tile. Every block must be known to have set up its barrier.
void merge_over_cluster(Emitter& emitter, i64 shared_offset);

}  // namespace fw::gpu
