#pragma once

#include "codegen/gpu/emitter.h"

// The life of the states of one loop: start, update, and merge over lanes, blocks and warps, always in that order.
// A leader is the exception: it is merged over the block at each step, so all parts of a running sum share one frame.

namespace fw::gpu {

/// The layout of a state while its loop runs.
Layout state_layout(const Emitter& emitter, int id, const Loop& loop);

State start_state(Emitter& emitter, int id, std::string_view name, const Layout& layout);
void start_states(Emitter& emitter, const Loop& loop);
/// The first half of a step: updates the leaders, and brings the sums that run with them into their new frame. Those of
/// lagging products are still in use, and need `repair_in_loop` later.
void advance_frames(Emitter& emitter, const Loop& loop);
void repair_in_loop(Emitter& emitter, int id, const Loop& loop);
/// One step of the other reductions that use no matrix unit.
void update_on_vector_units(Emitter& emitter, const Loop& loop);

/// The loop's leaders, as they are held now.
std::vector<State*> leaders_of(Emitter& emitter, const Loop& loop);
/// Copies them, and returns what `Emitter::earlier` must be for the copies to be read.
std::vector<State> copy_leaders(Emitter& emitter, const Loop& loop);
/// Moves a partial state of reduction `id` from the frame of the earlier leaders to that of the current ones.
void repair(Emitter& emitter, int id, const State& state, bool may_skip = false);

/// Merges over the lanes that hold parts of a state, which leaves it in the layout `without_lane_parts`.
void merge_lanes(Emitter& emitter, int id, State& state);
Layout without_lane_parts(const Emitter& emitter, int id, Layout layout);

/// Merges over lanes, and offers the states to readers. Reading merges the warps' parts.
void finish_states(Emitter& emitter, const Loop& loop);

}  // namespace fw::gpu
