#include "fusewright/report.h"

#include <algorithm>

#include "driver/units.h"
#include "support/format.h"
#include "support/numbers.h"

namespace fusewright {
namespace {

using fw::count_of;
using fw::duration_text;
using fw::format;

constexpr int max_rejections_shown = 3;
constexpr std::size_t max_reason_length = 80;

std::string section(std::string_view title, const std::vector<std::string>& lines) {
  return lines.empty() ? "" : format("{}\n  {}\n", title, fw::join(lines, "\n  "));
}

std::vector<std::string> derivation_lines(const Report& report) {
  std::vector<std::string> lines;
  for (const std::string& move : report.derivation) lines.push_back(format("{}. {}", lines.size() + 1, move));
  if (lines.empty()) lines.emplace_back("the algebra is as written");
  for (const std::string& fact : report.structure) lines.push_back("- " + fact);
  return lines;
}

std::vector<std::string> kernel_lines(const Report& report) {
  std::vector<std::string> lines;
  for (const KernelReport& kernel : report.kernels) {
    lines.push_back(
        format("{} ({}), modelled at {}", kernel.name, kernel.origin, duration_text(kernel.modelled_seconds)));
    lines.push_back("  schedule: " + kernel.schedule);
    if (!kernel.contractions.empty()) lines.push_back("  contractions: " + fw::join(kernel.contractions, "; "));
  }
  return lines;
}

std::vector<std::string> search_lines(const Report& report) {
  return {format("forms {}, plans {}, candidates {}; stopped: {}{}", report.forms, report.plans, report.candidates,
                 report.stop_reason, report.from_cache ? " (from the cache)" : ""),
          format("searching {}, compiling {}, verifying {}, timing {}", duration_text(report.search_seconds),
                 duration_text(report.compile_seconds), duration_text(report.verify_seconds),
                 duration_text(report.tune_seconds))};
}

std::vector<std::string> rejection_lines(const Report& report) {
  std::vector<std::string> lines;
  for (const Rejected& rejected : report.rejected) {
    if (count_of(lines) == max_rejections_shown) {
      lines.push_back(format("and {} more", count_of(report.rejected) - max_rejections_shown));
      break;
    }
    const std::string line = format("{}: {}", rejected.candidate, rejected.reason);
    // Cut at a space, which cannot fall inside a character.
    const std::size_t end = std::min(line.find('\n'), line.find(' ', rejected.candidate.size() + max_reason_length));
    lines.push_back(end == std::string::npos ? line : line.substr(0, end) + " ...");
  }
  return lines;
}

}  // namespace

std::string Report::to_string() const {
  std::string text = format(
      "{} on {} ({}): {}\n", fw::counted(count_of(kernels), "kernel"), device, backend,
      measured_seconds > 0 ? duration_text(measured_seconds) + " a call, measured with cold caches" : "not timed");
  text += section("Derivation", derivation_lines(*this)) + section("Kernels", kernel_lines(*this)) +
          section("Checks", checks) + section("Search", search_lines(*this)) +
          section("Rejected", rejection_lines(*this));
  text.pop_back();
  return text;
}

}  // namespace fusewright
