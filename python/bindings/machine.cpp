// What this machine has: its back ends, its compilers and its cache.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "driver/self_test.h"
#include "runtime/disk_cache.h"
#include "runtime/nvrtc.h"
#include "support/format.h"

namespace fw::python {

using namespace nb::literals;
using fusewright::BackendStatus;

void bind_machine(nb::module_& module) {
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
