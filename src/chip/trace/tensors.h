#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "fusewright/simulation.h"

namespace fw {

/// Unset for a name that is no tensor type of a trace.
std::optional<double> traced_element_bytes(std::string_view dtype);

/// At least one extent, none negative, and not too many elements.
bool is_tensor_shape(const std::vector<std::int64_t>& dims);

/// The tensors among the operands, those in lists included, in order.
std::vector<const fusewright::tiling::TraceOperand*> tensors_in(
    const std::vector<fusewright::tiling::TraceOperand>& operands);

}  // namespace fw
