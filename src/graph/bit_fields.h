#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/value.h"

// The many ways to spell "take these bits of that word" meet here in the one of algebra/packed.h.

namespace fw {

/// An integer as a real. Shifts, masks and casts that pick 4 or 8 bits of a word become one field, and small terms are
/// converted before they are added or subtracted, so that `(code - zero)` is the same in either kind.
Expr real_of_integer(const Expr& integer);

/// The signed value of a field's bits, as an integer.
Expr sign_extended(const Expr& code, int bits);

/// The index that is `values[at]`, if each binary digit of `at` adds a fixed amount.
std::optional<Index> index_through(const std::vector<i64>& values, const Index& at);

/// The parts joined along axis `d` without a select, if they differ only in which bits of a word they take.
std::optional<TensorValue> joined_fields(int d, std::span<const TensorValue> parts);

}  // namespace fw
