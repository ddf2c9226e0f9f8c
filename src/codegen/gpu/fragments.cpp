// A warp of 32 lanes has NVIDIA's 16x8x16 instruction. One of 64 has the 16x16x16 one that AMD's CDNA and MetaX share.

#include "codegen/gpu/fragments.h"

#include <algorithm>

namespace fw::gpu {

Bits Fragments::bits(const std::optional<Axis>& axis, i64 low, i64 high) const {
  Bits all;
  for (i64 weight = low; weight < high; weight *= 2) all.push_back(weight < tile(axis) ? Bit{axis->id, weight} : Bit{});
  return all;
}

Bits Fragments::column_repeats(i64 from) const {
  return columns(from > 0 ? from : instruction_columns(emitter_.chip.lanes), columns_per_warp());
}

// With these rows, the eight lanes that read 16 bytes each at one time find them in different banks of a swizzled tile.
Bits Fragments::rows(i64 low, i64 high) const {
  Bits all = bits(use_.a.axis, low, high);
  if (use_.word_points > 0 && low == 1) std::ranges::rotate(all, all.begin() + 2);
  return all;
}

// A sum may take its terms in any order, if both operands agree. A lane's two neighbours are the two halves of a word,
// and a quad's lanes take stretches of up to four words, whose other points go to further instructions.
Bits Fragments::depths(i64 low, i64 high) const {
  Bits all = bits(use_.depth, low, high);
  const i64 half_word = use_.word_points / 2;
  const i64 stretch = decoded_stretch(emitter_.program, use_);
  for (Bit& bit : all) {
    if (bit.axis < 0 || bit.weight >= 4 * stretch) continue;
    if (bit.weight < 8) {
      bit.weight = bit.weight == 1 ? half_word : bit.weight * stretch / 2;
    } else {
      bit.weight /= bit.weight / 8 < half_word ? 8 : 4;
    }
  }
  return all;
}

// Warps that decode take a stretch of the depth each, so as to need few groups' scales. Others take turns along it.
Bits Fragments::depth_warps() const {
  const i64 first = use_.word_points > 0 ? tile(use_.depth) / use_.depth_warps : use_.instruction_depth();
  return depths(first, first * use_.depth_warps);
}

Bits Fragments::depth_repeats() const {
  Bits repeats = depths(use_.instruction_depth(), tile(use_.depth));
  for (const Bit taken : depth_warps()) std::erase(repeats, taken);
  return repeats;
}

i64 Fragments::live_depths() const {
  const i64 depth = use_.word_points > 0 ? tile(use_.depth) : std::min(tile(use_.depth), use_.depth.extent);
  return ceil_div(depth, use_.instruction_depth() * use_.depth_warps);
}

Bits Fragments::threads(const Bits& lanes) const {
  Bits all =
      joined({lanes, rows(16, 16LL * use_.a_warps), columns(columns_per_warp(), tile(use_.b.axis)), depth_warps()});
  all.resize(log2_of(emitter_.placement.threads));
  return all;
}

Layout Fragments::a() const {
  const Bits held = is_wide() ? depths(1, 4) : joined({depths(1, 2), rows(8, 16), depths(8, 16)});
  const Bits lanes = is_wide() ? joined({rows(1, 16), depths(4, 16)}) : joined({depths(2, 8), rows(1, 8)});
  return {joined({held, row_repeats(), depth_repeats()}), threads(lanes)};
}

Layout Fragments::b() const {
  const Bits held = is_wide() ? depths(1, 4) : joined({depths(1, 2), depths(8, 16)});
  const Bits lanes = is_wide() ? joined({columns(1, 16), depths(4, 16)}) : joined({depths(2, 8), columns(1, 8)});
  return {joined({held, column_repeats(), depth_repeats()}), threads(lanes)};
}

Layout Fragments::sums() const {
  const Bits held = is_wide() ? rows(1, 4) : joined({columns(1, 2), rows(8, 16)});
  const Bits lanes = is_wide() ? joined({columns(1, 16), rows(4, 16)}) : joined({columns(2, 8), rows(1, 8)});
  return {joined({held, column_repeats(), row_repeats()}), threads(lanes)};
}

}  // namespace fw::gpu
