// Kernel, its report, and what is known of the back ends.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "call.h"
#include "driver/executable.h"
#include "driver/self_test.h"
#include "runtime/disk_cache.h"
#include "runtime/nvrtc.h"
#include "support/files.h"
#include "support/format.h"

namespace fw::python {
namespace {

using namespace nb::literals;
using fusewright::BackendStatus;
using fusewright::KernelReport;
using fusewright::Rejected;
using fusewright::Report;

void bind_report(nb::module_& module) {
  nb::class_<KernelReport>(module, "KernelReport", "One launch of a compiled program.")
      .def_ro("name", &KernelReport::name)
      .def_ro("origin", &KernelReport::origin)
      .def_ro("schedule", &KernelReport::schedule)
      .def_ro("tile_program", &KernelReport::tile_program)
      .def_ro("contractions", &KernelReport::contractions)
      .def_ro("reads", &KernelReport::reads)
      .def_ro("writes", &KernelReport::writes)
      .def_ro("modelled_seconds", &KernelReport::modelled_seconds)
      .def_ro("bytes", &KernelReport::bytes)
      .def_ro("flops", &KernelReport::flops)
      .def_ro("memory_seconds", &KernelReport::memory_seconds)
      .def_ro("arithmetic_seconds", &KernelReport::arithmetic_seconds)
      .def_ro("source", &KernelReport::source)
      .def("__repr__", [](const KernelReport& self) { return format("<{} kernel {}>", self.origin, self.name); });
  nb::class_<Rejected>(module, "Rejected", "A candidate that the search gave up.")
      .def_ro("candidate", &Rejected::candidate)
      .def_ro("reason", &Rejected::reason)
      .def("__repr__", [](const Rejected& self) { return format("<rejected {}: {}>", self.candidate, self.reason); });
  nb::class_<Report>(module, "Report", "What a search did, and what it found.")
      .def_ro("backend", &Report::backend)
      .def_ro("device", &Report::device)
      .def_ro("kernels", &Report::kernels)
      .def_ro("derivation", &Report::derivation)
      .def_ro("derivation_sites", &Report::derivation_sites)
      .def_ro("derivation_forms", &Report::derivation_forms)
      .def_ro("structure", &Report::structure)
      .def_ro("graph", &Report::graph)
      .def_ro("program", &Report::program)
      .def_ro("form", &Report::form)
      .def_ro("checks", &Report::checks)
      .def_ro("rejected", &Report::rejected)
      .def_ro("forms", &Report::forms)
      .def_ro("plans", &Report::plans)
      .def_ro("candidates", &Report::candidates)
      .def_ro("search_seconds", &Report::search_seconds)
      .def_ro("compile_seconds", &Report::compile_seconds)
      .def_ro("verify_seconds", &Report::verify_seconds)
      .def_ro("tune_seconds", &Report::tune_seconds)
      .def_ro("measured_seconds", &Report::measured_seconds)
      .def_ro("temporary_bytes", &Report::temporary_bytes)
      .def_ro("modelled_joules", &Report::modelled_joules)
      .def_ro("error", &Report::error)
      .def_ro("from_cache", &Report::from_cache)
      .def_ro("stop_reason", &Report::stop_reason)
      .def("to_json", &Report::to_json)
      .def("to_dict", [](const Report& self) { return nb::module_::import_("json").attr("loads")(self.to_json()); })
      .def(
          "save_html",
          [](nb::handle self, nb::handle path) {
            nb::module_::import_("fusewright._page").attr("save_html")(self, path);
          },
          "path"_a, "Writes one self-contained page that explains the result.")
      .def("__repr__", &Report::to_string);
}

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
  bind_report(module);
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
  module.def("ptx_of", nvrtc_ptx, "source"_a, "architecture"_a, nb::call_guard<nb::gil_scoped_release>());

  nb::class_<BackendStatus>(module, "BackendStatus", "What was found of one back end on this machine.")
      .def_ro("name", &BackendStatus::name)
      .def_ro("available", &BackendStatus::available)
      .def_ro("detail", &BackendStatus::detail)
      .def_ro("has_device", &BackendStatus::has_device)
      .def("__repr__", [](const BackendStatus& self) {
        return format("{}: {}{}", self.name, self.available ? "" : "not available: ", self.detail);
      });
  module.def("backend_statuses", fusewright::backend_statuses, nb::call_guard<nb::gil_scoped_release>(),
             "For each back end, its device and compiler, or what is missing.");
  module.def("get_available_backends", fusewright::get_available_backends, nb::call_guard<nb::gil_scoped_release>(),
             "The names of the back ends that can run here.");
  nb::class_<Probe>(module, "Probe")
      .def_ro("name", &Probe::name)
      .def_ro("passed", &Probe::passed)
      .def_ro("detail", &Probe::detail);
  module.def("self_test", nb::overload_cast<const std::string&>(self_test), nb::call_guard<nb::gil_scoped_release>());
  nb::class_<CacheEntry>(module, "CacheEntry")
      .def_ro("path", &CacheEntry::path)
      .def_ro("bytes", &CacheEntry::bytes)
      .def_ro("used", &CacheEntry::used);
  module.def("cache_limit_bytes", cache_limit_bytes);
  module.def("cache_entries", cache_entries);
  module.def("prune_cache", prune_cache);
  module.def("cache_directory", fusewright::cache_directory, "FUSEWRIGHT_CACHE_DIR, else the user's cache folder.");
}

}  // namespace fw::python
