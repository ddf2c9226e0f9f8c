#include "verify/counterexample.h"

#include <cmath>

#include "algebra/build.h"
#include "support/format.h"
#include "verify/noise.h"
#include "verify/reference.h"
#include "verify/sample.h"

namespace fw {
namespace {

constexpr double wanted_seconds = 0.03;
constexpr double most_seconds = 0.5;
constexpr i64 most_input_elements = i64{1} << 26;
/// How many times the noise of float64 a difference must be.
constexpr double margin = 1000;

/// Large inputs get rows that overlap in memory. They are inputs like any others, and take no time to fill.
TensorType compact(TensorType type) {
  type.strides = row_major_strides(type.shape);
  if (type.elements() <= (1 << 20)) return type;
  for (int d = 0; d < count_of(type.shape); ++d) {
    const i64 depth = count_of(type.shape) - 1 - d;
    type.strides[d] = std::min(type.strides[d], 1 + (36 * depth * depth));
  }
  return type;
}

/// `pair` has two outputs of one shape.
std::string compare_outputs(const Program& pair, const std::vector<HostTensor>& tensors, const Region& region) {
  const std::vector<const void*> inputs = const_addresses_of(tensors);
  const std::vector<Table> values = evaluate_sample(pair, inputs, {region, region}, Precision::Float64);
  Shape worst;
  double a = 0;
  double b = 0;
  i64 place = 0;
  for_each_point(region, [&](const Shape& point) {
    const double x = values[0].number(place);
    const double y = values[1].number(place++);
    if (std::isfinite(x - y) && std::fabs(x - y) > std::fabs(a - b)) std::tie(worst, a, b) = std::tuple(point, x, y);
  });
  if (std::fabs(a - b) <= 1e-12 * (std::fabs(a) + std::fabs(b))) return "";
  Region element;
  for (const i64 coordinate : worst) element.emplace_back(coordinate, 1);
  const auto noise =
      evaluate_sample(noise_of(pair, Precision::Float64), inputs, {element, element}, Precision::Float64);
  const bool is_clear = std::fabs(a - b) > margin * (noise[0].reals[0] + noise[1].reals[0]);
  return is_clear ? format("element {} is {} in one and {} in the other", worst, a, b) : "";
}

}  // namespace

std::string find_counterexample(const Program& a, const Program& b, std::size_t output, u64 seed) {
  Program pair{.outputs = {{a.outputs[output].type, a.outputs[output].value},
                           {b.outputs[output].type, b.outputs[output].value}}};
  i64 elements = 0;
  for (const TensorType& type : a.inputs) elements += pair.inputs.emplace_back(compact(type)).span();
  for (auto& [type, value, in_place] : pair.outputs) value = is_float(type.dtype) ? value : cast(value, type.dtype);

  const Expr difference = sub(cast(pair.outputs[0].value, DType::Float32), cast(pair.outputs[1].value, DType::Float32));
  const Program both{pair.inputs, {{pair.outputs[0].type, difference}}};
  const Sample sample = choose_sample(both, wanted_seconds, seed);
  if (elements > most_input_elements || seconds_for_sample(both, sample) > most_seconds) return "";
  for (const bool positive : {false, true}) {
    const std::string found = compare_outputs(pair, random_inputs(pair, seed, positive), sample[0]);
    if (!found.empty()) return format("on random inputs, in output {}, {}", output, found);
  }
  return "";
}

}  // namespace fw
