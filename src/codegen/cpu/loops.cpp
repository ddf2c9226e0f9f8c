#include "codegen/cpu/loops.h"

#include <algorithm>
#include <map>
#include <set>

#include "algebra/build.h"
#include "codegen/cpu/update.h"
#include "support/error.h"
#include "tile/step_limits.h"

namespace fw::cpu {
namespace {

constexpr u64 bit(int position) { return u64{1} << static_cast<unsigned>(position); }

class LoopWriter {
 public:
  LoopWriter(KernelWriter& kernel, const StagedNest& staged, const std::vector<CpuUpdate>& updates, const Chip& chip,
             Scratch& scratch)
      : kernel_(kernel),
        code_(kernel.code),
        program_(kernel.program),
        reductions_(kernel.program.nest.reductions),
        staged_(staged),
        scratch_(scratch) {
    kernel.states.resize(reductions_.size() + staged.stages.size());
    i64 work_size = 0;
    for (int r = 0; r < count_of(reductions_); ++r) {
      const Reduction& reduction = reductions_[r];
      const auto axis = vector_axis_among(updates[r].vector_axis, set_union(reduction.axes, reduction.over));
      require<Rejection>(axis || !updates[r].registers, "cpu: a register tile needs a vector axis");
      updates_.push_back(updates[r].registers ? product_update(kernel, r, *axis, *updates[r].registers, chip)
                                              : plain_update(kernel, r, reduction, axis));
      kernel.states[r] = updates_.back()->state_tile();
      work_size = std::max(work_size, updates_.back()->work_size());
      lay_out_stages(staged.needs[r], updates[r].vector_axis);
      if (reduction.exact_term) add_exact_update(r, axis);
    }
    if (work_size > 0) scratch.declare("float", 4, "work", work_size);
  }

  void write() {
    u64 ready = 0;
    for (const Loop& loop : program_.loops) {
      prepare(loop, {});
      write(loop, {}, ready);
    }
  }

 private:
  /// Sums the exact term into a state of its own.
  struct Exact {
    int id = 0;
    std::unique_ptr<Update> update;
  };

  [[nodiscard]] const ScratchTile& tile(int id) const { return kernel_.states[id]; }

  void lay_out_stages(u64 stages, int users_axis) {
    for (int s = 0; s < count_of(staged_.stages); ++s) {
      const int id = count_of(reductions_) + s;
      if ((stages & bit(s)) == 0 || tile(id).size != 0) continue;
      const Expr& stage = staged_.stages[s];
      const Axis last = program_.nest.axes[stage_axis(stage, users_axis)];
      kernel_.states[id] = lay_out_along(format("s{}", id), program_, stage->axes, last, kernel_.lanes);
    }
  }

  void add_exact_update(int r, std::optional<Axis> vector_axis) {
    Reduction exact = reductions_[r];
    exact.term = exact.exact_term;
    const int id = count_of(kernel_.states);
    exact_[r] = {id, plain_update(kernel_, id, std::move(exact), vector_axis)};
    kernel_.states.push_back(exact_[r].update->state_tile());
  }

  /// Writes what the updates in a loop need only once for all its steps.
  void prepare(const Loop& loop, const Axes& around) {
    const Axes looped = set_union(around, loop.axes);
    for (const Loop& inner : loop.inner) prepare(inner, looped);
    for (const int r : loop.reductions) {
      if (updates_[r]->prepares_once(looped)) in_scope([&] { updates_[r]->prepare(); });
    }
  }

  /// `ready` has a bit for each stage that is up to date.
  void write(const Loop& loop, const Axes& around, u64& ready) {
    const Axes looped = set_union(around, loop.axes);
    const i64 steps = program_.tile_count(loop.axes);
    const auto write_inner = [&](u64& stages) {
      for (const Loop& inner : loop.inner) write(inner, looped, stages);
    };
    for (const int r : loop.reductions) {
      if (steps > 1 || !updates_[r]->can_overwrite()) start(r, *updates_[r], steps);
    }
    std::vector<int> guarded = loop.reductions;
    std::erase_if(guarded, [&](int r) { return !exact_.contains(r); });

    // An exact pass goes through the same code for the inner loops, and so sees the same bits.
    if (!guarded.empty()) code_.open("for (bool exact = false;; exact = true)");
    for_each_step(loop, [&] {
      u64 in_step = ready;
      write_inner(in_step);
      if (!guarded.empty()) {
        code_.open("if (__builtin_expect(exact, false))");
        for (const int r : guarded) take_terms(exact_[r].id, *exact_[r].update, steps);
        code_.close();
        code_.open("else");
      }
      write_updates(loop, looped, in_step);
      if (!guarded.empty()) code_.close();
      if (steps == 1) ready = in_step;
    });
    if (!guarded.empty()) {
      code_.open("if (exact)");
      for (const int r : guarded) replace_where_not_finite(r, steps);
      code_.line("break;");
      code_.close();
    }
    for (const int r : loop.reductions) {
      if (!leads(loop, r)) finish(r, *updates_[r], steps);
    }
    if (guarded.empty()) return;
    break_if_finite(guarded);
    for (const int r : guarded) start(exact_[r].id, *exact_[r].update, steps);
    code_.close();
  }

  void for_each_step(const Loop& loop, const std::function<void()>& body) {
    const i64 steps = program_.tile_count(loop.axes);
    if (steps == 1) return body();
    const std::vector<StepLimit> limits = step_limits(program_, loop);
    if (limits.empty()) {
      code_.open("for (i64 step = 0; step < {}; ++step)", steps);
    } else {
      const std::string live = format("live{}", kernel_.values_named++);
      code_.line("LiveSteps {}{};", live, format("{0, {}}", steps));
      for (const StepLimit& limit : limits) write_limit(live, limit);
      code_.open("for (i64 step = {}.first; step < {}.last; ++step)", live, live);
    }
    declare_tiles(kernel_, loop.axes, "step");
    body();
    code_.close();
  }

  void write_limit(const std::string& live, const StepLimit& limit) {
    const std::string origins = index_source(limit.origins, [](Axis axis) { return format("begin{}", axis.id); });
    if (!limit.loaded) return code_.line("{}.limit({}, {});", live, origins, limit.per_step);
    Point(kernel_, std::nullopt, {}).for_each(limit.loaded->axes, [&](Point& point) {
      const std::string loaded = as_type(point.value(limit.loaded), VectorType::Longs);
      code_.line("{}.limit({} + within({}[0], {}), {});", live, origins, loaded, loaded_limit, limit.per_step);
    });
  }

  void write_updates(const Loop& loop, const Axes& looped, u64& ready) {
    const i64 steps = program_.tile_count(loop.axes);
    for (const int r : loop.reductions) {
      const Update& update = *updates_[r];
      const bool is_carried = update.carry_period(steps) != 0;
      write_stages(staged_.needs[r] & ~ready);
      ready |= staged_.needs[r];
      if (!update.prepares_once(looped)) in_scope([&] { update.prepare(); });
      if (leads(loop, r)) keep_earlier(r);
      if (program_.runs_with_leaders(r)) repair(r, is_carried);
      if (leads(loop, r) && is_carried) {
        // Its followers read it, so at each step it must hold the whole sum.
        code_.line("fill(s{}, {}, Reals{});", r, tile(r).size);
        in_scope([&] { update.write(false); });
        code_.line("carry<true>(s{}, total{}, {});", r, r, tile(r).size);
      } else {
        take_terms(r, update, steps);
      }
    }
  }

  void take_terms(int id, const Update& update, i64 steps) {
    in_scope([&] { update.write(steps == 1 && update.can_overwrite()); });
    if (const i64 period = update.carry_period(steps)) {
      code_.line("if ((step + 1) % {} == 0) carry<false>(s{}, total{}, {});", period, id, id, tile(id).size);
    }
  }

  void write_stages(u64 stages) {
    for (int s = 0; s < count_of(staged_.stages); ++s) {
      if ((stages & bit(s)) == 0) continue;
      const ScratchTile& stage = tile(count_of(reductions_) + s);
      const Expr& value = staged_.stages[s];
      const int along = stage_fill_axis(value, stage.axes.back().id, program_.tiling.tiles, kernel_.lanes);
      in_scope([&] { Point(kernel_, program_.nest.axes[along], {value}).fill(stage, value); });
    }
  }

  // States.

  void start(int id, const Update& update, i64 steps) {
    const Monoid monoid = id < count_of(reductions_) ? reductions_[id].monoid : Monoid::Sum;
    const Kind kind = id < count_of(reductions_) ? reductions_[id].term->kind : Kind::Real;
    const Value identity = constant_value(identity_of(monoid, kind), kind);
    code_.line("fill(s{}, {}, {});", id, tile(id).size,
               as_type(identity, kind == Kind::Real ? VectorType::Reals : VectorType::Longs));
    if (update.carry_period(steps) == 0) return;
    if (carried_.insert(id).second) scratch_.declare("double", 8, format("total{}", id), tile(id).size);
    code_.line("fill((float*)total{}, 2 * {}, Reals{});", id, tile(id).size);
  }

  void finish(int id, const Update& update, i64 steps) {
    if (update.carry_period(steps) != 0) code_.line("carry<true>(s{}, total{}, {});", id, id, tile(id).size);
  }

  /// Walks a real state along its layout. What the roots depend on goes outermost, so that they are computed least.
  void for_each_vector(int id, const std::vector<Expr>& roots, const Point::Body& body) {
    Axes axes = tile(id).axes;
    Point point(kernel_, axes.empty() ? std::nullopt : std::optional(axes.back()), roots);
    std::ranges::stable_partition(axes, [&](Axis axis) {
      return std::ranges::any_of(roots, [&](const Expr& root) { return depends_on(root, axis); });
    });
    in_scope([&] { point.for_each(axes, body); });
  }

  // Running sums.

  [[nodiscard]] bool leads(const Loop& loop, int leader) const {
    return std::ranges::any_of(loop.reductions, [&](int r) {
      return program_.runs_with_leaders(r) && (program_.needs[r].leaders & bit(leader)) != 0;
    });
  }

  void keep_earlier(int leader) {
    ScratchTile earlier = tile(leader);
    earlier.name = format("earlier{}", leader);
    if (kept_earlier_.insert(leader).second) scratch_.declare(earlier);
    code_.line("copy({}, s{}, {});", earlier.name, leader, earlier.size);
  }

  /// A carried state is the sum of two parts, of which the precise one takes the shift.
  void repair(int r, bool is_carried) {
    const Reduction& sum = reductions_[r];
    ScratchTile totals = tile(r);
    totals.name = format("total{}", r);
    for_each_vector(r, sum.repairs(), [&](Point& point) {
      const std::string scale = sum.scale ? point.value(sum.scale).text : "";
      const std::string shift = sum.shift ? point.value(sum.shift).text : "";
      if (sum.scale) code_.line("scale_by({}, {});", tile(r).address(), scale);
      if (sum.scale && is_carried) code_.line("scale_by({}, {});", totals.address(), scale);
      if (sum.shift) code_.line("shift_by({}, {});", (is_carried ? totals : tile(r)).address(), shift);
    });
  }

  // Exact terms.

  void break_if_finite(const std::vector<int>& guarded) {
    code_.line("Ints failed{};");
    for (const int r : guarded) {
      for_each_vector(r, {}, [&](Point& point) {
        const Value sums = point.value(state(r, Kind::Real, reductions_[r].axes));
        code_.line("failed |= {};", point.masked(format("is_not_finite({})", sums.text), "Ints{}"));
      });
    }
    code_.line("if (!any(failed)) break;");
  }

  void replace_where_not_finite(int r, i64 steps) {
    const Exact& exact = exact_[r];
    finish(exact.id, *exact.update, steps);
    for_each_vector(r, {}, [&](Point& point) {
      const std::string first = point.value(state(r, Kind::Real, reductions_[r].axes)).text;
      const std::string second = point.value(state(exact.id, Kind::Real, reductions_[r].axes)).text;
      code_.line("write({}, select(is_not_finite({}), {}, {}));", tile(r).address(), first, second, first);
    });
  }

  void in_scope(const std::function<void()>& body) {
    code_.open("");
    body();
    code_.close();
  }

  KernelWriter& kernel_;
  Code& code_;
  const TileProgram& program_;
  const std::vector<Reduction>& reductions_;
  const StagedNest& staged_;
  Scratch& scratch_;
  std::vector<std::unique_ptr<Update>> updates_;
  std::map<int, Exact> exact_;
  std::set<int> carried_;
  std::set<int> kept_earlier_;
};

}  // namespace

void write_loops(KernelWriter& kernel, const StagedNest& staged, const std::vector<CpuUpdate>& updates,
                 const Chip& chip, Scratch& scratch) {
  LoopWriter(kernel, staged, updates, chip, scratch).write();
}

void declare_tiles(KernelWriter& kernel, const Axes& axes, const std::string& number) {
  const TileProgram& program = kernel.program;
  const i64 all = program.tile_count(axes);
  i64 inside = all;
  for (const Axis axis : axes) {
    const i64 count = program.tile_count(axis);
    if (count == 1) continue;
    const std::string remainder = inside == all ? "" : format(" % {}", count);
    inside /= count;
    const std::string digit = number + (inside == 1 ? "" : format(" / {}", inside)) + remainder;
    const std::string end = format("begin{} + {}", axis.id, program.tile(axis));
    kernel.code.line("const i64 begin{} = {} * {}, end{} = {};", axis.id, digit, program.tile(axis), axis.id,
                     program.is_ragged(axis) ? format("smaller({}, {})", end, axis.extent) : end);
  }
}

std::optional<Axis> vector_axis_among(int id, const Axes& choices) {
  if (id < 0) return std::nullopt;
  const auto found = std::ranges::find(choices, id, &Axis::id);
  require<Rejection>(found != choices.end(), "cpu: the vector axis i{} is not among {}", id, choices);
  return *found;
}

}  // namespace fw::cpu
