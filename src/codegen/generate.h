#pragma once

#include <string>

#include "chip/triton_chip.h"
#include "support/kernel_source.h"
#include "tile/schedule.h"

namespace fw {

// These throw `Rejection` for a mapping that the chip cannot hold. They may run on many threads at once.

KernelSource generate_cpu(const TileProgram& program, const CpuMapping& mapping, const Chip& chip,
                          const std::string& name);
KernelSource generate_gpu(const TileProgram& program, const GpuMapping& mapping, const Chip& chip,
                          const std::string& name);
KernelSource generate_triton(const TileProgram& program, const GpuMapping& mapping, const Chip& chip,
                             const std::string& name);

inline KernelSource generate(const Nest& nest, const Schedule& schedule, const Chip& chip, const std::string& name) {
  const TileProgram program = tile_program(nest, schedule.tiling);
  if (is_triton(chip.target)) return generate_triton(program, std::get<GpuMapping>(schedule.mapping), chip, name);
  if (const auto* gpu = std::get_if<GpuMapping>(&schedule.mapping)) return generate_gpu(program, *gpu, chip, name);
  return generate_cpu(program, std::get<CpuMapping>(schedule.mapping), chip, name);
}

}  // namespace fw
