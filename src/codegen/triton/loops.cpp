#include "codegen/triton/loops.h"

#include <algorithm>

#include "codegen/triton/scalar.h"
#include "tile/step_limits.h"

namespace fw::triton {
namespace {

std::string held_type(const Reduction& reduction) {
  return reduction.term->kind == Kind::Boolean ? "tl.int32" : value_type(reduction.term->kind);
}

std::string identity(const TileProgram& program, const Reduction& reduction, const Frame& frame) {
  const Kind kind = reduction.term->kind;
  return format("tl.full({}, {}, {})", shape_of(program, frame), literal(identity_of(reduction.monoid, kind), kind),
                held_type(reduction));
}

/// A tensor of the frame's full size, merged along the reduced axes.
std::string reduced(const Reduction& reduction, const Frame& frame, std::string text) {
  for (int dimension = count_of(frame.dimensions) - 1; dimension >= 0; --dimension) {
    if (!contains(reduction.over, frame.dimensions[dimension][0])) continue;
    text = format(reduction.monoid == Monoid::Sum ? "tl.sum({}, {})" : "tl.reduce({}, {}, max_of)", text, dimension);
  }
  return text;
}

}  // namespace

LoopWriter::LoopWriter(Emitter& emitter, const NestFacts& facts, const std::vector<Use>& uses)
    : emitter_(emitter), writer_(emitter.writer), program_(emitter.program), facts_(facts), uses_(uses) {
  for (const Use& use : uses) {
    if (!use.dot) continue;
    const Dot& dot = *use.dot;
    dot_frames_.push_back({{dot.rows.axes, dot.columns.axes}});
    dot_frames_.push_back(frame_of(dot, dot.rows, {{dot.rows.axes, dot.depth}}));
    dot_frames_.push_back(frame_of(dot, dot.columns, {{dot.depth, dot.columns.axes}}));
  }
}

// An operand is computed as it lies in memory, so that two dots which take it in different ways load it once.
Frame LoopWriter::frame_of(const Dot& dot, const DotSide& side, const Frame& as_multiplied) const {
  const Access* access = largest_access(facts_, *side.work);
  if (side.is_chained || access == nullptr || !access->contiguous) return as_multiplied;
  return std::ranges::count(side.axes, *access->contiguous) > 0 ? Frame{{dot.depth, side.axes}}
                                                                : Frame{{side.axes, dot.depth}};
}

Frame LoopWriter::frame_for(const Axes& axes, const Axes& over, const Access* access) const {
  const Frame plain = Frame::of(wide_axes(program_, axes, access));
  const auto found = std::ranges::find_if(dot_frames_, [&](const Frame& frame) {
    return frame.axes() == plain.axes() && frame.without(over).axes() == plain.without(over).axes();
  });
  return found == dot_frames_.end() ? plain : *found;
}

Frame LoopWriter::term_frame(int id) const {
  const ReductionFacts& facts = facts_.reductions[id];
  return frame_for(facts.all_axes, reduction(id).over, largest_access(facts_, facts.work));
}

/// The arguments of the loop's `range`.
std::string LoopWriter::steps_of(const Loop& loop) {
  const i64 steps = program_.tile_count(loop.axes);
  std::string first = "0";
  std::string last = text_of(steps);
  for (const StepLimit& limit : step_limits(program_, loop)) {
    std::string slack = emitter_.index(limit.origins, {}).text;
    if (limit.loaded) {
      slack += format(" + tl.minimum(tl.maximum({}, -{}), {})", emitter_.evaluate(limit.loaded, {}).text, loaded_limit,
                      loaded_limit);
    }
    const bool is_first = limit.per_step > 0;
    const i64 stride = std::abs(limit.per_step);
    // Triton's division truncates, so nothing negative is divided.
    slack = writer_.named({format("tl.cast({}, tl.int64)", slack), writer_.level()}, "slack").text;
    const std::string count = is_first ? format("{} - {}", stride - 1, slack) : format("{} + {}", slack, stride);
    std::string& end = is_first ? first : last;
    const std::string name = writer_.fresh(is_first ? "first_step" : "last_step");
    writer_.line("{} = tl.{}({}, tl.minimum(tl.maximum({}, 0) // {}, {}).to(tl.int{}))", name,
                 is_first ? "maximum" : "minimum", end, count, stride, steps, steps < (i64{1} << 31) ? 32 : 64);
    end = name;
  }
  return first == "0" ? last : format("{}, {}", first, last);
}

void LoopWriter::open(const Loop& loop, const std::string& steps, int stages) {
  if (loop.axes.empty()) return;
  const std::string step = writer_.fresh("step");
  writer_.open_loop(stages > 1 ? format("for {} in tl.range({}, num_stages={})", step, steps, stages)
                               : format("for {} in range({})", step, steps));
  std::vector<i64> counts;
  for (const Axis axis : loop.axes) counts.push_back(program_.tile_count(axis));
  for (int i = 0; i < count_of(counts); ++i)
    emitter_.set_origin(loop.axes[i], {digit_of({step}, counts, i), writer_.level()});
}

void LoopWriter::start(int id, const Loop& loop) {
  const Use& use = uses_[id];
  State& state = emitter_.states[id];
  state.frame =
      use.dot ? Frame{{use.dot->rows.axes, use.dot->columns.axes}} : term_frame(id).without(reduction(id).over);
  state.now = {writer_.fresh(format(use.is_deferred ? "partial{}" : "state{}", id)), writer_.level()};
  if (loop.axes.empty()) return;
  ++state.now.level;
  writer_.line("{} = {}", state.now.text,
               identity(program_, reduction(id), use.is_deferred ? term_frame(id) : state.frame));
}

void LoopWriter::repair(int id) {
  const State& state = emitter_.states[id];
  if (const Expr& scale = reduction(id).scale)
    writer_.line("{} *= {}", state.now.text, emitter_.evaluate(scale, state.frame).text);
  if (const Expr& shift = reduction(id).shift)
    writer_.line("{} += {}", state.now.text, emitter_.evaluate(shift, state.frame).text);
}

void LoopWriter::multiply(int id, const Loop& loop) {
  const Dot& dot = *uses_[id].dot;
  const auto operand = [&](const DotSide& side, const Frame& as_multiplied) {
    const Frame frame = frame_of(dot, side, as_multiplied);
    return converted(program_, emitter_.operand(side.value, reduction(id), dot.dtype, frame), frame, as_multiplied)
        .text;
  };
  std::string operands = operand(dot.rows, {{dot.rows.axes, dot.depth}});
  operands += ", " + operand(dot.columns, {{dot.depth, dot.columns.axes}});
  if (dot.dtype == DType::Float32) operands += R"(, input_precision="ieee")";
  const std::string& state = emitter_.states[id].now.text;
  if (loop.axes.empty()) {
    writer_.line("{} = tl.dot({})", state, operands);
  } else if (dot.dtype == DType::Float32) {
    // Summing a step by itself keeps the error near that of a pairwise sum. Triton would fold a plain `+` into the dot.
    writer_.line("{} = tl.fma(tl.dot({}), 1.0, {})", state, operands, state);
  } else {
    writer_.line(dot.ends_in_its_step ? "{} = finished(tl.dot({}, {}))" : "{} = tl.dot({}, {})", state, operands,
                 state);
  }
}

void LoopWriter::accumulate(int id, const Loop& loop) {
  const Reduction& sum = reduction(id);
  const Expr& term = sum.exact_term ? sum.exact_term : sum.term;
  const Frame frame = term_frame(id);
  const std::string& state = emitter_.states[id].now.text;
  const bool is_deferred = uses_[id].is_deferred;
  if (const auto contraction = is_deferred ? as_contraction(sum.monoid, sum.over, term) : std::nullopt) {
    const Value left = emitter_.term(contraction->left, sum, frame);
    writer_.line("{} = tl.fma({}, {}, {})", state, left.text, emitter_.term(contraction->right, sum, frame).text,
                 state);
    return;
  }
  Value terms = emitter_.term(term, sum, frame);
  if (!is_deferred) terms.text = reduced(sum, frame, filled(program_, frame, term->axes, terms).text);
  if (loop.axes.empty()) {
    writer_.line("{} = {}", state, terms.text);
  } else if (sum.monoid == Monoid::Sum) {
    writer_.line("{} += {}", state, terms.text);
  } else {
    writer_.line("{} = max_of({}, {})", state, state, terms.text);
  }
}

// The whole tile is summed again, a point of the depth at a time, which takes no more registers than the dot did.
void LoopWriter::redo_if_not_finite(int id, const Loop& loop, const std::string& steps) {
  const Reduction& sum = reduction(id);
  const State state = emitter_.states[id];
  std::vector<Value> faults;
  emitter_.add_edges(faults, sum.axes, state.frame);
  faults.push_back({format("~is_finite({})", state.now.text)});
  writer_.open_branch(format("if tl.max({}.to(tl.int32)) != 0", Value{all_of(faults).text, 0, true}.closed()));
  writer_.line("{} = {}", state.now.text, identity(program_, sum, state.frame));
  open(loop, steps, 1);
  if (!nodes_of({sum.exact_term}, Op::State).empty()) {
    for (const Loop& inner : loop.inner) write(inner);
  }
  Frame frame = state.frame;
  frame.walked = uses_[id].dot->depth;
  frame.point = {writer_.fresh("point"), writer_.level() + 1};
  writer_.open_loop(format("for {} in range({})", frame.point.text, width_of(program_, frame.walked)));
  writer_.line("{} += {}", state.now.text, emitter_.term(sum.exact_term, sum, frame).text);
  writer_.close();
  if (!loop.axes.empty()) writer_.close();
  writer_.close();
}

void LoopWriter::write(const Loop& loop, int stages) {
  const std::string steps = steps_of(loop);
  u64 leaders = 0;
  for (const int id : loop.reductions) {
    start(id, loop);
    if (program_.runs_with_leaders(id)) leaders |= program_.needs[id].leaders;
  }
  const bool has_dot = std::ranges::any_of(loop.reductions, [&](int id) { return uses_[id].dot.has_value(); });
  open(loop, steps, has_dot ? 1 : stages);
  for (const Loop& inner : loop.inner) write(inner);
  for (const int id : loop.reductions) {
    State& state = emitter_.states[id];
    if (!loop.axes.empty() && ((leaders >> static_cast<unsigned>(id)) & 1U) != 0) {
      state.earlier = {writer_.fresh(format("earlier{}", id)), state.now.level};
      writer_.line("{} = {}", state.earlier.text, state.now.text);
    }
    if (!loop.axes.empty() && program_.runs_with_leaders(id)) repair(id);
    uses_[id].dot ? multiply(id, loop) : accumulate(id, loop);
  }
  if (!loop.axes.empty()) writer_.close();
  for (const int id : loop.reductions) {
    Value& state = emitter_.states[id].now;
    state.level = writer_.level();
    if (uses_[id].is_deferred)
      state = writer_.named({reduced(reduction(id), term_frame(id), state.text), state.level}, format("state{}", id));
  }
  for (const int id : loop.reductions) {
    if (uses_[id].dot && reduction(id).exact_term) redo_if_not_finite(id, loop, steps);
  }
}

}  // namespace fw::triton
