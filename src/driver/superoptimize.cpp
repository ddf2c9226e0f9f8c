#include "driver/superoptimize.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "driver/backends.h"
#include "driver/executable.h"
#include "driver/library_steps.h"
#include "driver/preparation.h"
#include "driver/search.h"
#include "driver/tuner.h"
#include "runtime/this_build.h"
#include "support/error.h"
#include "support/sha256.h"

namespace fw {
namespace {

using fusewright::Kernel;
using fusewright::Options;

void check_options(const Options& options) {
  require(options.max_search_seconds >= 0, "superoptimize: the search time is {}; give 0 or more seconds",
          options.max_search_seconds);
  require(options.threads >= 0, "superoptimize: threads is {}; use 0 for every core", options.threads);
  require(options.device_index >= -1, "superoptimize: the device index is {}; use -1 for the current GPU",
          options.device_index);
  const auto [latency, memory, energy] = options.objectives;
  require(std::min({latency, memory, energy}) >= 0 && std::isnormal(latency + memory + energy),
          "superoptimize: the objectives are latency {}, memory {} and energy {}; give weights of 0 or more, not all 0",
          latency, memory, energy);
}

/// All that decides which schedule of a nest is fastest.
std::string machine_key(const Device& device, const Chip& chip, const Options& options) {
  return format("build {}\ndevice {} {} {}\ncompiler {}\nchip {} {} {} {} {} {} {} {} {} {}\nthreads {}\n",
                build_identity(), device.backend(), device.name(), device.features(), device.compiler_identity(),
                chip.target, chip.cores, chip.lanes, chip.local_bytes, chip.has_async_copy, chip.has_copy_engine,
                chip.has_warp_matrix, chip.has_warp_group_matrix, chip.has_dependent_launch, chip.max_cluster,
                device.is_host() && options.threads < chip.cores ? options.threads : 0);
}

const VendorLibrary* allowed_library(const Program& program, Device& device, const Options& options) {
  return options.allow_library ? library_for(program, device) : nullptr;
}

std::string result_key(const std::string& machine, const VendorLibrary* library, const Options& options,
                       const std::string& program_text) {
  const auto [latency, memory, energy] = options.objectives;
  return format("{}moves {}\nseed {}\nobjectives {} {} {}\nlibrary {}\n{}", machine, options.algebraic_moves,
                options.seed, latency, memory, energy, library != nullptr ? library->identity() : "none", program_text);
}

std::string result_key(const Program& program, const std::vector<int>& constants, const Options& options,
                       const Backend& backend) {
  return result_key(machine_key(*backend.device, backend.chip, options),
                    allowed_library(program, *backend.device, options), options,
                    text_with_constants(program, constants));
}

DiskCache result_cache() { return {default_cache_directory(), "kernels"}; }

// An entry is a bundle, after a line with the largest budget that it may answer.

std::optional<Bundle> find_result(const DiskCache& cache, const std::string& key, double budget) {
  const std::optional<std::string> entry = cache.find(key);
  if (!entry) return std::nullopt;
  double answers = -1;
  const char* end = std::from_chars(entry->data(), entry->data() + entry->size(), answers).ptr;
  if (budget > answers) return std::nullopt;
  try {
    return parse_bundle(std::string_view(*entry).substr(end - entry->data()));
  } catch (const ValueError&) {
    return std::nullopt;
  }
}

void store_result(const DiskCache& cache, const std::string& key, double budget, const Bundle& bundle) {
  const std::string& reason = bundle.report.stop_reason;
  if (reason == "interrupted") return;
  const double answers = reason == "converged" ? std::max(budget, default_budget_seconds) : budget;
  // Another process may have stored a longer search meanwhile.
  if (!find_result(cache, key, answers)) cache.store(key, format("{}\n{}", answers, bundle_text(bundle)));
}

Bundle bundle_for(const Program& program, const std::vector<int>& constants, const Options& options,
                  const std::shared_ptr<Device>& device, const Chip& chip) {
  const std::string machine = machine_key(*device, chip, options);
  const std::string text = text_with_constants(program, constants);
  const VendorLibrary* library = allowed_library(program, *device, options);
  const std::string key = result_key(machine, library, options, text);

  std::optional<DiskCache> results;
  std::optional<DiskCache> schedules;
  if (options.use_cache) {
    results = result_cache();
    if (std::optional<Bundle> cached = find_result(*results, key, options.max_search_seconds)) {
      cached->report.from_cache = true;
      return std::move(*cached);
    }
    schedules.emplace(default_cache_directory(), "schedules");
  }

  Monitor monitor(options, sha256(key).substr(0, 12));
  monitor.dump("program.txt", text);
  const auto search_part = [&](const Program& part, double seconds) {
    Options limited = options;
    limited.max_search_seconds = seconds;
    return bundle_for(part, {}, limited, device, chip);
  };
  std::optional<Bundle> prepared;
  if (!constants.empty()) prepared = search_with_preparation(program, constants, device, chip, monitor, search_part);
  Bundle bundle = prepared ? std::move(*prepared)
                           : search_bundle(program, *device, chip, library, monitor, std::move(schedules), machine);
  bundle.report.program = text;
  bundle.report.from_cache = false;
  monitor.dump("report.txt", bundle.report.to_string() + "\n");
  monitor.dump("report.json", bundle.report.to_json() + "\n");
  if (results) store_result(*results, key, options.max_search_seconds, bundle);
  return bundle;
}

Kernel kernel_of(Bundle bundle, std::string graph_text, const std::shared_ptr<Device>& device) {
  bundle.report.graph = std::move(graph_text);
  return Kernel(std::make_shared<Executable>(std::move(bundle), device));
}

}  // namespace

Kernel superoptimize(const Program& program, const Options& options, const std::vector<int>& constants,
                     std::string graph_text) {
  check_options(options);
  const Backend backend = open_backend(options);
  return superoptimize(program, options, backend.device, backend.chip, constants, std::move(graph_text));
}

Kernel superoptimize(const Program& program, const Options& options, const std::shared_ptr<Device>& device,
                     const Chip& chip, const std::vector<int>& constants, std::string graph_text) {
  check_options(options);
  return kernel_of(bundle_for(program, constants, options, device, chip), std::move(graph_text), device);
}

std::optional<Kernel> find_cached(const Program& program, const Options& options, const std::vector<int>& constants,
                                  std::string graph_text) {
  check_options(options);
  if (!options.use_cache) return std::nullopt;
  const Backend backend = open_backend(options);
  std::optional<Bundle> cached =
      find_result(result_cache(), result_key(program, constants, options, backend), options.max_search_seconds);
  if (!cached) return std::nullopt;
  cached->report.from_cache = true;
  return kernel_of(std::move(*cached), std::move(graph_text), backend.device);
}

Kernel adopt(const Program& program, const Options& options, const std::vector<int>& constants, std::string graph_text,
             std::string_view saved, bool into_cache) {
  check_options(options);
  const Backend backend = open_backend(options);
  const Bundle bundle = parse_bundle(saved);
  require(bundle.report.program == text_with_constants(program, constants), "the kernel is of another program");
  require(bundle.backend == backend.device->backend() && bundle.report.device == backend.device->name(),
          "the kernel was tuned on {} ({}), and the device here is {} ({})", bundle.report.device, bundle.backend,
          backend.device->name(), backend.device->backend());
  Kernel kernel = kernel_of(bundle, std::move(graph_text), backend.device);
  if (into_cache && options.use_cache)
    store_result(result_cache(), result_key(program, constants, options, backend), options.max_search_seconds, bundle);
  return kernel;
}

}  // namespace fw
