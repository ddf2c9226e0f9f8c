#include "driver/sandbox_session.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <map>

namespace fw::sandbox {
namespace {

struct Sessions {
  pid_t owner = ::getpid();
  std::mutex mutex;
  /// By back end and index.
  std::map<std::pair<std::string, int>, std::shared_ptr<Session>> latest;
};

/// Never destroyed. A forked child gets its own, since its parent's may be locked and are not its to use.
Sessions& sessions() {
  static std::atomic<Sessions*> known = nullptr;
  Sessions* found = known;
  if (found != nullptr && found->owner == ::getpid()) return *found;
  auto fresh = std::make_unique<Sessions>();
  return known.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

}  // namespace

std::shared_ptr<Session> Session::join(const Device& device) {
  Sessions& all = sessions();
  const std::scoped_lock lock(all.mutex);
  std::shared_ptr<Session>& session = all.latest[{device.backend(), device.index()}];
  // With no users, nobody has the turn. A process that rests says nothing, unless it has ended or was never awaited.
  if (session && session->users_ == 0 && !session->has_ended()) {
    session->send(Request::Wake);
    // Late in its rest, it may have decided to end without saying so yet.
    const bool is_late = 1000 * session->rest_.seconds() > 0.8 * rest_milliseconds;
    if (is_late || session->worker_->connection().has_news(0)) session->end();
  }
  if (!session || session->has_ended()) session = std::make_shared<Session>(device);
  ++session->users_;
  return {session.get(), [&all, session](Session*) {
            if (session->has_ended()) return;
            const std::scoped_lock leaving(all.mutex);
            if (--session->users_ > 0) return;
            session->rest_ = Stopwatch();
            session->send(Request::Rest);
          }};
}

Session::Session(const Device& device) : identity_(identity_of(device)) {
  const FileHandle file(::memfd_create("fusewright-window", MFD_CLOEXEC));
  if (file.number() < 0 || ::ftruncate(file.number(), window_bytes) != 0)
    throw BackendError("cannot make shared memory: " + last_system_error());
  window_ = map_window(file.number());
  worker_.emplace(server_command(), file.number());
  send(Request::Open, {owner_, device.index()}, {device.backend()});
}

void Session::await_start(const Waiting& waiting) {
  const Turn turn = take_turn(waiting);
  if (!start_failure_) {
    if (has_ended()) throw Gone("it was given up");
    try {
      const std::string found = receive(waiting);
      start_failure_ = found == identity_ ? "" : format("it found {}, and not {}", found, identity_);
    } catch (const BackendError& error) {
      start_failure_ = error.what();
    }
  }
  if (start_failure_->empty()) return;
  end();
  throw BackendError(*start_failure_);
}

std::string Session::ask(Request request, const std::vector<i64>& numbers, const Waiting& waiting,
                         const std::vector<std::string_view>& texts) {
  const Turn turn = take_turn(waiting);
  return exchange(request, numbers, waiting, texts);
}

void Session::upload(void* to, const void* from, i64 bytes, const Waiting& waiting) {
  const Turn turn = take_turn(waiting);
  for (i64 sent = 0; sent < bytes; sent += window_bytes) {
    const i64 count = std::min(window_bytes, bytes - sent);
    std::memcpy(window_.get(), static_cast<const char*>(from) + sent, count);
    exchange(Request::Upload, {std::bit_cast<i64>(to) + sent, count}, waiting);
  }
}

void Session::download(void* to, const void* from, i64 bytes, const Waiting& waiting) {
  const Turn turn = take_turn(waiting);
  for (i64 taken = 0; taken < bytes; taken += window_bytes) {
    const i64 count = std::min(window_bytes, bytes - taken);
    exchange(Request::Download, {std::bit_cast<i64>(from) + taken, count}, waiting);
    std::memcpy(advanced(to, taken), window_.get(), count);
  }
}

Session::Turn Session::take_turn(const Waiting& waiting) {
  if (::getpid() != owner_) throw Gone("it belongs to the parent of this process");
  // The system's clock, because ThreadSanitizer does not see a lock that waits by the steady one.
  Turn turn(turn_, std::defer_lock);
  while (!turn.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(20))) waiting(0);
  return turn;
}

void Session::send(Request request, std::vector<i64> numbers, std::vector<std::string_view> texts) {
  numbers.insert(numbers.begin(), static_cast<i64>(request));
  const std::string head = packed(numbers);
  texts.insert(texts.begin(), head);
  worker_->connection().send(texts);
}

std::string Session::receive(const Waiting& waiting) {
  std::optional<Message> reply;
  try {
    const Stopwatch watch;
    reply = worker_->connection().receive([&] { waiting(watch.seconds()); });
    if (!reply) throw Fault::crash(worker_->last_words());
    if (reply->at(0) == lost_device) throw Fault::crash(reply->at(1));
  } catch (...) {
    end();
    throw;
  }
  if (reply->at(0) == failed) throw BackendError(reply->at(1));
  return std::move(reply->at(1));
}

std::string Session::exchange(Request request, const std::vector<i64>& numbers, const Waiting& waiting,
                              const std::vector<std::string_view>& texts) {
  if (has_ended() || worker_->connection().has_news(0)) {
    end();
    throw Gone("it has ended");
  }
  send(request, numbers, texts);
  return receive(waiting);
}

// Others learn of the end only afterwards, so that no new process shares the device with a kernel that hangs.
void Session::end() {
  worker_->end();
  has_ended_ = true;
}

}  // namespace fw::sandbox
