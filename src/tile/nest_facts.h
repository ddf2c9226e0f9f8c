#pragma once

#include <optional>
#include <vector>

#include "algebra/contraction.h"
#include "tile/nest.h"

namespace fw {

/// How an offset walks a buffer.
struct Access {
  int buffer = 0;
  Index offset;
  Axes axes;
  int element_bytes = 0;
  /// The axis along which elements are neighbours.
  std::optional<Axis> contiguous;
  /// Every run along `contiguous` starts on a multiple of this many bytes: a power of two, at most 16.
  int alignment_bytes = 0;
  /// False where a `Select` lets the offset leave the buffer.
  bool in_bounds = true;
};

Access access_of(const Nest& nest, int buffer, const Index& offset);
inline Access access_of(const Nest& nest, const Expr& load) { return access_of(nest, load->id, load->indices[0]); }

/// The axes from the one along which an access moves least to the one along which it moves most.
Axes along_memory(Axes axes, const Access* access);

/// What computing an expression takes.
struct Work {
  /// Positions in `NestFacts::loads`.
  std::vector<int> loads;
  std::vector<Expr> states;
  /// About how many instructions each point of these axes costs.
  std::vector<std::pair<Axes, int>> instructions;
};

struct ReductionFacts {
  Work work;
  /// The free and the reduced axes.
  Axes all_axes;
  std::optional<Contraction> contraction;
  Work left;
  Work right;
  /// Of a running sum's scale and shift.
  Work repair;
};

/// What schedules need to know of a nest and no tiling changes.
struct NestFacts {
  /// Each distinct load of the terms and the stored values, and its access.
  std::vector<Expr> loads;
  std::vector<Access> accesses;
  std::vector<ReductionFacts> reductions;
  Work stored;
  std::vector<Access> stores;
};

NestFacts facts_of(const Nest& nest);

/// The access of the work that covers the most bytes, or null if it loads nothing.
const Access* largest_access(const NestFacts& facts, const Work& work);

}  // namespace fw
