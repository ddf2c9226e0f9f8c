#pragma once

#include <string_view>

#include "algebra/program.h"

namespace fw {

/// Reads the text form of a program, one statement a line (or between semicolons):
///
///     input x: float16[8, 4096]
///     input w: float16[4096, 6144] strides [1, 4096]
///     let r[m < 8] = rsqrt(sum(k < 4096: x[m, k] * x[m, k]) / 4096 + 1e-6)   # An abbreviation.
///     def h[m < 8, k < 4096] = round(x[m, k] * r[m], float16)                # A definition: `outline`.
///     output float16[m < 8, n < 6144] = sum(k < 4096: h[m, k] * w[k, n])
///
/// Reductions are `sum(a < 4, b < 8: ...)` and `max(a < 4: ...)`. Operators are `+ - * /`, `< <= == > >=` and `& | ^`;
/// every operation is also a function under its `name_of`: `max(a, b)`, `select(k <= m, a, -inf)`, `cast(a, int8)`.
/// Subscripts may use `+ - * / %`. As a value, an axis or `index(k / 2)` is an integer. A number takes the kind of the
/// other operands, and is real by itself; `integer(3)`, `true` and `false` are the other constants.
///
/// In a subscript, `at(value, 100)` is an integer value, clamped to [0, 100). An output in place ends in
/// `into x[...]`, and perhaps `if condition`. The type of an input that the caller does not pass is followed by
/// `after(output)` or `fault(operator, node, axis, extent)`.
///
/// Throws ValueError, naming the line.
Program parse_program(std::string_view text);

}  // namespace fw
