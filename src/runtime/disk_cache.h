#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"

namespace fw {

/// FUSEWRIGHT_CACHE_DIR, else `fusewright` in the user's cache folder.
Path default_cache_directory();

/// FUSEWRIGHT_CACHE_MB, else 2 GB, in bytes. Throws ValueError unless that is a number.
i64 cache_limit_bytes();

struct CacheEntry {
  Path path;
  i64 bytes = 0;
  /// When it was last written or found, in seconds since 1970.
  double used = 0;
};

/// The entries of all sections, and writes that were abandoned, the most recently used first. No other file is among
/// them.
std::vector<CacheEntry> cache_entries(const Path& directory);
/// Removes the least recently used until the rest fit, and returns those removed. Others may use the cache meanwhile.
std::vector<CacheEntry> prune_cache(const Path& directory, i64 limit_bytes);

/// A map from text to bytes that many processes may share. It holds native code, so it is private to its user.
/// An entry that is damaged is missing, and one that cannot be written is dropped. Storing keeps the whole directory
/// within its limit.
class DiskCache {
 public:
  /// Keeps its entries in `directory / section`. Throws ValueError if another user owns either folder.
  DiskCache(const Path& directory, std::string_view section);

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  Path folder_;
  i64 limit_bytes_ = cache_limit_bytes();
};

}  // namespace fw
