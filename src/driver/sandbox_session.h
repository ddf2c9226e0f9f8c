#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "driver/sandbox_server.h"
#include "support/deadline.h"
#include "support/error.h"
#include "support/worker.h"

namespace fw::sandbox {

/// A request hung or faulted, and the process has been ended.
class Fault : public BackendError {
 public:
  static Fault hang(const std::string& cause) { return Fault("it hung: " + cause); }
  static Fault crash(const std::string& cause) { return Fault("it faulted: " + cause); }
  /// Whether a rejection has one of these messages.
  static bool is_reason(std::string_view text) {
    return text.starts_with("it hung: ") || text.starts_with("it faulted: ");
  }

 private:
  explicit Fault(const std::string& message) : BackendError(message) {}
};

/// The process had ended before this request, which is not to blame.
class Gone : public Error {
 public:
  using Error::Error;
};

/// Called every 20 ms of a wait, with the seconds that the request itself has taken. If it throws, the request is given
/// up, and the process with it.
using Waiting = std::function<void(double seconds)>;

/// The life of one serving process. Searches on the same device share it, and their requests take turns.
class Session {
 public:
  /// The device's session, which starts now if there is none. Once every pointer to it has gone, it rests and then
  /// ends. Does not wait for the process. Throws BackendError if that cannot be started.
  static std::shared_ptr<Session> join(const Device& device);

  explicit Session(const Device& device);

  /// Waits until the process has opened the device. Throws BackendError, with the cause, if it does not.
  void await_start(const Waiting& waiting);
  [[nodiscard]] bool has_ended() const { return has_ended_ || ::getpid() != owner_; }

  /// Returns the result. Throws Fault, Gone, or the BackendError of a request that failed and did no harm.
  std::string ask(Request request, const std::vector<i64>& numbers, const Waiting& waiting,
                  const std::vector<std::string_view>& texts = {});
  void upload(void* to, const void* from, i64 bytes, const Waiting& waiting);
  void download(void* to, const void* from, i64 bytes, const Waiting& waiting);

 private:
  using Turn = std::unique_lock<std::timed_mutex>;

  Turn take_turn(const Waiting& waiting);
  // These need the turn.
  void send(Request request, std::vector<i64> numbers = {}, std::vector<std::string_view> texts = {});
  std::string receive(const Waiting& waiting);
  std::string exchange(Request request, const std::vector<i64>& numbers, const Waiting& waiting,
                       const std::vector<std::string_view>& texts = {});
  void end();

  pid_t owner_ = ::getpid();
  std::string identity_;
  Allocation window_;
  std::optional<Worker> worker_;
  std::timed_mutex turn_;
  /// Set once the start is over: empty, or why it failed.
  std::optional<std::string> start_failure_;
  std::atomic<bool> has_ended_ = false;
  /// Under the lock of all sessions.
  int users_ = 0;
  Stopwatch rest_;
};

}  // namespace fw::sandbox
