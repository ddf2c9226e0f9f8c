#include "tile/tile_program.h"

#include <algorithm>
#include <optional>

#include "support/error.h"

namespace fw {
namespace {

/// A set of reductions, or of axes by id.
using Bits = u64;

constexpr Bits bit(int position) { return Bits{1} << static_cast<unsigned>(position); }
constexpr bool within(Bits part, Bits whole) { return (part & ~whole) == 0; }

template <class Visit>
void each_bit(Bits bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

std::vector<TileProgram::Needs> needs_of(const Nest& nest) {
  ensure(nest.reductions.size() <= 64 && nest.axes.size() <= 64, "a nest has too many reductions or axes");
  std::vector<TileProgram::Needs> all;
  for (const Reduction& reduction : nest.reductions) {
    TileProgram::Needs needs;
    for (const Expr& node : nodes_of(reduction.roots())) {
      if (node->op == Op::State || node->op == Op::Earlier) needs.direct |= bit(node->id);
      if (node->op == Op::Earlier) needs.leaders |= bit(node->id);
    }
    each_bit(needs.direct, [&](int used) {
      needs.reductions |= bit(used) | all[used].reductions;
      if (!within(bit(used), needs.leaders)) needs.finished |= bit(used) | all[used].reductions;
    });
    for (const Expr& loaded : nodes_of({reduction.term}, Op::Load))
      needs.bytes_read += static_cast<double>(volume(loaded->axes)) * bytes_of(loaded->dtype);
    all.push_back(needs);
  }
  return all;
}

class Placer {
 public:
  explicit Placer(const TileProgram& program) : program_(program) {
    for (const Reduction& reduction : program.nest.reductions) {
      walks_.push_back(looped(reduction.over));
      varies_with_.push_back(looped(reduction.axes));
    }
  }

  /// The loops, in order, that compute those of `wanted` which can be computed inside loops over `open`.
  std::optional<std::vector<Loop>> place(Bits wanted, Bits open) const {
    Bits here = 0;
    each_bit(wanted, [&](int r) { here |= within(varies_with_[r], open) ? bit(r) : 0; });
    std::vector<Loop> loops;
    for (Bits waiting = here; waiting != 0;) {
      const Bits group = next_group(waiting);
      const Bits axes = walks_[std::countr_zero(group)];
      if ((axes & open) != 0) return std::nullopt;  // It would walk an axis that a loop around it is walking.
      Loop loop;
      each_bit(axes, [&](int id) { loop.axes.push_back(program_.nest.axes[id]); });
      each_bit(group, [&](int r) { loop.reductions.push_back(r); });
      auto inner = place(needed_inside(group, wanted & ~here), open | axes);
      if (!inner) return std::nullopt;
      loop.inner = std::move(*inner);
      loops.push_back(std::move(loop));
      waiting &= ~group;
    }
    return loops;
  }

 private:
  [[nodiscard]] Bits looped(const Axes& axes) const {
    Bits bits = 0;
    for (const Axis axis : axes) {
      if (axis.id >= program_.nest.output_rank && program_.tile_count(axis) > 1) bits |= bit(axis.id);
    }
    return bits;
  }

  /// Those of `deeper` that the group reaches without passing through a reduction that is already placed.
  [[nodiscard]] Bits needed_inside(Bits group, Bits deeper) const {
    Bits reached = group;
    for (int r = 63 - std::countl_zero(group); r >= 0; --r) {
      if (within(bit(r), reached)) reached |= program_.needs[r].direct & deeper;
    }
    return reached & ~group;
  }

  /// Whether a running sum can join the loop of its leaders. They reduce the same axes as it does.
  [[nodiscard]] bool can_follow(int r, Bits ready, Bits waiting) const {
    const TileProgram::Needs& needs = program_.needs[r];
    return needs.leaders != 0 && walks_[r] != 0 && within(needs.leaders, ready) && (needs.finished & waiting) == 0;
  }

  /// Reductions that are ready and walk the same axes. One-step ones go first, as they may free others to share a
  /// loop; then a group that leaves no reduction over its axes behind.
  [[nodiscard]] Bits next_group(Bits waiting) const {
    Bits ready = 0;
    each_bit(waiting, [&](int r) { ready |= (program_.needs[r].reductions & waiting) == 0 ? bit(r) : 0; });
    each_bit(waiting & ~ready, [&](int r) { ready |= can_follow(r, ready, waiting) ? bit(r) : 0; });
    Bits best = 0;
    int best_merit = -1;
    each_bit(ready, [&](int r) {
      Bits siblings = 0;
      each_bit(waiting, [&](int other) { siblings |= walks_[other] == walks_[r] ? bit(other) : 0; });
      const int merit = (walks_[r] == 0 ? 2 : 0) + (within(siblings, ready) ? 1 : 0);
      if (merit > best_merit) std::tie(best, best_merit) = std::pair(siblings & ready, merit);
    });
    return best;
  }

  const TileProgram& program_;
  std::vector<Bits> walks_;
  std::vector<Bits> varies_with_;
};

Bits running_in(const TileProgram& program, const std::vector<Loop>& loops) {
  Bits running = 0;
  for (const Loop& loop : loops) {
    Bits before = 0;
    for (const int r : loop.reductions) {
      running |= (program.needs[r].leaders & before) != 0 ? bit(r) : 0;
      before |= bit(r);
    }
    running |= running_in(program, loop.inner);
  }
  return running;
}

double bytes_read(const TileProgram& program, const Loop& loop) {
  double bytes = 0;
  for (const int reduction : loop.reductions) bytes += program.needs[reduction].bytes_read;
  for (const Loop& inner : loop.inner) bytes += bytes_read(program, inner);
  return bytes;
}

}  // namespace

i64 TileProgram::tile_volume(const Axes& axes) const {
  i64 points = 1;
  for (const Axis axis : axes) points *= tile(axis);
  return points;
}

i64 TileProgram::tile_count(const Axes& axes) const {
  i64 count = 1;
  for (const Axis axis : axes) count *= tile_count(axis);
  return count;
}

bool retile(TileProgram& program, const Tiling& tiling) {
  const int reductions = count_of(program.nest.reductions);
  if (tiling.tiles.size() != program.nest.axes.size() || tiling.split < 1) return false;
  if (std::ranges::any_of(tiling.tiles, [](i64 tile) { return tile < 1; })) return false;
  if (count_of(program.needs) != reductions) program.needs = needs_of(program.nest);
  program.tiling = tiling;
  auto loops = Placer(program).place(reductions == 64 ? ~Bits{0} : bit(reductions) - 1, 0);
  if (!loops) return false;
  program.loops = std::move(*loops);
  program.running = running_in(program, program.loops);
  const auto main =
      std::ranges::max_element(program.loops, {}, [&](const Loop& loop) { return bytes_read(program, loop); });
  program.main_loop = program.loops.empty() ? -1 : static_cast<int>(main - program.loops.begin());
  return tiling.split == 1 || (program.main_loop >= 0 && program.tile_count(main->axes) >= tiling.split);
}

TileProgram tile_program(Nest nest, Tiling tiling) {
  TileProgram program{.nest = std::move(nest)};
  require<Rejection>(retile(program, tiling), "tiles {} with a split of {} do not fit the kernel's loops", tiling.tiles,
                     tiling.split);
  return program;
}

}  // namespace fw
