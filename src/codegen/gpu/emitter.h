#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "chip/chip.h"
#include "codegen/code.h"
#include "codegen/gpu/layout.h"
#include "codegen/gpu/prelude.h"

namespace fw::gpu {

/// A tile in registers: an array, or a scalar when it has no register bits.
struct Value {
  std::string name;
  Bits registers;

  /// Its element at the point of register `r` of a layout that covers it.
  [[nodiscard]] std::string at(const Layout& layout) const {
    return registers.empty() ? name : format("{}[{}]", name, register_for(layout, registers));
  }
};

inline Value array_value(const std::string& name, const Layout& layout) {
  return {layout.registers.empty() ? name + "[0]" : name, layout.registers};
}

/// Where a reduction's state lives.
struct State {
  std::string name;
  /// Thread bits on reduced axes hold partial states, until those are merged.
  Layout layout;
  /// Where it is written to shared memory, should a reader with another layout ask.
  Code* publication = nullptr;
  /// The barriers around that, which the states of one loop share. The first is null where nothing came before.
  Code* barrier_before = nullptr;
  Code* barrier_after = nullptr;
  i64 shared_offset = -1;
};

/// The steps of a loop that a block takes, as source: the first, and the one after the last.
struct StepRange {
  std::string first;
  std::string last;
};

/// The kernel's body, or that of an open loop.
struct Scope {
  const Loop* loop = nullptr;
  /// Source for the current step.
  std::string step;
  StepRange steps;
  /// Where loads go that run ahead: before the loop, and at the top of its body. The kernel has only the second.
  Code* before = nullptr;
  Code* top = nullptr;
  i64 registers_ahead = 0;
  std::map<std::pair<Expr, Layout>, Value> values;
  /// What holds the result of a piece of source. Equal source also arises from different axes that are whole and laid
  /// out alike, as when a row is first reduced and then stored.
  std::map<std::string, std::string> results;
};

/// Source for the first coordinate of each axis's current tile, by id.
using Origins = std::vector<std::string>;

/// The state of writing one kernel, shared by the parts of the generator.
struct Emitter {
  Emitter(const TileProgram& program, const GpuMapping& mapping, const Chip& chip);

  const TileProgram& program;
  const Nest& nest;
  const GpuMapping& mapping;
  const Chip& chip;
  const NestFacts facts;
  const GpuPlacement placement;
  /// "int", or "i64" where offsets need it.
  const std::string index_type;
  const bool rough_math;

  Code code;
  /// Runs before the wait for the previous kernel. Null where nothing is called ahead.
  Code* prefetches = nullptr;
  std::deque<Scope> scopes;
  Origins origins;
  std::vector<State> states;
  /// Inside the main loop, the address of the ring's current stage; else empty.
  std::string stage;
  /// Whether threads have read the ring themselves, which warp-group products do not count as.
  bool threads_read_ring = false;
  /// The instructions of warp-group products that the prelude must define.
  std::set<GroupProduct> group_products;
  /// The ring starts at 0.
  i64 shared_bytes = 0;

  [[nodiscard]] std::string buffer_name(int buffer) const;
  [[nodiscard]] std::string staged_address(int staged) const {
    return format("{} + {}", stage, placement.staged[staged].offset_in_stage);
  }
  std::string fresh(std::string_view prefix) { return format("{}{}", prefix, names_++); }
  /// The result of `source` if an open scope has it, else of `emit`, which is then remembered.
  std::string once(const std::string& source, const std::function<std::string()>& emit);
  i64 allocate_shared(i64 bytes, i64 alignment);
  void barrier(Code& where) const { where.line("sync_threads<{}>();", placement.threads); }

  /// Lets the next kernel start, if the mapping says to at this point.
  void release_next_kernel(Release point);
  void wait_for_previous_kernel();

  /// Conditions that hold in one of the blocks that read the same tile of these axes. Lines that every block asks for
  /// at once make a queue at their slice of L2.
  [[nodiscard]] std::vector<std::string> is_first_reader(const Axes& axes) const;

  /// `origins` with those of a loop's axes at one of its steps.
  [[nodiscard]] Origins origins_at(const Loop& loop, const std::string& step) const;
  /// The coordinate of a layout's point, in parentheses.
  [[nodiscard]] std::string coordinate(Axis axis, const Layout& layout, const Origins& from) const;
  [[nodiscard]] std::string index(const Index& index, const Layout& layout, const Origins& from) const;
  /// Conditions that a layout's point is not in the padding of these axes' tiles.
  [[nodiscard]] std::vector<std::string> inside_tile(const Axes& axes, const Layout& layout) const;
  /// Those, and that it is within the axes' extents.
  [[nodiscard]] std::vector<std::string> inside(const Axes& axes, const Layout& layout, const Origins& from) const;

 private:
  int names_ = 0;
};

/// The conditions joined by "&&", without empty ones; "true" if none is left.
std::string all_of(std::vector<std::string> conditions);

/// Source for digit `position` of a number whose digits count the tiles of these axes, times that axis's tile.
std::string origin_of(const TileProgram& program, const Axes& axes, int position, const std::string& number);

}  // namespace fw::gpu
