#include "tile/check.h"

#include <algorithm>
#include <set>
#include <span>

#include "algebra/check.h"
#include "algebra/print.h"
#include "support/error.h"

namespace fw {
namespace {

template <class... Arguments>
void demand(bool condition, std::string_view pattern, const Arguments&... arguments) {
  require<Rejection>(condition, pattern, arguments...);
}

bool is_subset(const Axes& part, const Axes& whole) { return set_difference(part, whole).empty(); }

Axes sorted(Axes axes) {
  std::ranges::sort(axes);
  return axes;
}

/// Pairs of a stride and an extent.
using Lattice = std::vector<std::pair<i64, i64>>;

/// Sorted by stride, with dimensions that continue one another joined, so that it depends only on the offsets.
Lattice simplified(Lattice lattice) {
  std::ranges::sort(lattice);
  Lattice joined;
  for (const auto& [stride, extent] : lattice) {
    if (extent == 1) continue;
    if (!joined.empty() && joined.back().first * joined.back().second == stride) {
      joined.back().second *= extent;
    } else {
      joined.emplace_back(stride, extent);
    }
  }
  return joined;
}

Lattice lattice_of(const Store& store) {
  Lattice lattice;
  for (const Axis axis : store.offset.axes()) lattice.emplace_back(std::abs(store.offset.stride(axis)), axis.extent);
  return simplified(lattice);
}

Lattice lattice_of(const TensorType& type) {
  Lattice lattice;
  for (std::size_t d = 0; d < type.shape.size(); ++d) lattice.emplace_back(type.strides[d], type.shape[d]);
  return simplified(lattice);
}

/// Whether each dimension steps over all the finer ones, or, for a small lattice, its offsets are distinct anyway.
bool is_injective(const Lattice& lattice) {
  constexpr i64 most_enumerated = 1 << 20;
  i64 reach = 0;
  i64 points = 1;
  bool nested = true;
  for (const auto& [stride, extent] : lattice) {
    nested = nested && stride > reach;
    reach += stride * (extent - 1);
    points *= extent;
  }
  if (nested || points > most_enumerated) return nested;
  std::vector<i64> offsets{0};
  for (const auto& [stride, extent] : lattice) {
    const std::size_t count = offsets.size();
    for (std::size_t i = 0; i < count * (extent - 1); ++i) offsets.push_back(offsets[i] + stride);
  }
  std::ranges::sort(offsets);
  return std::ranges::adjacent_find(offsets) == offsets.end();
}

void check_leaf(const Nest& nest, const Node& leaf, int states, const std::string& place) {
  demand(leaf.op != Op::Apply, "{} applies a definition", place);
  demand(has_clamped_lookups(leaf), "{} has a lookup that is not clamped", place);
  if (leaf.op == Op::Load) {
    demand(leaf.id >= 0 && leaf.id < count_of(nest.buffers) && leaf.indices.size() == 1 &&
               nest.buffers[leaf.id].dtype == leaf.dtype,
           "{} has a load that does not match buffer {}", place, leaf.id);
    demand(!nest.buffers[leaf.id].written, "{} reads buffer {}, which other blocks are writing", place, leaf.id);
  }
  if (leaf.op == Op::State || leaf.op == Op::Earlier) {
    demand(leaf.id >= 0 && leaf.id < states, "{} uses state {}, which is not an earlier one", place, leaf.id);
    const Reduction& used = nest.reductions[leaf.id];
    demand(leaf.kind == used.term->kind && leaf.indices == std::vector<Index>(used.axes.begin(), used.axes.end()),
           "{} uses state {} at other axes than its own, or as another kind", place, leaf.id);
  }
}

/// `states` is how many reductions the value may use.
void check_value(const Nest& nest, const Expr& value, const Axes& scope, int states, const std::string& place) {
  demand(value != nullptr, "{} has no value", place);
  demand(is_subset(value->axes, scope), "{} uses the axes {}, but has only {}", place, value->axes, scope);
  for (const Expr& node : nodes_of({value})) {
    if (is_leaf(node->op)) check_leaf(nest, *node, states, place);
  }
  for (const Expr& leaf : unguarded_leaves({value})) {
    if (leaf->op != Op::Load) continue;
    const auto [low, high] = leaf->indices[0].range();
    const i64 span = nest.buffers[leaf->id].span;
    // The range of an offset with digits is only a bound: its digits need not peak together.
    demand((low >= 0 && high < span) || !leaf->indices[0].is_affine(),
           "{} reads buffer {} from {} to {}, but it has {} elements", place, leaf->id, low, high, span);
  }
}

void check_repairs(const Nest& nest, int id) {
  const Reduction& reduction = nest.reductions[id];
  const std::string place = format("the repair of reduction {}", id);
  for (const Expr& repair : reduction.repairs()) check_value(nest, repair, reduction.axes, id, place);
  const std::vector<Expr> leaders = nodes_of(reduction.repairs(), Op::Earlier);
  demand(reduction.monoid == Monoid::Sum && !leaders.empty(), "{} needs a sum and a leader", place);
  for (const Expr& leader : leaders) {
    demand(nest.reductions[leader->id].over == reduction.over, "{} follows state {}, which reduces other axes", place,
           leader->id);
  }
}

void check_support(const Nest& nest, const Reduction& reduction, const std::string& place) {
  for (const auto& [index, loaded] : reduction.support) {
    demand(index.is_affine() && is_subset(index.axes(), set_union(reduction.axes, reduction.over)),
           "{} is bounded by {}, which is not affine in its axes", place, index);
    if (!loaded) continue;
    check_value(nest, loaded, reduction.axes, 0, "a bound of " + place);
    demand(loaded->kind == Kind::Integer, "{} has a bound that is no integer", place);
  }
}

void check_reduction(const Nest& nest, int id) {
  const Reduction& reduction = nest.reductions[id];
  const std::string place = format("reduction {}", id);
  const Axes scope = set_union(sorted(reduction.axes), sorted(reduction.over));
  demand(reduction.monoid != Monoid::None, "{} has no monoid", place);
  demand(is_subset(scope, nest.axes) && scope.size() == reduction.axes.size() + reduction.over.size(),
         "{} must keep and reduce distinct axes of the nest", place);
  demand(set_intersection(reduction.over, nest.output_axes()).empty(), "{} reduces an output axis", place);
  check_value(nest, reduction.term, scope, id, place);
  if (reduction.exact_term) check_value(nest, reduction.exact_term, scope, id, "the exact term of " + place);
  if (reduction.is_running()) check_repairs(nest, id);
  check_support(nest, reduction, place);
}

void check_in_place(const Nest& nest, const Store& store, const std::string& place) {
  const Expr& target = store.in_place.target;
  demand(target->op == Op::Load && target->id == store.buffer && target->indices.size() == 1 &&
             has_clamped_lookups(*target) && is_subset(target->axes, store.offset.axes()),
         "{} has a target that is not its own", place);
  for (const Expr& root : store.in_place.roots())
    check_value(nest, root, store.offset.axes(), count_of(nest.reductions), place);
  demand(store.in_place.is_partial() || store.address() == store.offset, "{} needs a condition", place);
}

void check_store(const Nest& nest, const Store& store) {
  const std::string place = format("the store to buffer {}", store.buffer);
  demand(store.buffer >= 0 && store.buffer < count_of(nest.buffers) && nest.buffers[store.buffer].written,
         "{} names no written buffer", place);
  const Buffer& buffer = nest.buffers[store.buffer];
  check_value(nest, store.value, nest.output_axes(), count_of(nest.reductions), place);
  demand(store.value->kind == kind_of(buffer.dtype), "{} has a value of another kind than {}", place, buffer.dtype);
  demand(store.offset.is_affine() && is_subset(store.offset.axes(), nest.output_axes()),
         "{} must be affine in the output axes, but is at {}", place, store.offset);
  if (store.in_place) check_in_place(nest, store, place);
  const auto [low, high] = store.address().range();
  demand(low >= 0 && high < buffer.span, "{} runs from {} to {}, but it has {} elements", place, low, high,
         buffer.span);
  demand(is_injective(lattice_of(store)) && is_subset(store.value->axes, store.offset.axes()),
         "{} may write an element twice", place);
}

class LoopChecker {
 public:
  explicit LoopChecker(const TileProgram& program) : program_(program), nest_(program.nest) {}

  void check() {
    for (const Loop& loop : program_.loops) check_loop(loop, {});
    for (const Store& store : nest_.stores) {
      for (const Expr& root : store.roots()) check_uses(root, "a store");
    }
    for (int id = 0; id < count_of(nest_.reductions); ++id) {
      demand(placed_.contains(id) || !is_used(id), "reduction {} is in no loop", id);
    }
  }

 private:
  [[nodiscard]] bool is_used(int id) const {
    return std::ranges::any_of(nodes_of(nest_.roots(), Op::State), [&](const Expr& used) { return used->id == id; });
  }

  [[nodiscard]] Axes looped(Axes axes) const {
    std::erase_if(axes, [&](Axis axis) { return axis.id < nest_.output_rank || program_.tile_count(axis) == 1; });
    return sorted(axes);
  }

  void check_uses(const Expr& value, const std::string& place) const {
    for (const Expr& used : nodes_of({value}, Op::State)) {
      demand(finished_.contains(used->id), "{} uses state {} where it is not finished", place, used->id);
    }
  }

  void check_uses_in(const Loop& loop, int id) const {
    const Reduction& reduction = nest_.reductions[id];
    const bool runs = program_.runs_with_leaders(id);
    const std::span before(loop.reductions.begin(), std::ranges::find(loop.reductions, id));
    std::set<int> leaders;
    for (const Expr& leader : nodes_of(reduction.repairs(), Op::Earlier)) {
      demand(runs ? std::ranges::count(before, leader->id) == 1 : finished_.contains(leader->id),
             "reduction {} must run with all of its leaders or with none", id);
      leaders.insert(leader->id);
    }
    for (const Expr& used : nodes_of(reduction.roots(), Op::State)) {
      demand(finished_.contains(used->id) || leaders.contains(used->id),
             "reduction {} uses state {} where it is not finished", id, used->id);
    }
  }

  /// `open` are the axes that the loops around it walk.
  void check_loop(const Loop& loop, const Axes& open) {
    demand(is_subset(loop.axes, nest_.axes) && set_intersection(loop.axes, open).empty(),
           "a loop walks {}, which are not free axes of the nest", loop.axes);
    const std::set<int> finished_before = finished_;
    for (const Loop& inner : loop.inner) check_loop(inner, set_union(open, sorted(loop.axes)));
    for (const int id : loop.reductions) {
      demand(id >= 0 && id < count_of(nest_.reductions), "a loop holds reduction {}, which does not exist", id);
      const Reduction& reduction = nest_.reductions[id];
      demand(!finished_.contains(id) && std::ranges::count(loop.reductions, id) == 1, "reduction {} is placed twice",
             id);
      demand(looped(reduction.over) == sorted(loop.axes), "reduction {} must walk {}, but its loop walks {}", id,
             looped(reduction.over), loop.axes);
      demand(is_subset(looped(reduction.axes), open), "reduction {} varies with {}, but the loops around it walk {}",
             id, looped(reduction.axes), open);
      check_uses_in(loop, id);
    }
    // The states of inner loops hold only the last step's tile.
    finished_ = finished_before;
    finished_.insert(loop.reductions.begin(), loop.reductions.end());
    placed_.insert(loop.reductions.begin(), loop.reductions.end());
  }

  const TileProgram& program_;
  const Nest& nest_;
  std::set<int> placed_;
  std::set<int> finished_;
};

void check_temporary(const Temporary& temporary, int number) {
  const auto& [type, holds] = temporary;
  demand(holds != nullptr, "temporary {} holds nothing", number);
  Shape shape;
  for (const Axis parameter : holds->parameters) shape.push_back(parameter.extent);
  demand(type.shape == shape && type.strides.size() == shape.size(), "temporary {} has shape {}, but holds one of {}",
         number, type.shape, shape);
  const Node& body = *holds->body;
  const bool is_wide = type.dtype == DType::Float32 || type.dtype == DType::Int64 || type.dtype == DType::Bool;
  const bool has_type = holds->monoid == Monoid::None && body.dtype == type.dtype &&
                        (body.op == Op::Round || body.op == Op::Load || body.op == Op::Cast);
  demand(kind_of(type.dtype) == body.kind && (is_wide || has_type),
         "temporary {} is {}, which the form does not allow for its value", number, type.dtype);
}

/// An input that a step overwrites has no value from then on, and its next version has.
void overwrite(const Plan& plan, const Step& step, const Store& store, std::vector<bool>& written) {
  const int tensor = step.arguments[store.buffer];
  const int input = plan.in_place(tensor)->in_place.target->id;
  const auto buffer = static_cast<int>(std::ranges::find(step.arguments, input) - step.arguments.begin());
  demand(written[input] && (buffer == count_of(step.arguments) || step.nest.replaces_what_it_reads(store, buffer)),
         "it overwrites tensor {} before that is written, or while other blocks read it", input);
  written[input] = false;
}

void check_step(const Plan& plan, const Step& step, const std::vector<TensorType>& tensors,
                std::vector<bool>& written) {
  check_nest(step.nest);
  demand(step.arguments.size() == step.nest.buffers.size(), "it has {} arguments for {} buffers", step.arguments.size(),
         step.nest.buffers.size());
  for (std::size_t i = 0; i < step.arguments.size(); ++i) {
    const int tensor = step.arguments[i];
    const Buffer& buffer = step.nest.buffers[i];
    demand(tensor >= 0 && tensor < count_of(tensors), "tensor {} does not exist", tensor);
    demand(buffer.dtype == tensors[tensor].dtype && buffer.span == tensors[tensor].span(),
           "buffer {} is {}[{}], but tensor {} is {}", i, buffer.dtype, buffer.span, tensor,
           type_text(tensors[tensor]));
    demand(buffer.written || written[tensor], "it reads tensor {} before that is written, or after it is overwritten",
           tensor);
  }
  for (const Store& store : step.nest.stores) {
    const int tensor = step.arguments[store.buffer];
    demand(!written[tensor], "it writes tensor {}, which already has its value", tensor);
    const Output* in_place = plan.in_place(tensor);
    const TensorType& type = in_place != nullptr ? in_place->type : tensors[tensor];
    demand(lattice_of(store) == lattice_of(type) && (in_place != nullptr) == static_cast<bool>(store.in_place),
           "its store at {} does not cover tensor {}, {}", store.offset, tensor, type_text(type));
    if (in_place != nullptr) overwrite(plan, step, store, written);
    written[tensor] = true;
  }
  for (const auto& [input, output] : plan.form.versions) {
    if (std::ranges::count(step.arguments, count_of(plan.form.inputs) + output) != 0) written[input] = true;
  }
}

}  // namespace

void check_nest(const Nest& nest) {
  for (int id = 0; id < count_of(nest.axes); ++id) {
    demand(nest.axes[id].id == id && nest.axes[id].extent > 0, "axis {} is out of place or empty", nest.axes[id]);
  }
  demand(nest.output_rank >= 0 && nest.output_rank <= count_of(nest.axes), "the output rank {} exceeds the {} axes",
         nest.output_rank, nest.axes.size());
  for (int id = 0; id < count_of(nest.reductions); ++id) check_reduction(nest, id);
  for (const Store& store : nest.stores) check_store(nest, store);
  demand(nodes_of(nest.roots(), Op::Earlier).empty(), "only a repair may use an earlier state");
  for (int id = 0; id < count_of(nest.buffers); ++id) {
    const auto stores = std::ranges::count(nest.stores, id, &Store::buffer);
    demand(!nest.buffers[id].written || stores == 1, "buffer {} has {} stores instead of one", id, stores);
  }
}

void check_tile_program(const TileProgram& program) {
  check_nest(program.nest);
  const auto& [tiles, split] = program.tiling;
  demand(tiles.size() == program.nest.axes.size() && std::ranges::all_of(tiles, [](i64 tile) { return tile > 0; }),
         "the tiles {} do not give each of the {} axes a positive size", tiles, program.nest.axes.size());
  const int loops = count_of(program.loops);
  demand(loops == 0 ? program.main_loop == -1 : program.main_loop >= 0 && program.main_loop < loops,
         "the main loop is number {} of {}", program.main_loop, loops);
  LoopChecker(program).check();
  const i64 steps = loops == 0 ? 1 : program.tile_count(program.loops[program.main_loop].axes);
  demand(split >= 1 && split <= steps, "a main loop of {} steps cannot be split {} ways", steps, split);
}

void check_plan(const Plan& plan) {
  for (int i = 0; i < count_of(plan.temporaries); ++i) check_temporary(plan.temporaries[i], i);
  const std::vector<TensorType> tensors = plan.tensors();
  std::vector<bool> written(plan.form.inputs.size(), true);
  written.resize(tensors.size(), false);
  for (const Version& version : plan.form.versions) written[version.input] = false;
  for (int i = 0; i < count_of(plan.steps); ++i) {
    try {
      check_step(plan, plan.steps[i], tensors, written);
    } catch (const Rejection& fault) {
      throw Rejection(format("kernel {}: {}", i, fault.what()));
    }
  }
  for (int i = 0; i < count_of(plan.form.outputs); ++i) {
    demand(written[plan.form.inputs.size() + i], "no kernel writes output {}", i);
  }
}

}  // namespace fw
