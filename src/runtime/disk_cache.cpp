#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

#include "support/error.h"
#include "support/sha256.h"

namespace fw {
namespace {

constexpr i64 default_cache_megabytes = 2000;
constexpr i64 most_cache_megabytes = 1'000'000'000;
/// Others may keep their own things in the directory.
constexpr std::array cache_sections = {"kernels", "schedules", "sdk"};
/// A write that has not ended by then was killed.
constexpr double abandoned_seconds = 3600;

Path home_directory() {
  if (std::string home = environment("HOME"); !home.empty()) return home;
  std::array<char, 4096> strings{};
  passwd entry{};
  passwd* found = nullptr;
  ::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

/// Returns the folder's mode, or nothing if it neither exists nor can be made.
std::optional<mode_t> make_own_folder(const Path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
  require(status.st_uid == ::geteuid(),
          "the cache folder {} belongs to another user, and would hold code that this process runs; "
          "set FUSEWRIGHT_CACHE_DIR to a folder of your own",
          folder.string());
  return status.st_mode;
}

/// Whether nobody else can have written the file.
bool is_trusted(const Path& file) {
  struct stat status{};
  return ::lstat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Covers the name too, so that an entry under another's name is damaged.
std::string header_of(const std::string& name, std::string_view value) {
  return format("fusewright-cache 1 {}\n", sha256(name + sha256(value)));
}

}  // namespace

Path default_cache_directory() {
  if (std::string chosen = environment("FUSEWRIGHT_CACHE_DIR"); !chosen.empty()) return chosen;
  const Path caches = environment("XDG_CACHE_HOME");
  return (caches.is_absolute() ? caches : home_directory() / ".cache") / "fusewright";
}

i64 cache_limit_bytes() {
  const std::string text = environment("FUSEWRIGHT_CACHE_MB");
  i64 megabytes = default_cache_megabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  require(text.empty() || (error == std::errc() && *end == '\0' && megabytes >= 0 && megabytes <= most_cache_megabytes),
          "FUSEWRIGHT_CACHE_MB is '{}'; give a whole number of megabytes up to 10^9, or unset it", text);
  return megabytes * 1'000'000;
}

std::vector<CacheEntry> cache_entries(const Path& directory) {
  std::vector<CacheEntry> entries;
  for (const char* section : cache_sections) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(directory / section, error), end; !error && file != end;
         file.increment(error)) {
      const std::string name = file->path().filename();
      struct stat status{};
      if (::lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      const double used =
          static_cast<double>(status.st_mtim.tv_sec) + (1e-9 * static_cast<double>(status.st_mtim.tv_nsec));
      const bool is_entry = name.size() == 64 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
      const bool is_abandoned =
          name.starts_with(".partial-") && used < static_cast<double>(std::time(nullptr)) - abandoned_seconds;
      if (is_entry || is_abandoned) entries.push_back({file->path(), status.st_size, used});
    }
  }
  std::ranges::sort(entries, std::greater(), &CacheEntry::used);
  return entries;
}

std::vector<CacheEntry> prune_cache(const Path& directory, i64 limit_bytes) {
  std::vector<CacheEntry> removed;
  i64 bytes = 0;
  for (CacheEntry& entry : cache_entries(directory)) {
    bytes += entry.bytes;
    if ((bytes > limit_bytes || limit_bytes == 0) && ::unlink(entry.path.c_str()) == 0)
      removed.push_back(std::move(entry));
  }
  return removed;
}

DiskCache::DiskCache(const Path& directory, std::string_view section) : folder_(directory / section) {
  // The user may keep other things in `directory`, so only our own folder inside it is closed to others.
  make_own_folder(folder_.parent_path());
  const std::optional<mode_t> mode = make_own_folder(folder_);
  if (mode && (*mode & (S_IRWXG | S_IRWXO)) != 0) ::chmod(folder_.c_str(), *mode & S_IRWXU);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const std::string name = sha256(key);
  if (!is_trusted(folder_ / name)) return std::nullopt;
  try {
    const std::string contents = read_file(folder_ / name);
    std::string value = contents.substr(contents.find('\n') + 1);
    if (!contents.starts_with(header_of(name, value))) return std::nullopt;
    ::utimensat(AT_FDCWD, (folder_ / name).c_str(), nullptr, 0);
    return value;
  } catch (const ValueError&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  const std::string name = sha256(key);
  const std::string contents = header_of(name, value).append(value);
  if (std::ssize(contents) > limit_bytes_) return;
  try {
    write_file(folder_ / name, contents, S_IRUSR | S_IWUSR);
  } catch (const ValueError&) {
    return;  // A full or read-only disk costs only a later search.
  }
  prune_cache(folder_.parent_path(), limit_bytes_);
}

}  // namespace fw
