#pragma once

#include "codegen/gpu/emitter.h"

// Moving tiles between memory and registers.

namespace fw::gpu {

/// Reads a load's tile, from the ring if it is staged. Reads of global memory start as early as registers allow: at the
/// top of the kernel, or a step ahead in the innermost loop that they depend on.
/// Returns source for the element of register `r`, as it lies in memory.
std::string read_tile(Emitter& emitter, const Expr& load, const Layout& layout);

/// Calls a load's tiles of the main loop's first steps into L2 before the previous kernel has ended, if the mapping
/// asks.
void prefetch_first_steps(Emitter& emitter, const Expr& load, const Layout& layout, const StepRange& steps);

/// The same for a layout whose registers hold whole 32-bit words. Returns the name of an array of vectors, and how many
/// elements each has.
std::pair<std::string, i64> read_words(Emitter& emitter, const Expr& load, const Layout& layout);

/// Returns source for the element of register `r`.
std::string read_shared_tile(Emitter& emitter, const SharedTile& tile, const std::string& address,
                             const std::string& type, const Layout& layout);

/// The layout of the output axes that suits the stores.
Layout stored_layout(const Emitter& emitter);

/// Writes a value through an access of the nest's stores.
void write_tile(Emitter& emitter, const Access& access, const Value& value, const Layout& layout,
                const InPlace& in_place);

/// Writes 16-bit elements, given as source for register `r`, to a tile of shared memory.
void write_shared_tile(Emitter& emitter, const SharedTile& tile, const std::string& address, const std::string& element,
                       const Layout& layout);

/// The neighbours that one thread can read at once. Rows that are not aligned allow 16 bytes only at the price of
/// reading twice that and shifting, which pays where the tile then moves on as whole vectors.
i64 vector_width(const Access& access, bool may_shift);

}  // namespace fw::gpu
