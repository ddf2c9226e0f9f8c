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
  bool may_be_empty = false;
};

/// The work on one tile of the grid, the body of an open loop, or a branch within one.
struct Scope {
  const Loop* loop = nullptr;
  /// Source for the current step.
  std::string step;
  StepRange steps;
  /// Where loads go that run ahead: before the loop, and at the top of its body. A tile's scope has only the second,
  /// and a branch has neither.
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

/// Source for the lookups of an index, at the point of register `r`.
using Lookups = std::map<Expr, std::string>;

/// What tells operands in shared memory apart: the value, the inner axis of its tile, and the depth.
using OperandKey = std::tuple<Expr, Axis, Axis>;

/// How far apart threads are that meet in shared memory.
enum class Reach : std::uint8_t { None, WarpGroup, Block };

/// The state of writing one kernel, shared by the parts of the generator.
struct Emitter {
  Emitter(TileProgram whole, const GpuMapping& mapping, const Chip& chip);

  /// A scatter narrows its tile.
  TileProgram program;
  const Nest& nest;
  const GpuMapping& mapping;
  const Chip& chip;
  const NestFacts facts;
  const GpuPlacement placement;
  /// "int", or "i64" where offsets need it.
  const std::string index_type;
  const bool rough_math;
  const std::set<Expr> weights;
  /// Those whose last tile runs past their end.
  const Axes ragged_axes;

  Code code;
  /// Runs before the wait for the previous kernel, or in a persistent block, at the origins of its next tile. Null
  /// where nothing is called ahead.
  Code* prefetches = nullptr;
  std::deque<Scope> scopes;
  Origins origins;
  std::vector<State> states;
  /// What each leader held before the step, or in one of two partial results that are being merged.
  std::vector<State> earlier;
  /// A bit for each ring whose current stage is there to be read.
  unsigned open_rings = 0;
  /// A bit for each ring that threads have read themselves, which warp-group products do not count as.
  unsigned rings_read = 0;
  /// The addresses of the operands that are written once.
  std::map<OperandKey, std::string> written_once;
  /// In a branch for steps that no mask touches: the axes whose tiles are whole, and the conditions that are known.
  Axes whole_axes;
  std::map<Expr, bool> known;
  /// While elements of a loop's sums are summed again: its reductions, whose leaders stand as the block left them.
  std::vector<int> redone;
  /// The instructions of warp-group products that the prelude must define.
  std::set<GroupProduct> group_products;
  /// The rings start at 0.
  i64 shared_bytes = 0;
  /// Which threads pass data to one another in the shared memory that the current tile has been given.
  Reach tile_reach = Reach::None;

  [[nodiscard]] std::string buffer_name(int buffer) const;
  [[nodiscard]] std::string staged_address(int staged) const {
    return format("stage{} + {}", placement.staged[staged].ring, placement.staged[staged].offset_in_stage);
  }
  /// The same for threads that are about to read it.
  std::string read_staged(int staged) {
    rings_read |= 1U << static_cast<unsigned>(placement.staged[staged].ring);
    return staged_address(staged);
  }
  [[nodiscard]] const Loop* main_loop() const {
    return program.main_loop < 0 ? nullptr : &program.loops[program.main_loop];
  }
  [[nodiscard]] bool lags(const Loop& loop) const { return mapping.lag && &loop == main_loop(); }
  std::string fresh(std::string_view prefix) { return format("{}{}", prefix, names_++); }
  /// The result of `source` if an open scope has it, else of `emit`, which is then remembered.
  std::string once(const std::string& source, const std::function<std::string()>& emit);
  i64 allocate_shared(i64 bytes, i64 alignment, Reach reach = Reach::Block);
  void barrier(Code& where, Reach reach = Reach::Block) const;
  /// Runs `emit` in a scope of its own, so that nothing after it reuses its values.
  void in_branch(const std::function<void()>& emit);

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
  [[nodiscard]] std::string index(const Index& index, const Layout& layout, const Origins& from,
                                  const Lookups& lookups = {}) const;
  /// Conditions that a layout's point is not in the padding of these axes' tiles.
  [[nodiscard]] std::vector<std::string> inside_tile(const Axes& axes, const Layout& layout) const;
  /// Those, and that it is within the axes' extents.
  [[nodiscard]] std::vector<std::string> inside(const Axes& axes, const Layout& layout, const Origins& from) const;

  /// Those for terms, which may leave out axes that are known to be whole.
  [[nodiscard]] std::vector<std::string> counts(const Axes& over, const Layout& layout) const {
    return inside(set_difference(over, whole_axes), layout, origins);
  }

 private:
  int names_ = 0;
};

/// The conditions joined by "&&", without empty ones; "true" if none is left.
std::string all_of(std::vector<std::string> conditions);

/// Source for digit `position` of a number whose digits count the tiles of these axes, times that axis's tile.
std::string origin_of(const TileProgram& program, const Axes& axes, int position, const std::string& number);

}  // namespace fw::gpu
