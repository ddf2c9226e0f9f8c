#pragma once

#include "codegen/gpu/emitter.h"

namespace fw::gpu {

struct Pairs {
  /// Source for the word that holds registers `r` and `r + 1`, for an even `r`.
  std::string word;
  /// The same in fewer steps, with the decoder's powers of two folded into the scales. It may be used if there is
  /// a condition and that holds, which it then does in the whole warp.
  std::string shortcut;
  std::string shortcut_holds;
  /// If set, the words lack this factor, which is the same over each group of `MatrixUse::scaled`.
  Expr factor;
};

/// Computes an operand in the layout of its fragments.
///
/// Narrow codes are decoded two at a time in 16-bit arithmetic, where that is exact but for the roundings that the
/// program as written also has. Anything else is computed in fp32 and then rounded.
Pairs pairs_of(Emitter& emitter, const MatrixUse& use, const Expr& operand, const Layout& fragments);

/// For a product's `a` of narrow codes. Their scales may be left for the sums of each group, which rounds less.
Pairs decoded_pairs(Emitter& emitter, const MatrixUse& use);

}  // namespace fw::gpu
