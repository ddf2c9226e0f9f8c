#include "support/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "support/error.h"
#include "support/file_handle.h"
#include "support/split.h"

namespace fw {
namespace {

bool write_all(const FileHandle& file, std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t written = ::write(file.number(), rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) rest.remove_prefix(written);
  }
  return true;
}

/// The clock tells apart processes that have one id in different containers.
std::string unique_name() {
  static std::atomic<u64> count = 0;
  return format("{}-{}-{}", ::getpid(), count++, std::chrono::system_clock::now().time_since_epoch().count());
}

Path temporary_root() {
  const std::string chosen = environment("TMPDIR");
  return std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
}

/// Whether this user's TemporaryDirectory has been left alone for a day.
bool is_abandoned_folder(const Path& path) {
  constexpr std::time_t day_seconds = 86400;
  struct stat status{};
  return ::fnmatch("fusewright-[0-9]*-[0-9]*-[0-9]*-??????", path.filename().c_str(), 0) == 0 &&
         ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         status.st_mtime < std::time(nullptr) - day_seconds;
}

/// Those of processes that were killed.
void remove_abandoned_folders() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(temporary_root(), error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (is_abandoned_folder(entry->path())) std::filesystem::remove_all(entry->path(), ignored);
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<Path> path_list(std::string_view text) {
  std::vector<Path> paths;
  for (const std::string& part : split(text, ":")) paths.emplace_back(part);
  return paths;
}

std::string read_file(const Path& path, i64 limit_bytes) {
  const auto refuse = [&](const std::string& cause) {
    throw ValueError(format("cannot read {}: {}", path.string(), cause));
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const FileHandle file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) refuse(last_system_error());
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");

  std::string contents;
  std::array<char, 16384> chunk{};
  while (status.st_size <= limit_bytes && std::ssize(contents) <= limit_bytes) {
    const ssize_t count = ::read(file.number(), chunk.data(), chunk.size());
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) refuse(last_system_error());
    if (count > 0) contents.append(chunk.data(), count);
  }
  throw ValueError(format("cannot read {}: it is larger than the limit of {} bytes", path.string(), limit_bytes));
}

void write_file(const Path& path, std::string_view contents, int permissions) {
  const auto refuse = [&](const std::string& cause) {
    throw ValueError(format("cannot write {}: {}", path.string(), cause));
  };
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) refuse("it is not a regular file");

  const Path partial = path.parent_path() / (".partial-" + unique_name());
  const FileHandle file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  if (file.number() < 0) refuse(last_system_error());
  // A network's file system may report a full disk only when a descriptor is closed.
  if (!write_all(file, contents) || ::close(::fcntl(file.number(), F_DUPFD_CLOEXEC, 0)) != 0 ||
      ::rename(partial.c_str(), path.c_str()) != 0) {
    const std::string cause = last_system_error();
    ::unlink(partial.c_str());
    refuse(cause);
  }
}

std::string file_identity(const Path& path) {
  std::error_code error;
  const Path real = std::filesystem::canonical(path, error);
  struct stat status{};
  if (error || ::stat(real.c_str(), &status) != 0) return "";
  return format("{} {} {}.{}", real.string(), status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

TemporaryDirectory::TemporaryDirectory() {
  // Not for the few folders of a warm start, since listing a crowded /tmp takes a while.
  constexpr int first_sweep = 16;
  constexpr int sweep_interval = 1000;
  static std::atomic<i64> made = 0;
  if (++made % sweep_interval == first_sweep) remove_abandoned_folders();
  const Path parent = temporary_root();
  std::string pattern = parent / format("fusewright-{}-XXXXXX", unique_name());
  if (::mkdtemp(pattern.data()) == nullptr) {
    const std::string cause = last_system_error();
    throw BackendError(format("cannot make a folder in {}: {}; set TMPDIR to a writable one", parent.string(), cause));
  }
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fw
