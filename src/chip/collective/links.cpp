// The time of any programs of primitives, on a ring, a mesh or a switch.

#include "chip/collective/links.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace fw {
namespace {

using fusewright::tiling::CollectiveSchedule;
using fusewright::tiling::Primitive;
using Does = Primitive::Kind;
using Programs = std::vector<std::vector<Primitive>>;

constexpr i64 max_bytes = i64{1} << 52;

/// A copy reads and writes; a reduction reads twice.
double memory_bytes(const Primitive& primitive) {
  return static_cast<double>(primitive.nbytes) * (primitive.kind == Does::Reduce ? 3
                                                  : primitive.kind == Does::Copy ? 2
                                                                                 : 1);
}

class Run {
 public:
  Run(const ChipSpec& spec, const Programs& programs, const Protocol& protocol)
      : spec_(spec),
        programs_(programs),
        protocol_(protocol),
        count_(std::ssize(programs)),
        ranks_(count_, Rank{.now = protocol.start_seconds}),
        pairs_(count_ * count_) {
    if (count_ == 1) return;
    const Link& link = *spec.link;
    through_switch_ = link.topology == Topology::Switch;
    // The two ranks of the smallest ring are joined by both of their links.
    const i64 links = through_switch_ ? 1 : link.topology == Topology::Mesh ? link.chips - 1 : count_ > 2 ? 2 : 1;
    link_rate_ = link.bytes_per_second * protocol.share / static_cast<double>(links);
  }

  double seconds() {
    for (bool moved = true; moved;) {
      moved = false;
      for (i64 rank = 0; rank < count_; ++rank) {
        while (ranks_[rank].next < programs_[rank].size() && take_step(rank)) moved = true;
      }
    }
    double end = 0;
    for (i64 rank = 0; rank < count_; ++rank) {
      const std::size_t next = ranks_[rank].next;
      if (next < programs_[rank].size()) {
        throw ValueError(format("collective: rank {} waits for ever at primitive {}, a receive from rank {}", rank,
                                next, programs_[rank][next].peer));
      }
      end = std::max(end, ranks_[rank].now);
    }
    for (i64 i = 0; i < count_ * count_; ++i) {
      require(pairs_[i].received == pairs_[i].messages.size(), "collective: rank {} never receives a send of rank {}",
              i % count_, i / count_);
    }
    return end;
  }

 private:
  struct Rank {
    double now = 0;
    std::size_t next = 0;
    /// When its port to a switch comes free, in each direction.
    double out_free = 0;
    double in_free = 0;
  };
  struct Message {
    double start = 0;
    i64 nbytes = 0;
  };
  struct Pair {
    double link_free = 0;
    std::vector<Message> messages;
    std::size_t received = 0;
  };

  /// False if the rank must wait for a send that has not been issued.
  bool take_step(i64 index) {
    Rank& rank = ranks_[index];
    const Primitive& step = programs_[index][rank.next];
    const double wire_seconds = static_cast<double>(step.nbytes) / link_rate_;
    if (step.kind == Does::Send) {
      Pair& pair = pairs_[(index * count_) + step.peer];
      double& free = through_switch_ ? rank.out_free : pair.link_free;
      pair.messages.push_back({std::max(rank.now, free), step.nbytes});
      free = pair.messages.back().start + wire_seconds;
    } else if (step.kind == Does::Recv) {
      Pair& pair = pairs_[(step.peer * count_) + index];
      if (pair.received == pair.messages.size()) return false;
      const Message message = pair.messages[pair.received++];
      require(message.nbytes == step.nbytes,
              "collective: primitive {} of rank {} receives {} bytes, but rank {} sent {}", rank.next, index,
              step.nbytes, step.peer, message.nbytes);
      rank.in_free = std::max(message.start + protocol_.hop_seconds, through_switch_ ? rank.in_free : 0) + wire_seconds;
      rank.now = std::max(rank.now, rank.in_free);
    } else {
      rank.now += step.kind == Does::Compute ? step.seconds : memory_bytes(step) / spec_.memory_rate();
    }
    ++rank.next;
    return true;
  }

  const ChipSpec& spec_;
  const Programs& programs_;
  const Protocol& protocol_;
  i64 count_;
  bool through_switch_ = false;
  double link_rate_ = 1;
  std::vector<Rank> ranks_;
  /// By sender and then receiver.
  std::vector<Pair> pairs_;
};

std::string fault_of(const ChipSpec& spec, const Primitive& step, i64 rank, i64 ranks) {
  for (const i64 bytes : {step.nbytes, step.source.offset, step.target.offset}) {
    if (bytes < 0 || bytes > max_bytes) return format("{} is not a size or an offset from 0 to 2^52", bytes);
  }
  if (!(step.seconds >= 0 && std::isfinite(step.seconds))) return format("{} is not a time", step.seconds);
  if (step.kind != Does::Send && step.kind != Does::Recv) return "";
  if (step.peer < 0 || step.peer >= ranks || step.peer == rank) return format("rank {} is not a peer", step.peer);
  const i64 distance = floor_mod(step.peer - rank, ranks);
  if (spec.link->topology == Topology::Ring && distance != 1 && distance != ranks - 1) {
    return format("rank {} is not a neighbour on the ring", step.peer);
  }
  return "";
}

void count_use(const ChipSpec& spec, i64 rank, CollectiveSchedule& schedule) {
  i64 sent = 0;
  for (const Primitive& step : schedule.programs[rank]) {
    const std::string fault = fault_of(spec, step, rank, std::ssize(schedule.programs));
    if (!fault.empty()) {
      throw ValueError(
          format("collective: primitive {} of rank {}: {}", &step - schedule.programs[rank].data(), rank, fault));
    }
    for (const auto& [buffer, offset] :
         {step.kind == Does::Recv ? step.target : step.source,
          step.kind == Does::Send || step.kind == Does::Compute ? step.source : step.target}) {
      i64& bytes = schedule.buffer_bytes[static_cast<int>(buffer)];
      bytes = std::max(bytes, offset + step.nbytes);
    }
    if (step.kind != Does::Compute) schedule.energy_joules += memory_bytes(step) * spec.memory.joules_per_byte;
    if (step.kind != Does::Send) continue;
    sent = std::min(sent + step.nbytes, max_bytes << 9);
    schedule.energy_joules += static_cast<double>(step.nbytes) * spec.link->joules_per_byte;
  }
  schedule.sent_bytes = std::max(schedule.sent_bytes, sent);
}

}  // namespace

void check_ranks(const ChipSpec& spec, i64 ranks) {
  require(ranks >= 1, "collective: there are {} ranks; it needs at least 1", ranks);
  if (ranks == 1) return;
  require(spec.link.has_value(), "collective: {} has no links; add a [link] section to a copy of its file", spec.name);
  require(ranks <= spec.link->chips, "collective: the links of {} join {} chips, not {}; raise its link.chips",
          spec.name, spec.link->chips, ranks);
}

}  // namespace fw

namespace fusewright::tiling {

CollectiveSchedule time_programs(const Chip& chip, std::vector<std::vector<Primitive>> programs) {
  const fw::ChipSpec& spec = chip.spec();
  const fw::i64 ranks = std::ssize(programs);
  fw::check_ranks(spec, ranks);
  CollectiveSchedule schedule{
      .programs = std::move(programs), .algorithm = "custom", .seconds = std::numeric_limits<double>::infinity()};
  for (fw::i64 rank = 0; rank < ranks; ++rank) fw::count_use(spec, rank, schedule);
  // A library picks the protocol that is fastest for the size.
  for (const fw::Protocol& protocol : ranks > 1 ? spec.link->protocols : std::vector<fw::Protocol>(1)) {
    schedule.seconds = std::min(schedule.seconds, fw::Run(spec, schedule.programs, protocol).seconds());
  }
  return schedule;
}

}  // namespace fusewright::tiling
