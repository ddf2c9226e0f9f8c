// The 16x16x16 product of a warp of 64 lanes, which MetaX and AMD's CDNA share. This is written from the vendors'
// tables and uses none of the generator's layouts, so that each checks the other.

#include "emulator/cluster.h"
#include "support/dtype.h"

namespace fw::emulator {
namespace {

struct Operands {
  float* d;
  const u32* a;
  const u32* b;
};

/// A[m][k] and B[k][n] are element k % 4 of lanes 16 * (k / 4) + m and 16 * (k / 4) + n.
/// D[m][n] is element m % 4 of lane 16 * (m / 4) + n.
void warp_multiply(int line, float* d, const u32* a, const u32* b, bool bfloat) {
  Thread& thread = enter("warp_multiply", line);
  Operands mine{d, a, b};
  if (!gather_warp(thread, &mine)) return;
  const auto of = [&](int lane) { return *static_cast<const Operands*>(thread.warp->lanes[lane].operands); };
  const DType dtype = bfloat ? DType::BFloat16 : DType::Float16;
  std::array<std::array<float, 16>, 16> rows{};
  std::array<std::array<float, 16>, 16> columns{};
  for (int i = 0; i < 16; ++i) {
    for (int k = 0; k < 16; ++k) {
      rows[i][k] = static_cast<float>(read_element(dtype, of((16 * (k / 4)) + i).a, k % 4));
      columns[i][k] = static_cast<float>(read_element(dtype, of((16 * (k / 4)) + i).b, k % 4));
    }
  }
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 16; ++n) {
      float sum = 0;
      for (int k = 0; k < 16; ++k) sum += rows[m][k] * columns[n][k];
      of((16 * (m / 4)) + n).d[m % 4] += sum;
    }
  }
}

}  // namespace

void install_wide_matrices(Hooks& hooks) { hooks.warp_multiply = warp_multiply; }

}  // namespace fw::emulator
