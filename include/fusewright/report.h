#pragma once

#include <string>
#include <vector>

namespace fusewright {

struct KernelReport {
  std::string name;
  /// "generated" or "library".
  std::string origin;
  std::string schedule;
  std::string tile_program;
  /// For each contraction, the unit that runs it; for one that missed the matrix units, also why.
  std::vector<std::string> contractions;
  /// From the chip model, not measured.
  double modelled_seconds = 0;
};

struct Rejected {
  std::string candidate;
  std::string reason;
};

/// What a search did, and what it found.
struct Report {
  std::string backend;
  std::string device;
  std::vector<KernelReport> kernels;
  /// The names of the moves that lead from `program` to `form`.
  std::vector<std::string> derivation;
  /// Where each move applies.
  std::vector<int> derivation_sites;
  /// What the partition and the schedules add to the moves: the kernels, the reductions that share a loop, the splits.
  std::vector<std::string> structure;
  /// The index algebra of the program as written, and of the form that was emitted.
  std::string program;
  std::string form;
  /// One line for each level of verification that the result passed.
  std::vector<std::string> checks;
  std::vector<Rejected> rejected;
  int forms = 0;
  int plans = 0;
  int candidates = 0;
  double search_seconds = 0;
  double compile_seconds = 0;
  double verify_seconds = 0;
  double tune_seconds = 0;
  /// One call with cold caches, or 0 if it was not timed.
  double measured_seconds = 0;
  /// Relative L2 error against float64, on the data of the last check.
  double error = 0;
  bool from_cache = false;
  /// "converged", "budget", "interrupted" or "untimed".
  std::string stop_reason;

  [[nodiscard]] std::string to_json() const;
  [[nodiscard]] std::string to_string() const;
};

}  // namespace fusewright
