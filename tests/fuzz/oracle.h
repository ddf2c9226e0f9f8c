#pragma once

#include <string>
#include <vector>

#include "fuzz/recipe.h"
#include "verify/host_tensor.h"

// Evaluates recipes one operator at a time. It shares nothing with the library's lowering or reference, so it can
// judge both.

namespace fw::fuzz {

/// The types whose rounding a kernel may move or leave out.
constexpr bool is_inexact(DType dtype) { return is_half(dtype) || dtype == DType::Float32; }

/// The relative size of the noise in `Values::disturbed`.
constexpr double disturbance = 1e-6;

/// One operation's elements in row-major order, three ways.
struct Values {
  /// In float64. Integers are exact.
  std::vector<double> exact;
  /// With each operator's result rounded to its type, and sums taken in order in fp32.
  std::vector<double> as_written;
  /// With a little noise on each real result, which shows how errors grow.
  std::vector<double> disturbed;
  /// Whether the operation met an index that is out of range.
  bool strays = false;
};

/// The values of the first operation that `earlier` lacks.
Values evaluate_next(const Recipe& recipe, const std::vector<Values>& earlier);
std::vector<Values> evaluate(const Recipe& recipe);

/// Whether the values are of moderate size and do not magnify errors, so that any right kernel comes close to them.
bool is_well_conditioned(const Operation& operation, const Values& values);

/// The recipe's inputs as a kernel takes them. Gaps hold poison.
std::vector<HostTensor> input_tensors(const Recipe& recipe, const std::vector<Values>& values);

struct Judgement {
  /// The worst error of an output or a long row, over what the numerical contract allows it. Infinite for a wrong
  /// integer, a misplaced NaN or a written gap.
  double excess = 0;
  /// Where that is.
  std::string detail;
};

Judgement judge(const Recipe& recipe, const std::vector<Values>& values, const std::vector<HostTensor>& outputs);

/// Relative L2 error over elements [first, first + count). Infinite unless the two are NaN in the same places.
double relative_error(const std::vector<double>& actual, const std::vector<double>& exact, i64 first, i64 count);

}  // namespace fw::fuzz
