#include "verify/loop_checks.h"

#include <algorithm>
#include <array>
#include <map>

#include "algebra/build.h"
#include "support/error.h"
#include "support/hash.h"
#include "verify/box.h"
#include "verify/field_evaluator.h"
#include "verify/stability.h"

namespace fw {
namespace {

constexpr i64 most_work = 1'000'000;
constexpr int first_symbol_id = 1 << 20;
constexpr int sampled_blocks = 6;
constexpr int most_corner_axes = 5;

/// A coordinate for each axis of the nest.
using Point = std::vector<Index>;
/// One element of each state of a loop, by id.
using States = std::map<int, FieldValue>;

/// Evaluates the expressions of a nest at a point. States that it is not given are opaque.
class Probe : public FieldEvaluator {
 public:
  /// With a positive `lengths`, integers in memory are numbers from a little below 0 to a little above that.
  Probe(Field& field, const Nest& nest, const States& now, const States& earlier, i64 lengths = 0)
      : FieldEvaluator(field, most_work), nest_(nest), now_(now), earlier_(earlier), lengths_(lengths) {}

  FieldValue at(const Expr& expr, const Point& point) {
    const auto entry = definitions_.try_emplace(expr, Definition{.parameters = nest_.axes, .body = expr}).first;
    return evaluate(entry->second, point);
  }

 private:
  FieldValue load(const Node& leaf, std::span<const Index> offset) override {
    const FieldValue value = input(leaf.id, leaf.dtype, offset);
    if (lengths_ == 0 || leaf.kind != Kind::Integer) return value;
    return field().constant(round_to(leaf.dtype, static_cast<double>(value.number.p % (lengths_ + 5)) - 2));
  }

  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    const States& given = leaf.op == Op::Earlier ? earlier_ : now_;
    const auto found = given.find(leaf.id);
    return found != given.end() ? found->second : input(-1 - leaf.id, DType::Float32, arguments);
  }

  Domain domain(const Definition& /*definition*/) override { bug("a nest applies no definition"); }

  const Nest& nest_;
  const States& now_;
  const States& earlier_;
  i64 lengths_;
  std::map<Expr, Definition> definitions_;
};

/// Runs one loop on a few symbolic terms.
class MergeCheck {
 public:
  MergeCheck(const TileProgram& program, const Loop& loop, u64 seed)
      : program_(program), nest_(program.nest), loop_(loop), field_(seed, false) {}

  std::string fault() {
    const States a = stepped(empty(), 0, 2);
    const States b = stepped(empty(), 2, 3);
    const States c = stepped(empty(), 3, 5);
    const States whole = stepped(empty(), 0, 5);
    const std::array<std::tuple<States, States, std::string_view>, 5> claims{{
        {stepped(stepped(a, 2, 3), 3, 5), whole, "its steps do not give what two passes give"},
        {merged(empty(), a), a, "the empty state is not the identity of its merge"},
        {merged(a, empty()), a, "the empty state is not the identity of its merge"},
        {merged(merged(a, b), c), merged(a, merged(b, c)), "its merge is not associative"},
        {merged(a, merged(b, c)), whole, "its merge does not give what two passes give"},
    }};
    for (const auto& [left, right, otherwise] : claims) {
      for (const int id : loop_.reductions) {
        if (!same_value(left.at(id), right.at(id)))
          return format("reduction {} is repaired wrongly: {}", id, otherwise);
      }
    }
    return "";
  }

 private:
  /// A maximum of nothing is absent.
  [[nodiscard]] States empty() const {
    States states;
    for (const int id : loop_.reductions)
      states[id] = nest_.reductions[id].monoid == Monoid::Sum ? field_.constant(0) : FieldValue();
    return states;
  }

  [[nodiscard]] Point point(const Reduction& reduction, int term) const {
    Point point(nest_.axes.begin(), nest_.axes.end());
    for (const Axis axis : reduction.over) point[axis.id] = Axis{(first_symbol_id * (term + 1)) + axis.id, axis.extent};
    return point;
  }

  FieldValue combined(int id, const FieldValue& a, const FieldValue& b) {
    return nest_.reductions[id].monoid == Monoid::Sum ? field_.add(a, b) : field_.maximum(std::array{a, b});
  }

  FieldValue repaired(int id, const States& part, const States& now) {
    const Reduction& reduction = nest_.reductions[id];
    FieldValue value = part.at(id);
    if (!program_.runs_with_leaders(id)) return value;
    Probe probe(field_, nest_, now, part);
    if (reduction.scale) value = field_.multiply(value, probe.at(reduction.scale, point(reduction, 0)));
    return reduction.shift ? field_.add(value, probe.at(reduction.shift, point(reduction, 0))) : value;
  }

  /// One step, which takes the terms from `first` up to `end`.
  States stepped(const States& before, int first, int end) {
    States now;
    for (const int id : loop_.reductions) {
      const Reduction& reduction = nest_.reductions[id];
      FieldValue value = repaired(id, before, now);
      Probe probe(field_, nest_, now, before);
      for (int term = first; term < end; ++term)
        value = combined(id, value, probe.at(reduction.term, point(reduction, term)));
      now[id] = value;
    }
    return now;
  }

  States merged(const States& a, const States& b) {
    States now;
    for (const int id : loop_.reductions) {
      const FieldValue value = combined(id, repaired(id, a, now), repaired(id, b, now));
      now[id] = value;
    }
    return now;
  }

  const TileProgram& program_;
  const Nest& nest_;
  const Loop& loop_;
  Field field_;
};

/// The corners of a box along the axes whose positions a term uses.
std::vector<Point> corners_of(const Box& box, const Expr& term) {
  Axes axes;
  for (const Expr& position : nodes_of({term}, Op::Position)) axes = set_union(axes, position->axes);
  axes.resize(std::min(count_of(axes), most_corner_axes));
  std::vector<Point> corners(1);
  for (const Stretch& side : box) corners[0].emplace_back(side.first);
  for (const Axis axis : axes) {
    for (Point corner : std::vector(corners)) {
      corner[axis.id] = box[axis.id].end - 1;
      corners.push_back(corner);
    }
  }
  return corners;
}

std::string fault_at_block(const TileProgram& program, const Loop& loop, Box box, u64 seed) {
  Field field(seed);
  const States none;
  Probe probe(field, program.nest, none, none, loop.axes[0].extent);
  const Stretch live = live_steps(program, loop, box, [&](const Expr& loaded) {
    const FieldValue value = probe.at(loaded, corners_of(box, loaded)[0]);
    return value.is_known ? truncate_to_integer(value.known) : 0;
  });
  const i64 steps = program.tile_count(loop.axes);
  for (const i64 step : {i64{0}, live.first - 1, live.end, steps - 1}) {
    if (step < 0 || step >= steps || (step >= live.first && step < live.end)) continue;
    move_box(program, loop.axes, step, box);
    for (const int id : loop.reductions) {
      const Reduction& reduction = program.nest.reductions[id];
      const FieldValue identity = field.constant(identity_of(reduction.monoid, reduction.term->kind));
      for (const Point& corner : corners_of(box, reduction.term)) {
        if (!same_value(probe.at(reduction.term, corner), identity))
          return format("step {} is skipped, but reduction {} has a term at {}", step, id, corner);
      }
    }
  }
  return "";
}

/// The first fault in any loop, however deep.
template <class Check>
std::string first_fault(const std::vector<Loop>& loops, const Check& check) {
  for (const Loop& loop : loops) {
    std::string fault = check(loop);
    if (fault.empty()) fault = first_fault(loop.inner, check);
    if (!fault.empty()) return fault;
  }
  return "";
}

}  // namespace

std::string fault_in_merges(const TileProgram& program, u64 seed) {
  return first_fault(program.loops, [&](const Loop& loop) -> std::string {
    bool runs = false;
    for (const int id : loop.reductions) {
      if (!program.runs_with_leaders(id)) continue;
      runs = true;
      if (const auto reason = why_unstable_frames(program.nest.reductions[id], program.nest.reductions))
        return format("reduction {} is unstable: {}", id, *reason);
    }
    return runs ? MergeCheck(program, loop, seed).fault() : "";
  });
}

std::string fault_in_limits(const TileProgram& program, u64 seed) {
  Random random(seed);
  // With tiles of one element, a bound that is off by one shows at every block.
  TileProgram pointwise = program;
  std::ranges::fill(pointwise.tiling.tiles, 1);
  return first_fault(program.loops, [&](const Loop& loop) {
    std::string fault;
    const int blocks = step_limits(program, loop).empty() ? 0 : sampled_blocks;
    for (int block = 0; block < 2 * blocks && fault.empty(); ++block) {
      const TileProgram& tiled = block < blocks ? program : pointwise;
      Box box = first_box(tiled);
      for (const Axis axis : program.nest.axes) {
        const i64 tiles = tiled.tile_count(axis);
        move_box(tiled, {axis}, block % blocks < 2 ? block % blocks * (tiles - 1) : random.below(tiles), box);
      }
      fault = fault_at_block(tiled, loop, box, random.next());
    }
    return fault;
  });
}

}  // namespace fw
