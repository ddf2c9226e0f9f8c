#pragma once

#include <array>
#include <span>

#include "runtime/device.h"

namespace fw {

/// A copy of a tensor into other strides, reduced to as few dimensions as possible. It allocates nothing.
class StridedCopy {
 public:
  /// More dimensions than a tensor that fits in memory is likely to have, once those of one element are dropped.
  static constexpr int max_rank = 16;

  /// Strides count elements. Those of the source may be negative or zero.
  StridedCopy(int element_bytes, std::span<const i64> shape, std::span<const i64> to_strides,
              std::span<const i64> from_strides);

  /// False if elements that differ in the source may share an address in the destination.
  [[nodiscard]] bool is_possible() const;

  void run_on_host(void* to, const void* from) const;
  /// `kernel` is the device's `copy_kernel`.
  void launch(const Function& kernel, void* to, const void* from, const Queue& queue) const;

 private:
  struct Dimension {
    i64 extent;
    i64 to_stride;
    i64 from_stride;
  };

  template <int ElementBytes>
  void copy_dimension(int dimension, char* to, const char* from) const;

  int element_bytes_;
  int rank_ = 0;
  /// The destination's innermost first.
  std::array<Dimension, max_rank> dimensions_{};
};

/// One kernel for every `StridedCopy`, on a GPU with this many multiprocessors.
KernelSource gpu_copy_kernel(int cores, std::string_view prelude);

}  // namespace fw
