#include <algorithm>
#include <map>
#include <unordered_map>

#include "chip/gemm/tilers.h"
#include "chip/text.h"
#include "chip/trace/tensors.h"
#include "chip/trace/work.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

using tiling::OpTraceRecord;
using tiling::SimulatedOperation;
using tiling::Simulation;

constexpr int products_per_job = 64;
constexpr std::size_t max_names_noted = 20;

/// The best tiling's share of a SimulatedOperation.
struct ProductCost {
  double seconds = 0;
  double joules = 0;
  double l3_bytes = 0;
  tiling::ResourceSeconds resource_seconds{};
};

/// Gives each operation its time and energy. Products and collectives that recur are costed once.
class Costs {
 public:
  Costs(const tiling::Chip& chip, const std::vector<TracedWork>& works, i64 ranks, const std::function<void()>& poll)
      : chip_(chip), spec_(chip.spec()), ranks_(ranks) {
    std::vector<std::pair<const Gemm, ProductCost>*> fresh;
    for (const TracedWork& work : works) {
      for (const Gemm& gemm : work.products) {
        if (const auto [place, is_new] = products_.try_emplace(gemm); is_new) fresh.push_back(&*place);
      }
    }
    const auto job = [&](int index) {
      for (int i = index * products_per_job; i < std::min((index + 1) * products_per_job, count_of(fresh)); ++i) {
        const Candidate best = rank_tilings(spec_, fresh[i]->first, Tiler::Best, 1).front();
        fresh[i]->second = {best.sol_cost, best.energy_joules - (best.sol_cost * spec_.idle_watts),
                            best.mem_access_total_l3, best.seconds};
      }
    };
    parallel_for(static_cast<int>(ceil_div(count_of(fresh), products_per_job)), available_cores(), job, [&](int) {
      if (poll) poll();
    });
  }

  void fill_in(const TracedWork& work, SimulatedOperation& operation) {
    for (const Gemm& gemm : work.products) operation.flops += 2 * gemm.macs();
    if (work.collective) return fill_in_collective(work, operation);
    if (work.products.size() != 1) return fill_in_stream(work, operation);
    const ProductCost& cost = products_.at(work.products[0]);
    operation.seconds = cost.seconds;
    operation.energy_joules = cost.joules;
    operation.l3_bytes = cost.l3_bytes;
    operation.resource_seconds = cost.resource_seconds;
  }

 private:
  /// One pass over the tensors, with any products' intermediate results kept on the chip.
  void fill_in_stream(const TracedWork& work, SimulatedOperation& operation) const {
    tiling::ResourceSeconds& seconds = operation.resource_seconds;
    operation.l3_bytes = work.bytes;
    operation.energy_joules =
        (work.bytes * spec_.memory.joules_per_byte) + (work.vector_ops * spec_.joules_per_vector_op);
    for (const Gemm& gemm : work.products) {
      const ProductCost& cost = products_.at(gemm);
      for (const Resource each : {Resource::Matrix, Resource::WeightWrites})
        seconds.of(each) += cost.resource_seconds.of(each);
      operation.energy_joules += cost.joules - (cost.l3_bytes * spec_.memory.joules_per_byte);
    }
    seconds.of(Resource::Vector) = work.vector_ops / spec_.vector_rate();
    seconds.of(Resource::L3) = work.bytes / spec_.memory_rate();
    seconds.of(Resource::Latency) = spec_.memory.latency_seconds;
    seconds.of(Resource::Launch) = spec_.launch_seconds;
    operation.seconds = spec_.launch_seconds + spec_.memory.latency_seconds +
                        std::max({seconds.of(Resource::Matrix) + seconds.of(Resource::WeightWrites),
                                  seconds.of(Resource::Vector), seconds.of(Resource::L3)});
  }

  void fill_in_collective(const TracedWork& work, SimulatedOperation& operation) {
    const auto [place, is_new] = collectives_.try_emplace({*work.collective, work.bytes});
    ProductCost& cost = place->second;
    if (is_new) {
      const auto nbytes = static_cast<i64>(std::min(work.bytes, 1e18));
      const tiling::CollectiveSchedule schedule = schedule_collective(chip_, *work.collective, ranks_, nbytes);
      const double wire = ranks_ > 1 ? real(schedule.sent_bytes) / spec_.link->bytes_per_second : 0;
      cost = {schedule.seconds, schedule.energy_joules / real(ranks_)};
      cost.resource_seconds.of(Resource::Link) = wire;
      cost.resource_seconds.of(Resource::Latency) = schedule.seconds - wire;
    }
    operation.seconds = cost.seconds;
    operation.energy_joules = cost.joules;
    operation.resource_seconds = cost.resource_seconds;
  }

  const tiling::Chip& chip_;
  const ChipSpec& spec_;
  i64 ranks_;
  std::map<Gemm, ProductCost> products_;
  std::map<std::pair<tiling::Collective, double>, ProductCost> collectives_;
};

/// One rank's chip. It runs one kernel and one collective at a time, each in the trace's order.
struct Rank {
  /// Positions in the trace.
  std::vector<std::size_t> records;
  std::size_t next = 0;
  double cores_free = 0;
  double links_free = 0;
  std::map<i64, double> streams_free;
  std::unordered_map<std::string_view, double> tensors_ready;

  double earliest_start(const OpTraceRecord& record, const TracedWork& work) {
    double start = std::max(streams_free[record.stream_id], !work.takes_time  ? 0
                                                            : work.collective ? links_free
                                                                              : cores_free);
    for (const tiling::TraceOperand* tensor : tensors_in(record.operands)) {
      if (const auto found = tensors_ready.find(tensor->value); found != tensors_ready.end()) {
        start = std::max(start, found->second);
      }
    }
    return start;
  }

  void finish(const OpTraceRecord& record, const TracedWork& work, double end) {
    if (work.takes_time) streams_free[record.stream_id] = (work.collective ? links_free : cores_free) = end;
    for (const tiling::TraceOperand* tensor : tensors_in(record.results)) tensors_ready[tensor->value] = end;
    // A collective may work in place.
    if (work.collective) {
      for (const tiling::TraceOperand* tensor : tensors_in(record.operands)) tensors_ready[tensor->value] = end;
    }
    ++next;
  }
};

/// Each rank runs up to its next collective. Those of all ranks then start together.
void place_in_time(const std::vector<OpTraceRecord>& records, const std::vector<TracedWork>& works,
                   std::vector<Rank*> ranks, std::vector<SimulatedOperation>& operations) {
  const auto run = [&](Rank& rank, double start) {
    const std::size_t i = rank.records[rank.next];
    operations[i].start_seconds = start;
    rank.finish(records[i], works[i], start + operations[i].seconds);
  };
  while (!ranks.empty()) {
    double meeting = 0;
    for (Rank* rank : ranks) {
      while (rank->next < rank->records.size()) {
        const std::size_t i = rank->records[rank->next];
        const double start = rank->earliest_start(records[i], works[i]);
        if (works[i].collective && works[i].takes_time) {
          meeting = std::max(meeting, start);
          break;
        }
        run(*rank, start);
      }
    }
    std::erase_if(ranks, [](const Rank* rank) { return rank->next == rank->records.size(); });
    for (Rank* rank : ranks) run(*rank, meeting);
  }
}

std::vector<std::string> notes_on(const ChipSpec& spec, const tiling::Trace& trace,
                                  const std::vector<TracedWork>& works) {
  std::vector<std::string> notes;
  if (!trace.problems.empty()) {
    notes.push_back(format("lines that could not be read, and are left out: {}", trace.problems.size()));
  }
  std::map<std::string_view, int> unknown;
  for (const TracedWork& work : works) {
    if (!work.is_known && work.takes_time) ++unknown[work.name];
  }
  std::vector<std::string> names;
  for (const auto& [name, count] : unknown) {
    if (names.size() < max_names_noted) names.push_back(format("{} ({})", excerpt(name), count));
  }
  if (!names.empty()) {
    notes.push_back(format("operators, or shapes for them, that are unknown and costed as element-wise: {}{}",
                           join(names), unknown.size() > names.size() ? ", ..." : ""));
  }
  const auto too_large = std::ranges::find_if(
      works, [&](const TracedWork& work) { return work.takes_time && work.bytes > spec.memory.bytes; });
  if (too_large != works.end()) {
    notes.push_back(format("the tensors of line {} do not fit in the chip's memory",
                           trace.records[too_large - works.begin()].line));
  }
  return notes;
}

}  // namespace
}  // namespace fw

namespace fusewright::tiling {

Simulation simulate(const Chip& chip, const Trace& trace, const SimulationOptions& options) {
  using fw::real;
  const fw::ChipSpec& spec = chip.spec();
  const std::vector<OpTraceRecord>& records = trace.records;
  fw::require(options.ranks >= 0, "simulate: ranks is {}; it must be at least 1", options.ranks);
  if (records.empty() && !trace.problems.empty()) {
    throw ValueError(fw::format("no line of the trace could be read; line {}: {}", trace.problems[0].line,
                                trace.problems[0].reason));
  }
  fw::require(!records.empty(), "the trace has no operations");

  std::vector<fw::TracedWork> works;
  works.reserve(records.size());
  std::map<fw::i64, fw::Rank> ranks;
  std::vector<fw::Rank*> all_ranks;
  for (const OpTraceRecord& record : records) {
    const auto [place, is_new] = ranks.try_emplace(record.rank_id);
    if (is_new) all_ranks.push_back(&place->second);
    place->second.records.push_back(works.size());
    works.push_back(fw::work_of(record));
  }
  // A chip without links is asked for two ranks, so that a collective is refused with that reason.
  const fw::i64 node = spec.link ? spec.link->chips : 2;
  const fw::i64 peers = options.ranks > 0 ? options.ranks : ranks.size() > 1 ? std::ssize(ranks) : node;
  fw::Costs costs(chip, works, peers, options.poll);

  std::vector<SimulatedOperation> operations(records.size());
  for (std::size_t i = 0; i < records.size(); ++i) {
    operations[i] = {works[i].name, records[i].line, records[i].rank_id, records[i].stream_id};
    if (works[i].takes_time) costs.fill_in(works[i], operations[i]);
    if (options.poll && i % 256 == 0) options.poll();
  }
  fw::place_in_time(records, works, all_ranks, operations);

  Simulation result{.chip = spec.name, .ranks = std::ssize(ranks), .notes = fw::notes_on(spec, trace, works)};
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (!works[i].takes_time) continue;
    const SimulatedOperation& operation = result.operations.emplace_back(std::move(operations[i]));
    result.latency_seconds = std::max(result.latency_seconds, operation.start_seconds + operation.seconds);
    result.energy_joules += operation.energy_joules;
    for (const fw::Gemm& gemm : works[i].products)
      result.matrix_utilization += 2 * gemm.macs() / spec.peak_flops(gemm.precision);
    result.memory_utilization += operation.l3_bytes / spec.memory.bytes_per_second;
    result.link_utilization += operation.resource_seconds.of(Resource::Link);
  }
  const double chip_seconds = result.latency_seconds * real(result.ranks);
  result.energy_joules += chip_seconds * spec.idle_watts;
  for (double* share : {&result.matrix_utilization, &result.memory_utilization, &result.link_utilization}) {
    if (chip_seconds > 0) *share /= chip_seconds;
  }
  return result;
}

}  // namespace fusewright::tiling
