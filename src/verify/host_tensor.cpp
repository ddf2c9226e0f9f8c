#include "verify/host_tensor.h"

#include <cstring>

#include "support/error.h"
#include "support/host_memory.h"

namespace fw {

HostTensor::HostTensor(TensorType type) : type_(std::move(type)), data_(allocate_on_host(bytes())) {
  require<BackendError>(data_ != nullptr, "no host memory for a tensor of {} bytes; use smaller shapes", bytes());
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
