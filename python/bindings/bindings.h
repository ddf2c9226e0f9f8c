#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "fusewright/kernel.h"
#include "support/dtype.h"

namespace fw::python {

namespace nb = nanobind;

void bind_graph(nb::module_& module);
void bind_report(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_search(nb::module_& module);
void bind_sequence(nb::module_& module);
void bind_exported(nb::module_& module);
/// Adds the submodule `tiling`.
void bind_tiling(nb::module_& module);

/// The Python object for a kernel.
nb::object wrap(fusewright::Kernel kernel);

/// A member of `fusewright._arrays`, which holds what is not worth doing natively.
nb::object helper(const char* name);

/// An extent that stands for a dim becomes that.
nb::tuple tuple_of(const Shape& integers);

}  // namespace fw::python
