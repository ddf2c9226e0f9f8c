#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "support/numbers.h"

namespace fw {

using Path = std::filesystem::path;

/// The variable's value, or empty if it is not set.
std::string environment(const char* name);

/// The entries of a list like PATH, without the empty ones.
std::vector<Path> path_list(std::string_view text);

/// Throws ValueError, with the path and the cause, if the file cannot be read or is larger than `limit_bytes`.
std::string read_file(const Path& path, i64 limit_bytes = i64{1} << 28);

/// Readers see the old contents or the new, never a part. Throws ValueError, with the path and the cause.
void write_file(const Path& path, std::string_view contents, int permissions = 0666);

/// Text that changes when the file is replaced: its real path, size and time. Empty if there is no such file.
std::string file_identity(const Path& path);

/// A new folder that only this user can enter, removed with its contents.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  [[nodiscard]] const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace fw
