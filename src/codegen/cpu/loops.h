#pragma once

#include "chip/chip.h"
#include "codegen/cpu/point.h"
#include "tile/cpu_mapping.h"
#include "tile/cpu_stages.h"

namespace fw::cpu {

/// Writes what a block does before its stores, and adds the states to `kernel`, whose program has the staged nest.
void write_loops(KernelWriter& kernel, const StagedNest& staged, const std::vector<CpuUpdate>& updates,
                 const Chip& chip, Scratch& scratch);

/// Declares the bounds of the tiles of `axes` that have this number, in row-major order.
void declare_tiles(KernelWriter& kernel, const Axes& axes, const std::string& number);

/// Nothing for -1. Throws `Rejection` for another id that none of the choices has.
std::optional<Axis> vector_axis_among(int id, const Axes& choices);

}  // namespace fw::cpu
