#include "tile/gpu_placement.h"

#include <algorithm>

#include "tile/gpu_access.h"
#include "tile/gpu_products.h"
#include "tile/gpu_rings.h"
#include "tile/step_limits.h"

namespace fw {
namespace {

constexpr i64 max_separate_merge_bytes = 20 << 10;
// Loops over a thread's registers are unrolled, so these bound the size of the code.
constexpr i64 max_points_per_thread = 64;
constexpr i64 max_products_per_thread = 512;
constexpr i64 max_matrix_instructions = 256;
/// Eight warps and a ninth that drives the copy engine get 168 registers a thread.
constexpr int most_registers_unlent = 160;

/// How many of the registers of some loads are in use at once: a long expression uses up its loads as it goes.
i64 held_at_once(i64 registers, const Work& work) {
  constexpr int max_held_loads = 16;
  return registers * max_held_loads / std::max(count_of(work.loads), max_held_loads);
}

/// Neighbouring blocks of a product share the larger operand's tile, so that it is read once while the smaller operand
/// stays in L2.
Axes grid_of(const TileProgram& program, const NestFacts& facts) {
  Axes order = program.nest.output_axes();
  std::erase_if(order, [&](Axis axis) { return program.tile_count(axis) == 1; });
  if (program.main_loop < 0) return order;
  for (const int id : program.loops[program.main_loop].reductions) {
    const auto& product = facts.reductions[id].contraction;
    if (!product) continue;
    std::ranges::stable_sort(order, {}, [&](Axis axis) {
      return std::pair(contains(product->left_axes, axis), !contains(product->batch_axes, axis));
    });
    break;
  }
  return order;
}

class Placer {
 public:
  Placer(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes)
      : program_(program), facts_(facts), mapping_(mapping), lanes_(lanes) {
    result_.threads = mapping.warps * lanes;
    result_.grid = grid_of(program, facts);
    result_.sites.resize(facts.reductions.size());
    result_.uses.resize(facts.reductions.size());
  }

  GpuPlacement place() {
    for (const Loop& loop : program_.loops) find_sites(loop, {});
    if (mapping_.copy != Copy::Direct) place_rings(program_, facts_, mapping_, result_);
    place_products(program_, facts_, mapping_, lanes_, result_);
    for (int id = 0; id < count_of(result_.sites); ++id) place_reduction(id);
    place_stores();
    place_merge();
    result_.registers = 32 + result_.state_registers + static_cast<int>(std::min<i64>(working_registers_, 1000));
    if (mapping_.copy == Copy::Engine) {
      result_.lends_registers = mapping_.warps == 8 && result_.registers > most_registers_unlent;
      result_.producer_threads = (result_.lends_registers ? 4 : 1) * lanes_;
    }
    if (const std::string_view reason = misfit(); !reason.empty()) result_.refusal = reason;
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Loop* main_loop() const {
    return program_.main_loop < 0 ? nullptr : &program_.loops[program_.main_loop];
  }
  [[nodiscard]] i64 tile(const std::optional<Axis>& axis) const { return padded_tile(program_, axis); }
  [[nodiscard]] i64 per_thread(const Axes& axes) const {
    return ceil_div(padded_volume(program_, axes), result_.threads);
  }

  void find_sites(const Loop& loop, const Axes& around) {
    const Axes walked = set_union(around, loop.axes);
    for (const Loop& inner : loop.inner) find_sites(inner, walked);
    u64 leaders = 0;
    for (const int id : loop.reductions) leaders |= program_.runs_with_leaders(id) ? program_.needs[id].leaders : 0;
    for (const int id : loop.reductions) {
      Site& site = result_.sites[id];
      site = {.loop = &loop,
              .walked = walked,
              .repeated = site.loop != nullptr,
              .leads = site.leads || ((leaders >> static_cast<unsigned>(id)) & 1U) != 0};
    }
  }

  void place_reduction(int id) {
    const Site& site = result_.sites[id];
    const MatrixUse& use = result_.uses[id];
    if (site.loop == nullptr) return;
    const i64 registers = use.unit == MatrixUnit::None ? place_vector(id) : place_matrix(use);
    result_.state_registers += static_cast<int>(std::min<i64>(registers, 1000));
    if (site.loop == main_loop()) split_state_bytes_ += registers * result_.threads * 4;
    const Work& work = facts_.reductions[id].work;
    i64 fetched = 0;
    for (const int load : work.loads) {
      const Access& access = facts_.accesses[load];
      if (result_.find_staged(load, site.rings) >= 0) continue;
      if (!site.walked.empty() && use.unit != MatrixUnit::None && !depends_on(facts_.loads[load], site.walked))
        continue;
      i64 points = per_thread(access.axes);
      for (const Axis axis : access.axes) points = ceil_div(points, run_of(access, axis));
      fetched += points * access.element_bytes / (access.alignment_bytes < 8 ? 2 : 4);
    }
    working_registers_ = std::max(working_registers_, held_at_once(fetched, work) * (site.loop->axes.empty() ? 1 : 2));
  }

  /// The words of codes, the other operand's fragments, some that are being decoded, and part of a group's sums.
  [[nodiscard]] i64 decoding_registers(const MatrixUse& use) const {
    const i64 depth = tile(use.depth) / use.depth_warps;
    const i64 rows = tile(use.a.axis) / use.a_warps;
    const i64 group_sums = use.scaled ? rows * use.columns / 2 : 0;
    return (((depth * ((rows / use.word_points) + (use.columns / 2))) + group_sums) / lanes_) + 8;
  }

  // These two return the registers of the state.

  i64 place_matrix(const MatrixUse& use) {
    const i64 rows = std::max<i64>(tile(use.a.axis) / use.a_warps, 16);
    const i64 registers = rows * ceil_pow2(use.columns) / lanes_;
    if (registers / 4 * tile(use.depth) / use.depth_warps / 16 > max_matrix_instructions) refuse_size();
    for (const MatrixOperand* operand : {&use.a, &use.b}) {
      if (operand->feed == Feed::Ring) continue;
      const i64 points = per_thread(operand->value->axes);
      if (points > (use.word_points > 0 ? max_products_per_thread : 2 * max_points_per_thread)) refuse_size();
      if (operand->feed == Feed::Registers) {
        working_registers_ = std::max(working_registers_, use.word_points > 0 ? decoding_registers(use) : points / 2);
      } else {
        result_.shared_bytes += (operand->feed == Feed::Written ? 2 : 1) * operand->tile.bytes();
      }
    }
    if (use.unit == MatrixUnit::Warp)
      working_registers_ = std::max(working_registers_, std::min<i64>(registers / 2, 48));
    // With 64 lanes each sum is stored alone, from an address of its own, and more than four warps share registers.
    if (lanes_ == 64 && mapping_.warps > 4) working_registers_ = std::max(working_registers_, 3 * registers);
    if (use.is_fp8) working_registers_ = std::max(working_registers_, registers);
    if (use.depth_warps > 1) result_.shared_bytes += tile(use.a.axis) * tile(use.b.axis) * use.depth_warps * 4;
    return registers;
  }

  i64 place_vector(int id) {
    const ReductionFacts& facts = facts_.reductions[id];
    const i64 points = per_thread(facts.all_axes);
    const Reduction& reduction = program_.nest.reductions[id];
    const i64 elements = padded_volume(program_, reduction.axes);
    if (const int product = result_.sites[id].follows; product >= 0) return place_follower(reduction, product);
    if (points > (facts.contraction ? max_products_per_thread : max_points_per_thread)) refuse_size();
    if (ceil_div(elements, result_.threads) > max_vector_state) refuse_size();
    // Where the largest load lacks a free axis, a thread's points run along that one, and each has its own state.
    const Access* lead = largest_access(facts_, facts.work);
    const bool is_outer = facts.contraction || (lead != nullptr && !std::ranges::includes(lead->axes, reduction.axes));
    const i64 words = reduction.term->kind == Kind::Real ? 1 : 2;
    const i64 registers = words * std::min({elements, max_vector_state, is_outer ? points : ceil_div(points, 4)});
    if (registers * result_.threads > words * elements)
      result_.shared_bytes += std::min(words * elements * mapping_.warps, registers * result_.threads) * 4;
    working_registers_ = std::max(working_registers_, facts.contraction ? registers + 16 : points / 2);
    return registers;
  }

  i64 place_follower(const Reduction& reduction, int product) {
    const MatrixUse& use = result_.uses[product];
    const auto keeps = [&](const MatrixOperand& side) { return side.axis && contains(reduction.axes, *side.axis); };
    const i64 parts = i64{keeps(use.a) ? 1 : use.a_warps} * (keeps(use.b) ? 1 : use.b_warps);
    if (parts > 1) result_.shared_bytes += (parts + 1) * padded_volume(program_, reduction.axes) * 4;
    return (keeps(use.a) ? ceil_div(tile(use.a.axis), 8LL * use.a_warps) : 1) *
           (keeps(use.b) ? ceil_pow2(use.columns) / 4 : 1);
  }

  void place_stores() {
    const i64 points = per_thread(program_.nest.output_axes());
    if (points > std::max<i64>(max_points_per_thread, result_.state_registers)) refuse_size();
    if (result_.state_registers < points)
      working_registers_ += held_at_once(points * count_of(facts_.stored.loads) / 2, facts_.stored);
  }

  void place_merge() {
    const int split = program_.tiling.split;
    const int slices = 1 << log2_of(split);
    if (mapping_.scatter && split > 1) result_.scatter_axis = axis_to_scatter(slices);
    if (result_.scatter_axis) result_.mergers = slices;
    const i64 bytes = result_.merge_bytes =
        (result_.scatter_axis ? split : split - 1) * split_state_bytes_ / result_.mergers;
    result_.merges_in_ring = bytes > max_separate_merge_bytes && result_.ring_bytes > 0;
    result_.shared_bytes +=
        256 + (result_.merges_in_ring ? std::max(result_.ring_bytes, bytes) : result_.ring_bytes + bytes);
  }

  /// Only the stores may follow the merge. They are independent along an output axis that every merged state has, and
  /// no other that they read.
  [[nodiscard]] std::optional<Axis> axis_to_scatter(int slices) const {
    Axes axes = program_.nest.output_axes();
    for (const int id : main_loop()->reductions) {
      const Axes& own = program_.nest.reductions[id].axes;
      if (main_loop() != &program_.loops.back() || !set_difference(own, program_.nest.output_axes()).empty()) return {};
      axes = set_intersection(axes, own);
    }
    for (const Expr& state : facts_.stored.states) {
      if (std::ranges::count(main_loop()->reductions, state->id) == 0) axes = set_difference(axes, state->axes);
    }
    std::optional<Axis> widest;
    for (const Axis axis : axes) {
      const bool divides = is_pow2(program_.tile(axis)) && tile(axis) >= slices;
      if (divides && tile(axis) > tile(widest)) widest = axis;
    }
    return widest;
  }

  /// Why one of the mapping's choices does not apply, or nothing.
  [[nodiscard]] std::string_view misfit() const {
    const bool is_streamed = mapping_.copy == Copy::Engine && program_.tiling.split == 1;
    if ((mapping_.persistent || mapping_.sharers > 1) && !is_streamed)
      return "persistent blocks and multicast need the copy engine, and no split";
    if (mapping_.prefetch_steps > 0 && (mapping_.persistent || reads_its_limits(program_)))
      return "the first steps are not known early enough to prefetch";
    if (mapping_.scatter && !result_.scatter_axis) return "no axis of the states can be shared out over the split";
    if (mapping_.lag && !can_lag()) return "only warp groups' chained products can lag, in a ring of several stages";
    const i64 fastest = result_.grid.empty() ? 1 : program_.tile_count(result_.grid.back());
    if (mapping_.band > 0 &&
        (result_.grid.size() < 2 || mapping_.band >= fastest || mapping_.band % mapping_.sharers != 0))
      return "the grid has no such band";
    if (mapping_.sharers == 1) return {};
    const auto is_shared = [](const StagedTile& staged) { return staged.sharers > 1; };
    const auto skips = [&](const Site& site) {
      return site.loop != nullptr && !step_limits(program_, *site.loop).empty();
    };
    if (fastest % mapping_.sharers != 0 || std::ranges::none_of(result_.staged, is_shared) ||
        std::ranges::any_of(result_.sites, skips)) {
      return "neighbouring blocks do not read the same tiles in step";
    }
    return {};
  }

  /// The main loop's own products must all be of registers and the ring, of which a step then holds two slots.
  [[nodiscard]] bool can_lag() const {
    if (mapping_.copy != Copy::Engine || mapping_.stages < 2 || main_loop() == nullptr || main_loop()->axes.empty())
      return false;
    return result_.chains_products(*main_loop()) && std::ranges::all_of(main_loop()->reductions, [&](int id) {
             const MatrixUse& use = result_.uses[id];
             return use.unit == MatrixUnit::None ||
                    (use.unit == MatrixUnit::WarpGroup && use.a.feed == Feed::Registers && use.b.feed == Feed::Ring);
           });
  }

  void refuse_size() { result_.refusal = "a thread would have too much of a tile"; }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
  int lanes_;
  GpuPlacement result_;
  i64 working_registers_ = 0;
  i64 split_state_bytes_ = 0;
};

}  // namespace

i64 tile_granule(const Nest& nest) {
  int narrowest = 2;
  for (const Buffer& buffer : nest.buffers) narrowest = std::min(narrowest, bytes_of(buffer.dtype));
  return 16 / narrowest;
}

bool find_wide(const TileProgram& program, const Axes& axes, std::optional<Axis>& wide) {
  for (const Axis axis : axes) {
    if (padded_tile(program, axis) == 1) continue;
    if (wide) return false;
    wide = axis;
  }
  return true;
}

bool reads_its_limits(const TileProgram& program) {
  return program.main_loop >= 0 && std::ranges::any_of(step_limits(program, program.loops[program.main_loop]),
                                                       [](const StepLimit& limit) { return limit.loaded != nullptr; });
}

int GpuPlacement::find_staged(int load, unsigned open_rings) const {
  const auto found = std::ranges::find(staged, load, &StagedTile::load);
  if (found == staged.end() || ((open_rings >> static_cast<unsigned>(found->ring)) & 1U) == 0) return -1;
  return static_cast<int>(found - staged.begin());
}

int GpuPlacement::ring_of(const Loop& loop) const {
  const auto found = std::ranges::find(rings, &loop, &Ring::loop);
  return found == rings.end() ? -1 : static_cast<int>(found - rings.begin());
}

bool GpuPlacement::chains_products(const Loop& loop) const {
  return std::ranges::any_of(loop.reductions,
                             [&](int id) { return uses[id].a.feed == Feed::Registers && uses[id].word_points == 0; });
}

GpuPlacement place_on_gpu(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes) {
  return Placer(program, facts, mapping, lanes).place();
}

}  // namespace fw
