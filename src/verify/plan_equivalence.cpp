#include "verify/plan_equivalence.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <unordered_set>

#include "algebra/build.h"
#include "support/error.h"
#include "support/hash.h"
#include "tile/check.h"
#include "verify/box.h"
#include "verify/field_evaluator.h"
#include "verify/loop_checks.h"

namespace fw {
namespace {

/// In operations, for the kernel's side of one step.
constexpr double wanted_work = 120'000;
constexpr i64 most_work = 50'000'000;
constexpr int fewest_elements = 3;
constexpr int most_elements = 24;
constexpr int most_permuted_axes = 4;
constexpr int sampled_exact_terms = 16;
constexpr i64 all_terms = std::numeric_limits<i64>::max();
constexpr i64 most_thinned_terms = 512;

/// For the volume of a thinned reduction, the row-major positions at which both sides take terms.
using Supports = std::map<i64, std::set<i64>>;

Shape coordinates_of(i64 position, const Axes& axes) {
  Shape coordinates(axes.size());
  for (std::size_t i = axes.size(); i-- > 0; position /= axes[i].extent) coordinates[i] = position % axes[i].extent;
  return coordinates;
}

/// Finds the subscripts of the element at an offset.
class Locator {
 public:
  explicit Locator(TensorType type) : type_(std::move(type)), order_(type_.shape.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, std::greater{}, [&](int dimension) { return type_.strides[dimension]; });
  }

  /// False for an offset in a gap, or outside the tensor.
  bool locate(i64 offset, std::vector<Index>& subscripts) const {
    subscripts.resize(order_.size());
    return offset >= 0 && search(0, offset, type_.span() - 1, subscripts);
  }

 private:
  bool search(std::size_t depth, i64 offset, i64 reach, std::vector<Index>& subscripts) const {
    if (depth == order_.size()) return offset == 0;
    const i64 stride = type_.strides[order_[depth]];
    const i64 last = type_.shape[order_[depth]] - 1;
    reach -= stride * last;
    for (i64 i = stride == 0 ? 0 : std::min(last, offset / stride); i >= 0 && offset - (i * stride) <= reach; --i) {
      subscripts[order_[depth]] = i;
      if (search(depth + 1, offset - (i * stride), reach, subscripts)) return true;
    }
    return false;
  }

  TensorType type_;
  std::vector<int> order_;
};

/// What both sides know of one step.
struct Setting {
  const Plan& plan;
  const std::vector<int>& arguments;
  const TileProgram& program;
  /// For each buffer.
  std::vector<Locator> locators;
  /// For each reduction that is placed.
  std::map<int, const Loop*> loops;

  [[nodiscard]] const Temporary* temporary(int buffer) const {
    const int number = arguments[buffer] - count_of(plan.form.inputs) - count_of(plan.form.outputs);
    return number < 0 ? nullptr : &plan.temporaries[number];
  }

  void find_loops(const std::vector<Loop>& among) {
    for (const Loop& loop : among) {
      for (const int id : loop.reductions) loops[id] = &loop;
      find_loops(loop.inner);
    }
  }
};

/// Both sides need whole numbers to find their elements, so a lookup is a random one that follows from its value.
class StepSide : public FieldEvaluator {
 public:
  explicit StepSide(Field& field) : FieldEvaluator(field, most_work) {}

 private:
  [[nodiscard]] Index subscript(const FieldValue& value, i64 extent) const override {
    return value.is_known ? truncate_to_integer(value.known)
                          : static_cast<i64>(scramble(value.number.p) % static_cast<u64>(extent));
  }
};

class FormSide : public StepSide {
 public:
  /// `order` numbers the permutation of its bound axes in which a thinned definition counts positions.
  FormSide(Field& field, const Setting& setting, const Supports& supports, int order)
      : StepSide(field), form_(setting.plan.form), supports_(supports), order_(order) {
    for (int buffer = 0; buffer < count_of(setting.arguments); ++buffer) {
      const Temporary* temporary = setting.temporary(buffer);
      if (temporary != nullptr && !setting.program.nest.buffers[buffer].written) read_.insert(temporary->holds.get());
    }
  }

 private:
  FieldValue load(const Node& leaf, std::span<const Index> subscripts) override {
    i64 offset = 0;
    for (std::size_t d = 0; d < subscripts.size(); ++d)
      offset += subscripts[d].constant() * form_.inputs[leaf.id].strides[d];
    const Index flat = offset;
    return input(leaf.id, leaf.dtype, {&flat, 1});
  }

  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    return read_.contains(leaf.def.get()) ? opaque(*leaf.def, arguments) : evaluate(*leaf.def, arguments);
  }

  Domain domain(const Definition& definition) override {
    const auto support = supports_.find(volume(definition.bound));
    if (support == supports_.end()) {
      spend(4 * volume(definition.bound));
      return whole_domain(definition.bound);
    }
    Axes permuted = definition.bound;
    for (int i = 0; i < order_; ++i) std::ranges::next_permutation(permuted);
    Domain domain;
    for (const i64 position : support->second) {
      const Shape coordinates = coordinates_of(position, permuted);
      for (const Axis axis : definition.bound) {
        domain.coordinates.emplace_back(coordinates[std::ranges::find(permuted, axis) - permuted.begin()]);
      }
    }
    return domain;
  }

  const Program& form_;
  const Supports& supports_;
  int order_;
  std::unordered_set<const Definition*> read_;
};

class KernelSide : public StepSide {
 public:
  KernelSide(Field& field, const Setting& setting, const Supports& supports)
      : StepSide(field), setting_(setting), program_(setting.program), supports_(supports) {
    for (const Reduction& each : program_.nest.reductions)
      states_.push_back({each.monoid, each.axes, each.over, each.term});
  }

 private:
  virtual FieldValue held(const Definition& definition, std::span<const Index> subscripts) {
    return opaque(definition, subscripts);
  }

  FieldValue load(const Node& leaf, std::span<const Index> offset) override {
    const Temporary* temporary = setting_.temporary(leaf.id);
    if (temporary != nullptr && setting_.locators[leaf.id].locate(offset[0].constant(), subscripts_)) {
      return held(*temporary->holds, subscripts_);
    }
    return input(setting_.arguments[leaf.id], leaf.dtype, offset);
  }

  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    const Definition& state = states_[leaf.id];
    // A count is of all the terms, however few of them are sampled.
    const bool is_count = state.monoid == Monoid::Sum && is_constant(state.body, 1);
    return is_count ? field().position(volume(state.bound)) : evaluate(state, arguments);
  }

  /// The points of each step of each share, in order. The monoids are associative here, so merging is implied.
  Domain domain(const Definition& state) override {
    const Loop& loop = *setting_.loops.at(static_cast<int>(&state - states_.data()));
    const auto support = supports_.find(volume(state.bound));
    Box box = first_box(program_);
    Domain domain;
    for (const auto& [first, end] : shares_of(program_, loop)) {
      if (support == supports_.end()) {
        for (i64 step = first; step < end; ++step) {
          move_box(program_, loop.axes, step, box);
          append_box(state.bound, box, domain);
        }
        continue;
      }
      for (const i64 position : support->second) {
        const Shape point = coordinates_of(position, state.bound);
        const i64 step = step_holding(loop, state.bound, point);
        move_box(program_, loop.axes, step, box);
        if (step < first || step >= end || !holds(box, state.bound, point)) continue;
        domain.coordinates.insert(domain.coordinates.end(), point.begin(), point.end());
      }
    }
    return domain;
  }

  void append_box(const Axes& over, const Box& box, Domain& domain) {
    Axes sides = over;
    for (Axis& side : sides) side.extent = box[side.id].end - box[side.id].first;
    spend(4 * volume(sides));
    std::size_t i = 0;
    for (const Index& offset : whole_domain(sides).coordinates) {
      domain.coordinates.emplace_back(box[over[i++ % over.size()].id].first + offset.constant());
    }
  }

  [[nodiscard]] i64 step_holding(const Loop& loop, const Axes& over, const Shape& point) const {
    i64 step = 0;
    for (const Axis axis : loop.axes) {
      step = (step * program_.tile_count(axis)) +
             (point[std::ranges::find(over, axis) - over.begin()] / program_.tile(axis));
    }
    return step;
  }

  static bool holds(const Box& box, const Axes& over, const Shape& point) {
    for (std::size_t i = 0; i < over.size(); ++i) {
      if (point[i] < box[over[i].id].first || point[i] >= box[over[i].id].end) return false;
    }
    return true;
  }

  const Setting& setting_;
  const TileProgram& program_;
  const Supports& supports_;
  std::vector<Definition> states_;
  std::vector<Index> subscripts_;
};

/// True or false at random, mostly true, so that a mask which is applied twice is the same as one.
FieldValue decided(const Field& field, const FieldValue& condition) {
  return field.constant(scramble(condition.number.p) % 4 == 0 ? 0 : 1);
}

/// The form with every reduction opaque.
class OperandSide : public FormSide {
 public:
  using FormSide::FormSide;

 private:
  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    return leaf.def->monoid == Monoid::None ? evaluate(*leaf.def, arguments) : opaque(*leaf.def, arguments);
  }
  FieldValue undecided(const FieldValue& condition) override { return decided(field(), condition); }
};

/// Single terms of a kernel. An operand in memory is what the form says, and so is 0 where it is masked.
class TermSide : public KernelSide {
 public:
  TermSide(Field& field, const Setting& setting, const Supports& none)
      : KernelSide(field, setting, none), operands_(field, setting, none, 0) {}

 private:
  FieldValue held(const Definition& definition, std::span<const Index> subscripts) override {
    return definition.monoid == Monoid::None ? operands_.evaluate(definition, subscripts)
                                             : opaque(definition, subscripts);
  }
  FieldValue element(const Node& leaf, std::span<const Index> arguments) override {
    return input(-1 - leaf.id, DType::Float32, arguments);
  }
  FieldValue undecided(const FieldValue& condition) override { return decided(field(), condition); }

  OperandSide operands_;
};

std::string fault_in_exact_terms(const Setting& setting, u64 seed) {
  const Nest& nest = setting.program.nest;
  Random random(seed);
  Field field(seed);
  for (const Reduction& reduction : nest.reductions) {
    if (!reduction.exact_term) continue;
    const Definition term{.parameters = nest.axes, .body = reduction.term};
    const Definition exact{.parameters = nest.axes, .body = reduction.exact_term};
    const Supports none;
    TermSide side(field, setting, none);
    for (int sample = 0; sample < sampled_exact_terms; ++sample) {
      std::vector<Index> point;
      for (const Axis axis : nest.axes) point.emplace_back(sample == 0 ? axis.extent - 1 : random.below(axis.extent));
      if (!same_value(side.evaluate(term, point), side.evaluate(exact, point)))
        return format("at {}, the exact terms differ from the others", point);
    }
  }
  return "";
}

/// The operations for one stored element, if no reduction takes more than `limit` terms.
double work_for_element(const Nest& nest, i64 limit) {
  std::vector<double> elements(nest.reductions.size(), 1);
  double work = count_of(nodes_of(nest.roots()));
  for (int id = count_of(nest.reductions) - 1; id >= 0; --id) {
    const Reduction& reduction = nest.reductions[id];
    const double terms = elements[id] * static_cast<double>(std::min(volume(reduction.over), limit));
    for (const Expr& node : nodes_of({reduction.term})) {
      const double times = depends_on(node, reduction.over) ? terms : elements[id];
      work += times * (node->op == Op::Recip || node->op == Op::Tanh ? 20 : 1);
      if (node->op != Op::State) continue;
      const auto distinct = static_cast<double>(volume(set_difference(node->axes, nest.output_axes())));
      elements[node->id] = std::max(elements[node->id], std::min(times, distinct));
    }
  }
  return work;
}

/// The most terms that each reduction can be given.
i64 affordable_terms(const Nest& nest) {
  i64 limit = all_terms;
  while (limit > 4 && work_for_element(nest, limit) * fewest_elements > wanted_work) {
    limit = std::min(limit / 2, most_thinned_terms);
  }
  return limit;
}

int orders_of_bound_axes(const Program& form) {
  int rank = 0;
  for (const Def& def : form.definitions()) rank = std::max(rank, count_of(def->bound));
  int orders = 1;
  for (int i = 2; i <= std::min(rank, most_permuted_axes); ++i) orders *= i;
  return orders;
}

/// For each reduction of more than `limit` terms: its ends, the edges of its shares, and random positions.
Supports thin(const Setting& setting, i64 limit, Random& random) {
  const TileProgram& program = setting.program;
  Supports supports;
  for (const auto& [id, loop] : setting.loops) {
    const Axes& over = program.nest.reductions[id].over;
    if (volume(over) <= limit) continue;
    std::set<i64>& support = supports[volume(over)];
    support.insert({0, volume(over) - 1, random.below(volume(over))});
    Box box = first_box(program);
    for (const Stretch& steps : shares_of(program, *loop)) {
      move_box(program, loop->axes, steps.end - 1, box);
      i64 position = 0;
      for (const Axis axis : over) position = (position * axis.extent) + box[axis.id].end - 1;
      if (count_of(support) < limit / 2) support.insert({position, (position + 1) % volume(over)});
    }
  }
  for (auto& [terms, support] : supports) {
    while (count_of(support) < limit) support.insert(random.below(terms));
  }
  return supports;
}

/// The last element, a random one, the first, and then mixtures of edges and random coordinates.
std::vector<Shape> sample_elements(const TileProgram& program, int count, Random& random) {
  const Axes axes = program.nest.output_axes();
  std::vector<Shape> elements;
  for (i64 i = 0; i < std::min<i64>(count, volume(axes)); ++i) {
    Shape point = coordinates_of(i, axes);
    for (const Axis axis : volume(axes) <= count ? Axes() : axes) {
      const i64 last_tile = (program.tile_count(axis) - 1) * program.tile(axis);
      const Shape choices = {axis.extent - 1, random.below(axis.extent), 0, last_tile, random.below(axis.extent)};
      point[axis.id] = i < fewest_elements ? choices[i] : random.pick(choices);
    }
    elements.push_back(point);
  }
  return elements;
}

Verdict verdict_of(const std::string& fault) {
  if (!fault.empty()) return {Verdict::Outcome::Different, fault};
  return {Verdict::Outcome::Equal, "the tile programs agree with their form in a finite field"};
}

class StepCheck {
 public:
  StepCheck(const Setting& setting, u64 seed) : setting_(setting), nest_(setting.program.nest), seed_(seed) {
    for (const Store& store : nest_.stores) {
      if (const Temporary* temporary = setting.temporary(store.buffer)) {
        claims_.push_back({&store, {.parameters = nest_.output_axes(), .body = store.value}, *temporary->holds});
        continue;
      }
      const Program& form = setting.plan.form;
      const auto& [type, value, in_place] = form.outputs.at(setting.arguments[store.buffer] - form.inputs.size());
      const auto claim = [&, axes = axes_of(type.shape)](const Expr& made, const Expr& wanted) {
        claims_.push_back(
            {&store, {.parameters = nest_.output_axes(), .body = made}, {.parameters = axes, .body = wanted}});
      };
      claim(store.value, value);
      require<Rejection>(store.in_place.is_partial() == in_place.is_partial(),
                         "a store has lost or gained a condition");
      if (in_place.condition) claim(store.in_place.condition, in_place.condition);
      if (in_place)
        claim(position(store.address()),
              position(flat_offset(in_place.target->indices, form.inputs[in_place.target->id].strides)));
    }
  }

  Verdict run() {
    Random random(seed_);
    const i64 limit = affordable_terms(nest_);
    const Supports supports = thin(setting_, limit, random);
    const double affordable = wanted_work / work_for_element(nest_, limit);
    const int count = static_cast<int>(std::clamp<double>(affordable, fewest_elements, most_elements));
    std::vector<Shape> elements = sample_elements(setting_.program, count, random);
    const std::string fault = compare(elements, supports, 0);
    if (fault.empty() || supports.empty()) return verdict_of(fault);

    // A kernel may take a definition's terms in another order, and then the same positions are other terms.
    for (int order = 1; order < orders_of_bound_axes(setting_.plan.form); ++order) {
      if (compare(elements, supports, order).empty()) return verdict_of("");
    }
    elements.resize(std::min(count_of(elements), fewest_elements));
    if (work_for_element(nest_, all_terms) * fewest_elements < most_work / 4.0)
      return verdict_of(compare(elements, {}, 0));
    return {Verdict::Outcome::NotProved, "not proved: on a sample of its terms, " + fault};
  }

 private:
  /// The first difference, or nothing.
  [[nodiscard]] std::string compare(const std::vector<Shape>& elements, const Supports& supports, int order) const {
    Field field(seed_, false);
    FormSide form(field, setting_, supports, order);
    KernelSide kernel(field, setting_, supports);
    std::vector<Index> subscripts;
    for (const Shape& element : elements) {
      const std::vector<Index> point(element.begin(), element.end());
      for (const Claim& claim : claims_) {
        const Store& store = *claim.store;
        const i64 offset = store.offset.evaluate(element.data());
        const int tensor = setting_.arguments[store.buffer];
        if (!setting_.locators[store.buffer].locate(offset, subscripts)) {
          return format("offset {} is no element of tensor {}", offset, tensor);
        }
        const FieldValue wanted = form.evaluate(claim.wanted, subscripts);
        if (!same_value(wanted, kernel.evaluate(claim.made, point)))
          return format("element {} of tensor {} differs from the form's", subscripts, tensor);
      }
    }
    return "";
  }

  const Setting& setting_;
  const Nest& nest_;
  u64 seed_;
  /// A store's value, condition or address, and what the form says of it.
  struct Claim {
    const Store* store;
    Definition made;
    Definition wanted;
  };
  std::vector<Claim> claims_;
};

}  // namespace

Verdict verify_step(const Plan& plan, int step, const TileProgram& program, u64 seed) {
  Verdict verdict;
  try {
    check_tile_program(program);
    const Step& planned = plan.steps.at(step);
    require<Rejection>(program.nest.buffers == planned.nest.buffers, "its buffers are not those of the plan");
    Setting setting{plan, planned.arguments, program, {}, {}};
    std::vector<TensorType> tensors = plan.tensors();
    for (const int tensor : planned.arguments) {
      if (const Output* output = plan.in_place(tensor)) tensors[tensor] = output->type;
      setting.locators.emplace_back(tensors.at(tensor));
    }
    for (const Store& store : program.nest.stores) {
      const int tensor = planned.arguments[store.buffer];
      require<Rejection>(
          tensor >= count_of(plan.form.inputs) && tensors[tensor].elements() == volume(store.offset.axes()),
          "its store does not cover tensor {}, or that is an input", tensor);
    }
    setting.find_loops(program.loops);
    verdict = StepCheck(setting, seed).run();
    for (const std::string& fault :
         {fault_in_exact_terms(setting, seed), fault_in_merges(program, seed), fault_in_limits(program, seed)}) {
      if (!fault.empty()) verdict = verdict_of(fault);
    }
  } catch (const Rejection& fault) {
    verdict = verdict_of(fault.what());
  } catch (const OutOfWork&) {
    verdict = {Verdict::Outcome::NotProved, "not proved within the work allowed"};
  }
  if (!verdict) verdict.reason = format("kernel {}: {}", step, verdict.reason);
  return verdict;
}

Verdict verify_plan(const Plan& plan, std::span<const Tiling> tilings, u64 seed) {
  ensure(tilings.size() == plan.steps.size(), "{} tilings for {} kernels", tilings.size(), plan.steps.size());
  Verdict worst = verdict_of("");
  try {
    check_plan(plan);
    for (int step = 0; step < count_of(plan.steps) && worst.outcome != Verdict::Outcome::Different; ++step) {
      const Verdict verdict = verify_step(plan, step, tile_program(plan.steps[step].nest, tilings[step]), seed);
      if (!verdict) worst = verdict;
    }
  } catch (const Rejection& fault) {
    return verdict_of(fault.what());
  }
  return worst;
}

}  // namespace fw
