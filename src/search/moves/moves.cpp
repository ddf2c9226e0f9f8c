#include "search/moves/moves.h"

#include <array>

namespace fw {

std::span<const Move> all_moves() {
  static constexpr std::array moves{
      Move{.name = "subtract-maximum", .scope = Scope::Nodes, .propose = subtract_maximum, .demanded = true},
      Move{.name = "mask-operand", .propose = mask_operand, .demanded = true},
      Move{.name = "hoist-scale", .scope = Scope::Nodes, .propose = hoist_scale, .is_free = true},
      Move{.name = "hoist-invariant", .propose = hoist_invariant},
      Move{.name = "hoist-per-group", .propose = hoist_per_group},
      Move{.name = "hoist-offset", .propose = hoist_offset},
      Move{.name = "distribute", .propose = distribute},
      Move{.name = "factor", .scope = Scope::Nodes, .propose = factor},
      Move{.name = "reorder-chain", .propose = reorder_chain},
      Move{.name = "split-reduction", .propose = split_reduction},
      Move{.name = "split-dependent", .propose = split_dependent, .is_joint = true},
  };
  return moves;
}

}  // namespace fw
