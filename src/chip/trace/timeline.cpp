#include <algorithm>
#include <map>

#include "fusewright/simulation.h"
#include "support/format.h"
#include "support/numbers.h"

namespace fw {
namespace {

using fusewright::tiling::Resource;

/// Each has a track, on which an operation takes the time that it keeps the resource busy.
constexpr Resource busy_tracks[] = {Resource::Matrix, Resource::Vector, Resource::L3, Resource::WeightWrites,
                                    Resource::Link};

/// Escapes what is not plain ASCII, so that any bytes make valid JSON.
std::string quoted(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string json = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c < 0x7f && c != '"' && c != '\\') {
      json += static_cast<char>(c);
    } else {
      json += {'\\', 'u', '0', '0', digits[c / 16], digits[c % 16]};
    }
  }
  return json + '"';
}

/// Perfetto counts whole nanoseconds. Rounding both ends keeps neighbours from overlapping.
std::string span_text(double start_seconds, double seconds) {
  const auto nanoseconds = [](double time) { return static_cast<i64>(std::min(time * 1e9, 9e18)); };
  const i64 start = nanoseconds(start_seconds);
  const i64 length = nanoseconds(start_seconds + seconds) - start;
  return format(R"("ts":{},"dur":{})", static_cast<double>(start) / 1e3, static_cast<double>(length) / 1e3);
}

}  // namespace
}  // namespace fw

namespace fusewright::tiling {

std::string Simulation::timeline() const {
  using fw::format;
  std::string json =
      format(R"({"displayTimeUnit":"ns","otherData":{"modelled":true,"chip":{}},"traceEvents":[)", fw::quoted(chip));
  const auto add = [&](const std::string& event) { json += (json.back() == '[' ? "\n" : ",\n") + event; };
  std::map<fw::i64, std::size_t> processes;
  std::map<std::pair<std::size_t, std::string>, std::size_t> tracks;
  for (const SimulatedOperation& operation : operations) {
    const auto [process, is_new_rank] = processes.try_emplace(operation.rank, processes.size() + 1);
    const std::size_t pid = process->second;
    if (is_new_rank) {
      add(format(R"({"ph":"M","name":"process_name","pid":{},"args":{"name":{}}})", pid,
                 fw::quoted(format("{} rank {} (modelled)", chip, operation.rank))));
    }
    const auto add_slice = [&](const std::string& track, double start, double seconds, const std::string& more) {
      const auto [place, is_new] = tracks.try_emplace({pid, track}, tracks.size() + 1000000);
      if (is_new) {
        add(format(R"({"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{"name":"{}"}})", pid, place->second,
                   track));
      }
      add(format(R"({"ph":"X","name":{},"pid":{},"tid":{},{}{}})", fw::quoted(operation.name), pid, place->second,
                 fw::span_text(start, seconds), more));
    };
    const ResourceSeconds& busy = operation.resource_seconds;
    add_slice(format("stream {}", operation.stream), operation.start_seconds, operation.seconds,
              format(R"(,"args":{"line":{},"limit":"{}","flops":{},"l3_bytes":{},"joules":{}})", operation.line,
                     busy.limit(), operation.flops, operation.l3_bytes, operation.energy_joules));
    for (const Resource resource : fw::busy_tracks) {
      const double seconds = std::min(busy.of(resource), operation.seconds);
      // Transfers and writes start after the launch; compute comes last.
      const bool computes = resource == Resource::Matrix || resource == Resource::Vector;
      const double slack = operation.seconds - seconds;
      const double delay = computes ? slack : std::min(slack, busy.of(Resource::Launch));
      if (seconds > 0) {
        add_slice(format("{} busy", resource_names[static_cast<int>(resource)]), operation.start_seconds + delay,
                  seconds, "");
      }
    }
  }
  json += "\n]}\n";
  return json;
}

}  // namespace fusewright::tiling
