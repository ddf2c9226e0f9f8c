#pragma once

#include "codegen/gpu/pairs.h"

// Bringing the operands of products to the matrix units, each by its `Feed`.

namespace fw::gpu {

/// A product's operands for one step: for each, its address in shared memory, or the array of words that holds it.
struct FedProduct {
  int id = 0;
  std::string a;
  std::string b;
  /// In place of an `a` of narrow codes, which are decoded as they are multiplied.
  Pairs decoded;
};

/// Sets the array that holds an operand in registers, from a `Pairs::word`.
void fill_words(Emitter& emitter, const MatrixUse& use, const std::string& words, const Layout& layout,
                const std::string& pair);

/// Before an outermost loop: writes the operands in it that no step changes.
void write_operands_once(Emitter& emitter, const Loop& loop);

/// The operands of the current step of each of the loop's own products, visible to every warp's unit.
std::vector<FedProduct> feed_products(Emitter& emitter, const Loop& loop);

}  // namespace fw::gpu
