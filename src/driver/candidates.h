#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "driver/monitor.h"
#include "driver/sandbox.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"
#include "runtime/library.h"
#include "search/schedule_space.h"

namespace fw {

/// How many schedules of each nest the model is asked for.
inline constexpr int ranked_schedule_count = 32;

struct Family;

/// One schedule of one nest, or one call of a library that runs it.
struct Candidate {
  int id = 0;
  Family* family = nullptr;
  Schedule schedule;
  std::string schedule_text;
  double modelled_seconds = 0;
  /// What it was found as a neighbour of, or null if the model ranked it.
  const Candidate* parent = nullptr;

  KernelSource source;
  std::string binary;
  /// Set for a call. Its `schedule` is then the model's first, with which the nest is verified.
  std::optional<LibraryCall> library;
  /// Set once it is built.
  std::shared_ptr<const Function> function;
  /// Why it cannot be built, or must not run again.
  std::string fault;

  [[nodiscard]] bool is_pending() const { return !function && fault.empty(); }
  /// For reports and logs.
  [[nodiscard]] std::string label() const;
  /// The schedules from a ranked one through neighbours to this, one a line. A candidate is stored as its way, so
  /// whatever is recalled is legal, and mappings need no stored format of their own.
  [[nodiscard]] std::string way() const;
};

/// The candidates of one nest, which every plan that holds the nest shares.
struct Family {
  Nest nest;
  std::string name;
  std::unique_ptr<ScheduleSpace> space;
  /// The most promising first: an earlier search's winner, and then the model's order.
  std::vector<Candidate*> ranked;
  /// By the text of their schedules.
  std::map<std::string, Candidate> members;
  /// Set by `library_calls`.
  std::optional<std::vector<Candidate*>> calls;
};

/// Adds to a report's rejections, which are bounded.
void record_rejection(fusewright::Report& report, const Monitor& monitor, std::string candidate, std::string reason);

/// Finds, generates, compiles and loads the candidates of one search.
class CandidatePool {
 public:
  /// `memory` holds the winning schedules of earlier searches, under keys that start with `memory_key`.
  CandidatePool(Sandbox& sandbox, const Chip& chip, Monitor& monitor, fusewright::Report& report,
                std::optional<DiskCache> memory, std::string memory_key);

  Family& family_of(const Nest& nest);
  /// Fills in `ranked`, where that has not been done.
  void rank(std::vector<Family*> families);
  std::vector<Candidate*> neighbours_of(const Candidate& candidate);
  /// The ways in which the library runs a ranked family's nest, if it can. They are loaded.
  const std::vector<Candidate*>& library_calls(Family& family, const VendorLibrary& library);
  /// Makes this the first candidate when its nest recurs in another search.
  void remember(const Candidate& winner) const;

  /// Builds those that are pending, in parallel and in order. What is not ready when the search is interrupted or has
  /// run for `stop_seconds` stays pending. The `errands` run first, on the same threads.
  void build(std::span<Candidate* const> candidates, double stop_seconds,
             const std::vector<std::function<void()>>& errands = {});

  /// The mean time that one core has taken to build a candidate.
  [[nodiscard]] double seconds_per_build() const { return built_ == 0 ? 0 : build_seconds_ / built_; }
  /// Whether the compiler has failed this often and never succeeded.
  [[nodiscard]] bool compiler_only_fails(int times) const { return built_ == 0 && compiler_failures_ >= times; }
  [[nodiscard]] const std::string& first_compiler_error() const { return first_compiler_error_; }

 private:
  Candidate* add(Family& family, RankedSchedule ranked, const Candidate* parent);
  /// Null if the way no longer leads anywhere.
  Candidate* follow(Family& family, const std::string& way);
  void recall(Family& family);
  [[nodiscard]] std::string memory_key_of(const Family& family) const;
  void compile(Candidate& candidate, const std::function<bool()>& cancelled);
  std::string compile_once(const KernelSource& source, const std::function<bool()>& cancelled);
  void load(Candidate& candidate);

  Sandbox* sandbox_;
  const Device* device_;
  const Chip* chip_;
  Monitor* monitor_;
  fusewright::Report* report_;
  std::optional<DiskCache> memory_;
  std::string memory_key_;
  std::map<u64, Family> families_;
  int candidates_ = 0;

  /// Guards the rest.
  std::mutex mutex_;
  /// By the digest of the source.
  std::map<std::string, std::shared_future<std::string>> binaries_;
  int built_ = 0;
  double build_seconds_ = 0;
  int compiler_failures_ = 0;
  std::string first_compiler_error_;
};

}  // namespace fw
