#include "support/worker.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "support/deadline.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int waiting_milliseconds = 20;
constexpr i64 quoted_log_bytes = 1000;
/// A GPU's driver holds back a process that ends until its kernels have stopped and its memory is free.
constexpr double max_ending_seconds = 10;

}  // namespace

void Connection::send(const std::vector<std::string_view>& message) const {
  std::string bytes;
  const auto add = [&](u64 number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); };
  add(message.size());
  for (const std::string_view part : message) {
    add(part.size());
    bytes += part;
  }
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = ::send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::optional<Message> Connection::receive(const std::function<void()>& waiting) const {
  u64 parts = 0;
  if (!read(&parts, sizeof parts, waiting)) return std::nullopt;
  Message message(parts);
  for (std::string& part : message) {
    u64 length = 0;
    if (!read(&length, sizeof length, waiting)) return std::nullopt;
    part.resize(length);
    if (!read(part.data(), length, waiting)) return std::nullopt;
  }
  return message;
}

bool Connection::has_news(int milliseconds) const {
  pollfd wanted{.fd = socket_.number(), .events = POLLIN, .revents = 0};
  return ::poll(&wanted, 1, milliseconds) > 0;
}

bool Connection::read(void* data, std::size_t bytes, const std::function<void()>& waiting) const {
  for (std::size_t done = 0; done < bytes;) {
    while (waiting && !has_news(waiting_milliseconds) && !has_news(0)) waiting();
    const ssize_t count = ::recv(socket_.number(), static_cast<char*>(data) + done, bytes - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

Worker::Worker(const Command& command, int shared) : log_(::memfd_create("fusewright-log", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (log_.number() < 0 || ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw BackendError(format("cannot run {}: {}", command.words[0], last_system_error()));
  connection_ = Connection(FileHandle(ends[0]));
  const FileHandle theirs(ends[1]);
  std::vector descriptors = {theirs.number(), log_.number(), log_.number()};
  if (shared >= 0) descriptors.push_back(shared);
  process_ = start_process(command, descriptors);
}

bool Worker::reap(double seconds) {
  for (const Stopwatch watch; process_ != 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    int status = 0;
    // It fails in a forked child, or if another part of the process has reaped this one.
    const pid_t found = ::waitpid(process_, &status, WNOHANG);
    if (found > 0) status_ = status;
    if (found != 0) process_ = 0;
    if (watch.seconds() >= seconds) break;
  }
  return process_ == 0;
}

void Worker::end() {
  if (reap(0)) return;
  ::kill(-process_, SIGKILL);
  reap(max_ending_seconds);
  process_ = 0;
}

std::string Worker::last_words() {
  reap(1);
  std::string words = "its process ended";
  if (status_ && WIFEXITED(*status_)) words += format(" with status {}", WEXITSTATUS(*status_));
  if (status_ && WIFSIGNALED(*status_))
    words += format(" by signal {} ({})", WTERMSIG(*status_), ::strsignal(WTERMSIG(*status_)));
  end();

  std::string log(quoted_log_bytes, '\0');
  const i64 start = std::max<i64>(::lseek(log_.number(), 0, SEEK_END) - quoted_log_bytes, 0);
  log.resize(std::max<ssize_t>(::pread(log_.number(), log.data(), log.size(), start), 0));
  // It goes into reports, which hold text.
  std::ranges::replace_if(log, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return log.empty() ? words : format("{}: {}", words, log);
}

}  // namespace fw
