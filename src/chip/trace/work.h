#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chip/gemm/gemm.h"
#include "fusewright/simulation.h"

namespace fw {

/// What a traced operation asks of a chip, whichever chip it is.
struct TracedWork {
  /// Without its namespace, its overload and the underscores at its ends.
  std::string name;
  /// False for a view, which moves nothing.
  bool takes_time = true;
  /// False if the operator, or these shapes for it, are unknown, so that it is costed as an element-wise one.
  bool is_known = true;

  /// One product is the whole operation. Several run in one kernel, which moves only `bytes`.
  std::vector<Gemm> products;
  double vector_ops = 0;
  /// Of the tensors that it reads and writes; of the whole buffer, for a collective.
  double bytes = 0;
  std::optional<tiling::Collective> collective;
};

TracedWork work_of(const tiling::OpTraceRecord& record);

}  // namespace fw
