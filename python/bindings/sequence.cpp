// Several kernels in one call, for the PyTorch back end.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "call.h"
#include "driver/sequence.h"
#include "support/error.h"

namespace fw::python {
namespace {

using namespace nb::literals;
using fusewright::TensorView;
using StepList = std::vector<std::pair<nb::object, std::vector<int>>>;

std::vector<Sequence::Step> native_steps(const StepList& steps) {
  std::vector<Sequence::Step> native;
  native.reserve(steps.size());
  for (const auto& [kernel, inputs] : steps) native.push_back({nb::cast<const BoundKernel&>(kernel).kernel, inputs});
  return native;
}

class BoundSequence {
 public:
  BoundSequence(int inputs, const StepList& steps, std::vector<int> results, nb::object beside)
      : sequence_(inputs, native_steps(steps), std::move(results)),
        beside_(std::move(beside)),
        framework_(&framework_of(beside_)) {
    Borrowed borrowed;
    framework_->borrow(beside_, borrowed);
    place_ = {beside_, borrowed.device};
    for (const TensorType& type : sequence_.result_types()) results_.emplace_back(type);
  }

  [[nodiscard]] i64 planned_bytes() const { return sequence_.planned_bytes(); }

  [[nodiscard]] nb::list call(const nb::args& tensors) const {
    std::vector<Borrowed> borrowed(tensors.size());
    std::vector<TensorView> inputs;
    inputs.reserve(borrowed.size());
    for (std::size_t i = 0; i < borrowed.size(); ++i) inputs.push_back(borrow_input(tensors[i], borrowed[i]));
    const i64 scratch_bytes = sequence_.workspace_bytes(inputs);

    nb::list owners;
    std::vector<TensorView> results;
    for (const Layout& layout : results_) {
      const Allocated result = framework_->allocate(layout, place_);
      owners.append(result.owner);
      results.push_back(framework_->view_of(result, layout, place_));
    }
    const Scratch scratch = scratch_bytes > 0 ? framework_->allocate_scratch(scratch_bytes, place_) : nullptr;
    fusewright::RunOptions options = framework_->queue(place_);
    options.workspace = scratch.get();
    {
      const nb::gil_scoped_release unlocked;
      sequence_.run(inputs, results, options);
    }
    return owners;
  }

 private:
  TensorView borrow_input(nb::handle tensor, Borrowed& input) const {
    Framework& owner = framework_of(tensor);
    owner.borrow(tensor, input);
    if (!input.dtype) throw TypeError("sequence: an input has a type that no kernel takes");
    if (input.device != place_.device) throw ValueError("sequence: an input is on another device than the kernels");
    return owner.view_of(input);
  }

  Sequence sequence_;
  nb::object beside_;
  Framework* framework_;
  Place place_;
  std::vector<Layout> results_;
};

}  // namespace

void bind_sequence(nb::module_& module) {
  nb::class_<BoundSequence>(module, "KernelSequence",
                            "Kernels that run in order, with planned memory between them. Tensors are numbered: the "
                            "inputs, then each step's outputs. Results are allocated like the PyTorch tensor `beside`.")
      .def(nb::init<int, const StepList&, std::vector<int>, nb::object>(), "inputs"_a, "steps"_a, "results"_a,
           "beside"_a)
      .def_prop_ro("planned_bytes", &BoundSequence::planned_bytes)
      .def("__call__", &BoundSequence::call);
  module.def(
      "prepares", [](const BoundKernel& bound) { return !bound.kernel.prepared_inputs().empty(); }, "kernel"_a,
      "Whether the kernel repacks or folds constants. A sequence would do that again at each call.");
}

}  // namespace fw::python
