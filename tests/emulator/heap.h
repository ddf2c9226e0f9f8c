#pragma once

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>

#include "emulator/cluster.h"
#include "support/error.h"

namespace fw::emulator {

/// The live allocations of a device.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Allocation allocate(i64 bytes) {
    // The gap keeps an access that runs off one allocation out of the next.
    constexpr i64 gap = 4096;
    auto* begin = static_cast<u8*>(std::aligned_alloc(256, round_up(bytes + gap, 256)));
    require<BackendError>(begin != nullptr, "emulator: cannot allocate {} bytes", bytes);
    std::memset(begin, 0xff, bytes);
    const std::scoped_lock lock(mutex_);
    ends_[begin] = begin + bytes;
    return {begin, [heap = shared_from_this()](u8* address) { heap->release(address); }};
  }

  /// The allocation that holds these bytes.
  std::optional<Region> find(const void* address, i64 bytes) {
    const auto* first = static_cast<const u8*>(address);
    const std::scoped_lock lock(mutex_);
    auto place = ends_.upper_bound(first);
    if (place == ends_.begin() || first + bytes > (--place)->second) return std::nullopt;
    return Region{place->first, place->second};
  }

  Region region_of(const void* address, i64 bytes, const std::string& what) {
    if (const std::optional<Region> region = find(address, bytes)) return *region;
    throw BackendError(format("emulator: {} does not lie within an allocation of the device", what));
  }

 private:
  void release(u8* address) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(address);
    std::free(address);
  }

  std::mutex mutex_;
  std::map<const u8*, const u8*> ends_;
};

}  // namespace fw::emulator
