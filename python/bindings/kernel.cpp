// Kernel, and saved kernels.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "call.h"
#include "driver/executable.h"
#include "support/files.h"
#include "support/format.h"

namespace fw::python {
namespace {

using namespace nb::literals;

nb::object device_of(const BoundKernel& self) {
  return self.kernel.memory() != fusewright::Memory::Host ? nb::cast(self.kernel.device_index()) : nb::none();
}

nb::tuple updated_inputs_of(const BoundKernel& self) {
  const std::span<const int> inputs = self.kernel.updated_inputs();
  return tuple_of({inputs.begin(), inputs.end()});
}

std::string describe(const BoundKernel& self) {
  const auto list = [](const std::vector<TensorType>& types) {
    std::vector<std::string> texts;
    for (const TensorType& type : types) texts.push_back(type_text(type.dtype, type.shape));
    return join(texts);
  };
  return format("<{} kernel ({}) -> {}>", self.kernel.report().backend, list(self.kernel.inputs()),
                list(self.kernel.outputs()));
}

nb::object load(const std::filesystem::path& path) {
  return wrap([&] {
    const nb::gil_scoped_release unlocked;
    return fusewright::load(path);
  }());
}

}  // namespace

nb::object wrap(fusewright::Kernel kernel) { return nb::cast(BoundKernel(std::move(kernel))); }

void bind_kernel(nb::module_& module) {
  nb::class_<BoundKernel>(module, "Kernel", "A compiled program. Any number of threads may call it at once.",
                          nb::is_weak_referenceable())
      .def("__call__", call, nb::sig("def __call__(self, *tensors, inputs=None, stream=None, group=None)"),
           "Takes NumPy arrays or DLPack tensors and returns their kind: one, a tuple, or with `inputs` a list.")
      .def_prop_ro("inputs", [](const BoundKernel& self) { return self.kernel.inputs(); })
      .def_prop_ro("outputs", [](const BoundKernel& self) { return self.kernel.outputs(); })
      .def_prop_ro("updated_inputs", updated_inputs_of, "The numbers of the inputs that a call writes.")
      .def_prop_ro("device", device_of, "The index of the kernel's GPU, or None on the CPU.")
      .def_prop_ro("source", [](const BoundKernel& self) { return self.kernel.source(); })
      .def_prop_ro("report", [](const BoundKernel& self) { return self.kernel.report(); })
      .def(
          "save", [](const BoundKernel& self, const std::filesystem::path& path) { self.kernel.save(path); }, "path"_a)
      .def("__repr__", describe);
  module.def("load", load, "path"_a, "Opens a saved kernel. The file holds native code: load only what you trust.");
  module.def("saved_report", [](const std::filesystem::path& path) {
    Bundle bundle = parse_bundle(read_file(path));
    add_sources_to_report(bundle);
    return bundle.report;
  });
  module.def("saved_graph", [](const std::filesystem::path& path) { return parse_bundle(read_file(path)).graph; });
  module.def("begin_launch_log", [] { host_launch_log() = {.is_open = true}; });
  module.def("end_launch_log", [] { return std::exchange(host_launch_log(), {}).launches; });
  module.def("check_indices", fusewright::check_indices,
             "Raises IndexRangeError if a kernel on a GPU has met an index out of range. Waits for nothing.");
}

}  // namespace fw::python
