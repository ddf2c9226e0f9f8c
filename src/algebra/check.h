#pragma once

#include <string>

#include "algebra/program.h"

namespace fw {

/// Throws ValueError unless the program is well formed: its types are valid, operations have operands of the right
/// number and kind, loads match their inputs, axes are in scope, and subscripts are in range unless under a `Select`.
void check_program(const Program& program);

/// Why an operation cannot take these operands, or nothing if it can.
std::string operand_fault(Op op, const std::vector<Expr>& operands);

/// The leaves that the roots need whatever any `Select` decides. Does not enter definitions.
std::vector<Expr> unguarded_leaves(const std::vector<Expr>& roots);

}  // namespace fw
