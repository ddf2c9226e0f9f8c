#include "runtime/strided_copy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "support/error.h"

namespace fw {
namespace {

/// The kernel's arguments are numbers in the place of pointers.
constexpr int leading_arguments = 5;
constexpr int argument_count = leading_arguments + (3 * StridedCopy::max_rank);

constexpr std::string_view gpu_source = R"(using i64 = long long;

struct alignas(64) Copy {
  char* to;
  const char* from;
  i64 element_bytes, elements, rank;
  struct { i64 extent, to_stride, from_stride; } dimensions[{}];
};

template <class T>
FW_DEVICE void copy_elements(const Copy& copy) {
  for (i64 i = i64(fw::block_index()) * {} + fw::thread_index(); i < copy.elements; i += {}) {
    i64 rest = i, to = 0, from = 0;
    for (int d = 0; d < copy.rank; ++d) {
      const i64 outer = d + 1 == copy.rank ? 0 : rest / copy.dimensions[d].extent;
      const i64 position = rest - outer * copy.dimensions[d].extent;
      to += position * copy.dimensions[d].to_stride;
      from += position * copy.dimensions[d].from_stride;
      rest = outer;
    }
    reinterpret_cast<T*>(copy.to)[to] = reinterpret_cast<const T*>(copy.from)[from];
  }
}

template <int N>
struct Bytes { char at[N]; };

FW_KERNEL({}, 1) strided_copy(FW_PARAMETER Copy copy) {
  const bool aligned = reinterpret_cast<i64>(copy.from) % copy.element_bytes == 0;
  if (copy.element_bytes == 1) copy_elements<char>(copy);
  if (copy.element_bytes == 2) aligned ? copy_elements<short>(copy) : copy_elements<Bytes<2>>(copy);
  if (copy.element_bytes == 4) aligned ? copy_elements<int>(copy) : copy_elements<Bytes<4>>(copy);
  if (copy.element_bytes == 8) aligned ? copy_elements<i64>(copy) : copy_elements<Bytes<8>>(copy);
}
)";

}  // namespace

StridedCopy::StridedCopy(int element_bytes, std::span<const i64> shape, std::span<const i64> to_strides,
                         std::span<const i64> from_strides)
    : element_bytes_(element_bytes) {
  int count = 0;
  bool same_layout = true;
  i64 span = 1;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1 || (to_strides[d] == 0 && from_strides[d] == 0)) continue;
    if (count == max_rank) {
      throw ValueError(format("cannot copy a tensor of more than {} dimensions into other strides", max_rank));
    }
    dimensions_[count++] = {shape[d], to_strides[d], from_strides[d]};
    same_layout &= to_strides[d] == from_strides[d];
    span += (shape[d] - 1) * to_strides[d];
  }
  std::ranges::sort(std::span(dimensions_).first(count), {}, &Dimension::to_stride);
  rank_ = 1;
  for (int d = 1; d < count; ++d) {
    Dimension& inner = dimensions_[rank_ - 1];
    const Dimension outer = dimensions_[d];
    if (outer.to_stride == inner.to_stride * inner.extent && outer.from_stride == inner.from_stride * inner.extent) {
      inner.extent *= outer.extent;
    } else {
      dimensions_[rank_++] = outer;
    }
  }
  // Elements that overlap alike on both sides move as one run.
  if (count == 0 || (same_layout && !is_possible())) {
    rank_ = 1;
    dimensions_[0] = {span, 1, 1};
  }
}

bool StridedCopy::is_possible() const {
  i64 span = 1;
  for (const Dimension& dimension : std::span(dimensions_).first(rank_)) {
    if (dimension.to_stride < span) return false;
    span += (dimension.extent - 1) * dimension.to_stride;
  }
  return true;
}

template <int ElementBytes>
void StridedCopy::copy_dimension(int dimension, char* to, const char* from) const {
  const auto [extent, to_stride, from_stride] = dimensions_[dimension];
  const i64 to_step = to_stride * ElementBytes;
  const i64 from_step = from_stride * ElementBytes;
  if (dimension > 0) {
    for (i64 i = 0; i < extent; ++i)
      copy_dimension<ElementBytes>(dimension - 1, to + (i * to_step), from + (i * from_step));
  } else if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, extent * ElementBytes);
  } else {
    for (i64 i = 0; i < extent; ++i) std::memcpy(to + (i * to_step), from + (i * from_step), ElementBytes);
  }
}

void StridedCopy::run_on_host(void* to, const void* from) const {
  constexpr std::array by_size = {&StridedCopy::copy_dimension<1>, &StridedCopy::copy_dimension<2>,
                                  &StridedCopy::copy_dimension<4>, &StridedCopy::copy_dimension<8>};
  (this->*by_size.at(log2_of(element_bytes_)))(rank_ - 1, static_cast<char*>(to), static_cast<const char*>(from));
}

void StridedCopy::launch(const Function& kernel, void* to, const void* from, const Queue& queue) const {
  i64 elements = 1;
  for (int d = 0; d < rank_; ++d) elements *= dimensions_[d].extent;
  const std::array<i64, leading_arguments> leading = {std::bit_cast<i64>(to), std::bit_cast<i64>(from), element_bytes_,
                                                      elements, rank_};
  std::array<void*, argument_count> arguments{};
  static_assert(sizeof arguments == sizeof leading + sizeof dimensions_);
  std::memcpy(static_cast<void*>(arguments.data()), leading.data(), sizeof leading);
  std::memcpy(static_cast<void*>(&arguments[leading_arguments]), dimensions_.data(), sizeof dimensions_);
  kernel.launch(arguments, queue);
}

KernelSource gpu_copy_kernel(int cores, std::string_view prelude) {
  const Launch launch{.arguments = argument_count, .blocks = 8 * i64{cores}, .threads = 256};
  return {
      .name = "strided_copy",
      .prelude = std::string(prelude),
      .body = format(gpu_source, StridedCopy::max_rank, launch.threads, launch.blocks * launch.threads, launch.threads),
      .launch = launch};
}

}  // namespace fw
