#pragma once

#include "codegen/gpu/emitter.h"

// Merging the main loop's states over the blocks of a split.

namespace fw::gpu {

/// The shared memory in which a block receives the others' states.
i64 cluster_merge_bytes(const Emitter& emitter);

/// After it, a point of the tile is right only in its `merging_part`; blocks that have none return. Every block must be
/// known to have started.
void merge_over_cluster(Emitter& emitter, i64 shared_offset);

}  // namespace fw::gpu
