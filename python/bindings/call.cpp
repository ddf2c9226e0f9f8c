#include "call.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "graph/context.h"

namespace fw::python {
namespace {

using fusewright::TensorView;

/// Mirage takes these at each call. Here the search has already chosen.
constexpr std::array<std::string_view, 5> tuning_keywords = {"target_cc", "num_warp_groups", "pipeline_stages",
                                                             "profiling", "enable_online_softmax"};

std::string device_text(dlpack::Device device) {
  return device.type != dlpack::cpu ? format("cuda:{}", device.index) : "the CPU";
}

/// Makes a TypeError from Python one of ours, which can then say which input it is about.
Framework& borrow(nb::handle tensor, Borrowed& input) try {
  Framework& owner = framework_of(tensor);
  owner.borrow(tensor, input);
  return owner;
} catch (const nb::python_error& error) {
  if (error.matches(PyExc_TypeError)) throw TypeError(nb::str(error.value()).c_str());
  throw;
}

/// The inputs of one call, and the framework and place that they decide.
struct Inputs {
  Inputs(const nb::tuple& tensors, const std::vector<TensorType>& expected) : borrowed(expected.size()) {
    require<TypeError>(tensors.size() == expected.size(),
                       "kernel: takes {} inputs, one for each new_input, but got {}; pass them one by one, or as "
                       "inputs=[...]",
                       expected.size(), tensors.size());
    views.reserve(expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      in_context([&] { return format("kernel: input {}", i); }, [&] { add(tensors[i], expected[i], borrowed[i]); });
    }
    if (framework == nullptr) framework = &numpy_framework();
  }

  void add(nb::handle tensor, const TensorType& expected, Borrowed& input) {
    Framework& owner = borrow(tensor, input);
    if (!input.dtype) {
      throw TypeError(format("expected {}, but got {}; convert it first", type_text(expected.dtype, expected.shape),
                             nb::cast<std::string>(helper("describe")(tensor))));
    }
    if (framework != nullptr && input.device != place.device) {
      throw ValueError(format("it is on {}, but the inputs before it are on {}; move them to one device",
                              device_text(input.device), device_text(place.device)));
    }
    if (framework == nullptr || (!framework->leads() && owner.leads())) {
      framework = &owner;
      place = {tensor, input.device};
    }
    views.push_back(owner.view_of(input));
  }

  std::vector<Borrowed> borrowed;
  std::vector<TensorView> views;
  Framework* framework = nullptr;
  Place place;
};

/// On a GPU only the caller's allocator knows the stream and any capture. On the host the kernel serves itself.
Scratch scratch_for(const Inputs& inputs, i64 bytes) {
  const bool is_needed = inputs.place.device.type != dlpack::cpu && bytes > 0;
  return is_needed ? inputs.framework->allocate_scratch(bytes, inputs.place) : nullptr;
}

void* address_of(nb::handle prepared) {
  return prepared.is_valid() ? PyLong_AsVoidPtr(nb::object(prepared.attr("address")).ptr()) : nullptr;
}

/// What the kernel makes of these constant inputs, as a `fusewright._prepared.Prepared`. Null if it cannot be kept.
nb::object prepared_for(const BoundKernel& bound, const nb::tuple& tensors, const Inputs& inputs) {
  const fusewright::Kernel& kernel = bound.kernel;
  if (kernel.prepared_inputs().empty() || inputs.views[0].memory != kernel.memory()) return {};
  const i64 scratch_bytes = kernel.workspace_bytes(inputs.views);
  nb::list constants;
  for (const int input : kernel.prepared_inputs()) constants.append(tensors[input]);
  nb::object prepared = nb::module_::import_("fusewright._prepared")
                            .attr("prepared_for")(nb::find(bound), constants, kernel.prepared_bytes());
  if (prepared.is_none()) return {};
  if (nb::cast<bool>(prepared.attr("ready"))) return prepared;

  const Scratch scratch = scratch_for(inputs, scratch_bytes);
  fusewright::RunOptions options = inputs.framework->queue(inputs.place);
  options.workspace = scratch.get();
  void* const memory = address_of(prepared);
  {
    const nb::gil_scoped_release unlocked;
    kernel.prepare(inputs.views, memory, options);
  }
  return prepared.attr("keep")();
}

std::vector<Allocated> run(const BoundKernel& bound, const nb::tuple& tensors, nb::handle group = nb::none()) {
  const Inputs inputs(tensors, bound.kernel.inputs());
  Framework& framework = *inputs.framework;
  const Place& place = inputs.place;
  const nb::object prepared = prepared_for(bound, tensors, inputs);
  // This also checks the inputs, before anything is allocated.
  const i64 scratch_bytes = bound.kernel.workspace_bytes(inputs.views, prepared.is_valid());

  for (const int i : bound.kernel.updated_inputs()) {
    in_context([&] { return format("kernel: input {}", i); },
               [&] { framework_of(tensors[i]).prepare_to_write(tensors[i], inputs.borrowed[i]); });
  }

  std::vector<Allocated> outputs;
  std::vector<TensorView> views;
  std::vector<Layout> sized;
  if (bound.outputs.size() != bound.kernel.outputs().size()) {
    for (const TensorType& type : bound.kernel.outputs_for(inputs.views)) sized.emplace_back(type);
  }
  const std::vector<Layout>& layouts = sized.empty() ? bound.outputs : sized;
  for (const Layout& layout : layouts) {
    outputs.push_back(framework.allocate(layout, place));
    views.push_back(framework.view_of(outputs.back(), layout, place));
  }
  const Scratch scratch = scratch_for(inputs, scratch_bytes);
  fusewright::RunOptions options = framework.queue(place);
  options.workspace = scratch.get();
  options.prepared = address_of(prepared);
  options.all_reduce = [group, device = place.device](const TensorView& view) {
    const nb::gil_scoped_acquire gil;
    nb::module_::import_("fusewright._distributed").attr("all_reduce")(exported_view(view, device), group);
  };
  {
    const nb::gil_scoped_release unlocked;
    bound.kernel.run(inputs.views, views, options);
  }
  framework.finish(outputs, layouts, place);
  return outputs;
}

nb::list list_of(const std::vector<Allocated>& outputs) {
  nb::list list;
  for (const Allocated& output : outputs) list.append(output.owner);
  return list;
}

nb::object call_with_keywords(const BoundKernel& bound, const nb::args& positional, const nb::kwargs& keywords) {
  nb::handle inputs;
  nb::handle stream;
  nb::handle group = nb::none();
  for (const auto [key, value] : keywords) {
    const std::string_view name = nb::borrow<nb::str>(key).c_str();
    if (name == "inputs") {
      inputs = value;
    } else if (name == "stream") {
      stream = value;
    } else if (name == "group") {
      group = value;
    } else {
      require<TypeError>(std::ranges::find(tuning_keywords, name) != tuning_keywords.end(),
                         "kernel: the keyword '{}' is unknown; it takes inputs, stream and group", name);
    }
  }
  if (inputs.is_valid()) {
    require<TypeError>(positional.empty(), "kernel: pass the inputs one by one or as inputs=[...], not both ways");
    require<TypeError>(PyList_Check(inputs.ptr()) || PyTuple_Check(inputs.ptr()),
                       "kernel: 'inputs' must be a list of tensors; write inputs=[...]");
  }
  const nb::tuple tensors = inputs.is_valid() ? nb::tuple(inputs) : nb::borrow<nb::tuple>(positional);
  const bool redirected = stream.is_valid() && !stream.is_none();
  nb::list outputs = redirected
                         ? nb::borrow<nb::list>(helper("call_on_stream")(nb::find(bound), tensors, stream, group))
                         : list_of(run(bound, tensors, group));
  if (inputs.is_valid()) return outputs;
  return outputs.size() == 1 ? nb::object(outputs[0]) : nb::tuple(outputs);
}

}  // namespace

BoundKernel::BoundKernel(fusewright::Kernel compiled) : kernel(std::move(compiled)) {
  if (!dims_among(kernel.outputs()).empty()) return;
  for (const TensorType& type : kernel.outputs()) outputs.emplace_back(type);
}

nb::object call(const BoundKernel& bound, const nb::args& positional, const nb::kwargs& keywords) {
  if (!keywords.empty()) return call_with_keywords(bound, positional, keywords);
  const std::vector<Allocated> outputs = run(bound, positional);
  return outputs.size() == 1 ? outputs[0].owner : nb::tuple(list_of(outputs));
}

}  // namespace fw::python
