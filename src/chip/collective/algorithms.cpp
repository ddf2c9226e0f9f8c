// The collectives, each written as one rank's program of primitives.

#include <algorithm>
#include <cmath>

#include "chip/collective/links.h"
#include "chip/gemm/tilers.h"
#include "chip/text.h"
#include "support/error.h"

namespace fw {
namespace {

using tiling::Address;
using tiling::Algorithm;
using tiling::Buffer;
using tiling::Collective;
using tiling::Primitive;
using Does = Primitive::Kind;

constexpr i64 max_collective_bytes = i64{1} << 44;
/// A ring's data goes in two halves, so that one is reduced while the other travels.
constexpr int channels = 2;
constexpr i64 broadcast_piece_bytes = 256 << 10;
constexpr i64 max_broadcast_pieces = 64;

struct Range {
  i64 offset = 0;
  i64 nbytes = 0;
};

Address input(i64 offset) { return {Buffer::Input, offset}; }
Address output(i64 offset) { return {Buffer::Output, offset}; }
Address scratch(i64 offset) { return {Buffer::Scratch, offset}; }

class RankProgram {
 public:
  /// With `two_way`, the second channel goes round the ring in the other direction.
  RankProgram(i64 rank, i64 ranks, i64 nbytes, i64 element_bytes, bool two_way)
      : rank_(rank), ranks_(ranks), nbytes_(nbytes), element_bytes_(element_bytes), two_way_(two_way) {}

  std::vector<Primitive> take() && { return std::move(steps_); }

  /// Leaves the sum of the rank's share at `result`.
  void ring_reduce_scatter(Address result, bool then_gathers) {
    for (i64 hop = 0; hop < ranks_; ++hop) {
      for (int channel = 0; channel < channels; ++channel) {
        const Range range = part(share(along(channel, -hop - 1)), channel, channels);
        const bool is_last = hop == ranks_ - 1;
        const Address sum = hop == 0  ? input(range.offset)
                            : is_last ? Address{result.buffer, result.offset + range.offset - share(rank_).offset}
                                      : scratch(range.offset);
        if (hop > 0) {
          recv(along(channel, -1), sum, range.nbytes);
          local(Does::Reduce, input(range.offset), sum, range.nbytes);
        }
        if (!is_last || then_gathers) send(along(channel, 1), sum, range.nbytes);
      }
    }
  }

  /// Passes on what arrives, once each rank has sent its own share.
  void ring_forward(double compute_seconds = 0) {
    for (i64 hop = 1; hop < ranks_; ++hop) {
      std::array<Range, channels> ranges;
      for (int channel = 0; channel < channels; ++channel) {
        const Range range = ranges[channel] = part(share(along(channel, -hop)), channel, channels);
        recv(along(channel, -1), output(range.offset), range.nbytes);
        if (hop < ranks_ - 1) send(along(channel, 1), output(range.offset), range.nbytes);
      }
      if (compute_seconds > 0) compute(ranges, compute_seconds);
    }
  }

  void ring_all_gather(double compute_seconds = 0) {
    keep_own_share();
    std::array<Range, channels> ranges;
    for (int channel = 0; channel < channels; ++channel) {
      ranges[channel] = part(share(rank_), channel, channels);
      send(along(channel, 1), output(ranges[channel].offset), ranges[channel].nbytes);
    }
    if (compute_seconds > 0) compute(ranges, compute_seconds);
    ring_forward(compute_seconds);
  }

  /// Pieces follow one another down the chain.
  void ring_broadcast(i64 root) {
    const i64 pieces = channels * std::clamp<i64>(nbytes_ / channels / broadcast_piece_bytes, 1, max_broadcast_pieces);
    for (i64 piece = 0; piece < pieces; ++piece) {
      const int channel = static_cast<int>(piece % channels);
      const Range range = part({0, nbytes_}, piece, pieces);
      if (rank_ != root) recv(along(channel, -1), output(range.offset), range.nbytes);
      const Address from = rank_ == root ? input(range.offset) : output(range.offset);
      if (along(channel, 1) != root) send(along(channel, 1), from, range.nbytes);
    }
    if (rank_ == root) local(Does::Copy, input(0), output(0), nbytes_);
  }

  /// Each share takes the short way. Those that go one way travel as a parcel, from which each rank takes the first.
  void ring_all_to_all() {
    const i64 bytes = nbytes_ / ranks_;
    const std::array<i64, channels> reach = {two_way_ ? ranks_ / 2 : ranks_ - 1, two_way_ ? (ranks_ - 1) / 2 : 0};
    const auto parcel = [&](int channel, i64 hop) { return ((hop % 2) * nbytes_) + (channel * reach[0] * bytes); };
    for (i64 hop = 0; hop <= reach[0]; ++hop) {
      for (int channel = 0; channel < channels; ++channel) {
        if (hop > reach[channel]) continue;
        const i64 at = parcel(channel, hop);
        const i64 onward = (reach[channel] - hop) * bytes;
        for (i64 i = 0; hop == 0 && i < reach[channel]; ++i) {
          local(Does::Copy, input(along(channel, i + 1) * bytes), scratch(at + bytes + (i * bytes)), bytes);
        }
        if (hop > 0) recv(along(channel, -1), scratch(at), bytes + onward);
        send(along(channel, 1), scratch(at + bytes), onward);
        if (hop > 0) local(Does::Copy, scratch(at), output(along(channel, -hop) * bytes), bytes);
      }
    }
    local(Does::Copy, input(rank_ * bytes), output(rank_ * bytes), bytes);
  }

  void direct_reduce_scatter(Address result) {
    const Range own = share(rank_);
    for (i64 i = 1; i < ranks_; ++i) send(along(0, i), input(share(along(0, i)).offset), share(along(0, i)).nbytes);
    local(Does::Copy, input(own.offset), result, own.nbytes);
    for (i64 i = 1; i < ranks_; ++i) {
      recv(along(0, -i), scratch((i - 1) * own.nbytes), own.nbytes);
      local(Does::Reduce, scratch((i - 1) * own.nbytes), result, own.nbytes);
    }
  }

  /// Sends the rank's share of the output to all but `sated`, which has the whole already, and receives the others.
  void direct_exchange(i64 sated = -1) {
    for (i64 i = 1; i < ranks_; ++i) {
      if (along(0, i) != sated) send(along(0, i), output(share(rank_).offset), share(rank_).nbytes);
    }
    for (i64 i = 1; i < ranks_ && rank_ != sated; ++i) {
      recv(along(0, -i), output(share(along(0, -i)).offset), share(along(0, -i)).nbytes);
    }
  }

  /// The root scatters, and then all exchange their shares, which uses every link.
  void direct_broadcast(i64 root) {
    if (rank_ == root) {
      for (i64 i = 1; i < ranks_; ++i) send(along(0, i), input(share(along(0, i)).offset), share(along(0, i)).nbytes);
      local(Does::Copy, input(0), output(0), nbytes_);
    } else {
      recv(root, output(share(rank_).offset), share(rank_).nbytes);
    }
    direct_exchange(root);
  }

  void direct_all_to_all() {
    const i64 bytes = nbytes_ / ranks_;
    local(Does::Copy, input(rank_ * bytes), output(rank_ * bytes), bytes);
    for (i64 i = 1; i < ranks_; ++i) send(along(0, i), input(along(0, i) * bytes), bytes);
    for (i64 i = 1; i < ranks_; ++i) recv(along(0, -i), output(along(0, -i) * bytes), bytes);
  }

  void keep_own_share() { local(Does::Copy, input(0), output(share(rank_).offset), share(rank_).nbytes); }
  [[nodiscard]] Range share(i64 rank) const { return part({0, nbytes_}, rank, ranks_); }

 private:
  [[nodiscard]] i64 along(int channel, i64 hops) const {
    return floor_mod(rank_ + (two_way_ && channel == 1 ? -hops : hops), ranks_);
  }

  [[nodiscard]] Range part(const Range& whole, i64 index, i64 parts) const {
    const auto edge = [&](i64 i) { return whole.nbytes / element_bytes_ * i / parts * element_bytes_; };
    return {whole.offset + edge(index), edge(index + 1) - edge(index)};
  }

  void add(const Primitive& step) {
    if (step.nbytes > 0) steps_.push_back(step);
  }
  void send(i64 peer, Address from, i64 nbytes) {
    add({.kind = Does::Send, .nbytes = nbytes, .source = from, .peer = peer});
  }
  void recv(i64 peer, Address to, i64 nbytes) {
    add({.kind = Does::Recv, .nbytes = nbytes, .target = to, .peer = peer});
  }
  void local(Does kind, Address from, Address to, i64 nbytes) { add({kind, nbytes, from, to}); }

  /// One GEMM takes the rows that both channels have brought.
  void compute(const std::array<Range, channels>& ranges, double seconds) {
    for (const Range& range : ranges) {
      add({.kind = Does::Compute,
           .nbytes = range.nbytes,
           .source = output(range.offset),
           .seconds = seconds * real(range.nbytes) / real(ranges[0].nbytes + ranges[1].nbytes)});
    }
  }

  i64 rank_;
  i64 ranks_;
  i64 nbytes_;
  i64 element_bytes_;
  bool two_way_;
  std::vector<Primitive> steps_;
};

void write_ring(RankProgram& program, Collective collective, i64 rank, i64 root) {
  switch (collective) {
    case Collective::AllReduce:
      program.ring_reduce_scatter(output(program.share(rank).offset), true);
      return program.ring_forward();
    case Collective::AllGather: return program.ring_all_gather();
    case Collective::ReduceScatter: return program.ring_reduce_scatter(output(0), false);
    case Collective::Broadcast: return program.ring_broadcast(root);
    case Collective::AllToAll: return program.ring_all_to_all();
  }
}

void write_direct(RankProgram& program, Collective collective, i64 rank, i64 root) {
  switch (collective) {
    case Collective::AllReduce:
      program.direct_reduce_scatter(output(program.share(rank).offset));
      return program.direct_exchange();
    case Collective::AllGather: program.keep_own_share(); return program.direct_exchange();
    case Collective::ReduceScatter: return program.direct_reduce_scatter(output(0));
    case Collective::Broadcast: return program.direct_broadcast(root);
    case Collective::AllToAll: return program.direct_all_to_all();
  }
}

bool runs_direct(const ChipSpec& spec, Collective collective, i64 ranks, Algorithm algorithm) {
  if (ranks == 1) return true;
  const Topology topology = spec.link->topology;
  require(algorithm != Algorithm::Direct || topology != Topology::Ring || ranks <= 3,
          "collective: the direct algorithm needs a link between each two ranks, and those of {} form a ring",
          spec.name);
  if (algorithm != Algorithm::Usual) return algorithm == Algorithm::Direct;
  return topology == Topology::Mesh || (topology == Topology::Switch && collective == Collective::AllToAll);
}

/// A switch's one port gains nothing from a second direction.
bool is_two_way(const ChipSpec& spec) { return spec.link && spec.link->topology != Topology::Switch; }

}  // namespace
}  // namespace fw

namespace fusewright::tiling {

using fw::i64;
using fw::require;

Collective collective_named(std::string_view name) {
  constexpr std::string_view names[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"};
  return static_cast<Collective>(fw::position_of(name, names, "collective"));
}

Algorithm algorithm_named(std::string_view name) {
  constexpr std::string_view names[] = {"usual", "ring", "direct"};
  return static_cast<Algorithm>(fw::position_of(name, names, "algorithm"));
}

CollectiveSchedule schedule_collective(const Chip& chip, Collective collective, i64 ranks, i64 nbytes,
                                       const CollectiveOptions& options) {
  fw::check_ranks(chip.spec(), ranks);
  for (const i64 bytes : {nbytes, options.element_bytes}) {
    require(bytes >= 1 && bytes <= fw::max_collective_bytes, "collective: {} is not a size from 1 to 2^44 bytes",
            bytes);
  }
  require(options.root >= 0 && options.root < ranks, "collective: the root {} is not one of {} ranks", options.root,
          ranks);
  const bool has_shares = collective != Collective::AllReduce && collective != Collective::Broadcast;
  nbytes = fw::round_up(nbytes, options.element_bytes * (has_shares ? ranks : 1));
  const bool direct = fw::runs_direct(chip.spec(), collective, ranks, options.algorithm);
  std::vector<std::vector<Primitive>> programs;
  for (i64 rank = 0; rank < ranks; ++rank) {
    fw::RankProgram program(rank, ranks, nbytes, options.element_bytes, fw::is_two_way(chip.spec()));
    (direct ? fw::write_direct : fw::write_ring)(program, collective, rank, options.root);
    programs.push_back(std::move(program).take());
  }
  CollectiveSchedule schedule = time_programs(chip, std::move(programs));
  schedule.algorithm = direct ? "direct" : "ring";
  return schedule;
}

OverlappedGemm schedule_all_gather_gemm(const Chip& chip, i64 ranks, const Workload& workload) {
  const fw::ChipSpec& spec = chip.spec();
  fw::check_ranks(spec, ranks);
  fw::Gemm gemm = fw::gemm_of(workload);
  const i64 rows = gemm.extent[fw::AlongM];
  require(
      ranks > 1 && gemm.extent[fw::AlongB] == 1 && rows % ranks == 0,
      "all-gather with a GEMM: it needs 2 or more ranks that divide the rows, and one W; there are {} ranks, {} rows "
      "and a batch of {}",
      ranks, rows, gemm.extent[fw::AlongB]);
  const auto row_bytes = static_cast<i64>(std::ceil(gemm.size(fw::AlongK) * gemm.a_bytes));
  OverlappedGemm result{.serial_seconds = predict_collective(chip, Collective::AllGather, ranks, rows * row_bytes) +
                                          predict_gemm(chip, workload)};
  gemm.extent[fw::AlongM] /= ranks;
  const double share_seconds = fw::rank_tilings(spec, gemm, Tiler::Best, 1).front().sol_cost;
  std::vector<std::vector<Primitive>> programs;
  for (i64 rank = 0; rank < ranks; ++rank) {
    fw::RankProgram program(rank, ranks, rows * row_bytes, row_bytes, fw::is_two_way(spec));
    program.ring_all_gather(share_seconds);
    programs.push_back(std::move(program).take());
  }
  result.schedule = time_programs(chip, std::move(programs));
  result.schedule.algorithm = "ring";
  return result;
}

}  // namespace fusewright::tiling
