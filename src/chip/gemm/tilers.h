#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "chip/gemm/cut.h"

namespace fw {

using tiling::Candidate;
using tiling::GridShape;
using tiling::Tiler;

/// The fastest tilings that have been offered. Of equally fast ones, that with less energy goes first.
class Ranking {
 public:
  explicit Ranking(int count) : count_(count) {}

  /// A tiling that must be slower than this need not be costed.
  [[nodiscard]] double cutoff() const { return cutoff_; }
  /// Of tilings that differ only in cores that stay idle, the first is kept.
  void offer(const Candidate& candidate);
  std::vector<Candidate> take() && { return std::move(best_); }

 private:
  int count_;
  double cutoff_ = std::numeric_limits<double>::infinity();
  std::vector<Candidate> best_;
};

/// Rounds up to whole picoseconds, so that times which differ only by the order of their sums are equal.
inline double settled(double seconds) { return std::ceil(seconds * 1e12) / 1e12; }

/// The tilers that suit a chip.
std::vector<Tiler> tilers_of(const ChipSpec& spec);

/// Up to `count` tilings, the fastest first. Throws ValueError if none fits.
std::vector<Candidate> rank_tilings(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, int count);

/// Throws ValueError, with the reason, if the tiling does not fit.
Candidate cost_tiling(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, const GridShape& shape);

std::vector<tiling::Step> steps_of(const ChipSpec& spec, const tiling::Workload& workload, const Candidate& candidate);

/// Fills in what follows from a candidate's time and traffic. `joules` is what it spends beyond its products, its
/// traffic, its vector operations and the chip's idle power.
void complete(const ChipSpec& spec, const Gemm& gemm, double vector_ops, double joules, Candidate& candidate);

/// The vector operations that make one weight ready for the matrix unit.
inline double weight_ops(const ChipSpec& spec, const Gemm& gemm) {
  return gemm.w_scales == Scales::Group || (gemm.w_bytes <= 1 && spec.native(gemm.precision) < MacType::Fp8) ? 1 : 0;
}

/// The operands' bytes for each multiply-add of a core's tile.
inline double bytes_per_mac(const Gemm& gemm, const GridShape& shape) {
  return (gemm.a_bytes / real(shape.tile_n())) + (gemm.w_bytes / real(shape.tile_m()));
}

// Chips whose scratchpads are filled by software: all but the GPU.
void search_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, Ranking& ranking);
Candidate cost_buffered(const ChipSpec& spec, const Gemm& gemm, Tiler tiler, const GridShape& shape);
Cut buffered_cut(const Gemm& gemm, Tiler tiler, const GridShape& shape);
/// Whether the cores of a cluster take each step together.
constexpr bool shares_tiles(Tiler tiler) { return tiler == Tiler::Shared || tiler == Tiler::Cim; }

void search_gpu(const ChipSpec& spec, const Gemm& gemm, Ranking& ranking);
Candidate cost_gpu(const ChipSpec& spec, const Gemm& gemm, const GridShape& shape);

/// Where a GPU's blocks find their operands.
struct GpuReuse {
  /// Each block is a unit with one tile.
  Cut cut;
  /// Blocks run window by window, and a window of so many tiles along N and M reads each slice from L3 once.
  std::array<i64, 2> window{};
  /// Likewise the blocks of a cluster read it from L2 once.
  std::array<i64, 2> cluster{};
  bool partials_in_l2 = false;
};
GpuReuse gpu_reuse(const ChipSpec& spec, const Gemm& gemm, const GridShape& shape);

}  // namespace fw
