#pragma once

#include <optional>

#include "codegen/gpu/emitter.h"
#include "codegen/gpu/scalar.h"

// Computing expressions on tiles in registers.

namespace fw::gpu {

/// Boolean states are held as integers, which shuffles and shared memory take.
inline Kind held_kind(const Reduction& reduction) {
  return reduction.term->kind == Kind::Real ? Kind::Real : Kind::Integer;
}
inline int held_bytes(const Reduction& reduction) { return held_kind(reduction) == Kind::Real ? 4 : 8; }

inline std::string identity(const Reduction& reduction) {
  return literal(identity_of(reduction.monoid, reduction.term->kind), held_kind(reduction));
}

/// Emits the expression's tile in a layout that covers its axes. Each node takes only the registers of its own axes,
/// and is computed once in a scope.
Value evaluate(Emitter& emitter, const Expr& expr, const Layout& layout);
/// Computes what the indices of a leaf look up.
Lookups lookups_of(Emitter& emitter, const Expr& leaf, const Layout& layout);

/// The same for a state of reduction `id`, with its warps' parts merged.
Value read_state(Emitter& emitter, int id, State& state, const Layout& layout);
/// Leaves a place where these states are written to shared memory, should a reader with another layout ask.
void offer_states(Emitter& emitter, const std::vector<State*>& states);

/// Declares an array of registers, whose element `r` is given as source.
void declare(Emitter& emitter, const std::string& name, Kind kind, const Layout& layout, const std::string& element);
/// The same for a value that is never changed, and so can be shared.
Value define(Emitter& emitter, Kind kind, const Layout& layout, const std::string& element);

/// The layout of a state that the work uses and that has just these axes, in which computing moves no data. There is
/// none if such a state must pass through shared memory anyway.
std::optional<Layout> layout_of_state(const Emitter& emitter, const Work& work, const Axes& axes);

}  // namespace fw::gpu
