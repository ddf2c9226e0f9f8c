#include "driver/sandbox_server.h"

#include <poll.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <bit>
#include <cstdlib>
#include <ios>
#include <limits>
#include <map>
#include <thread>

#include "driver/backends.h"
#include "driver/bundle.h"
#include "runtime/this_build.h"
#include "support/error.h"
#include "support/worker.h"

namespace fw::sandbox {
namespace {

constexpr const char* server_variable = "FUSEWRIGHT_SERVE_CANDIDATES";
constexpr int window_descriptor = 3;
constexpr int watch_milliseconds = 200;
/// The parent keeps the time.
constexpr double unlimited = std::numeric_limits<double>::infinity();

/// The serving thread may be stuck in a candidate, and a forked child of the parent may hold the connection open.
[[noreturn]] void end_with(pid_t parent) {
  pollfd wanted{.fd = STDIN_FILENO, .events = POLLRDHUP, .revents = 0};
  while (::getppid() == parent && ::poll(&wanted, 1, watch_milliseconds) <= 0) {
  }
  ::_exit(0);
}

class Server {
 public:
  /// Returns the reply's two parts.
  std::pair<std::string_view, std::string> answer(const std::vector<i64>& numbers, const Message& message) {
    try {
      return {done, perform(static_cast<Request>(numbers[0]), std::span(numbers).subspan(1), message)};
    } catch (const DeviceLost& error) {
      return {lost_device, error.what()};
    } catch (const std::exception& error) {
      return {still_works() ? failed : lost_device, error.what()};
    }
  }

 private:
  /// Not every vendor's codes say which errors last.
  bool still_works() {
    try {
      if (device_) device_->finish({}, unlimited);
      return true;
    } catch (const BackendError&) {
      return false;
    }
  }

  std::string perform(Request request, std::span<const i64> numbers, const Message& message) {
    const auto address = [&](int place) { return std::bit_cast<void*>(numbers[place]); };
    switch (request) {
      case Request::Open:
        std::thread(end_with, static_cast<pid_t>(numbers[0])).detach();
        window_ = map_window(window_descriptor);
        device_ = open_device(message[1], static_cast<int>(numbers[1]));
        return identity_of(*device_);
      case Request::Load: return hold(load(message));
      case Request::Allocate: return hold(device_->allocate(numbers[0]));
      case Request::Free: held_.erase(numbers[0]); break;
      case Request::Upload: device_->upload(address(0), window_.get(), numbers[1]); break;
      case Request::Download: device_->download(window_.get(), address(0), numbers[1]); break;
      case Request::Fill: device_->fill(address(0), numbers[1], numbers[2]); break;
      case Request::Copy: device_->copy(address(0), address(1), numbers[2]); break;
      case Request::Run:
        return packed<double>({device_->run(calls_in(numbers), static_cast<int>(numbers[0]), unlimited)});
      case Request::Time:
        return packed(device_->time(calls_in(numbers), static_cast<int>(numbers[1]), static_cast<int>(numbers[0])));
      case Request::Rest:
      case Request::Wake: break;
    }
    return "";
  }

  std::shared_ptr<const Function> load(const Message& message) {
    const CompiledKernel kernel = parse_kernel(message[1]);
    if (!kernel.library) return device_->load(kernel.binary, kernel.source.name, kernel.source.launch);
    ::setenv(device_->is_host() ? "FUSEWRIGHT_BLAS" : "FUSEWRIGHT_CUBLASLT", message[2].c_str(), 1);
    return device_->library().load(*kernel.library);
  }

  std::string hold(const std::shared_ptr<const void>& object) {
    held_[++tickets_] = object;
    return packed<i64>({tickets_, std::bit_cast<i64>(object.get())});
  }

  static std::vector<Call> calls_in(std::span<const i64> numbers) {
    std::vector<Call> calls;
    for (std::span rest = numbers.subspan(2); !rest.empty(); rest = rest.subspan(2 + rest[1])) {
      Call& call = calls.emplace_back(Call{.function = std::bit_cast<const Function*>(rest[0])});
      for (const i64 argument : rest.subspan(2, rest[1])) call.arguments.push_back(std::bit_cast<void*>(argument));
    }
    return calls;
  }

  std::shared_ptr<Device> device_;
  Allocation window_;
  std::map<i64, std::shared_ptr<const void>> held_;
  i64 tickets_ = 0;
};

/// Takes over a process that `server_command` started, before `main` and the initializers of the program's own objects.
/// Ours have not run either, so nothing that `serve` uses may need one.
[[gnu::constructor(101)]] void serve_if_asked() {
  if (::secure_getenv(server_variable) == nullptr) return;
  ::unsetenv(server_variable);
  const std::ios_base::Init streams;
  serve();
}

std::vector<std::string>& chosen_words() {
  static std::vector<std::string> words;
  return words;
}

}  // namespace

Allocation map_window(int file) {
  void* window = ::mmap(nullptr, window_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (window == MAP_FAILED) throw BackendError("cannot map shared memory: " + last_system_error());
  return {window, [](void* mapped) { ::munmap(mapped, window_bytes); }};
}

std::string identity_of(const Device& device) {
  return format("{} at {}, with build {}", device.name(), device.location(), build_identity().substr(0, 12));
}

void serve() {
  close_descriptors_from(window_descriptor + 1);
  ::prctl(PR_SET_NAME, "fusewright");
  const rlimit no_core_files{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core_files);

  const Connection parent{FileHandle(STDIN_FILENO)};
  Server server;
  while (const std::optional<Message> message = parent.receive()) {
    const std::vector<i64> numbers = unpacked<i64>(message->front());
    const auto request = static_cast<Request>(numbers[0]);
    if (request == Request::Rest && !parent.has_news(rest_milliseconds)) break;
    if (request == Request::Rest || request == Request::Wake) continue;
    const auto [outcome, result] = server.answer(numbers, *message);
    parent.send({outcome, result});
  }
  ::shutdown(STDIN_FILENO, SHUT_RDWR);
  ::_exit(0);
}

Command server_command() {
  if (!chosen_words().empty()) return {chosen_words()};
  const std::string asked = format("{}=1", server_variable);
  const Path library = this_module_path();
  if (library == module_path_of(std::bit_cast<const void*>(::getauxval(AT_PHDR)))) return {{"/proc/self/exe"}, {asked}};
  // If the library does not load, this program does nothing, which the user's own might.
  return {{"/bin/true"}, {asked, format("LD_PRELOAD={} {}", environment("LD_PRELOAD"), library.string())}};
}

void set_server_command(std::vector<std::string> words) { chosen_words() = std::move(words); }

}  // namespace fw::sandbox
