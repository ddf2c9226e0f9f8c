#pragma once

#include <optional>

#include "bindings.h"
#include "graph/operators.h"

// From Python's values to the arguments of operators.

namespace fw::python {

/// Nothing if the object is not of a kind that the parameter takes.
std::optional<Argument> to_argument(Takes takes, nb::handle object);
/// The same, or a TypeError that names the operator and the parameter.
Argument convert_argument(std::string_view op, const Parameter& parameter, nb::handle object);
/// Matches positional and keyword arguments with an operator's parameters.
std::vector<Argument> match_arguments(const Operator& op, const nb::args& positional, const nb::kwargs& keywords);
/// "def matmul(self, a: Tensor, b: Tensor) -> Tensor"
std::string signature_of(const Operator& op);

}  // namespace fw::python
