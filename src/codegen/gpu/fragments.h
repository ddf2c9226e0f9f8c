#pragma once

#include "codegen/gpu/emitter.h"

namespace fw::gpu {

/// How a product's tile is divided into a warp's instructions: 16 rows, `instruction_columns` and `instruction_depth`.
class Fragments {
 public:
  Fragments(const Emitter& emitter, const MatrixUse& use) : emitter_(emitter), use_(use) {}

  /// Bits of each dimension. One past the tile repeats, so a tile may be smaller than an instruction.
  [[nodiscard]] Bits rows(i64 low, i64 high) const;
  [[nodiscard]] Bits columns(i64 low, i64 high) const { return bits(use_.b.axis, low, high); }
  /// These count along the instructions' depth, which for decoded operands is not the order of the axis.
  [[nodiscard]] Bits depths(i64 low, i64 high) const;

  [[nodiscard]] i64 columns_per_warp() const { return ceil_pow2(use_.columns); }
  [[nodiscard]] Bits row_repeats() const { return rows(16LL * use_.a_warps, tile(use_.a.axis)); }
  /// For instructions that are `from` columns wide; 0 stands for a warp's.
  [[nodiscard]] Bits column_repeats(i64 from = 0) const;
  [[nodiscard]] Bits depth_repeats() const;
  /// How many of those hold any terms.
  [[nodiscard]] i64 live_depths() const;

  /// The lanes' bits, and then the warps'.
  [[nodiscard]] Bits threads(const Bits& lanes) const;

  // The layouts of the operands and of the sums. Registers count through one instruction's, and then the repeats.
  [[nodiscard]] Layout a() const;
  [[nodiscard]] Layout b() const;
  [[nodiscard]] Layout sums() const;

 private:
  [[nodiscard]] i64 tile(const std::optional<Axis>& axis) const { return padded_tile(emitter_.program, axis); }
  [[nodiscard]] Bits depth_warps() const;
  [[nodiscard]] bool is_wide() const { return emitter_.chip.lanes == 64; }
  [[nodiscard]] Bits bits(const std::optional<Axis>& axis, i64 low, i64 high) const;

  const Emitter& emitter_;
  const MatrixUse& use_;
};

inline bool is_transposed(const MatrixOperand& operand) { return operand.tile.inner == operand.axis; }
inline bool is_bfloat(const MatrixUse& use) { return use.a.value->dtype == DType::BFloat16; }

}  // namespace fw::gpu
