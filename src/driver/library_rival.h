#pragma once

#include <optional>
#include <span>
#include <vector>

#include "driver/trials.h"

namespace fw {

/// Finds the fastest program that calls the vendor's library, and races it with the generated ones. It stands apart
/// from the tuner, so that generated kernels are tuned alike with and without it.
class LibraryRival {
 public:
  LibraryRival(CandidatePool& pool, Trials& trials, Monitor& monitor, const VendorLibrary& library, bool on_host);

  /// Times the plans that were cut for the library. This takes little time, and comes before tuning can use it all.
  void enter(std::span<const Contender> contenders);

  /// Also tries the library in the first finalist's plan, and puts the best such trial first if it is faster.
  void challenge(std::vector<Trial>& finalists);

 private:
  [[nodiscard]] bool must_stop();
  /// The trial's time if it is correct. If it is the fastest so far that calls the library, it is kept.
  std::optional<double> measure(Trial trial);
  /// Tries the library's algorithms in each step in turn.
  void vary(Trial trial);

  CandidatePool* pool_;
  Trials* trials_;
  Monitor* monitor_;
  const VendorLibrary* library_;
  bool on_host_;
  std::optional<Trial> best_;
};

}  // namespace fw
