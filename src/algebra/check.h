#pragma once

#include <string>

#include "algebra/program.h"

namespace fw {

/// Throws ValueError unless the program is well formed: its types are valid, operations have operands of the right
/// number and kind, loads match their inputs, axes are in scope, and subscripts are in range unless under a `Select`.
void check_program(const Program& program);

/// Whether an operation takes operands of this kind. The condition of a `Select` does not count.
bool takes(Op op, Kind kind);
/// Why an operation cannot take these operands, or nothing if it can.
std::string operand_fault(Op op, const std::vector<Expr>& operands);

/// Whether every lookup in a node's indices is clamped to its extent.
bool has_clamped_lookups(const Node& node);

/// The leaves that the roots need whatever any `Select` decides. Does not enter definitions.
std::vector<Expr> unguarded_leaves(const std::vector<Expr>& roots);

}  // namespace fw
