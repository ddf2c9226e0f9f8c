#pragma once

// The whole public API.

#include "fusewright/dim.h"         // IWYU pragma: export
#include "fusewright/error.h"       // IWYU pragma: export
#include "fusewright/graph.h"       // IWYU pragma: export
#include "fusewright/kernel.h"      // IWYU pragma: export
#include "fusewright/report.h"      // IWYU pragma: export
#include "fusewright/simulation.h"  // IWYU pragma: export
#include "fusewright/tiling.h"      // IWYU pragma: export
#include "fusewright/types.h"       // IWYU pragma: export
