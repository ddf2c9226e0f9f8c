#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fusewright {

/// An extent that each call binds, to any size from 1 to `max`. In a `Shape` it is a large negative number, which
/// means the same throughout the process.
class Dim {
 public:
  /// Throws ValueError unless the name is an identifier, and `max` is from 1 to 2^20.
  Dim(const std::string& name, std::int64_t max);
  /// The one that an extent stands for, if any.
  static std::optional<Dim> of(std::int64_t extent);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::int64_t max() const;
  // NOLINTNEXTLINE(google-explicit-constructor): `{rows, 4096}` is a shape
  operator std::int64_t() const { return extent_; }

 private:
  explicit Dim(std::int64_t extent) : extent_(extent) {}

  std::int64_t extent_;
};

}  // namespace fusewright
