#include "runtime/device.h"

#include <limits>

#include "fusewright/kernel.h"
#include "support/deadline.h"

namespace fw {

using fusewright::Memory;

Memory Device::memory() const { return backend() == "cpu" ? Memory::Host : Memory::Cuda; }
bool Device::is_host() const { return memory() == Memory::Host; }

std::string Device::compile_unless(const KernelSource& source, const std::function<bool()>& /*cancelled*/) const {
  return compile(source);
}

const VendorLibrary& Device::library() {
  throw fusewright::BackendError(backend() + ": no vendor library is used on this back end");
}

Allocation Device::borrow(i64 bytes, const Queue& /*queue*/) { return allocate(bytes); }

void Device::copy(void* to, const void* from, i64 bytes) {
  std::vector<char> between(bytes);
  download(between.data(), from, bytes);
  upload(to, between.data(), bytes);
}

void Device::finish(const Queue& /*queue*/, double /*limit_seconds*/) {}

double Device::run(std::span<const Call> calls, int threads, double limit_seconds) {
  const Queue queue{.threads = threads};
  const Stopwatch watch;
  for (const Call& call : calls) call.function->launch(call.arguments, queue);
  finish(queue, limit_seconds);
  return watch.seconds();
}

std::vector<double> Device::time(std::span<const Call> calls, int rounds, int threads) {
  std::vector<double> seconds(rounds);
  for (double& round : seconds) round = run(calls, threads, std::numeric_limits<double>::infinity());
  return seconds;
}

}  // namespace fw
