#include <algorithm>
#include <cmath>

#include "codegen/cpu/update.h"

namespace fw::cpu {
namespace {

/// A lane takes in this many terms before it passes them on. Such runs are independent, so they also overlap in time.
constexpr i64 run_terms = 16;
constexpr i64 large_buffer_bytes = i64{1} << 20;

/// The loads of a reduction that are the first to read a large buffer. The hardware does not run far enough ahead of so
/// few streams.
std::vector<Expr> loads_from_memory(const Nest& nest, int reduction, const Expr& term) {
  std::vector<Expr> earlier_terms;
  for (int r = 0; r < std::min(reduction, count_of(nest.reductions)); ++r)
    earlier_terms.push_back(nest.reductions[r].term);
  const std::vector<Expr> earlier = nodes_of(earlier_terms, Op::Load);
  std::vector<Expr> loads = nodes_of({term}, Op::Load);
  std::erase_if(loads, [&](const Expr& load) {
    return nest.buffers[load->id].span * bytes_of(load->dtype) < large_buffer_bytes ||
           std::ranges::count(earlier, load->id, &Node::id) != 0;
  });
  return loads;
}

class PlainUpdate final : public Update {
 public:
  PlainUpdate(KernelWriter& kernel, int id, Reduction reduction, std::optional<Axis> vector_axis)
      : kernel_(kernel),
        id_(id),
        reduction_(std::move(reduction)),
        vector_axis_(vector_axis),
        across_lanes_(vector_axis && contains(reduction_.over, *vector_axis)),
        type_(reduction_.term->kind == Kind::Real ? VectorType::Reals : VectorType::Longs),
        combine_(name_of(op_of(reduction_.monoid))),
        identity_(as_type(constant_value(identity_of(reduction_.monoid, reduction_.term->kind), reduction_.term->kind),
                          type_)) {}

  [[nodiscard]] ScratchTile state_tile() const override {
    const Axes axes = with_last(reduction_.axes, vector_axis_);
    const i64 pitch = axes.empty() ? 1 : tile_length(kernel_.program, axes.back());
    ScratchTile tile = lay_out(format("s{}", id_), kernel_.program, axes, pitch, kernel_.lanes);
    tile.is_integer = type_ != VectorType::Reals;
    return tile;
  }

  /// Periods of the root of the steps leave about the error of a pairwise sum.
  [[nodiscard]] i64 carry_period(i64 steps) const override {
    if (!is_real_sum() || steps <= 8) return 0;
    return std::min<i64>(std::llround(std::sqrt(static_cast<double>(steps))), 2 * run_terms);
  }

  void write(bool /*overwrites*/) const override {
    Point(kernel_, vector_axis_, {reduction_.term}).for_each(kernel_.states[id_].axes, [&](Point& point) {
      if (tile_points(kernel_.program, reduction_.over) <= 2 * run_terms * (across_lanes_ ? kernel_.lanes : 1)) {
        kernel_.code.line("{} part = {};", type_, identity_);
        point.for_each(reduced_axes(), [&](Point& inner) { take_term(inner); });
      } else {
        take_in_runs(point);
      }
      merge_part();
    });
  }

 private:
  [[nodiscard]] bool is_real_sum() const { return type_ == VectorType::Reals && reduction_.monoid == Monoid::Sum; }

  /// The vector axis goes innermost, or else the longest.
  [[nodiscard]] Axes reduced_axes() const {
    Axes axes = reduction_.over;
    std::ranges::stable_sort(axes, {}, [&](Axis axis) { return tile_length(kernel_.program, axis); });
    return with_last(axes, vector_axis_);
  }

  void take_term(Point& point) const {
    if (across_lanes_) {
      for (const Expr& load : loads_from_memory(kernel_.program.nest, id_, reduction_.term))
        point.prefetch_after(*load);
    }
    const std::string term = as_type(point.value(reduction_.term), type_);
    kernel_.code.line("part = {}(part, {});", combine_, across_lanes_ ? point.masked(term, identity_) : term);
  }

  /// Real sums of many runs are added in double precision, so a tile may be of any length.
  void take_in_runs(Point& point) const {
    Code& code = kernel_.code;
    Axes outer = reduced_axes();
    const Axis last = outer.back();
    outer.pop_back();
    const i64 run = run_terms * (across_lanes_ ? kernel_.lanes : 1);
    const i64 runs = tile_points(kernel_.program, outer) * ceil_div(tile_length(kernel_.program, last), run);
    const bool in_doubles = is_real_sum() && runs > run_terms;
    code.line("auto total = {};", in_doubles ? "Doubles{}" : identity_);
    point.for_each(outer, [&](Point& inner) {
      inner.hoist();
      code.open("for (i64 run = begin{}; run < end{}; run += {})", last.id, last.id, run);
      code.line("const i64 stop = smaller(run + {}, end{});", run, last.id);
      code.line("{} part = {};", type_, identity_);
      inner.for_each(last, "run", "stop", [&](Point& innermost) { take_term(innermost); });
      code.line("total = {};", in_doubles ? "total + part" : format("{}(total, part)", combine_));
      code.close();
    });
    code.line("const {} part = {};", type_, in_doubles ? "to_reals(total)" : "total");
  }

  void merge_part() const {
    Code& code = kernel_.code;
    code.line("auto* const state = {};", kernel_.states[id_].address());
    if (vector_axis_ && !across_lanes_) {
      code.line("write(state, {}(read(state), part));", combine_);
    } else if (across_lanes_ && is_real_sum()) {
      code.line("*state += sum_of_lanes<float>(part);");
    } else {
      const std::string all = format("across_lanes(part, [](auto a, auto b) { return {}(a, b); })", combine_);
      code.line("*state = {}(splat(*state), {})[0];", combine_, across_lanes_ ? all : "part");
    }
  }

  KernelWriter& kernel_;
  int id_;
  Reduction reduction_;
  std::optional<Axis> vector_axis_;
  bool across_lanes_;
  VectorType type_;
  std::string combine_;
  std::string identity_;
};

}  // namespace

std::unique_ptr<Update> plain_update(KernelWriter& kernel, int id, Reduction reduction,
                                     std::optional<Axis> vector_axis) {
  return std::make_unique<PlainUpdate>(kernel, id, std::move(reduction), vector_axis);
}

}  // namespace fw::cpu
