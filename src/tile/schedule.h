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

/// When a kernel lets the next one in the stream start.
enum class Release : std::uint8_t { AtStart, AfterWait, AfterLoads };

/// How a tile program is laid on a GPU. A split is a cluster. Tiles of reduced axes are powers of two; those of output
/// axes may also be whole 16-byte pieces, and are then padded to a power of two in registers and shared memory.
struct GpuMapping {
  /// The warps that compute; a power of two.
  int warps = 4;
  Copy copy = Copy::Direct;
  /// The length of the ring.
  int stages = 1;
  MatrixUnit unit = MatrixUnit::None;
  /// The steps of the main loop whose tiles are called into L2 before the previous kernel has ended.
  int prefetch_steps = 0;
  Release release = Release::AtStart;
  /// Claims enough shared memory that no multiprocessor takes more than its even share of the blocks. A kernel that
  /// starts while another is ending is otherwise packed onto those that come free first.
  bool spread = false;
  /// Starts only as many blocks as run at once. Each takes tiles in turn, and its ring fills for the next one while it
  /// stores the last.
  bool persistent = false;
  /// The neighbouring blocks, a cluster, that each copy a part of the tiles that all of them read, for all (multicast).
  int sharers = 1;
  /// How many tiles of the fastest axis the grid walks before it steps along the next, so that the blocks of a wave
  /// read little between them. 0 is all.
  int band = 0;
  /// Several blocks of a split each merge and store a slice of the tile, where otherwise the first does it all.
  bool scatter = false;
  /// The main loop's chained products lag by a step, and start right behind the next step's first ones.
  bool lag = false;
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
