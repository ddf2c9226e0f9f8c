#include "verify/interpreter.h"

#include <cmath>
#include <optional>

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
        states_(nest_.reductions.size()) {
    for (const Buffer& buffer : nest_.buffers) types_.push_back({buffer.dtype, {buffer.span}, {1}});
    for (const Reduction& each : nest_.reductions) {
      const Expr& exact = each.exact_term ? each.exact_term : each.term;
      terms_.emplace_back(Definition{each.monoid, each.axes, each.over, each.term}, Precision::Kernel);
      exact_terms_.emplace_back(Definition{each.monoid, each.axes, each.over, exact}, Precision::Kernel);
    }
    for (const Store& store : nest_.stores) {
      stored_.emplace_back(Definition{.parameters = nest_.output_axes(), .body = store.value}, Precision::Kernel);
    }
  }

  void run() {
    const Axes grid = nest_.output_axes();
    for (i64 block = 0; block < program_.tile_count(grid); ++block) {
      move_box(program_, grid, block, box_);
      for (const Loop& loop : program_.loops) run_loop(loop);
      for (std::size_t i = 0; i < stored_.size(); ++i) store(nest_.stores[i], evaluate(stored_[i], grid, {}));
    }
  }

 private:
  /// One for each reduction of a loop.
  using States = std::vector<Table>;

  Table evaluate(Sweep& sweep, const Axes& kept, const Axes& over) {
    Region region;
    for (const Axes* axes : {&kept, &over}) {
      for (const Axis axis : *axes) region.emplace_back(box_[axis.id].first, box_[axis.id].end - box_[axis.id].first);
    }
    return sweep.run(region, [&](const Node& leaf) {
      if (leaf.op == Op::State) return Source{.table = &states_[leaf.id]};
      return Source{.type = &types_[leaf.id], .data = buffers_[leaf.id]};
    });
  }

  void merge(const Loop& loop, States& into, States others) const {
    if (into.empty()) return into.swap(others);
    for (std::size_t i = 0; i < others.size(); ++i) {
      merge_into(into[i], others[i], nest_.reductions[loop.reductions[i]].monoid, Precision::Kernel);
    }
  }

  States take_steps(const Loop& loop, std::vector<Sweep>& terms) {
    States total;
    for (const auto& [first, end] : shares_of(program_, loop)) {
      States partial;
      for (i64 step = first; step < end; ++step) {
        move_box(program_, loop.axes, step, box_);
        for (const Loop& inner : loop.inner) run_loop(inner);
        States updates;
        for (const int id : loop.reductions) {
          updates.push_back(evaluate(terms[id], nest_.reductions[id].axes, nest_.reductions[id].over));
        }
        merge(loop, partial, std::move(updates));
      }
      merge(loop, total, std::move(partial));
    }
    return total;
  }

  void run_loop(const Loop& loop) {
    States states = take_steps(loop, terms_);
    std::optional<States> exact;
    for (std::size_t i = 0; i < states.size(); ++i) {
      std::vector<double>& sums = states[i].reals;
      for (std::size_t j = 0; nest_.reductions[loop.reductions[i]].exact_term && j < sums.size(); ++j) {
        if (std::isfinite(sums[j])) continue;
        if (!exact) exact = take_steps(loop, exact_terms_);
        sums[j] = (*exact)[i].reals[j];
      }
      states_[loop.reductions[i]] = std::move(states[i]);
    }
  }

  void store(const Store& store, const Table& tile) {
    const DType dtype = types_[store.buffer].dtype;
    i64 place = 0;
    for_each_point(tile.region, [&](const Shape& point) {
      const i64 offset = store.offset.evaluate(point.data());
      ensure(offset >= 0 && offset < nest_.buffers[store.buffer].span, "a store at {} leaves its buffer", offset);
      if (is_float(dtype)) {
        write_element(dtype, buffers_[store.buffer], offset, tile.reals[place++]);
      } else {
        write_integer(dtype, buffers_[store.buffer], offset, tile.integers[place++]);
      }
    });
  }

  const TileProgram& program_;
  const Nest& nest_;
  std::span<void* const> buffers_;
  std::vector<TensorType> types_;
  Box box_;
  /// The current tile of each finished reduction.
  std::vector<Table> states_;
  std::vector<Sweep> terms_;
  std::vector<Sweep> exact_terms_;
  std::vector<Sweep> stored_;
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
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no step of a plan writes an input
  for (const void* input : inputs) tensors.push_back(const_cast<void*>(input));
  tensors.insert(tensors.end(), outputs.begin(), outputs.end());
  std::vector<HostTensor> temporaries;
  for (const Temporary& temporary : plan.temporaries) {
    temporaries.emplace_back(temporary.type).poison();
    tensors.push_back(temporaries.back().data());
  }
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    std::vector<void*> buffers;
    for (const int tensor : plan.steps[i].arguments) buffers.push_back(tensors.at(tensor));
    interpret(tile_program(plan.steps[i].nest, tilings[i]), buffers);
  }
}

}  // namespace fw
