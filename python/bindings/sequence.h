#pragma once

#include "bindings.h"

namespace fw::python {

void bind_sequence(nb::module_& module);

}  // namespace fw::python
