#pragma once

#include <memory>
#include <span>
#include <vector>

#include "support/dtype.h"

namespace fw {

/// A tensor in host memory that starts on 64 bytes. Copies share the memory.
class HostTensor {
 public:
  /// The contents are undefined.
  explicit HostTensor(TensorType type);

  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] void* data() const { return data_.get(); }
  [[nodiscard]] i64 bytes() const { return type_.span_bytes(); }
  /// Sets every byte to 0xFF, which is a NaN in each float type.
  void poison() const;

 private:
  TensorType type_;
  std::shared_ptr<void> data_;
};

std::vector<void*> addresses_of(std::span<const HostTensor> tensors);
std::vector<const void*> const_addresses_of(std::span<const HostTensor> tensors);

}  // namespace fw
