#pragma once

#include "algebra/op.h"

// The inner loops of evaluation on real numbers: each works on one row, with the host's vectors.

namespace fw {

/// Converts `count` elements in memory that lie `step` apart.
void read_row(DType dtype, const void* data, i64 offset, i64 step, i64 count, double* row);
void read_row(DType dtype, const void* data, i64 offset, i64 step, i64 count, i64* row);

/// `row[i] = op(a[i], b[i])`, for what `evaluate_real` or `evaluate_integer` takes. The rows may be the same one.
void operate_on_row(Op op, const double* a, const double* b, i64 count, double* row);
void operate_on_row(Op op, const i64* a, const i64* b, i64 count, i64* row);
void divide_row(const double* divisors, i64 count, double* row);
void round_row_to_float32(double* row, i64 count);

/// `sums[i] += factor * row[i]`. With `in_float32`, each sum is rounded.
void add_multiple(double factor, const double* row, i64 count, bool in_float32, double* sums);
void add_multiple(i64 factor, const i64* row, i64 count, bool in_float32, i64* sums);

/// `sum` plus `factor` times each element, in order.
double add_all(double sum, double factor, const double* row, i64 count, bool in_float32);
i64 add_all(i64 sum, i64 factor, const i64* row, i64 count, bool in_float32);

/// How many of `count` adjacent elements have all their bits set.
i64 count_poison(DType dtype, const void* data, i64 offset, i64 count);

}  // namespace fw
