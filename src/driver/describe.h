#pragma once

#include "driver/trials.h"
#include "fusewright/report.h"

namespace fw {

/// Fills in what a report says of the winner: its form, derivation, structure, kernels and time.
void describe(const Trial& winner, fusewright::Report& report);

}  // namespace fw
