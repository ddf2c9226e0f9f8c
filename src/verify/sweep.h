#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "algebra/expr.h"
#include "support/deadline.h"
#include "verify/table.h"
#include "verify/window.h"

namespace fw {

enum class Precision : std::uint8_t {
  /// `Round` is the identity.
  Float64,
  /// As a kernel computes: each operation and each step of a sum is rounded to fp32, and `Round` is applied.
  Kernel,
  /// The same, but a value that `Round` would make infinite stays as it is.
  AsWritten,
};

/// Where the elements of a `Load`, an `Apply` or a `State` are.
using Sources = std::function<Source(const Node&)>;

/// Evaluates one definition on real numbers, a whole region at a time. The definition need not be interned.
class Sweep {
 public:
  Sweep(Definition definition, Precision precision);

  /// `region` has points for each parameter, and then for each bound axis. The table has the parameters' ones.
  /// Throws `Interrupted` if the user interrupts.
  Table run(const Region& region, const Sources& sources, const Deadline& deadline = Deadline());

  /// About how long `run` takes on one core, by a fixed model.
  [[nodiscard]] double seconds(const Region& region) const;

 private:
  /// A node, or a product of some factors of the body, and its value in the window.
  struct Slot {
    Op op = Op::Mul;
    Kind kind = Kind::Real;
    const Node* node = nullptr;
    std::vector<int> operands;
    Dims dims = 0;
    Cells cells;
  };

  std::vector<Dims> lay_out(const Window& window);
  template <class T>
  Table run_as(const Region& region, const Sources& sources, const Deadline& deadline);
  template <class T>
  void accumulate(Window& window, std::vector<T>& state);
  template <class T>
  void compute(Window& window, Slot& slot, const Sources& sources);
  template <class T>
  void combine(Window& window, Slot& slot, T* result);
  template <class T>
  void convert(Window& window, Slot& slot, T* result);
  template <class T>
  const T* operand(Window& window, int slot, Dims dims, int scratch);

  Definition definition_;
  Precision precision_;
  Axes axes_;
  /// Operands before users. The last two multiply to the body: the factors that are constant along a row, and the rest.
  std::vector<Slot> slots_;
  std::vector<int> factors_;
  std::vector<Cells> scratch_ = std::vector<Cells>(3);
};

/// Merges a partial state into another of the same region.
void merge_into(Table& state, const Table& other, Monoid monoid, Precision precision);

}  // namespace fw
