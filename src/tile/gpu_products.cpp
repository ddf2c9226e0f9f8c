#include "tile/gpu_products.h"

#include <algorithm>
#include <numeric>

#include "algebra/build.h"
#include "algebra/packed.h"
#include "tile/gpu_access.h"
#include "tile/gpu_masks.h"

namespace fw {
namespace {

/// What one warp takes of a product whose operand it decodes. It reads all the columns for itself, and decodes each
/// word once.
constexpr i64 decoded_rows = 128;
constexpr i64 decoded_columns = 64;

/// Whether a value is a function of a few bits, all of whose results the type holds exactly.
bool is_table_of(const Expr& value, DType type) {
  const std::optional<CodeTable> table = as_code_table(value);
  return table && table->is_exact_in(type);
}

class ProductPlacer {
 public:
  ProductPlacer(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes,
                GpuPlacement& result)
      : program_(program),
        facts_(facts),
        mapping_(mapping),
        lanes_(lanes),
        result_(result),
        rows_(result.uses.size()) {}

  void place() {
    const int count = count_of(result_.uses);
    for (int id = 0; id < count; ++id) {
      if (facts_.reductions[id].contraction) result_.uses[id].reason = shape(id);
    }
    // Only a warp of 32 lanes holds a product's sums as it holds a left operand.
    for (int id = count - 1; id >= 0 && lanes_ == 32; --id) {
      if (has_unit(id)) chain(id);
    }
    for (int id = 0; id < count; ++id) has_unit(id) ? divide(id) : follow(id);
    for (Ring& ring : result_.rings) {
      ring.overlaps_steps = (mapping_.lag && ring.loop == &program_.loops[program_.main_loop]) ||
                            (mapping_.copy == Copy::Engine && ring.stages >= 3 && is_bound_by_products(*ring.loop));
    }
  }

 private:
  [[nodiscard]] i64 tile(const std::optional<Axis>& axis) const { return padded_tile(program_, axis); }
  [[nodiscard]] bool has_unit(int id) const { return result_.uses[id].unit != MatrixUnit::None; }

  /// Finds the three dimensions of the product. Returns why no unit can take it, if so.
  std::string_view shape(int id) {
    const ReductionFacts& facts = facts_.reductions[id];
    const Contraction& contraction = *facts.contraction;
    if (!contraction.half_type) return "its operands are not of one 16-bit type";
    if (mapping_.unit == MatrixUnit::None) return "the schedule does not use them";
    if (result_.sites[id].leads) return "other sums of its loop need it at each step";
    MatrixUse& use = result_.uses[id];
    std::optional<Axis> depth;
    use.a = {contraction.left, &facts.left};
    use.b = {contraction.right, &facts.right};
    if (!find_wide(program_, program_.nest.reductions[id].over, depth) ||
        !find_wide(program_, contraction.left_axes, use.a.axis) ||
        !find_wide(program_, contraction.right_axes, use.b.axis) ||
        padded_volume(program_, contraction.batch_axes) > 1) {
      return "its tile has more than three dimensions";
    }
    if (tile(depth) < 16 || !depends_on(contraction.left, *depth) || !depends_on(contraction.right, *depth)) {
      return "its tile is less than 16 deep";
    }
    use.depth = *depth;
    use.unit = MatrixUnit::Warp;
    locate(use.a, id);
    locate(use.b, id);
    return {};
  }

  void locate(MatrixOperand& operand, int id) {
    const Site& site = result_.sites[id];
    const Axis depth = result_.uses[id].depth;
    const Access* largest = largest_access(facts_, *operand.work);
    const bool transposed = largest != nullptr && largest->contiguous == operand.axis && tile(operand.axis) >= 8;
    operand.tile = transposed ? SharedTile::of(program_, *operand.axis, depth, 2)
                              : SharedTile::of(program_, depth, operand.axis, 2);
    const auto leads = [&](const Expr& state) { return result_.sites[state->id].leads; };
    if (!site.repeated && !site.walked.empty() && !depends_on(operand.value, site.walked) &&
        std::ranges::none_of(operand.work->states, leads)) {
      operand.feed = Feed::WrittenOnce;
    }
    const std::optional<GuardedLoad> guarded = as_guarded_load(program_, operand.value);
    const auto load = std::ranges::find(facts_.loads, guarded ? guarded->load : operand.value);
    const int staged = result_.find_staged(static_cast<int>(load - facts_.loads.begin()), site.rings);
    if (staged < 0 || !lies_as_operand(staged, operand.tile.inner)) return;
    operand.feed = Feed::Ring;
    operand.staged = staged;
    if (guarded) result_.staged[staged].guard = guarded->guard;
  }

  [[nodiscard]] bool lies_as_operand(int staged, Axis inner) const {
    const StagedTile& own = result_.staged[staged];
    return own.tile.inner == inner && facts_.accesses[own.load].offset.is_affine();
  }

  /// The staged tile of an operand that is a load of FP8 with the depth along its rows, or -1.
  [[nodiscard]] int staged_fp8(const MatrixOperand& operand, int id) const {
    if (operand.value->op != Op::Round) return -1;
    const Expr& loaded = operand.value->operands[0];
    if (loaded->op != Op::Load || loaded->dtype != DType::Float8E4M3) return -1;
    const int staged = result_.find_staged(operand.work->loads[0], result_.sites[id].rings);
    return staged >= 0 && lies_as_operand(staged, result_.uses[id].depth) ? staged : -1;
  }

  bool divide_fp8(int id) {
    MatrixUse use = result_.uses[id];
    use.is_fp8 = true;
    for (MatrixOperand* operand : {&use.a, &use.b}) {
      operand->staged = staged_fp8(*operand, id);
      if (operand->staged < 0) return false;
      operand->feed = Feed::Ring;
      operand->tile = result_.staged[operand->staged].tile;
    }
    if (!divide_among_groups(use)) return false;
    result_.uses[id] = use;
    return true;
  }

  /// Narrow codes go from their words straight into a warp's fragments. The warps divide the depth before the rows, so
  /// that each reads the other operand for many of them.
  bool divide_decoded(int id) {
    MatrixUse& use = result_.uses[id];
    const Access* codes = use.a.feed == Feed::Written ? largest_access(facts_, *use.a.work) : nullptr;
    const int points = codes == nullptr ? 0 : points_per_word(*codes, use.depth);
    if (points == 0 || lanes_ != 32 || tile(use.depth) < 4LL * points || tile(use.b.axis) > decoded_columns)
      return false;
    if (use.b.feed == Feed::Ring && result_.staged[use.b.staged].guard) return false;
    use.word_points = points;
    use.a.feed = use.b.feed = Feed::Registers;
    use.columns = std::max<i64>(tile(use.b.axis), 8);
    for (int warps = 1; warps < mapping_.warps; warps *= 2) {
      const i64 rows = tile(use.a.axis) / use.a_warps;
      const i64 depth = tile(use.depth) / use.depth_warps;
      if (rows > 16 && (rows > decoded_rows || rows * use.columns > 2048 || depth <= 16LL * points)) {
        use.a_warps *= 2;
      } else if (depth > 4LL * points) {
        use.depth_warps *= 2;
      }
    }
    use.scaled = scaled_codes(use);
    return true;
  }

  [[nodiscard]] std::optional<ScaledCodes> scaled_codes(const MatrixUse& use) const {
    const Expr value = skip_round(use.a.value);
    if (value->op != Op::Mul) return std::nullopt;
    const i64 least = 4 * std::max(decoded_stretch(program_, use), use.columns);
    i64 group = tile(use.depth) / use.depth_warps;
    std::vector<Expr> codes;
    std::vector<Expr> scales;
    for (const Expr& factor : value->operands) {
      const i64 run = depends_on(factor, use.depth) ? std::gcd(run_length(factor, use.depth), group) : group;
      // A constant may be part of a table of values.
      const bool is_scale = run >= least && factor->op != Op::Constant;
      (is_scale ? scales : codes).push_back(factor);
      if (is_scale) group = run;
    }
    // Only the whole operand is known to fit 16 bits, so no part of its scale may stay with the codes.
    if (scales.empty() || codes.empty() || (codes.size() > 1 && !is_table_of(mul(codes), use.a.value->dtype)))
      return std::nullopt;
    return ScaledCodes{mul(codes), mul(scales), group};
  }

  /// Where an operand is made from the sums of other products, and there are rows enough for every warp, each warp
  /// takes the same rows of all of them. The sums then never leave their registers.
  void chain(int id) {
    MatrixUse& use = result_.uses[id];
    for (MatrixOperand* operand : {&use.a, &use.b}) {
      const std::optional<Axis> row = operand->axis;
      if (operand->feed != Feed::Written || tile(row) < 16LL * mapping_.warps || !may_take_rows(id, row)) continue;
      for (const Expr& state : operand->work->states) {
        if (!has_unit(state->id) || state->axes != operand->value->axes || !may_take_rows(state->id, row)) continue;
        rows_[id] = rows_[state->id] = row;
        operand->feed = Feed::Registers;
      }
    }
  }

  [[nodiscard]] bool may_take_rows(int id, const std::optional<Axis>& row) const {
    const MatrixUse& use = result_.uses[id];
    return (!rows_[id] || rows_[id] == row) && (use.a.axis == row || use.b.axis == row);
  }

  /// Warp groups multiply the padding of `a`, but not of `b`. When either would do, the inner axis runs along a
  /// thread's registers, which widens its stores.
  [[nodiscard]] bool wastes_less_as_a(const std::optional<Axis>& one, const std::optional<Axis>& other) const {
    const auto is_padded = [&](Axis axis) { return 8 * program_.tile(axis) <= 7 * tile(axis); };
    const bool by_padding = mapping_.unit == MatrixUnit::WarpGroup && is_padded(*one) != is_padded(*other);
    return by_padding ? is_padded(*other) : one < other;
  }

  void divide(int id) {
    MatrixUse& use = result_.uses[id];
    const bool both_wide = std::min(tile(use.a.axis), tile(use.b.axis)) >= 64;
    const auto is_coded = [&](const MatrixOperand& operand) {
      const Access* largest = largest_access(facts_, *operand.work);
      return mapping_.unit == MatrixUnit::Warp && largest != nullptr && points_per_word(*largest, use.depth) > 0;
    };
    const bool by_codes = is_coded(use.a) != is_coded(use.b) && std::min(tile(use.a.axis), tile(use.b.axis)) >= 16;
    const bool prefers_b = by_codes    ? is_coded(use.b)
                           : both_wide ? wastes_less_as_a(use.b.axis, use.a.axis)
                                       : tile(use.b.axis) > tile(use.a.axis);
    if (rows_[id] ? use.b.axis == rows_[id] : prefers_b) std::swap(use.a, use.b);
    const bool in_groups = mapping_.unit == MatrixUnit::WarpGroup;
    if (in_groups && (divide_fp8(id) || divide_among_groups(use))) return;
    if (!rows_[id] && divide_decoded(id)) return;
    divide_among_warps(use, rows_[id].has_value());
  }

  bool divide_among_groups(MatrixUse& use) const {
    if (mapping_.warps < 4 || tile(use.a.axis) < 64 || tile(use.b.axis) < 8) return false;
    const i64 a_warps = std::min<i64>(mapping_.warps, tile(use.a.axis) / 16);
    const i64 b_warps = std::clamp<i64>(tile(use.b.axis) / 64, 1, mapping_.warps / a_warps);
    const i64 depth_warps = mapping_.warps / a_warps / b_warps;
    if (depth_warps * use.instruction_depth() > tile(use.depth)) return false;
    use.unit = MatrixUnit::WarpGroup;
    use.a_warps = static_cast<int>(a_warps);
    use.b_warps = static_cast<int>(b_warps);
    use.depth_warps = static_cast<int>(depth_warps);
    use.columns =
        b_warps == 1 && tile(use.b.axis) <= max_group_columns ? program_.tile(*use.b.axis) : tile(use.b.axis) / b_warps;
    return true;
  }

  /// Unless `by_rows`, keeps each warp's piece near square, which reads the fewest fragments.
  void divide_among_warps(MatrixUse& use, bool by_rows) const {
    for (int warps = 1; warps < mapping_.warps; warps *= 2) {
      const i64 rows = tile(use.a.axis) / use.a_warps;
      const i64 columns = tile(use.b.axis) / use.b_warps;
      if (by_rows || (rows > 16 && rows >= columns)) {
        use.a_warps *= 2;
      } else if (columns > 16) {
        use.b_warps *= 2;
      } else if (tile(use.depth) / use.depth_warps > 16) {
        use.depth_warps *= 2;
      }
    }
    use.columns = std::max(tile(use.b.axis) / use.b_warps, instruction_columns(lanes_));
  }

  void follow(int id) {
    for (const Expr& state : facts_.reductions[id].work.states) {
      if (has_unit(state->id) && result_.uses[state->id].depth_warps == 1 &&
          state->axes == facts_.reductions[id].all_axes) {
        result_.sites[id].follows = state->id;
      }
    }
  }

  /// Whether the loop is large warp-group products of staged operands, beside vector work at most.
  [[nodiscard]] bool is_bound_by_products(const Loop& loop) const {
    i64 elements = 0;
    for (const int id : loop.reductions) {
      const MatrixUse& use = result_.uses[id];
      if (use.unit != MatrixUnit::WarpGroup) continue;
      const auto is_own = [&](const MatrixOperand& operand) {
        return operand.feed == Feed::Ring && result_.rings[result_.staged[operand.staged].ring].loop == &loop;
      };
      if (!is_own(use.a) || !is_own(use.b) || use.is_fp8 || program_.runs_with_leaders(id)) return false;
      elements += tile(use.a.axis) * tile(use.b.axis);
    }
    return loop.inner.empty() && elements >= 64LL * 64;
  }

  const TileProgram& program_;
  const NestFacts& facts_;
  const GpuMapping& mapping_;
  int lanes_;
  GpuPlacement& result_;
  /// For each product of a chain, the axis that the warps divide.
  std::vector<std::optional<Axis>> rows_;
};

}  // namespace

void place_products(const TileProgram& program, const NestFacts& facts, const GpuMapping& mapping, int lanes,
                    GpuPlacement& placement) {
  ProductPlacer(program, facts, mapping, lanes, placement).place();
}

}  // namespace fw
