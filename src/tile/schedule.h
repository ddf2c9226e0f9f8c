#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "tile/cpu_mapping.h"
#include "tile/tile_program.h"

namespace fw {

/// How the main loop's tiles reach a GPU's multiprocessor.
enum class Copy : std::uint8_t {
  /// Into registers, one step ahead.
  Direct,
  /// Into a ring in shared memory, by every thread (`cp.async`).
  Async,
  /// Into a ring in shared memory, by the copy engine, which one extra warp drives (TMA).
  Engine,
};

/// The widest unit that contractions may use. One that does not fit it takes the next narrower.
enum class MatrixUnit : std::uint8_t { None, Warp, WarpGroup };

/// How a tile program is laid on a GPU. Tiles are powers of two, and a split is a cluster.
struct GpuMapping {
  /// The warps that compute; a power of two.
  int warps = 4;
  Copy copy = Copy::Direct;
  /// The length of the ring.
  int stages = 1;
  MatrixUnit unit = MatrixUnit::None;
  /// The steps of the main loop whose tiles are called into L2 before the previous kernel has ended.
  int prefetch_steps = 0;
  /// Lets the next kernel start when this one starts, instead of after its main loop.
  bool early_release = false;
  bool operator==(const GpuMapping&) const = default;
};

struct Schedule {
  Tiling tiling;
  std::variant<CpuMapping, GpuMapping> mapping;
  bool operator==(const Schedule&) const = default;
};

/// One line, different for different schedules.
std::string to_string(const Schedule& schedule);

}  // namespace fw
