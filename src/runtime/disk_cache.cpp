#include "runtime/disk_cache.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "support/error.h"
#include "support/sha256.h"

namespace fw {
namespace {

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
    if (contents.starts_with(header_of(name, value))) return value;
    return std::nullopt;
  } catch (const ValueError&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  const std::string name = sha256(key);
  try {
    write_file(folder_ / name, header_of(name, value).append(value), S_IRUSR | S_IWUSR);
  } catch (const ValueError&) {
    return;  // A full or read-only disk costs only a later search.
  }
}

}  // namespace fw
