#include "driver/monitor.h"

#include <algorithm>
#include <fstream>

#include "driver/units.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

constexpr int max_workers = 16;
constexpr double progress_interval_seconds = 0.1;
constexpr const char* log_name = "tuning.log";

}  // namespace

int search_workers() { return std::min(available_cores(), max_workers); }

Monitor::Monitor(fusewright::Options options, const std::string& label) : options_(std::move(options)) {
  const std::string folder = environment("FUSEWRIGHT_DEBUG");
  if (folder.empty()) return;
  debug_folder_ = Path(folder) / label;
  std::error_code error;
  std::filesystem::create_directories(debug_folder_, error);
  require(!error, "FUSEWRIGHT_DEBUG names '{}', where no folder can be made: {}", folder, error.message());
  dump(log_name, "");
}

Deadline Monitor::deadline(double seconds_from_now) const {
  return Deadline(seconds_from_now, [this] { return interrupted(); });
}

void Monitor::dump(const std::string& name, std::string_view contents) const {
  if (is_debugging()) write_file(debug_folder_ / name, contents);
}

void Monitor::log(const std::string& line) const {
  if (!is_debugging()) return;
  std::ofstream(debug_folder_ / log_name, std::ios::app) << digits_text(elapsed(), 3) << '\t' << line << '\n';
}

bool Monitor::poll() {
  try {
    if (!interrupted_ && options_.should_stop && options_.should_stop()) interrupted_ = true;
    progress_.elapsed_seconds = elapsed();
    if (options_.on_progress && progress_.elapsed_seconds >= next_progress_seconds_) {
      next_progress_seconds_ = progress_.elapsed_seconds + progress_interval_seconds;
      options_.on_progress(progress_);
    }
  } catch (...) {
    interrupted_ = true;  // So that running jobs give up, and the caller gets its exception soon.
    throw;
  }
  return interrupted_;
}

void Monitor::stop_if_interrupted() {
  if (poll()) throw Interrupted("superoptimize: interrupted before any kernel was ready");
}

void Monitor::begin(const std::string& stage, int total) {
  if (stage != progress_.stage) next_progress_seconds_ = 0;
  progress_.stage = stage;
  progress_.done = 0;
  progress_.total = total;
  poll();
}

void Monitor::run(int count, const std::function<void(int)>& job) {
  parallel_for(count, search_workers(), job, [&](int /*finished*/) { poll(); });
}

void Monitor::run_stage(const std::string& stage, int count, const std::function<void(int)>& job) {
  begin(stage, count);
  parallel_for(count, search_workers(), job, [&](int finished) {
    progress_.done = finished;
    poll();
  });
}

}  // namespace fw
