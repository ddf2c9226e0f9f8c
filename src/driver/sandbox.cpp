#include "driver/sandbox.h"

#include <algorithm>
#include <bit>

#include "driver/units.h"

namespace fw {
namespace {

using sandbox::Request;
using sandbox::Session;

/// For starting, loading and copying, on a machine that may be very busy.
constexpr double routine_seconds = 60;
/// Each restart that a search is not to blame for is a fault in another that shares the process.
constexpr int max_restarts = 20;

struct RemoteFunction final : Function {
  std::string kernel;
  std::string library_file;
  i64 scratch = 0;
  mutable Allocation loaded;
  mutable int generation = 0;

  void launch(std::span<void* const> /*arguments*/, const Queue& /*queue*/) const override {
    bug("a candidate was launched outside its sandbox");
  }
  [[nodiscard]] i64 scratch_bytes() const override { return scratch; }
};

const RemoteFunction& remote_of(const Function* function) { return dynamic_cast<const RemoteFunction&>(*function); }

void check_limit(double seconds, double limit_seconds) {
  if (seconds > limit_seconds) throw sandbox::Fault::hang("it was stopped after " + duration_text(limit_seconds));
}

i64 number_of(const void* address) { return std::bit_cast<i64>(address); }

}  // namespace

Sandbox::Sandbox(Device& device, Monitor& monitor)
    : device_(&device), monitor_(&monitor), routine_(waiting_with({routine_seconds})) {
  if (device.location().empty()) return;
  try {
    require<BackendError>(environment("FUSEWRIGHT_ISOLATE") != "0", "FUSEWRIGHT_ISOLATE is 0");
    session_ = Session::join(device);
  } catch (const BackendError& error) {
    why_not_isolated_ = error.what();
  }
}

void Sandbox::connect() {
  if (!session_ || (has_started_ && !session_->has_ended())) return;
  try {
    if (session_->has_ended()) {
      ++generation_;
      session_ = Session::join(*device_);
    }
    session_->await_start(routine_);
    has_started_ = true;
  } catch (const BackendError& error) {
    if (has_started_) throw BackendError(format("the process for candidates did not start again: {}", error.what()));
    why_not_isolated_ = format("another did not start: {}", error.what());
    session_ = nullptr;
  }
}

void Sandbox::persist(const std::function<void()>& work) {
  for (int restarts = 0;; ++restarts) {
    try {
      connect();
      work();
      return;
    } catch (const sandbox::Gone&) {
      require<BackendError>(restarts < max_restarts,
                            "the process for candidates keeps ending; FUSEWRIGHT_ISOLATE=0 does without it");
    }
  }
}

sandbox::Waiting Sandbox::waiting_with(const Patience& patience) const {
  return [monitor = monitor_, patience](double seconds) {
    const bool is_over = monitor->poll() || monitor->elapsed() > patience.stop_seconds;
    check_limit(seconds, patience.limit_seconds);
    if (is_over && seconds > patience.grace_seconds)
      throw Abandoned(format("it was still running after {}, when the search ended", duration_text(seconds)));
  };
}

Allocation Sandbox::own(const std::string& result) const {
  const std::vector<i64> numbers = sandbox::unpacked<i64>(result);
  return {std::bit_cast<void*>(numbers[1]), [session = session_, ticket = numbers[0]](void*) {
            try {
              session->ask(Request::Free, {ticket}, [](double seconds) { check_limit(seconds, routine_seconds); });
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has gone with its process
            }
          }};
}

std::shared_ptr<const Function> Sandbox::load(const CompiledKernel& kernel) {
  persist([] {});
  if (!session_) {
    return kernel.library ? device_->library().load(*kernel.library)
                          : device_->load(kernel.binary, kernel.source.name, kernel.source.launch);
  }
  auto function = std::make_shared<RemoteFunction>();
  function->kernel = kernel_text(kernel);
  if (kernel.library) {
    function->library_file = device_->library().file();
    function->scratch = kernel.library->scratch_bytes;
  }
  persist([&] { address_of(function.get()); });
  return function;
}

i64 Sandbox::address_of(const Function* function) {
  const RemoteFunction& remote = remote_of(function);
  if (remote.generation != generation_) {
    remote.loaded = own(session_->ask(Request::Load, {}, routine_, {remote.kernel, remote.library_file}));
    remote.generation = generation_;
  }
  return number_of(remote.loaded.get());
}

Allocation Sandbox::allocate(i64 bytes) {
  return session_ ? own(session_->ask(Request::Allocate, {bytes}, routine_)) : device_->allocate(bytes);
}

void Sandbox::upload(void* to, const void* from, i64 bytes) {
  if (!session_) return device_->upload(to, from, bytes);
  session_->upload(to, from, bytes, routine_);
}

void Sandbox::download(void* to, const void* from, i64 bytes) {
  if (!session_) return device_->download(to, from, bytes);
  session_->download(to, from, bytes, routine_);
}

void Sandbox::fill(void* to, unsigned char byte, i64 bytes) {
  if (!session_) return device_->fill(to, byte, bytes);
  session_->ask(Request::Fill, {number_of(to), byte, bytes}, routine_);
}

void Sandbox::copy(void* to, const void* from, i64 bytes) {
  if (!session_) return device_->copy(to, from, bytes);
  session_->ask(Request::Copy, {number_of(to), number_of(from), bytes}, routine_);
}

double Sandbox::run(std::span<const Call> calls, const Patience& patience) {
  if (!session_) return device_->run(calls, monitor_->options().threads, patience.limit_seconds);
  return launch(Request::Run, calls, 1, patience).at(0);
}

std::vector<double> Sandbox::time(std::span<const Call> calls, int rounds, const Patience& patience) {
  if (!session_) return device_->time(calls, rounds, monitor_->options().threads);
  return launch(Request::Time, calls, rounds, patience);
}

std::vector<double> Sandbox::launch(Request request, std::span<const Call> calls, int rounds, Patience patience) {
  std::vector<i64> numbers = {monitor_->options().threads, rounds};
  for (const Call& call : calls) {
    // A library may load its kernels at their first launch.
    if (!remote_of(call.function).library_file.empty())
      patience.limit_seconds = std::max(patience.limit_seconds, routine_seconds);
    numbers.insert(numbers.end(), {address_of(call.function), std::ssize(call.arguments)});
    for (const void* argument : call.arguments) numbers.push_back(number_of(argument));
  }
  return sandbox::unpacked<double>(session_->ask(request, numbers, waiting_with(patience)));
}

}  // namespace fw
