#pragma once

#include "driver/trials.h"
#include "fusewright/report.h"

namespace fw {

/// Fills in what a report says of the winner: its form, derivation, structure, kernels and time.
void describe(const Program& written, const Trial& winner, const Chip& chip, fusewright::Report& report);

}  // namespace fw
