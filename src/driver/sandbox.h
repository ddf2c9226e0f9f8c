#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "driver/bundle.h"
#include "driver/monitor.h"
#include "driver/sandbox_session.h"

namespace fw {

/// A run was given up because the search is over. Nothing is known against it.
class Abandoned : public BackendError {
 public:
  using BackendError::BackendError;
};

/// How long runs may take.
struct Patience {
  /// After this they are taken to hang.
  double limit_seconds = 0;
  /// After this they are abandoned, if the search has been interrupted or has run for `stop_seconds`.
  double grace_seconds = std::numeric_limits<double>::infinity();
  double stop_seconds = std::numeric_limits<double>::infinity();
};

/// Where one search's candidates run: in a process of their own, which is killed when one hangs or faults. If there can
/// be no such process, they run in this one, and `DeviceLost` is thrown instead of `sandbox::Fault`.
///
/// Its functions and memory serve only its own operations, and must go before it does. For the searching thread.
class Sandbox {
 public:
  /// Starts the process, and does not wait for it.
  Sandbox(Device& device, Monitor& monitor);

  [[nodiscard]] Device& device() const { return *device_; }

  /// Calls `work` once a process is ready, and again whenever that ends through no fault of the work's.
  void persist(const std::function<void()>& work);
  /// These two are settled by the first `persist`.
  [[nodiscard]] bool is_isolated() const { return session_ != nullptr; }
  /// Why candidates run in this process, or empty if the device can have no other.
  [[nodiscard]] const std::string& why_not_isolated() const { return why_not_isolated_; }

  /// The function outlasts a process. Throws BackendError.
  std::shared_ptr<const Function> load(const CompiledKernel& kernel);

  // The rest is for use within `persist`, and does what `Device` does.

  /// Changes when all memory has been lost.
  [[nodiscard]] int generation() const { return generation_; }
  Allocation allocate(i64 bytes);
  void upload(void* to, const void* from, i64 bytes);
  void download(void* to, const void* from, i64 bytes);
  void fill(void* to, unsigned char byte, i64 bytes);
  void copy(void* to, const void* from, i64 bytes);
  double run(std::span<const Call> calls, const Patience& patience);
  std::vector<double> time(std::span<const Call> calls, int rounds, const Patience& patience);

 private:
  void connect();
  [[nodiscard]] sandbox::Waiting waiting_with(const Patience& patience) const;
  /// Frees what a request has made with the pointer's last owner.
  [[nodiscard]] Allocation own(const std::string& result) const;
  /// Loads it into the current process, if it is not there yet.
  i64 address_of(const Function* function);
  std::vector<double> launch(sandbox::Request request, std::span<const Call> calls, int rounds, Patience patience);

  Device* device_;
  Monitor* monitor_;
  /// For requests that run no candidate.
  sandbox::Waiting routine_;
  std::shared_ptr<sandbox::Session> session_;
  bool has_started_ = false;
  int generation_ = 1;
  std::string why_not_isolated_;
};

}  // namespace fw
