#pragma once

#include "bindings.h"

namespace fw::python {

/// Adds the submodule `tiling`.
void bind_tiling(nb::module_& module);

}  // namespace fw::python
