#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

// Which events happen before which, by vector clocks.
//
// An agent is anything with a timeline of its own: a thread, a thread's asynchronous copies, a warp's matrix
// instructions, the copies that one barrier counts. An asynchronous access is stamped with a time that its agent
// reaches only when someone waits for it, so "still in flight" and "not synchronised" are the same test.

namespace fw::emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;

struct Moment {
  u32 agent = 0;
  u32 time = 0;
};

/// The latest time of each agent that is known to be past.
struct Clock {
  std::vector<u32> times;

  [[nodiscard]] u32 time_of(u32 agent) const { return agent < times.size() ? times[agent] : 0; }

  void learn(Moment moment) {
    if (moment.agent >= times.size()) times.resize(moment.agent + 1);
    times[moment.agent] = std::max(times[moment.agent], moment.time);
  }

  void learn(const Clock& other);
};

/// Threads that leave a barrier together share one clock, which keeps a barrier's cost linear in their number.
using SharedClock = std::shared_ptr<const Clock>;

/// What one thread knows to be past.
struct View {
  enum Own : u8 { Self, Copies, MatrixLoads, Products, PreviousKernel, OwnCount };

  SharedClock learned;
  /// The timelines that the thread advances itself, ahead of `learned`.
  std::array<Moment, OwnCount> own;

  [[nodiscard]] u32 time_of(u32 agent) const {
    u32 time = learned->time_of(agent);
    for (const Moment& moment : own) {
      if (moment.agent == agent) time = std::max(time, moment.time);
    }
    return time;
  }

  [[nodiscard]] bool follows(Moment moment) const {
    return learned->time_of(moment.agent) >= moment.time || time_of(moment.agent) >= moment.time;
  }
};

/// The ordering side of a barrier: what is released into it before it closes is acquired from it afterwards.
class Channel {
 public:
  void release(View& view);
  void release(Moment moment) { open_.learn(moment); }
  void close();
  void acquire(View& view);

 private:
  Clock open_;
  SharedClock closed_;
  /// The clocks that are already part of `open_`, and those that are part of `closed_`.
  std::vector<SharedClock> in_open_;
  std::vector<SharedClock> in_closed_;
  /// The unions of `closed_` with other clocks, for the next thread that holds the same one.
  std::vector<std::pair<SharedClock, SharedClock>> unions_;
};

}  // namespace fw::emulator
