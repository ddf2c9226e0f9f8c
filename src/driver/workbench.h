#pragma once

#include <span>
#include <vector>

#include "driver/executable.h"
#include "driver/monitor.h"
#include "driver/sandbox.h"
#include "tile/plan.h"
#include "verify/reference.h"

namespace fw {

/// One program's random inputs on a device, on which its plans are checked and timed.
/// A plan comes with a function of the sandbox's for each step. The sandbox's errors pass through.
class Workbench {
 public:
  using Functions = std::span<const Function* const>;

  Workbench(const Program& program, CheckData data, Sandbox& sandbox, Monitor& monitor);

  /// How far the search is, which decides how long a run is waited for.
  enum class Stage : std::uint8_t { FirstResult, Tuning, LastChecks };
  void set_stage(Stage stage) { stage_ = stage; }

  struct Check {
    Comparison comparison;
    /// How long the run took by the host's clock: a rough upper bound.
    double seconds = 0;
  };

  /// Runs once, with outputs and temporaries poisoned, and compares with the reference.
  Check check(const Plan& plan, Functions functions, Tolerance tolerance);

  /// Whether runs that follow one another on a GPU keep giving the bits of the last `check`. A race shows only now and
  /// then, and may stay within the tolerance when it does.
  bool repeats(const Plan& plan, Functions functions);

  /// The seconds of one run, among runs that follow one another and find none of their inputs in a cache.
  double time(const Plan& plan, Functions functions);

  /// One figure for several timings. A GPU's noise goes both ways, but other work on a CPU can only add time.
  [[nodiscard]] double summary(std::vector<double> seconds) const;

  [[nodiscard]] const Reference& reference() const { return data_.reference; }

 private:
  using Transfer = void (Sandbox::*)(void* to, const void* from, i64 bytes);

  struct Run {
    const Plan* plan = nullptr;
    std::vector<const Function*> functions;
    double seconds = 0;
    /// Above 0 for a run on zeroed memory: see `Reference::compare`.
    i64 earlier_poison = 0;
  };

  /// Calls `work` with the tensors in the sandbox, where they are put again after it has lost them.
  void with_tensors(const std::function<void()>& work);
  void place_tensors();
  /// For so many runs in a row. `is_new` is for a first run, in which most hangs show.
  [[nodiscard]] Patience patience_for(const Plan& plan, int runs, bool is_new) const;
  bool gives_same_bits(const Plan& plan, Functions functions);
  double measure(const Plan& plan, Functions functions);
  /// Gives the inputs that the program writes their first values again.
  void restore_inputs();
  /// Fills outputs and temporaries first. Returns the seconds taken.
  double run_on_filled(const Plan& plan, Functions functions);
  void run_and_download(const Plan& plan, Functions functions, i64 earlier_poison);
  Check judge_last_run(Tolerance tolerance);
  void* allocate(i64 bytes);
  /// Polls between the pieces.
  void in_pieces(Transfer transfer, void* to, void* from, i64 bytes);
  void make_copies();
  /// The addresses of the plan's tensors, with these inputs, and then that of the functions' scratch memory.
  std::vector<void*> tensors_for(const Plan& plan, Functions functions, std::vector<void*> inputs);
  /// Some runs, each on the next copy of the inputs.
  std::vector<Call> next_runs(const Plan& plan, Functions functions, int runs);

  CheckData data_;
  Program program_;
  Sandbox* sandbox_;
  const Device* device_;
  Monitor* monitor_;
  Stage stage_ = Stage::FirstResult;
  /// Of the checks that passed; 0 before the first.
  double shortest_run_seconds_ = 0;

  /// The sandbox's generation that holds the tensors, or 0.
  int generation_ = 0;
  std::vector<Allocation> memory_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  /// Where each output ends up: in `outputs_`, or in an input.
  std::vector<void*> results_;
  /// The inputs that the program writes.
  std::vector<int> updated_;
  /// Where outputs are compared, unless they are in this process's own memory.
  std::vector<HostTensor> downloads_;
  Allocation temporaries_;
  i64 temporaries_bytes_ = 0;
  /// The check whose results the outputs hold, if any.
  Run last_run_;
  /// The byte that the last check filled memory with.
  unsigned char filling_ = 0;

  std::vector<std::vector<void*>> copies_;
  int next_copy_ = 0;
  /// Fixed at the first timing, so that all candidates bear the same overheads.
  int runs_per_sample_ = 0;
};

}  // namespace fw
