#include "verify/interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "algebra/build.h"
#include "support/error.h"
#include "verify/box.h"
#include "verify/host_tensor.h"
#include "verify/sweep.h"

namespace fw {
namespace {

class Interpreter {
 public:
  Interpreter(const TileProgram& program, std::span<void* const> buffers)
      : program_(program),
        nest_(program.nest),
        buffers_(buffers),
        box_(first_box(program)),
        states_(nest_.reductions.size()),
        earlier_(nest_.reductions.size()) {
    for (const Buffer& buffer : nest_.buffers) types_.push_back({buffer.dtype, {buffer.span}, {1}});
    for (const Reduction& each : nest_.reductions) {
      const Expr& exact = each.exact_term ? each.exact_term : each.term;
      terms_.emplace_back(Definition{each.monoid, each.axes, each.over, each.term}, Precision::Kernel);
      exact_terms_.emplace_back(Definition{each.monoid, each.axes, each.over, exact}, Precision::Kernel);
      Expr repaired = earlier(count_of(repairs_), each.term->kind, each.axes);
      if (each.scale) repaired = mul({repaired, each.scale});
      if (each.shift) repaired = add({repaired, each.shift});
      repairs_.emplace_back(Definition{.parameters = each.axes, .body = repaired}, Precision::Kernel);
    }
    const auto sweep = [&](const Expr& body) {
      return Sweep({.parameters = nest_.output_axes(), .body = body}, Precision::Kernel);
    };
    for (const Store& store : nest_.stores) {
      Expr address = position(store.address());
      if (store.in_place.condition) address = select(store.in_place.condition, address, position(nowhere));
      // As in a kernel, only the first of the points that share an element stores it.
      for (const Axis axis : set_difference(nest_.output_axes(), store.offset.axes()))
        address = select(index_below(axis, 1), address, position(nowhere));
      stored_.push_back(sweep(store.value));
      addresses_.push_back(sweep(address));
    }
  }

  void run() {
    const Axes grid = nest_.output_axes();
    for (i64 block = 0; block < program_.tile_count(grid); ++block) {
      move_box(program_, grid, block, box_);
      for (const Loop& loop : program_.loops) run_loop(loop);
      for (std::size_t i = 0; i < stored_.size(); ++i)
        store(nest_.stores[i], evaluate(stored_[i], grid), evaluate(addresses_[i], grid).integers);
    }
  }

 private:
  static constexpr i64 nowhere = -1;

  /// By id; only those of one loop mean anything.
  using States = std::vector<Table>;

  [[nodiscard]] Region region_of(const Axes& kept, const Axes& over = {}) const {
    Region region;
    for (const Axes* axes : {&kept, &over}) {
      for (const Axis axis : *axes) region.emplace_back(box_[axis.id].first, box_[axis.id].end - box_[axis.id].first);
    }
    return region;
  }

  Table evaluate(Sweep& sweep, const Axes& kept, const Axes& over = {}) {
    return sweep.run(region_of(kept, over), [&](const Node& leaf) {
      if (leaf.op == Op::Load) return Source{.type = &types_[leaf.id], .data = buffers_[leaf.id]};
      return Source{.table = &(leaf.op == Op::State ? states_ : earlier_)[leaf.id]};
    });
  }

  [[nodiscard]] States identities(const Loop& loop) const {
    States states(states_.size());
    for (const int id : loop.reductions) {
      const Reduction& reduction = nest_.reductions[id];
      const double identity = identity_of(reduction.monoid, reduction.term->kind);
      Table& table = states[id] = {{}, region_of(reduction.axes)};
      const auto size = static_cast<std::size_t>(size_of(table.region));
      reduction.term->kind == Kind::Real ? table.reals.assign(size, identity)
                                         : table.integers.assign(size, static_cast<i64>(identity));
    }
    return states;
  }

  /// One state of a part, in the frame that its leaders now have.
  Table repaired(int id, States& part) {
    if (!program_.runs_with_leaders(id)) return part[id];
    earlier_.swap(part);
    Table table = evaluate(repairs_[id], nest_.reductions[id].axes);
    earlier_.swap(part);
    return table;
  }

  /// Merges each state of `part` with what `other` gives for it. The results are also the current states.
  template <class Other>
  void merge(const Loop& loop, States& part, const Other& other) {
    for (const int id : loop.reductions) {
      states_[id] = repaired(id, part);
      merge_into(states_[id], other(id), nest_.reductions[id].monoid, Precision::Kernel);
    }
    for (const int id : loop.reductions) part[id] = states_[id];
  }

  void enter_step(const Loop& loop, i64 step) {
    move_box(program_, loop.axes, step, box_);
    for (const Loop& inner : loop.inner) run_loop(inner);
  }

  Table tile_of(std::vector<Sweep>& terms, int id) {
    return evaluate(terms[id], nest_.reductions[id].axes, nest_.reductions[id].over);
  }

  States run_share(const Loop& loop, Stretch steps) {
    States part = identities(loop);
    for (i64 step = steps.first; step < steps.end; ++step) {
      enter_step(loop, step);
      merge(loop, part, [&](int id) { return tile_of(terms_, id); });
    }
    for (const int id : loop.reductions) {
      if (nest_.reductions[id].exact_term) rescue(loop, steps, id, part[id].reals);
    }
    return part;
  }

  void rescue(const Loop& loop, Stretch steps, int id, std::vector<double>& sums) {
    if (std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); })) return;
    Table exact = identities(loop)[id];
    for (i64 step = steps.first; step < steps.end; ++step) {
      enter_step(loop, step);
      merge_into(exact, tile_of(exact_terms_, id), Monoid::Sum, Precision::Kernel);
    }
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = std::isfinite(sums[i]) ? sums[i] : exact.reals[i];
  }

  void run_loop(const Loop& loop) {
    const Stretch live = live_steps(program_, loop, box_, [&](const Expr& loaded) {
      Sweep sweep({.parameters = loaded->axes, .body = loaded}, Precision::Kernel);
      return evaluate(sweep, loaded->axes).integers[0];
    });
    States total = identities(loop);
    for (const Stretch& steps : shares_of(program_, loop, live)) {
      States part = run_share(loop, steps);
      merge(loop, total, [&](int id) { return repaired(id, part); });
    }
  }

  void store(const Store& store, const Table& tile, const std::vector<i64>& offsets) {
    const DType dtype = types_[store.buffer].dtype;
    for (std::size_t place = 0; place < offsets.size(); ++place) {
      const i64 offset = offsets[place];
      if (offset == nowhere) continue;
      ensure(offset >= 0 && offset < nest_.buffers[store.buffer].span, "a store at {} leaves its buffer", offset);
      if (is_float(dtype)) {
        write_element(dtype, buffers_[store.buffer], offset, tile.reals[place]);
      } else {
        write_integer(dtype, buffers_[store.buffer], offset, tile.integers[place]);
      }
    }
  }

  const TileProgram& program_;
  const Nest& nest_;
  std::span<void* const> buffers_;
  std::vector<TensorType> types_;
  Box box_;
  /// The current tile of each reduction, and during a repair what it was before.
  States states_;
  States earlier_;
  std::vector<Sweep> repairs_;
  std::vector<Sweep> terms_;
  std::vector<Sweep> exact_terms_;
  std::vector<Sweep> stored_;
  std::vector<Sweep> addresses_;
};

}  // namespace

void interpret(const TileProgram& program, std::span<void* const> buffers) {
  ensure(buffers.size() == program.nest.buffers.size(), "{} addresses for {} buffers", buffers.size(),
         program.nest.buffers.size());
  Interpreter(program, buffers).run();
}

void interpret(const Plan& plan, std::span<const Tiling> tilings, std::span<const void* const> inputs,
               std::span<void* const> outputs) {
  ensure(tilings.size() == plan.steps.size() && inputs.size() == plan.form.inputs.size() &&
             outputs.size() == plan.form.outputs.size(),
         "the tilings, inputs or outputs are not as many as the plan's");
  std::vector<void*> tensors;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): an input that is updated is copied first
  for (const void* input : inputs) tensors.push_back(const_cast<void*>(input));
  tensors.insert(tensors.end(), outputs.begin(), outputs.end());
  // An input is updated in the memory of the last output that goes there.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const int home = plan.home_of(count_of(inputs) + static_cast<int>(i));
    if (home >= count_of(inputs)) continue;
    tensors[home] = std::memcpy(outputs[i], inputs[home], plan.form.inputs[home].span_bytes());
  }
  std::vector<HostTensor> temporaries;
  for (const Temporary& temporary : plan.temporaries) {
    temporaries.emplace_back(temporary.type).poison();
    tensors.push_back(temporaries.back().data());
  }
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    std::vector<void*> buffers;
    for (const int tensor : plan.steps[i].arguments) buffers.push_back(tensors.at(plan.home_of(tensor)));
    interpret(tile_program(plan.steps[i].nest, tilings[i]), buffers);
  }
}

}  // namespace fw
