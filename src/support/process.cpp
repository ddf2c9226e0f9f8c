#include "support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "support/error.h"
#include "support/file_handle.h"

namespace fw {
namespace {

constexpr std::size_t max_output_bytes = std::size_t{1} << 20U;
constexpr int poll_milliseconds = 20;

bool is_program(const Path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error) && ::access(path.c_str(), X_OK) == 0;
}

[[noreturn]] void refuse(const std::string& program, int error) {
  throw BackendError(format("cannot run {}: {}", program, std::generic_category().message(error)));
}

std::vector<char*> environment_with(std::vector<std::string>& added) {
  std::vector<char*> variables;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    const auto replaces = [&](std::string_view other) {
      return std::string_view(*variable).starts_with(other.substr(0, other.find('=') + 1));
    };
    if (std::ranges::none_of(added, replaces)) variables.push_back(*variable);
  }
  for (std::string& variable : added) variables.push_back(variable.data());
  variables.push_back(nullptr);
  return variables;
}

/// Reads until the pipe closes. Returns false if cancelled first.
bool drain(int pipe, std::string& output, const std::function<bool()>& cancelled) {
  std::array<char, 4096> chunk{};
  while (!cancelled || !cancelled()) {
    pollfd wanted{.fd = pipe, .events = POLLIN, .revents = 0};
    if (::poll(&wanted, 1, poll_milliseconds) <= 0) continue;
    const ssize_t count = ::read(pipe, chunk.data(), chunk.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return true;
    if (count > 0 && output.size() < max_output_bytes) output.append(chunk.data(), count);
  }
  return false;
}

}  // namespace

std::optional<Path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? std::optional<Path>(name) : std::nullopt;
  for (const Path& folder : path_list(environment("PATH"))) {
    if (is_program(folder / name)) return folder / name;
  }
  return std::nullopt;
}

int start_process(Command command, const std::vector<int>& descriptors) {
  std::vector<char*> words;
  for (std::string& word : command.words) words.push_back(word.data());
  words.push_back(nullptr);
  // In a process that has closed its standard streams, a descriptor may have the number that another is to get.
  std::vector<FileHandle> copies;
  for (const int descriptor : descriptors) {
    if (copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, count_of(descriptors))).number() < 0)
      refuse(words[0], errno);
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (int i = 0; i < count_of(copies); ++i) posix_spawn_file_actions_adddup2(&files, copies[i].number(), i);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error =
      ::posix_spawn(&child, words[0], &files, &attributes, words.data(), environment_with(command.variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) refuse(words[0], error);
  return child;
}

void close_descriptors_from(int first) {
  // Its number is the same on every processor, and older headers lack it.
  constexpr long close_range = 436;
  ::syscall(close_range, first, ~0U, 0);
}

ProcessResult run_process(std::vector<std::string> command, const std::function<bool()>& cancelled) {
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) refuse(command[0], errno);
  FileHandle ours(pipe[0]);
  FileHandle theirs(pipe[1]);
  const FileHandle nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  const pid_t child = start_process({std::move(command)}, {nothing.number(), theirs.number(), theirs.number()});
  theirs = FileHandle();
  ProcessResult result;
  if (!drain(ours.number(), result.output, cancelled)) ::kill(-child, SIGTERM);
  ours = FileHandle();

  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  result.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return result;
}

}  // namespace fw
