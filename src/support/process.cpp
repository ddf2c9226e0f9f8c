#include "support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "support/error.h"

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

/// Returns an error number.
int spawn(pid_t& child, std::vector<std::string>& command, int input, int output) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (input >= 0) posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  if (input < 0) posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = ::posix_spawn(&child, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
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

int start_process(std::vector<std::string> command, int input, int output) {
  pid_t child = 0;
  if (const int error = spawn(child, command, input, output); error != 0) refuse(command[0], error);
  return child;
}

ProcessResult run_process(std::vector<std::string> command, const std::function<bool()>& cancelled) {
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) refuse(command[0], errno);
  pid_t child = 0;
  const int error = spawn(child, command, -1, pipe[1]);
  ::close(pipe[1]);
  ProcessResult result;
  if (error == 0 && !drain(pipe[0], result.output, cancelled)) ::kill(-child, SIGTERM);
  ::close(pipe[0]);
  if (error != 0) refuse(command[0], error);

  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  result.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return result;
}

}  // namespace fw
