// A message is a number of parts, and then each part's length and bytes. Numbers have 64 bits. The first part of a
// request is its kind, and that of a reply is empty or an error. A worker that has been idle for a while ends.

#include "runtime/triton_workers.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "embedded/triton_interpreter.h"
#include "embedded/triton_worker.h"
#include "support/error.h"
#include "support/process.h"

namespace fw::triton {
namespace {

constexpr int poll_milliseconds = 20;
constexpr std::size_t quoted_log_bytes = 1000;

using Cancelled = std::function<bool()>;

Path find_python() {
  const std::string named = environment("FUSEWRIGHT_PYTHON");
  const std::optional<Path> python = find_program(named.empty() ? "python3" : named);
  require<BackendError>(python.has_value(),
                        "triton: there is no program '{}'; set FUSEWRIGHT_PYTHON to a Python with Triton",
                        named.empty() ? "python3" : named);
  return *python;
}

struct Descriptor {
  int number;

  explicit Descriptor(int opened) : number(opened) {}
  ~Descriptor() { ::close(number); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
};

class Worker {
 public:
  Worker(const Path& python, Mode mode) {
    const Path script = folder_.path() / "triton_worker.py";
    write_file(script, embedded::triton_worker);
    write_file(folder_.path() / "triton_interpreter.py", embedded::triton_interpreter);
    std::array<int, 2> ends{};
    require<BackendError>(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0,
                          "triton: cannot connect to a worker; the process may have too many open files");
    connection_.number = ends[0];
    const Descriptor theirs(ends[1]);
    const Descriptor log(::open(log_path().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    process_ = start_process({python, script, mode == Mode::Interpret ? "1" : "0"}, theirs.number, log.number);
  }

  ~Worker() {
    // One that has ended by itself may have been reaped by another part of the process, and its number given away.
    if (::waitpid(process_, nullptr, WNOHANG) != 0) return;
    ::kill(-process_, SIGKILL);
    while (::waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// Nothing if the process has ended.
  std::optional<std::vector<std::string>> exchange(const std::vector<std::string_view>& request,
                                                   const Cancelled& cancelled) {
    bool alive = send_number(request.size());
    for (const std::string_view part : request)
      alive = alive && send_number(part.size()) && send(part.data(), part.size());
    u64 parts = 0;
    if (!alive || !receive(&parts, sizeof parts, cancelled)) return std::nullopt;
    std::vector<std::string> reply(parts);
    for (std::string& part : reply) {
      u64 length = 0;
      if (!receive(&length, sizeof length, cancelled)) return std::nullopt;
      part.resize(length);
      if (!receive(part.data(), length, cancelled)) return std::nullopt;
    }
    return reply;
  }

  /// Whether a process that has ended did so because it was idle. It then removes its folder.
  [[nodiscard]] bool has_retired() const { return !std::filesystem::exists(log_path()); }

  /// The end of what the process has printed.
  [[nodiscard]] std::string last_words() const {
    const std::string log = has_retired() ? "" : read_file(log_path());
    return log.substr(log.size() - std::min(log.size(), quoted_log_bytes));
  }

 private:
  [[nodiscard]] Path log_path() const { return folder_.path() / "log"; }

  [[nodiscard]] bool send_number(u64 number) const { return send(&number, sizeof number); }

  [[nodiscard]] bool send(const void* data, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count =
          ::send(connection_.number, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  }

  [[nodiscard]] bool receive(void* data, std::size_t bytes, const Cancelled& cancelled) const {
    for (std::size_t done = 0; done < bytes;) {
      if (cancelled && cancelled()) throw BackendError("triton: the compiler was stopped");
      pollfd wanted{.fd = connection_.number, .events = POLLIN, .revents = 0};
      if (::poll(&wanted, 1, poll_milliseconds) <= 0) continue;
      const ssize_t count = ::recv(connection_.number, static_cast<char*>(data) + done, bytes - done, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  }

  TemporaryDirectory folder_;
  Descriptor connection_{-1};
  int process_ = 0;
};

class IdleWorkers {
 public:
  /// A forked child must leave its parent's workers alone, so the process is part of the key.
  using Key = std::tuple<pid_t, Path, Mode>;

  /// Never destroyed, for the same reason. Workers end, and remove their folders, when their connection closes.
  static IdleWorkers& shared() {
    static auto* const workers = new IdleWorkers;
    return *workers;
  }

  std::unique_ptr<Worker> take(const Key& key) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::unique_ptr<Worker>>& idle = idle_[key];
    if (idle.empty()) return nullptr;
    std::unique_ptr<Worker> worker = std::move(idle.back());
    idle.pop_back();
    return worker;
  }

  void put(const Key& key, std::unique_ptr<Worker> worker) {
    const std::scoped_lock lock(mutex_);
    idle_[key].push_back(std::move(worker));
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::vector<std::unique_ptr<Worker>>> idle_;
};

}  // namespace

std::vector<std::string> ask(Mode mode, const std::vector<std::string_view>& request, const Cancelled& cancelled) {
  const Path python = find_python();
  const IdleWorkers::Key key{::getpid(), python, mode};
  while (true) {
    std::unique_ptr<Worker> worker = IdleWorkers::shared().take(key);
    const bool was_idle = worker != nullptr;
    if (!was_idle) worker = std::make_unique<Worker>(python, mode);
    auto reply = worker->exchange(request, cancelled);
    if (!reply && was_idle && worker->has_retired()) continue;
    if (!reply) throw BackendError("triton: its process ended. " + worker->last_words());
    IdleWorkers::shared().put(key, std::move(worker));
    require<BackendError>(reply->front().empty(), "triton: {}", reply->front());
    reply->erase(reply->begin());
    return std::move(*reply);
  }
}

Installation installation() {
  static std::mutex mutex;
  static std::map<Path, Installation> known;
  const std::scoped_lock lock(mutex);
  const Path python = find_python();
  if (!known.contains(python)) {
    const std::vector<std::string> found = ask(Mode::Compile, {"identify"});
    known[python] = {found.at(0), format("{} {}", found.at(0), file_identity(found.at(1)))};
  }
  return known[python];
}

}  // namespace fw::triton
