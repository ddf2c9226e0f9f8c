#include "tile/triton_placement.h"

#include <algorithm>

namespace fw::triton {
namespace {

constexpr i64 tall_rows = 64;
/// With more, a thread's own terms outweigh the merge between threads.
constexpr i64 max_deferred_per_thread = 32;

class Placer {
 public:
  Placer(const TileProgram& program, const NestFacts& facts, int threads, bool has_tall_products)
      : program_(program), facts_(facts), threads_(threads), has_tall_products_(has_tall_products) {}

  void place(const std::vector<Loop>& loops, std::vector<Use>& uses) const {
    for (const Loop& loop : loops) {
      place(loop.inner, uses);
      // A step reads or repairs these, so they must be whole after each.
      u64 moving = program_.running;
      for (const int id : loop.reductions) moving |= program_.runs_with_leaders(id) ? program_.needs[id].leaders : 0;
      for (const int id : loop.reductions) {
        Use& use = uses[id];
        if (facts_.reductions[id].contraction) use.reason = choose_dot(id, use.dot);
        use.is_deferred = !use.dot && !loop.axes.empty() && ((moving >> static_cast<unsigned>(id)) & 1U) == 0 &&
                          width_of(program_, facts_.reductions[id].all_axes) <= max_deferred_per_thread * threads_;
      }
      for (const int id : loop.reductions) {
        if (std::optional<Dot>& dot = uses[id].dot; dot && is_half(dot->dtype) && !loop.axes.empty())
          dot->ends_in_its_step = shares_a_load(*dot, loop, uses);
      }
    }
  }

 private:
  /// Whether the loop takes a load of the dot's in any other way than as the same operand of a dot.
  [[nodiscard]] bool shares_a_load(const Dot& dot, const Loop& loop, const std::vector<Use>& uses) const {
    const auto meet = [](const Work& one, const Work& other) {
      return std::ranges::find_first_of(one.loads, other.loads) != one.loads.end();
    };
    const auto takes_it = [&](int id) {
      const std::optional<Dot>& other = uses[id].dot;
      const Work& work = facts_.reductions[id].work;
      if (!other) return meet(*dot.rows.work, work) || meet(*dot.columns.work, work);
      const auto differ = [&](const DotSide& one, const DotSide& two) {
        return meet(*one.work, *two.work) &&
               (one.value != two.value || one.axes != two.axes || dot.depth != other->depth);
      };
      return differ(dot.rows, other->rows) || differ(dot.columns, other->columns) ||
             meet(*dot.rows.work, *other->columns.work) || meet(*dot.columns.work, *other->rows.work);
    };
    return std::ranges::any_of(loop.reductions, takes_it) ||
           std::ranges::any_of(loop.inner, [&](const Loop& inner) { return shares_a_load(dot, inner, uses); });
  }

  [[nodiscard]] DotSide side_of(const Expr& value, const Work& work, const Axes& axes, const Axes& over) const {
    return {value, &work, wide_axes(program_, axes, largest_access(facts_, work)),
            std::ranges::any_of(work.states, [&](const Expr& state) { return depends_on(state, over); })};
  }

  /// Returns why there is none, if so.
  std::string_view choose_dot(int id, std::optional<Dot>& dot) const {
    const ReductionFacts& facts = facts_.reductions[id];
    const Contraction& contraction = *facts.contraction;
    const Axes& over = program_.nest.reductions[id].over;
    const i64 left = width_of(program_, contraction.left_axes);
    const i64 right = width_of(program_, contraction.right_axes);
    if (std::min(left, right) == 1) return "its tile has one row, so each element is used once";
    if (width_of(program_, contraction.batch_axes) > 1) return "its tile holds several products";
    if (width_of(program_, over) < min_dot_side) return "its tile is less than 16 deep";
    if (contraction.half_type ? std::min(left, right) < min_dot_side : left * right < threads_)
      return "its tile is too narrow";
    dot = {side_of(contraction.left, facts.left, contraction.left_axes, over),
           side_of(contraction.right, facts.right, contraction.right_axes, over),
           wide_axes(program_, over, largest_access(facts_, facts.work)),
           contraction.half_type.value_or(DType::Float32)};
    if (claim_to_rows(dot->columns, dot->rows, *dot) > claim_to_rows(dot->rows, dot->columns, *dot))
      std::swap(dot->rows, dot->columns);
    return {};
  }

  /// Only the rows' operand can stay in registers. So in a chain of products, the rows are the side that the next one
  /// keeps. A skinny product fills tall instructions with its wide side. Otherwise columns run along the output's rows.
  [[nodiscard]] std::tuple<bool, bool, bool, int> claim_to_rows(const DotSide& side, const DotSide& other,
                                                                const Dot& dot) const {
    const int outermost = std::ranges::min(side.axes).id;
    const bool alone_is_tall = has_tall_products_ && is_half(dot.dtype) && width_of(program_, side.axes) >= tall_rows &&
                               width_of(program_, other.axes) < tall_rows;
    return {side.is_chained, outermost < program_.nest.output_rank, alone_is_tall, -outermost};
  }

  const TileProgram& program_;
  const NestFacts& facts_;
  int threads_;
  bool has_tall_products_;
};

}  // namespace

i64 width_of(const TileProgram& program, const Axes& axes) {
  i64 points = 1;
  for (const Axis axis : axes) points *= width_of(program, axis);
  return points;
}

Axes wide_axes(const TileProgram& program, const Axes& axes, const Access* access) {
  Axes wide = axes;
  std::erase_if(wide, [&](Axis axis) { return width_of(program, axis) == 1; });
  if (wide.size() < 2) return wide;
  wide = along_memory(std::move(wide), access);
  std::ranges::reverse(wide);
  return wide;
}

std::vector<Use> place(const TileProgram& program, const NestFacts& facts, int threads, bool has_tall_products) {
  std::vector<Use> uses(facts.reductions.size());
  Placer(program, facts, threads, has_tall_products).place(program.loops, uses);
  return uses;
}

}  // namespace fw::triton
