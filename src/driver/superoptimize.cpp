#include "driver/superoptimize.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "driver/backends.h"
#include "driver/joining.h"
#include "driver/ladder.h"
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
                options.seed, latency, memory, energy,
                library != nullptr ? library->name() + file_identity(library->file()) : "none", program_text);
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

std::optional<Bundle> cached_result(const std::string& key, const Options& options) {
  std::optional<Bundle> cached =
      options.use_cache ? find_result(result_cache(), key, options.max_search_seconds) : std::nullopt;
  if (cached) cached->report.from_cache = true;
  return cached;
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

  if (std::optional<Bundle> cached = cached_result(key, options)) return std::move(*cached);
  std::optional<DiskCache> schedules;
  if (options.use_cache) schedules.emplace(default_cache_directory(), "schedules");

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
  if (options.use_cache) store_result(result_cache(), key, options.max_search_seconds, bundle);
  return bundle;
}

Kernel kernel_of(Bundle bundle, const ProgramFamily& family, const std::shared_ptr<Device>& device) {
  bundle.report.graph = family.text;
  bundle.graph = family.json;
  return Kernel(load_executable(std::move(bundle), device));
}

/// Gives each search an even part of the time that is left.
class SharedBudget {
 public:
  SharedBudget(const Options& options, int searches) : options_(options), searches_left_(searches) {}

  /// For one of `parts` searches that together count as one.
  Options next(int parts = 1) {
    Options own = options_;
    const double budget = options_.max_search_seconds;
    const double share = std::max(least_share * budget, budget - watch_.seconds()) / searches_left_;
    own.max_search_seconds = share / parts;
    searches_left_ -= 1.0 / parts;
    return own;
  }

 private:
  /// So that a search which starts late is still timed.
  static constexpr double least_share = 0.01;

  const Options& options_;
  double searches_left_;
  Stopwatch watch_;
};

Bundle bundle_for(const RankedProgram& ranked, const Options& options, SharedBudget& budget,
                  const std::shared_ptr<Device>& device, const Chip& chip) {
  const Staging staging = stages_of(ranked, chip, options.algebraic_moves);
  std::vector<Bundle> parts;
  for (const Stage& stage : staging.stages)
    parts.push_back(bundle_for(stage.program, {}, budget.next(count_of(staging.stages)), device, chip));
  return ranked.sums.empty() ? std::move(parts[0]) : joined_stages(ranked, staging, parts);
}

std::string text_of_family(const ProgramFamily& family, const RankedProgram& largest) {
  std::string text = text_with_constants(largest.program, family.constants);
  for (int id = 0; id < count_of(family.inputs); ++id) {
    if (has_dim(family.inputs[id].shape)) text += format("# x{} is {}\n", id, shape_text(family.inputs[id].shape));
  }
  for (int id = 0; id < count_of(family.outputs); ++id) {
    if (has_dim(family.outputs[id].shape))
      text += format("# output {} is {}\n", id, shape_text(family.outputs[id].shape));
  }
  for (const auto& [input, output] : largest.sums)
    text += format("# x{} is output {}, summed over ranks\n", input, output);
  if (!largest.sums.empty()) text += format("# replicated inputs: {}\n", largest.replicated);
  return text;
}

std::string result_key(const ProgramFamily& family, const Options& options, Device& device, const Chip& chip) {
  const RankedProgram largest = family.at_maximum();
  return result_key(machine_key(device, chip, options), allowed_library(largest.program, device, options), options,
                    text_of_family(family, largest));
}

Bundle bundle_for(const ProgramFamily& family, const Options& options, const std::shared_ptr<Device>& device,
                  const Chip& chip) {
  const RankedProgram largest = family.at_maximum();
  const DimList dims = family.dims();
  if (dims.empty() && largest.sums.empty()) return bundle_for(largest.program, family.constants, options, device, chip);

  // The parts' budgets differ from run to run, so only the whole is sure to be found again.
  const std::string key = result_key(family, options, *device, chip);
  if (std::optional<Bundle> cached = cached_result(key, options)) return std::move(*cached);
  const std::vector<Shape> extents = rungs_for(dims);
  SharedBudget budget(options, count_of(extents));
  std::vector<Bundle> rungs;
  rungs.reserve(extents.size());
  for (const Shape& each : extents) rungs.push_back(bundle_for(family.at(each), options, budget, device, chip));
  Bundle bundle = dims.empty() ? std::move(rungs[0]) : ladder_of(family, std::move(rungs));
  bundle.report.program = text_of_family(family, largest);
  if (options.use_cache) store_result(result_cache(), key, options.max_search_seconds, bundle);
  return bundle;
}

}  // namespace

std::string program_text(const ProgramFamily& family) { return text_of_family(family, family.at_maximum()); }

Kernel superoptimize(const ProgramFamily& family, const Options& options) {
  check_options(options);
  const Backend backend = open_backend(options);
  return superoptimize(family, options, backend.device, backend.chip);
}

Kernel superoptimize(const ProgramFamily& family, const Options& options, const std::shared_ptr<Device>& device,
                     const Chip& chip) {
  check_options(options);
  return kernel_of(bundle_for(family, options, device, chip), family, device);
}

Kernel superoptimize(const Program& program, const Options& options, const std::vector<int>& constants) {
  check_options(options);
  const Backend backend = open_backend(options);
  return superoptimize(program, options, backend.device, backend.chip, constants);
}

Kernel superoptimize(const Program& program, const Options& options, const std::shared_ptr<Device>& device,
                     const Chip& chip, const std::vector<int>& constants) {
  check_options(options);
  return Kernel(load_executable(bundle_for(program, constants, options, device, chip), device));
}

std::optional<Kernel> find_cached(const ProgramFamily& family, const Options& options) {
  check_options(options);
  if (!options.use_cache) return std::nullopt;
  const Backend backend = open_backend(options);
  std::optional<Bundle> cached = cached_result(result_key(family, options, *backend.device, backend.chip), options);
  if (!cached) return std::nullopt;
  return kernel_of(std::move(*cached), family, backend.device);
}

Kernel adopt(const ProgramFamily& family, const Options& options, std::string_view saved, bool into_cache) {
  check_options(options);
  const Backend backend = open_backend(options);
  const Bundle bundle = parse_bundle(saved);
  require(bundle.report.program == program_text(family), "the kernel is of another program");
  require(bundle.backend == backend.device->backend() && bundle.report.device == backend.device->name(),
          "the kernel was tuned on {} ({}), and the device here is {} ({})", bundle.report.device, bundle.backend,
          backend.device->name(), backend.device->backend());
  Kernel kernel = kernel_of(bundle, family, backend.device);
  if (into_cache && options.use_cache)
    store_result(result_cache(), result_key(family, options, *backend.device, backend.chip), options.max_search_seconds,
                 bundle);
  return kernel;
}

}  // namespace fw
