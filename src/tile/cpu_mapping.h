#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fw {

/// How a contraction runs in registers. The side that has the column axis is streamed: it is computed a panel at a
/// time, as it is first multiplied. The other side is packed beforehand, and its own axes together make the rows.
struct RegisterTile {
  /// A free axis of only one side.
  int column_axis = 0;
  /// A reduced axis.
  int depth_axis = 0;
  /// There are `rows * columns` vectors of sums.
  int rows = 1;
  int columns = 1;
  /// The terms that each lane sums before it adds to memory, and so the length of a panel.
  int chain = 1;
  /// Whether the first group of rows leaves the panel in a buffer for the others, which else compute it again.
  bool keep_panel = false;
  /// Whether what the streamed side loads next is called into the cache meanwhile.
  bool prefetch = false;
  /// A second reduced axis, or -1. Chains go on along it: each of its points is a *slab*, the whole of the depth axis.
  int slab_axis = -1;
  /// The axis along which the packed side is computed, or -1 for the depth.
  int pack_axis = -1;
  /// Unless -1, the streamed side is first computed whole, along this axis, into scratch memory. That happens before
  /// the loops around it, if it is the same at each of their steps.
  int stage_axis = -1;
  /// Whether the other side is read where it lies, and not packed.
  bool in_place = false;
  bool operator==(const RegisterTile&) const = default;
};

/// How a reduction takes in one tile of terms.
struct CpuUpdate {
  /// The axis that lies along the vectors, or -1 to use one lane. With registers, the column or the depth axis.
  int vector_axis = -1;
  std::optional<RegisterTile> registers;
  bool operator==(const CpuUpdate&) const = default;
};

/// How a tile program is laid on a CPU. Blocks are the tasks of its threads, and there is no split.
/// The default runs any program, slowly.
struct CpuMapping {
  /// One for each reduction, or none.
  std::vector<CpuUpdate> updates;
  /// The vector axis of the stores, or -1.
  int store_axis = -1;
  bool operator==(const CpuMapping&) const = default;
};

std::string to_string(const CpuMapping& mapping);

}  // namespace fw
