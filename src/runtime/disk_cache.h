#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/files.h"

namespace fw {

/// FUSEWRIGHT_CACHE_DIR, else `fusewright` in the user's cache folder.
Path default_cache_directory();

/// A map from text to bytes that many processes may share. It holds native code, so it is private to its user.
/// An entry that is damaged is missing, and one that cannot be written is dropped.
class DiskCache {
 public:
  /// Keeps its entries in `directory / section`. Throws ValueError if another user owns either folder.
  DiskCache(const Path& directory, std::string_view section);

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  Path folder_;
};

}  // namespace fw
