#pragma once

#include <vector>

#include "algebra/ranks.h"
#include "driver/bundle.h"
#include "search/stages.h"

// One bundle from those of several searches.

namespace fw {

/// A bundle with no steps yet, which has the device and the report of `part`.
Bundle bundle_like(const Bundle& part, std::vector<TensorType> inputs, std::vector<TensorType> outputs);

/// Appends the kernels, steps and temporaries of `part`. Its inputs and outputs become the tensors in `numbers`, and
/// its checks of indices those from `first_check` on.
void append_part(Bundle& whole, const Bundle& part, std::vector<int> numbers, int first_check,
                 std::vector<BundleStep>& steps);

/// Adds the costs, the doubts and the faults of another search.
void add_to_report(fusewright::Report& report, const fusewright::Report& other);

/// `parts` has a bundle for each stage. The sums over ranks become steps between theirs.
Bundle joined_stages(const RankedProgram& ranked, const Staging& staging, const std::vector<Bundle>& parts);

}  // namespace fw
