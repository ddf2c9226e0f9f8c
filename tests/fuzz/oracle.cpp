#include "fuzz/oracle.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fuzz/walk.h"
#include "support/format.h"

namespace fw::fuzz {
namespace {

struct Span {
  i64 first = 0;
  i64 count = 0;
};

/// What the contract bounds: the whole tensor, and each row of 64 elements or more.
std::vector<Span> judged_spans(const Shape& shape) {
  const i64 elements = elements_in(shape);
  std::vector<Span> spans{{0, elements}};
  const i64 width = shape.empty() ? 1 : shape.back();
  for (i64 first = 0; width >= 64 && first < elements; first += width) spans.push_back({first, width});
  return spans;
}

/// The rounding of the narrowest type that the recipe computes in.
double coarsest_rounding(const Recipe& recipe) {
  double rounding = 0;
  for (const Operation& operation : recipe.operations) {
    if (is_inexact(operation.dtype)) rounding = std::max(rounding, unit_roundoff(operation.dtype));
  }
  return rounding;
}

bool has_written_gap(const HostTensor& output, const std::vector<i64>& offsets) {
  const i64 size = bytes_of(output.type().dtype);
  std::string bytes(static_cast<const char*>(output.data()), output.bytes());
  for (const i64 offset : offsets) std::memset(&bytes[offset * size], 0xff, size);
  return bytes.find_first_not_of('\xff') != std::string::npos;
}

/// How many elements are far off, and the first few of them.
std::string wrong_elements(const Shape& shape, const std::vector<double>& actual, const std::vector<double>& exact,
                           double tolerance) {
  double top = 0;
  for (const double number : exact) top = std::fmax(top, std::fabs(number));
  const Shape strides = row_major_strides(shape);
  std::string examples;
  int count = 0;
  for (int i = 0; i < count_of(exact); ++i) {
    const bool agree =
        std::isnan(exact[i]) ? std::isnan(actual[i]) : std::fabs(actual[i] - exact[i]) <= tolerance * top;
    if (agree || ++count > 6) continue;
    Shape point;
    for (int d = 0; d < count_of(shape); ++d) point.push_back(i / strides[d] % shape[d]);
    examples += format("\n  {} is {}, not {}", point, actual[i], exact[i]);
  }
  return format("{} of {} elements are far off{}", count, exact.size(), examples);
}

Judgement judge_output(const Operation& operation, const Values& values, const HostTensor& output, double rounding) {
  const TensorType& type = output.type();
  const std::vector<i64> offsets = offsets_of(type.shape, type.strides);
  if (has_written_gap(output, offsets)) return {HUGE_VAL, "a gap between its elements was written"};
  std::vector<double> actual;
  for (const i64 offset : offsets) actual.push_back(read_element(type.dtype, output.data(), offset));

  if (!is_inexact(operation.dtype)) {
    if (relative_error(actual, values.exact, 0, count_of(actual)) == 0) return {};
    return {HUGE_VAL, wrong_elements(type.shape, actual, values.exact, 0)};
  }
  Judgement worst;
  for (const auto [first, count] : judged_spans(type.shape)) {
    const double error = relative_error(actual, values.exact, first, count);
    const double as_written = relative_error(values.as_written, values.exact, first, count);
    const double allowed = std::max(4 * rounding, std::isfinite(as_written) ? 2 * as_written : 0);
    if (error / allowed <= worst.excess) continue;
    worst = {error / allowed, format("elements {} to {} have the error {}, and the contract allows {}", first,
                                     first + count - 1, error, allowed)};
  }
  if (worst.excess > 1) worst.detail += "; " + wrong_elements(type.shape, actual, values.exact, 16 * rounding);
  return worst;
}

}  // namespace

double relative_error(const std::vector<double>& actual, const std::vector<double>& exact, i64 first, i64 count) {
  double error = 0;
  double norm = 0;
  for (i64 i = first; i < first + count; ++i) {
    if (std::isnan(actual[i]) != std::isnan(exact[i])) return HUGE_VAL;
    if (std::isnan(exact[i])) continue;
    error += (actual[i] - exact[i]) * (actual[i] - exact[i]);
    norm += exact[i] * exact[i];
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

bool is_well_conditioned(const Operation& operation, const Values& values) {
  const auto largest_in = [&](Span span) {
    double top = 0;
    for (i64 i = span.first; i < span.first + span.count; ++i) top = std::fmax(top, std::fabs(values.exact[i]));
    return top;
  };
  const std::vector<Span> spans = judged_spans(operation.shape);
  // Larger integers would not be exact in a double once they are summed.
  if (!is_inexact(operation.dtype)) return largest_in(spans[0]) < 0x1p42;
  return std::ranges::all_of(spans, [&](Span span) {
    const double top = largest_in(span);
    return top < 200 && (top > 1e-3 || span.count < spans[0].count) && (top > 1e-3 || top == 0) &&
           relative_error(values.disturbed, values.exact, span.first, span.count) < 10 * disturbance;
  });
}

std::vector<HostTensor> input_tensors(const Recipe& recipe, const std::vector<Values>& values) {
  std::vector<HostTensor> tensors;
  for (int i = 0; i < count_of(values); ++i) {
    const Operation& input = recipe.operations[i];
    if (input.name != "input") continue;
    const Shape strides = input.strides.empty() ? row_major_strides(input.shape) : input.strides;
    const HostTensor& tensor = tensors.emplace_back(TensorType{input.dtype, input.shape, strides});
    tensor.poison();
    i64 next = 0;
    for (const i64 offset : offsets_of(input.shape, strides))
      write_element(input.dtype, tensor.data(), offset, values[i].exact[next++]);
  }
  return tensors;
}

Judgement judge(const Recipe& recipe, const std::vector<Values>& values, const std::vector<HostTensor>& outputs) {
  Judgement worst;
  for (int i = 0; i < count_of(outputs); ++i) {
    const int source = recipe.results[i].operation;
    const Judgement one =
        judge_output(recipe.operations[source], values[source], outputs[i], coarsest_rounding(recipe));
    if (one.excess > worst.excess) worst = {one.excess, format("output {} (t{}): {}", i, source, one.detail)};
  }
  return worst;
}

}  // namespace fw::fuzz
