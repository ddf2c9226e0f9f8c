#include "tile/gpu_placement.h"

#include <algorithm>

#include "support/kernel_source.h"

namespace fw {
namespace {

constexpr i64 swizzle_period_bytes = 1024;
constexpr i64 max_separate_merge_bytes = 12 << 10;
// Loops over a thread's registers are unrolled, so these bound the size of the code.
constexpr i64 max_points_per_thread = 64;
constexpr i64 max_products_per_thread = 512;
constexpr i64 max_matrix_instructions = 256;

/// How many of the registers of some loads are in use at once: a long expression uses up its loads as it goes.
i64 held_at_once(i64 registers, const Work& work) {
  constexpr int max_held_loads = 16;
  return registers * max_held_loads / std::max(count_of(work.loads), max_held_loads);
}

class Placer {
 public:
  Placer(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes)
      : program_(program), facts_(facts), mapping_(mapping) {
    result_.threads = mapping.warps * lanes;
    result_.uses.resize(facts.reductions.size());
  }

  GpuPlacement place() {
    if (mapping_.copy != Copy::Direct) {
      if (program_.main_loop >= 0) stage_loads(main_loop());
      lay_out_stage();
    }
    // The main loop goes first: a product that another loop also computes cannot count on the ring.
    if (program_.main_loop >= 0) place_loop(main_loop(), true);
    for (const Loop& loop : program_.loops) {
      if (&loop != &main_loop()) place_loop(loop, false);
    }
    place_stores();
    result_.overlaps_steps =
        mapping_.copy == Copy::Engine && mapping_.stages >= 3 && !result_.staged.empty() && is_bound_by_products();
    const i64 ring_bytes = result_.stage_bytes * mapping_.stages;
    const i64 merge_bytes = result_.merge_bytes = (program_.tiling.split - 1) * split_state_bytes_;
    result_.merges_in_ring = merge_bytes > max_separate_merge_bytes && ring_bytes > 0;
    result_.shared_bytes +=
        256 + (result_.merges_in_ring ? std::max(ring_bytes, merge_bytes) : ring_bytes + merge_bytes);
    result_.registers = 32 + result_.state_registers + static_cast<int>(std::min<i64>(working_registers_, 1000));
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Loop& main_loop() const { return program_.loops[program_.main_loop]; }
  [[nodiscard]] i64 tile(const std::optional<Axis>& axis) const { return padded_tile(program_, axis); }
  [[nodiscard]] i64 per_thread(const Axes& axes) const {
    return ceil_div(padded_volume(program_, axes), result_.threads);
  }

  /// The one axis of these whose tile is wider than 1. False if there are several.
  bool find_wide(const Axes& axes, std::optional<Axis>& wide, std::optional<Axis> except = std::nullopt) const {
    for (const Axis axis : axes) {
      if (padded_tile(program_, axis) == 1 || axis == except) continue;
      if (wide) return false;
      wide = axis;
    }
    return true;
  }

  [[nodiscard]] SharedTile shared_tile(Axis inner, std::optional<Axis> outer, int element_bytes) const {
    return {inner, outer, padded_tile(program_, inner), tile(outer), element_bytes};
  }

  void stage_loads(const Loop& loop) {
    for (const Loop& inner : loop.inner) {
      if (inner.axes.empty()) stage_loads(inner);
    }
    for (const int reduction : loop.reductions) {
      for (const int load : facts_.reductions[reduction].work.loads) stage(load);
    }
  }

  void stage(int load) {
    const Access& access = facts_.accesses[load];
    if (!access.contiguous || access.alignment_bytes < 16 || !access.in_bounds || result_.find_staged(load) >= 0)
      return;
    if (padded_tile(program_, *access.contiguous) * access.element_bytes < 16) return;
    const auto uses = [&](Axis axis) { return contains(access.axes, axis); };
    if (!main_loop().axes.empty() && std::ranges::none_of(main_loop().axes, uses)) return;
    std::optional<Axis> outer;
    if (!find_wide(access.axes, outer, access.contiguous) || !is_box(access)) return;
    const SharedTile shared = shared_tile(*access.contiguous, outer, access.element_bytes);
    bool exclusive = program_.tile(shared.inner) % shared.span_elements() == 0;
    for (int id = 0; id < program_.nest.output_rank; ++id) {
      exclusive = exclusive && (program_.tile_count(program_.nest.axes[id]) == 1 || uses(program_.nest.axes[id]));
    }
    const i64 rows = outer && shared.rows <= max_box_rows ? program_.tile(*outer) : shared.rows;
    result_.staged.push_back(
        {load, shared, 0, exclusive, rows, round_up(program_.tile(shared.inner), shared.span_elements())});
  }

  /// Whether a tensor map can describe the access.
  static bool is_box(const Access& access) {
    return count_of(access.axes) <= map_rank && std::ranges::all_of(access.offset.terms(), [](const Term& term) {
             return term.atom.is_axis() && term.atom.axis.extent < (1LL << 30) && term.coefficient > 0 &&
                    term.coefficient < (1LL << 36);
           });
  }

  /// Sizes are powers of two, so placing the largest first aligns each tile to its own swizzle.
  void lay_out_stage() {
    if (result_.staged.empty()) result_.refusal = "no tile of the main loop can be copied ahead";
    if (mapping_.copy == Copy::Async && mapping_.stages < 2) result_.refusal = "cp.async needs two stages";
    std::ranges::stable_sort(result_.staged, std::greater{}, [](const StagedTile& each) { return each.tile.bytes(); });
    for (StagedTile& staged : result_.staged) {
      staged.offset_in_stage = result_.stage_bytes;
      result_.stage_bytes += std::max<i64>(staged.tile.bytes(), 128);
    }
    result_.stage_bytes = round_up(result_.stage_bytes, swizzle_period_bytes);
  }

  void place_loop(const Loop& loop, bool sees_ring) {
    for (const Loop& inner : loop.inner) place_loop(inner, sees_ring);
    for (const int id : loop.reductions) {
      const ReductionFacts& facts = facts_.reductions[id];
      MatrixUse& use = result_.uses[id];
      if (facts.contraction) use.reason = choose_unit(id, loop, sees_ring, use);
      const i64 registers = use.unit == MatrixUnit::None ? place_vector(id) : place_matrix(use);
      result_.state_registers += static_cast<int>(std::min<i64>(registers, 1000));
      if (&loop == &main_loop()) split_state_bytes_ += registers * result_.threads * 4;
      i64 fetched = 0;
      for (const int load : facts.work.loads) {
        const Access& access = facts_.accesses[load];
        if (sees_ring && result_.find_staged(load) >= 0) continue;
        fetched += per_thread(access.axes) * access.element_bytes / (access.alignment_bytes < 8 ? 2 : 4);
      }
      working_registers_ =
          std::max(working_registers_, held_at_once(fetched, facts.work) * (loop.axes.empty() ? 1 : 2));
    }
  }

  /// Returns why there is none, if so.
  std::string_view choose_unit(int id, const Loop& loop, bool sees_ring, MatrixUse& use) const {
    const Reduction& reduction = program_.nest.reductions[id];
    const ReductionFacts& facts = facts_.reductions[id];
    const Contraction& contraction = *facts.contraction;
    if (!contraction.half_type) return "its operands are not of one 16-bit type";
    if (mapping_.unit == MatrixUnit::None) return "the schedule does not use them";
    const auto is_inner = [&](const Expr& state) { return depends_on(state, loop.axes); };
    if (reduction.exact_term && std::ranges::any_of(facts.work.states, is_inner)) {
      return "an operand that is computed in the loop could overflow float16";
    }
    std::optional<Axis> depth;
    use.a = {contraction.left};
    use.b = {contraction.right};
    if (!find_wide(reduction.over, depth) || !find_wide(contraction.left_axes, use.a.axis) ||
        !find_wide(contraction.right_axes, use.b.axis) || padded_volume(program_, contraction.batch_axes) > 1) {
      return "its tile has more than three dimensions";
    }
    if (tile(depth) < 16 || !depends_on(contraction.left, *depth) || !depends_on(contraction.right, *depth)) {
      return "its tile is less than 16 deep";
    }
    use.depth = *depth;
    locate(use.a, facts.left, use.depth, sees_ring);
    locate(use.b, facts.right, use.depth, sees_ring);
    // When either would do, the inner axis runs along a thread's registers, which widens its stores.
    const bool both_wide = std::min(tile(use.a.axis), tile(use.b.axis)) >= 64;
    if (both_wide ? use.b.axis < use.a.axis : tile(use.b.axis) > tile(use.a.axis)) std::swap(use.a, use.b);
    if (mapping_.unit != MatrixUnit::WarpGroup || !divide_among_groups(use)) divide_among_warps(use);
    return {};
  }

  void locate(MatrixOperand& operand, const Work& work, Axis depth, bool sees_ring) const {
    const Access* largest = largest_access(facts_, work);
    const bool transposed = largest != nullptr && largest->contiguous == operand.axis && tile(operand.axis) >= 8;
    operand.tile = transposed ? shared_tile(*operand.axis, depth, 2) : shared_tile(depth, operand.axis, 2);
    if (operand.value->op != Op::Load || !sees_ring) return;
    const int staged = result_.find_staged(work.loads[0]);
    if (staged >= 0 && result_.staged[staged].tile.inner == operand.tile.inner) operand.staged = staged;
  }

  bool divide_among_groups(MatrixUse& use) const {
    if (mapping_.warps < 4 || tile(use.a.axis) < 64 || tile(use.b.axis) < 8) return false;
    const i64 a_warps = std::min<i64>(mapping_.warps, tile(use.a.axis) / 16);
    const i64 b_warps = std::clamp<i64>(tile(use.b.axis) / 64, 1, mapping_.warps / a_warps);
    const i64 depth_warps = mapping_.warps / a_warps / b_warps;
    if (depth_warps * 16 > tile(use.depth)) return false;
    use.unit = MatrixUnit::WarpGroup;
    use.a_warps = static_cast<int>(a_warps);
    use.b_warps = static_cast<int>(b_warps);
    use.depth_warps = static_cast<int>(depth_warps);
    use.columns =
        b_warps == 1 && tile(use.b.axis) <= max_group_columns ? program_.tile(*use.b.axis) : tile(use.b.axis) / b_warps;
    return true;
  }

  /// Keeps each warp's piece near square, which reads the fewest fragments.
  void divide_among_warps(MatrixUse& use) const {
    use.unit = MatrixUnit::Warp;
    use.a_warps = use.b_warps = use.depth_warps = 1;
    for (int warps = 1; warps < mapping_.warps; warps *= 2) {
      const i64 rows = tile(use.a.axis) / use.a_warps;
      const i64 columns = tile(use.b.axis) / use.b_warps;
      if (rows > 16 && rows >= columns) {
        use.a_warps *= 2;
      } else if (columns > 16) {
        use.b_warps *= 2;
      } else if (tile(use.depth) / use.depth_warps > 16) {
        use.depth_warps *= 2;
      }
    }
    use.columns = std::max<i64>(tile(use.b.axis) / use.b_warps, 8);
  }

  // These two return the registers of the state.

  i64 place_matrix(const MatrixUse& use) {
    const i64 registers = std::max<i64>(tile(use.a.axis) / use.a_warps, 16) * ceil_pow2(use.columns) / 32;
    if (registers / 4 * tile(use.depth) / use.depth_warps / 16 > max_matrix_instructions) refuse_size();
    for (const MatrixOperand* operand : {&use.a, &use.b}) {
      if (operand->staged >= 0) continue;
      if (per_thread(operand->value->axes) > 2 * max_points_per_thread) refuse_size();
      result_.shared_bytes += 2 * operand->tile.bytes();
    }
    if (use.unit == MatrixUnit::Warp)
      working_registers_ = std::max(working_registers_, std::min<i64>(registers / 2, 48));
    if (use.depth_warps > 1) result_.shared_bytes += tile(use.a.axis) * tile(use.b.axis) * use.depth_warps * 4;
    return registers;
  }

  i64 place_vector(int id) {
    const ReductionFacts& facts = facts_.reductions[id];
    const i64 points = per_thread(facts.all_axes);
    const Reduction& reduction = program_.nest.reductions[id];
    const i64 elements = padded_volume(program_, reduction.axes);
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

  /// Whether the main loop is large warp-group products of staged operands, beside vector work at most.
  [[nodiscard]] bool is_bound_by_products() const {
    i64 elements = 0;
    for (const int id : main_loop().reductions) {
      const MatrixUse& use = result_.uses[id];
      if (use.unit != MatrixUnit::WarpGroup) continue;
      if (use.a.staged < 0 || use.b.staged < 0) return false;
      elements += tile(use.a.axis) * tile(use.b.axis);
    }
    return main_loop().inner.empty() && elements >= 64LL * 64;
  }

  void place_stores() {
    const i64 points = per_thread(program_.nest.output_axes());
    if (points > std::max<i64>(max_points_per_thread, result_.state_registers)) refuse_size();
    if (result_.state_registers < points)
      working_registers_ += held_at_once(points * count_of(facts_.stored.loads) / 2, facts_.stored);
  }

  void refuse_size() { result_.refusal = "a thread would have too much of a tile"; }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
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

int GpuPlacement::find_staged(int load) const {
  const auto found = std::ranges::find(staged, load, &StagedTile::load);
  return found == staged.end() ? -1 : static_cast<int>(found - staged.begin());
}

GpuPlacement place_on_gpu(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes) {
  return Placer(program, facts, mapping, lanes).place();
}

}  // namespace fw
