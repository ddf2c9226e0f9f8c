// The report of a search.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "support/format.h"

namespace fw::python {

using namespace nb::literals;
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

}  // namespace fw::python
