// The fuzzer's command line. See docs/testing.md.

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>

#include "fuzz/matrix_share.h"
#include "fuzz/trial.h"
#include "fuzz/workers.h"
#include "support/error.h"

namespace fw::fuzz {
namespace {

constexpr const char* usage = R"(usage: fuzz [OPTION VALUE]...
  --on TARGET        interpreter (the default), cpu, arm, emulated-sm_80, emulated-sm_90a, cuda, cuda-sm_80, nvrtc,
                     triton, maca, hip, triton-interpreter or triton-compiler
  --matrix-share T   run nothing; count the large 16-bit contractions that reach the matrix units of sm_80 or sm_90a
  --graphs FAMILY    any (the default); dependent: attention, its masks, and other dependent reductions;
                     indexed: indices from memory, and updates in place; or quantized: weights that are codes
  --seed S           the first case (0)
  --count N          the number of cases (100)
  --jobs J           worker processes (1); 0 runs in this process, for debuggers and compute-sanitizer
  --timeout SECONDS  for one case in a worker (120)
  --seconds SECONDS  start no case after this long
  --failures N       start no case after this many have failed (20)
  --shrink SECONDS   for shrinking one failure (0, or 30 if there is one case)
  --work N           the most products in one matmul (2^18 for an interpreter, else 2^22)
  --slack X          how many times the contract's error passes (4)
  --dump FOLDER      where failed cases leave their source (build/fuzz)
  --verbose 1        describe every case, and keep its source
)";

struct Settings {
  std::string on = "interpreter";
  std::string matrix_share;
  std::string graphs = "any";
  u64 seed = 0;
  i64 count = 100;
  int jobs = 1;
  double timeout = 120;
  double seconds = 1e9;
  int failures = 20;
  double shrink = -1;
  i64 work = 0;
  double slack = default_slack;
  std::string dump = "build/fuzz";
  int verbose = 0;

  [[nodiscard]] Path folder_of(u64 of_seed) const { return Path(dump) / format("{}-{}", on, of_seed); }
  [[nodiscard]] Recipe recipe_of(u64 of_seed) const {
    return random_recipe(of_seed, work,
                         static_cast<Family>(std::ranges::find(family_names, graphs) - family_names.begin()));
  }
};

Settings parse(const std::vector<std::string>& words) {
  Settings settings;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    require(i + 1 < words.size(), "{} needs a value\n{}", words[i], usage);
    const std::string& text = words[i + 1];
    const auto take = [&]<class T>(const char* name, T& value) {
      if (words[i] != name) return false;
      if constexpr (std::is_arithmetic_v<T>) {
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        require(error == std::errc() && *end == '\0' && text[0] != '-', "{} takes a number from 0 up, not '{}'", name,
                text);
      } else {
        value = text;
      }
      return true;
    };
    require(take("--on", settings.on) || take("--matrix-share", settings.matrix_share) ||
                take("--graphs", settings.graphs) || take("--seed", settings.seed) || take("--count", settings.count) ||
                take("--jobs", settings.jobs) || take("--timeout", settings.timeout) ||
                take("--seconds", settings.seconds) || take("--failures", settings.failures) ||
                take("--shrink", settings.shrink) || take("--work", settings.work) || take("--slack", settings.slack) ||
                take("--dump", settings.dump) || take("--verbose", settings.verbose),
            "there is no option {}\n{}", words[i], usage);
  }
  check_target_name(settings.on);
  require(std::ranges::count(family_names, settings.graphs) != 0, "--graphs takes one of {}, not '{}'",
          join(family_names), settings.graphs);
  if (settings.work == 0) settings.work = default_work(settings.matrix_share.empty() ? settings.on : "cuda");
  require(settings.work >= 1024 && settings.work <= i64{1} << 30U, "--work must be within 1024 to 2^30");
  if (settings.shrink < 0) settings.shrink = settings.count == 1 ? 30 : 0;
  return settings;
}

void say(const std::string& text) {
  std::puts(text.c_str());
  std::fflush(stdout);
}

std::string replay_command(const Settings& settings, u64 seed) {
  std::string command = format("build/tests/fuzz --on {} --seed {} --count 1", settings.on, seed);
  if (settings.graphs != "any") command += " --graphs " + settings.graphs;
  if (settings.work != default_work(settings.on)) command += format(" --work {}", settings.work);
  if (settings.slack != default_slack) command += format(" --slack {}", settings.slack);
  return command;
}

/// A run of many cases gives the gist of each failure; the folder has the rest.
std::string failure_text(const Settings& settings, u64 seed, const std::string& cause, const std::string& description) {
  const bool whole = settings.count == 1 || settings.verbose > 0;
  return format("FAILED seed {} {}\n{}replay: {}\nfiles: {}\n", seed, whole ? cause : cause.substr(0, 700),
                whole ? description : "", replay_command(settings, seed), settings.folder_of(seed).string());
}

// What a case sends: a line of text that starts with one of these.
constexpr char passed = 'p';
constexpr char failed = 'f';
constexpr char feature = 'u';
constexpr char remark = 'r';
constexpr char unavailable = 'x';

bool run_case(const Settings& settings, u64 seed, const Send& send) {
  Target target;
  try {
    target = target_named(settings.on, seed);
  } catch (const BackendError& error) {
    send(unavailable + std::string(error.what()));
    return false;
  }
  TrialOptions options{seed, settings.slack, settings.folder_of(seed)};
  std::filesystem::remove_all(options.dump);
  const Recipe recipe = settings.recipe_of(seed);
  const Outcome outcome = run_trial(recipe, target, options);
  for (const std::string& name : outcome.features) send(feature + name);
  if (outcome.passed()) {
    if (settings.verbose == 0) std::filesystem::remove_all(options.dump);
    if (settings.verbose > 0) send(remark + format("seed {} passed\n{}", seed, outcome.description));
    send({passed});
    return true;
  }
  write_file(options.dump / "failure.txt", outcome.reason + "\n");
  send(failed +
       failure_text(settings, seed, format("in {}: {}", outcome.failed_in, outcome.reason), outcome.description));
  if (settings.shrink == 0 || outcome.device_lost) return !outcome.device_lost;

  const Recipe small = shrink(recipe, outcome.failed_in, target, options, Deadline(settings.shrink));
  // Shrinking may have lost the device, so a worker makes way for a new one.
  const bool go_on = settings.jobs == 0;
  if (to_string(small) == to_string(recipe)) return go_on;
  options.dump /= "shrunk";
  const Outcome last = run_trial(small, target, options);
  send(remark +
       format("SHRUNK seed {}: {}\n{}files: {}\n", seed, last.reason, last.description, options.dump.string()));
  return go_on;
}

struct Tally {
  i64 passes = 0;
  std::vector<u64> failures;
  std::map<std::string, std::vector<u64>> features;
  std::string obstacle;

  void collect(u64 seed, const std::string& message) {
    const std::string text = message.substr(1);
    if (message[0] == passed) ++passes;
    if (message[0] == failed && std::ranges::count(failures, seed) == 0) failures.push_back(seed);
    if (message[0] == feature) features[text].push_back(seed);
    if (message[0] == unavailable) obstacle = text;
    if (message[0] == failed || message[0] == remark) say(text);
  }

  void print_features() const {
    for (const auto& [name, seeds] : features) {
      say(format("  {}: {}, such as seeds {}", name, seeds.size(), join(seeds | std::views::take(3))));
    }
  }
};

bool measure_case(const Settings& settings, const Chip& chip, u64 seed, const Send& send) {
  try {
    for (const std::string& unit : units_of_large_contractions(settings.recipe_of(seed), chip)) send(feature + unit);
    send({passed});
  } catch (const Error& error) {
    send(failed + format("FAILED seed {}: {}", seed, error.what()));
  }
  return true;
}

void print_share(const Tally& tally) {
  std::size_t reached = 0;
  std::size_t all = 0;
  for (const auto& [unit, seeds] : tally.features) {
    all += seeds.size();
    if (is_matrix_unit(unit)) reached += seeds.size();
  }
  say(format("{} of {} large 16-bit contractions reach the matrix units ({}%)", reached, all,
             all == 0 ? 0 : 100 * reached / all));
}

int run(const Settings& settings) {
  const bool measuring = !settings.matrix_share.empty();
  const Chip chip = measuring ? chip_for_target(settings.matrix_share) : Chip();
  const Stopwatch watch;
  Tally tally;
  Jobs jobs{.count = settings.count};
  jobs.run = [&](i64 job, const Send& send) {
    return measuring ? measure_case(settings, chip, settings.seed + job, send)
                     : run_case(settings, settings.seed + job, send);
  };
  jobs.collect = [&](i64 job, const std::string& message) { tally.collect(settings.seed + job, message); };
  jobs.lost = [&](i64 job, const std::string& cause) {
    const u64 seed = settings.seed + job;
    const Path file = settings.folder_of(seed) / "case.txt";
    const std::string trace = std::filesystem::exists(file) ? read_file(file) : "-- next: the graph\n";
    const std::string stage = trace.substr(trace.rfind(':') + 2);
    tally.collect(seed, failed + failure_text(settings, seed,
                                              format("in {}: {}", stage.substr(0, stage.size() - 1), cause), trace));
  };
  jobs.enough = [&] {
    return !tally.obstacle.empty() || count_of(tally.failures) >= settings.failures ||
           watch.seconds() > settings.seconds;
  };
  run_jobs(jobs, settings.jobs, settings.timeout + settings.shrink);
  require<BackendError>(tally.obstacle.empty(), "{}", tally.obstacle);

  say(format("{}: {} passed and {} failed in {} s{}", measuring ? settings.matrix_share : settings.on, tally.passes,
             tally.failures.size(), static_cast<int>(watch.seconds()),
             tally.failures.empty() ? "" : ": seeds " + join(tally.failures)));
  tally.print_features();
  if (measuring) print_share(tally);
  return tally.failures.empty() ? 0 : 1;
}

}  // namespace
}  // namespace fw::fuzz

int main(int count, char** words) {
  if (count == 2 && std::string_view(words[1]) == "--help") return std::fputs(fw::fuzz::usage, stdout) < 0 ? 1 : 0;
  try {
    return fw::fuzz::run(fw::fuzz::parse({words + 1, words + count}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fuzz: %s\n", error.what());
    return 2;
  }
}
