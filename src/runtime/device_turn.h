#pragma once

#include <functional>
#include <string>

namespace fw {

/// While it lives, no other search of this user's, in any process, uses the device. Their kernels would otherwise be
/// part of one another's timings. A turn that cannot be had is done without: it only protects the choice.
class DeviceTurn {
 public:
  /// `device` is from `Device::shared_name`; an empty one needs no turn. The wait ends once `gives_up` returns true.
  DeviceTurn(const std::string& device, const std::function<bool()>& gives_up);
  ~DeviceTurn();
  DeviceTurn(const DeviceTurn&) = delete;
  DeviceTurn& operator=(const DeviceTurn&) = delete;

 private:
  int file_ = -1;
};

}  // namespace fw
