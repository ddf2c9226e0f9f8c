#pragma once

#include <cstdint>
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
  /// Such as "input 0: float16[8, 64]", "intermediate 0: float32[8]" and "output 0: float16[8, 32]".
  std::vector<std::string> reads;
  std::vector<std::string> writes;
  /// From the chip model, not measured.
  double modelled_seconds = 0;
  /// The least traffic and arithmetic, with no saving for masks, and the time of each at the chip model's peak.
  double bytes = 0;
  double flops = 0;
  double memory_seconds = 0;
  double arithmetic_seconds = 0;
  /// Without the prelude. It is not in the JSON.
  std::string source;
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
  /// The index algebra after each move but the last, which gives `form`.
  std::vector<std::string> derivation_forms;
  /// What the partition and the schedules add to the moves: the kernels, the reductions that share a loop, the splits.
  std::vector<std::string> structure;
  /// The operators that were searched, as `Graph::to_string` gives them.
  std::string graph;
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
  /// The intermediate tensors of one call.
  std::int64_t temporary_bytes = 0;
  /// One call, from the chip model.
  double modelled_joules = 0;
  /// Relative L2 error against float64, on the data of the last check.
  double error = 0;
  bool from_cache = false;
  /// "converged", "budget", "interrupted" or "untimed".
  std::string stop_reason;

  [[nodiscard]] std::string to_json() const;
  [[nodiscard]] std::string to_string() const;
};

}  // namespace fusewright
