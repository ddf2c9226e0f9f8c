#pragma once

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "algebra/program.h"
#include "chip/gpu_cost.h"

namespace fw {

/// A rough cost of a form in modelled seconds, before it is cut into kernels. It only orders forms.
struct Measure {
  double arithmetic = 0;
  double traffic = 0;
  /// Passes that wait for earlier ones, and cores that a pass leaves idle.
  double waiting = 0;

  [[nodiscard]] double total() const { return arithmetic + traffic + waiting; }
};

/// About how many cores a definition can keep busy without splitting its reduction.
double blocks_of(const Definition& def, const Chip& chip);

/// Among how many blocks a schedule may split a reduction at little cost.
inline int cheap_split(const Chip& chip) { return std::min(chip.max_cluster, portable_cluster); }

/// Measures forms, and remembers what it learns of each definition. Reductions that are in one pass, when all run as
/// early or as late as they can, read each tensor once.
class Meter {
 public:
  explicit Meter(const Chip& chip) : chip_(chip) {}

  Measure measure(const Program& program);
  /// What `after` costs less than `before`, if nothing else uses their definitions. Looks only a few passes back.
  double saving(const Expr& before, const Expr& after);

 private:
  struct Facts {
    std::vector<const Facts*> producers;
    /// What it reads, and the seconds that each takes.
    std::vector<std::pair<u64, double>> reads;
    double arithmetic = 0;
    /// Its seconds on the cores that it can fill.
    double alone = 0;
    bool is_prologue = false;
    /// The earliest pass that it can run in.
    int pass = 0;
    /// Sorts it after its producers, in an order that does not hang on what was measured before: the length of its
    /// longest chain of them, its hash, and a serial number for ties.
    std::tuple<int, u64, int> order;
    /// The waiting along the longest path to its end.
    double waiting = 0;
  };

  const Facts& facts_of(const Def& def);
  Facts learn(const Definition& def);
  std::vector<const Facts*> producers_of(const std::vector<Expr>& roots);
  Measure measure(const std::vector<Expr>& roots, int first_pass);

  const Chip& chip_;
  std::unordered_map<Def, Facts> facts_;
};

}  // namespace fw
