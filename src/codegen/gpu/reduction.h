#pragma once

#include "codegen/gpu/emitter.h"

// The life of the states of one loop: start, update, and merge over blocks, lanes and warps, always in that order.

namespace fw::gpu {

/// The layout of a state while its loop runs.
Layout state_layout(const Emitter& emitter, int id, const Loop& loop);

void start_states(Emitter& emitter, const Loop& loop);
/// One step of the reductions that use no matrix unit.
void update_on_vector_units(Emitter& emitter, const Loop& loop);
/// Sums again, from the exact term, each element of a thread's partial states that came out infinite or NaN.
void redo_overflows(Emitter& emitter, const Loop& loop, const StepRange& steps);

/// The shared memory in which the first block of a cluster receives the others' states.
i64 cluster_merge_bytes(const Emitter& emitter, const Loop& loop);
/// Only the first block goes on after it. Every block must be known to have started.
void merge_over_cluster(Emitter& emitter, const Loop& loop, i64 shared_offset);

/// Merges over lanes, and leaves a place where readers may have the states published in shared memory. Reading merges
/// the warps' parts.
void finish_states(Emitter& emitter, const Loop& loop);

}  // namespace fw::gpu
