#include "verify/host_tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "support/error.h"

namespace fw {

HostTensor::HostTensor(TensorType type) : type_(std::move(type)) {
  constexpr i64 huge_page = i64{2} << 20;
  const i64 alignment = bytes() >= 2 * huge_page ? huge_page : 64;
  const i64 size = round_up(bytes(), alignment);
  data_ = std::shared_ptr<void>(std::aligned_alloc(alignment, size), &std::free);
  require<BackendError>(data_ != nullptr, "no host memory for a tensor of {} bytes; use smaller shapes", bytes());
#ifdef MADV_HUGEPAGE
  // Faulting in small pages would take longer than filling them.
  if (alignment == huge_page) madvise(data(), size, MADV_HUGEPAGE);
#endif
}

void HostTensor::poison() const { std::memset(data(), 0xFF, bytes()); }

std::vector<void*> addresses_of(std::span<const HostTensor> tensors) {
  std::vector<void*> addresses;
  for (const HostTensor& tensor : tensors) addresses.push_back(tensor.data());
  return addresses;
}

std::vector<const void*> const_addresses_of(std::span<const HostTensor> tensors) {
  const std::vector<void*> addresses = addresses_of(tensors);
  return {addresses.begin(), addresses.end()};
}

}  // namespace fw
