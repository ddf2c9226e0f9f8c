#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/tiling.h"

// Collectives, op traces, and whole programs on a modelled chip. docs/simulation.md gives the rules.

namespace fusewright {
class Graph;
}  // namespace fusewright

namespace fusewright::tiling {

enum class Buffer : std::uint8_t { Input, Output, Scratch };

/// A place in one of a rank's buffers, in bytes.
struct Address {
  Buffer buffer = Buffer::Input;
  std::int64_t offset = 0;
};

/// What a rank does, in order. A send does not wait for its receive, and takes its data as it is when it is issued.
struct Primitive {
  enum class Kind : std::uint8_t {
    /// From `source` to `peer`.
    Send,
    /// Waits for the oldest send from `peer` that has not been received, and puts it at `target`.
    Recv,
    Copy,
    /// Adds `source` to `target`.
    Reduce,
    /// Works on `source` for `seconds`.
    Compute,
  };
  Kind kind = Kind::Copy;
  std::int64_t nbytes = 0;
  Address source;
  Address target;
  std::int64_t peer = 0;
  double seconds = 0;
};

struct CollectiveSchedule {
  /// One for each rank.
  std::vector<std::vector<Primitive>> programs;
  /// "ring", "direct" or "custom".
  std::string_view algorithm;
  /// The most that any rank uses of each Buffer.
  std::array<std::int64_t, 3> buffer_bytes{};
  /// The most that any rank sends.
  std::int64_t sent_bytes = 0;
  /// Until the last rank has finished.
  double seconds = 0;
  /// Of all ranks, without their idle power and their Compute primitives.
  double energy_joules = 0;
};

/// Times any programs on the chip's links. Throws ValueError, naming the rank and the primitive, for a send that no
/// link can carry, one that is never received, or a deadlock.
CollectiveSchedule time_programs(const Chip& chip, std::vector<std::vector<Primitive>> programs);

enum class Collective : std::uint8_t { AllReduce, AllGather, ReduceScatter, Broadcast, AllToAll };
Collective collective_named(std::string_view name);

/// `Usual` is direct on a mesh and for an all-to-all through a switch, and otherwise a ring.
enum class Algorithm : std::uint8_t { Usual, Ring, Direct };
Algorithm algorithm_named(std::string_view name);

struct CollectiveOptions {
  Algorithm algorithm = Algorithm::Usual;
  /// Buffers are cut only between elements.
  std::int64_t element_bytes = 2;
  /// Of a broadcast.
  std::int64_t root = 0;
};

/// `nbytes` is the whole buffer, not one rank's share. Where ranks have equal shares, it is rounded up to give them.
CollectiveSchedule schedule_collective(const Chip& chip, Collective collective, std::int64_t ranks, std::int64_t nbytes,
                                       const CollectiveOptions& options = {});

inline double predict_collective(const Chip& chip, Collective collective, std::int64_t ranks, std::int64_t nbytes) {
  return schedule_collective(chip, collective, ranks, nbytes).seconds;
}

struct OverlappedGemm {
  CollectiveSchedule schedule;
  /// The all-gather, and then the whole GEMM.
  double serial_seconds = 0;
};

/// Each rank starts with its share of the rows of A, and multiplies each share by its own W while the next one travels.
/// `workload` is the whole GEMM of one rank.
OverlappedGemm schedule_all_gather_gemm(const Chip& chip, std::int64_t ranks, const Workload& workload);

/// An argument or a result of a traced operation.
struct TraceOperand {
  enum class Kind : std::uint8_t { Tensor, Scalar, List };
  Kind kind = Kind::Scalar;
  /// The `beta` of `beta=1:i32`.
  std::string keyword;
  /// A tensor's id, such as "%3", or a scalar's text.
  std::string value;
  std::string dtype;
  std::vector<std::int64_t> dims;
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;
  std::vector<TraceOperand> items;
};

struct OpTraceRecord {
  std::int64_t line = 0;
  std::int64_t process_id = 0;
  std::int64_t rank_id = 0;
  std::int64_t stream_id = 0;
  std::string domain_name;
  std::string version_number;
  std::string op_name;
  std::vector<TraceOperand> operands;
  std::vector<TraceOperand> results;
};

struct TraceProblem {
  std::int64_t line = 0;
  std::string reason;
};

struct Trace {
  std::vector<OpTraceRecord> records;
  /// One for each line that is neither blank, a `#` comment nor a record.
  std::vector<TraceProblem> problems;
};

/// Takes both dialects, in UTF-8 or UTF-16.
Trace parse_trace(std::string_view text);
Trace read_trace(const std::filesystem::path& path);
/// The operators that a graph's outputs depend on, as they were written.
Trace trace_of(const Graph& graph);

struct SimulatedOperation {
  std::string name;
  std::int64_t line = 0;
  std::int64_t rank = 0;
  std::int64_t stream = 0;
  double start_seconds = 0;
  double seconds = 0;
  /// Without the chip's idle power.
  double energy_joules = 0;
  /// Of matrix products.
  double flops = 0;
  double l3_bytes = 0;
  ResourceSeconds resource_seconds{};
};

struct Simulation {
  std::string chip;
  std::int64_t ranks = 0;
  double latency_seconds = 0;
  /// Of all the ranks in the trace, idle power included.
  double energy_joules = 0;
  // Shares of what the chips could do in that time, from 0 to 1.
  double matrix_utilization = 0;
  double memory_utilization = 0;
  double link_utilization = 0;
  /// Those that take time, in the trace's order.
  std::vector<SimulatedOperation> operations;
  /// What was guessed at or left out.
  std::vector<std::string> notes;

  /// In Chrome's JSON format, which ui.perfetto.dev opens.
  [[nodiscard]] std::string timeline() const;
};

struct SimulationOptions {
  /// The ranks that take part in each collective. 0 is those of the trace, or the chip's whole node if it has only one.
  std::int64_t ranks = 0;
  /// Called now and then, on the calling thread. It may throw to stop the simulation.
  std::function<void()> poll;
};

Simulation simulate(const Chip& chip, const Trace& trace, const SimulationOptions& options = {});

}  // namespace fusewright::tiling
