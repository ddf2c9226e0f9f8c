// The first part of a request is its kind, and that of a reply is empty or an error. A worker that has been idle for a
// while ends.

#include "runtime/triton_workers.h"

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "embedded/triton_interpreter.h"
#include "embedded/triton_worker.h"
#include "support/error.h"
#include "support/worker.h"

namespace fw::triton {
namespace {

using Cancelled = std::function<bool()>;

Path find_python() {
  const std::string named = environment("FUSEWRIGHT_PYTHON");
  const std::optional<Path> python = find_program(named.empty() ? "python3" : named);
  require<BackendError>(python.has_value(),
                        "triton: there is no program '{}'; set FUSEWRIGHT_PYTHON to a Python with Triton",
                        named.empty() ? "python3" : named);
  return *python;
}

class TritonWorker {
 public:
  TritonWorker(const Path& python, Mode mode) : process_(command_for(python, mode)) {}

  /// Nothing if the process has ended.
  std::optional<Message> exchange(const std::vector<std::string_view>& request, const Cancelled& cancelled) {
    process_.connection().send(request);
    return process_.connection().receive(
        [&] { require<BackendError>(!cancelled || !cancelled(), "triton: the compiler was stopped"); });
  }

  /// Whether a process that has ended did so because it was idle. It then removes its folder.
  [[nodiscard]] bool has_retired() const { return !std::filesystem::exists(script()); }
  std::string last_words() { return process_.last_words(); }

 private:
  [[nodiscard]] Path script() const { return folder_.path() / "triton_worker.py"; }

  [[nodiscard]] Command command_for(const Path& python, Mode mode) const {
    write_file(script(), embedded::triton_worker);
    write_file(folder_.path() / "triton_interpreter.py", embedded::triton_interpreter);
    return {{python, script(), mode == Mode::Interpret ? "1" : "0"}};
  }

  TemporaryDirectory folder_;
  Worker process_;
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

  std::unique_ptr<TritonWorker> take(const Key& key) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::unique_ptr<TritonWorker>>& idle = idle_[key];
    if (idle.empty()) return nullptr;
    std::unique_ptr<TritonWorker> worker = std::move(idle.back());
    idle.pop_back();
    return worker;
  }

  void put(const Key& key, std::unique_ptr<TritonWorker> worker) {
    const std::scoped_lock lock(mutex_);
    idle_[key].push_back(std::move(worker));
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::vector<std::unique_ptr<TritonWorker>>> idle_;
};

}  // namespace

std::vector<std::string> ask(Mode mode, const std::vector<std::string_view>& request, const Cancelled& cancelled) {
  const Path python = find_python();
  const IdleWorkers::Key key{::getpid(), python, mode};
  while (true) {
    std::unique_ptr<TritonWorker> worker = IdleWorkers::shared().take(key);
    const bool was_idle = worker != nullptr;
    if (!was_idle) worker = std::make_unique<TritonWorker>(python, mode);
    auto reply = worker->exchange(request, cancelled);
    if (!reply && was_idle && worker->has_retired()) continue;
    if (!reply) throw BackendError("triton: " + worker->last_words());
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
