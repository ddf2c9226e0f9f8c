#pragma once

#include "codegen/gpu/emitter.h"

namespace fw::gpu {

/// Computes an operand in the layout of its fragments, and returns source for the word that holds registers `r` and
/// `r + 1`, for an even `r`.
///
/// Narrow codes are decoded two at a time in 16-bit arithmetic, where that is exact but for the roundings that the
/// program as written also has. Anything else is computed in fp32 and then rounded.
std::string pairs_of(Emitter& emitter, const MatrixUse& use, const Expr& operand, const Layout& fragments);

}  // namespace fw::gpu
