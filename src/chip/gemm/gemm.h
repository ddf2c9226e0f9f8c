#pragma once

#include <compare>

#include "chip/spec.h"
#include "fusewright/tiling.h"

namespace fw {

namespace tiling = fusewright::tiling;
using tiling::Counts;
using tiling::Resource;

/// The positions in Counts.
enum GemmAxis : std::uint8_t { AlongN, AlongM, AlongB, AlongK };

inline constexpr double max_tensor_elements = 0x1p48;
inline constexpr double scale_bytes = 2;
/// Accumulators, and so the partial results of a split.
inline constexpr double partial_bytes = 4;

enum class Scales : std::uint8_t { None, Tensor, Group, Token };

/// A checked workload, reduced to what its cost depends on.
struct Gemm {
  Counts extent{1, 1, 1, 1};
  /// That of the wider operand.
  MacType precision = MacType::Half;
  // For each element.
  double a_bytes = 2;
  double w_bytes = 2;
  double c_bytes = 2;
  /// 0 without a bias.
  double bias_bytes = 0;
  Scales a_scales = Scales::None;
  Scales w_scales = Scales::None;
  i64 group = 1;

  [[nodiscard]] double size(GemmAxis axis) const { return static_cast<double>(extent[axis]); }
  [[nodiscard]] double outputs() const { return size(AlongB) * size(AlongM) * size(AlongN); }
  [[nodiscard]] double macs() const { return outputs() * size(AlongK); }
  /// The rows of group scales that K from `first` to before `end` needs.
  [[nodiscard]] i64 scale_rows(i64 first, i64 end) const {
    return w_scales == Scales::Group ? ((end - 1) / group) - (first / group) + 1 : 0;
  }
  /// The vector operations that finish an output.
  [[nodiscard]] double output_ops() const { return (a_scales != Scales::None ? 1 : 0) + (bias_bytes > 0 ? 1 : 0); }
  /// Each tensor moved once.
  [[nodiscard]] double least_bytes() const;

  auto operator<=>(const Gemm&) const = default;
};

MacType precision_of(tiling::DType dtype);
double element_bytes(tiling::DType dtype);

/// Throws ValueError, with the shapes, unless the workload is a GEMM within the limits.
Gemm gemm_of(const tiling::Workload& workload);

}  // namespace fw
