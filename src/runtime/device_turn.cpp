#include "runtime/device_turn.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "support/deadline.h"
#include "support/format.h"
#include "support/sha256.h"

namespace fw {
namespace {

/// The holder may have been stopped.
constexpr double max_turn_wait_seconds = 30;

}  // namespace

// Not under TMPDIR, which job schedulers set for each process.
DeviceTurn::DeviceTurn(const std::string& device, const std::function<bool()>& gives_up) {
  if (device.empty()) return;
  const std::string path = format("/tmp/fusewright-{}-{}.lock", getuid(), sha256(device).substr(0, 16));
  file_ = open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  const Stopwatch watch;
  while (file_ >= 0 && flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         watch.seconds() < max_turn_wait_seconds && !gives_up()) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

// A child that was forked meanwhile shares the lock, so closing is not enough.
DeviceTurn::~DeviceTurn() {
  if (file_ < 0) return;
  flock(file_, LOCK_UN);
  close(file_);
}

}  // namespace fw
