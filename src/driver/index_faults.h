#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace fw {

/// Where kernels leave the indices that were out of range: one int64 for each check, which is 0 until then.
class IndexFaults {
 public:
  /// In host memory, for one call.
  explicit IndexFaults(const std::vector<std::string>& checks);
  /// In memory that a GPU writes and the host reads without waiting. It is never freed, since a captured graph may
  /// outlive its kernel, and `check_indices` looks at it.
  static const IndexFaults& on_device(const std::vector<std::string>& checks, Device& device);

  void append_addresses(std::vector<void*>& tensors) const;
  /// Throws IndexError for the first that is there, and forgets them all.
  void report(bool is_from_earlier_call) const;

 private:
  IndexFaults(const std::vector<std::string>& checks, Allocation memory);

  const std::vector<std::string>* checks_;
  Allocation memory_;
};

}  // namespace fw
