#pragma once

#include <optional>
#include <string>

#include "chip/chip.h"
#include "runtime/library.h"
#include "support/deadline.h"
#include "tile/plan.h"

// Which steps of a plan a vendor's library can run.

namespace fw {

/// The device's library, or null if it is missing or the program has no contraction.
const VendorLibrary* library_for(const Program& program, Device& device);

/// The nest as a product that the library takes, if it is a plain contraction of loads. Arguments count its buffers.
std::optional<LibraryProduct> library_product(const Nest& nest, const VendorLibrary& library);

/// The best plan that leaves its contractions to the library wherever it can, if it can anywhere.
std::optional<Plan> library_plan(const Program& form, const Chip& chip, const VendorLibrary& library,
                                 const Deadline& deadline);

/// Such as "4 x float16[8, 64] @ float16[64, 32]^T -> float32".
std::string to_string(const LibraryProduct& product);

}  // namespace fw
