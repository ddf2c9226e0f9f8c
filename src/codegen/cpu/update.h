#pragma once

#include <memory>

#include "chip/chip.h"
#include "codegen/cpu/point.h"
#include "tile/cpu_mapping.h"

namespace fw::cpu {

/// Writes the code that takes one tile of terms into a reduction's state.
class Update {
 public:
  virtual ~Update() = default;

  /// The layout that suits it.
  [[nodiscard]] virtual ScratchTile state_tile() const = 0;
  /// In a loop of this many steps, after how many the state must move on into double precision to stay accurate; 0 if
  /// it need not.
  [[nodiscard]] virtual i64 carry_period(i64 steps) const = 0;
  /// The floats that it needs in `work`, which all updates share.
  [[nodiscard]] virtual i64 work_size() const { return 0; }
  /// Whether it can set a state that holds anything to the sum of one tile.
  [[nodiscard]] virtual bool can_overwrite() const { return false; }
  /// Whether one `prepare` serves all the steps of loops over these axes.
  [[nodiscard]] virtual bool prepares_once(const Axes& /*looped*/) const { return true; }

  /// Writes what must come before the update.
  virtual void prepare() const {}
  virtual void write(bool overwrites) const = 0;
};

/// Computes each term by itself, into state `id`. Suits any reduction.
std::unique_ptr<Update> plain_update(KernelWriter& kernel, int id, Reduction reduction,
                                     std::optional<Axis> vector_axis);

/// Runs a contraction in a register tile. Throws `Rejection` if that does not suit the reduction or the chip.
std::unique_ptr<Update> product_update(KernelWriter& kernel, int reduction, Axis vector_axis, const RegisterTile& tile,
                                       const Chip& chip);

}  // namespace fw::cpu
