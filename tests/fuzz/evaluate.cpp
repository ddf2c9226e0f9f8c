// The meaning of each operator, for oracle.h.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "fuzz/oracle.h"
#include "fuzz/walk.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw::fuzz {
namespace {

using Numbers = std::vector<double>;

struct Operand {
  const Shape& shape;
  const Numbers& numbers;
};

double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double smaller(double a, double b) { return -larger(-a, -b); }
double truth(bool condition) { return condition ? 1 : 0; }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }

using RealFunction = double (*)(const double*);
using IntegerFunction = u64 (*)(u64, u64);

const std::map<std::string, RealFunction> real_functions = {
    {"add", [](const double* x) { return x[0] + x[1]; }},
    {"sub", [](const double* x) { return x[0] - x[1]; }},
    {"mul", [](const double* x) { return x[0] * x[1]; }},
    {"div", [](const double* x) { return x[0] / x[1]; }},
    {"pow", [](const double* x) { return std::pow(x[0], x[1]); }},
    {"maximum", [](const double* x) { return larger(x[0], x[1]); }},
    {"minimum", [](const double* x) { return smaller(x[0], x[1]); }},
    {"where", [](const double* x) { return x[0] != 0 ? x[1] : x[2]; }},
    {"clamp", [](const double* x) { return smaller(larger(x[0], x[1]), x[2]); }},
    {"equal", [](const double* x) { return truth(x[0] == x[1]); }},
    {"not_equal", [](const double* x) { return truth(x[0] != x[1]); }},
    {"less", [](const double* x) { return truth(x[0] < x[1]); }},
    {"less_equal", [](const double* x) { return truth(x[0] <= x[1]); }},
    {"greater", [](const double* x) { return truth(x[0] > x[1]); }},
    {"greater_equal", [](const double* x) { return truth(x[0] >= x[1]); }},
    {"neg", [](const double* x) { return -x[0]; }},
    {"abs", [](const double* x) { return std::fabs(x[0]); }},
    {"square", [](const double* x) { return x[0] * x[0]; }},
    {"exp", [](const double* x) { return std::exp(x[0]); }},
    {"log", [](const double* x) { return std::log(x[0]); }},
    {"sqrt", [](const double* x) { return std::sqrt(x[0]); }},
    {"rsqrt", [](const double* x) { return 1 / std::sqrt(x[0]); }},
    {"tanh", [](const double* x) { return std::tanh(x[0]); }},
    {"erf", [](const double* x) { return std::erf(x[0]); }},
    {"sin", [](const double* x) { return std::sin(x[0]); }},
    {"cos", [](const double* x) { return std::cos(x[0]); }},
    {"sigmoid", [](const double* x) { return logistic(x[0]); }},
    {"silu", [](const double* x) { return x[0] * logistic(x[0]); }},
    {"relu", [](const double* x) { return larger(x[0], 0); }},
    {"gelu", [](const double* x) { return x[0] * std::erfc(-x[0] / std::numbers::sqrt2) / 2; }},
    {"cast", [](const double* x) { return x[0]; }},
    {"broadcast_to", [](const double* x) { return x[0]; }},
};

/// Those whose integer results need all 64 bits before they wrap.
const std::map<std::string, IntegerFunction> integer_functions = {
    {"mul", [](u64 a, u64 b) { return a * b; }},
    {"bitwise_and", [](u64 a, u64 b) { return a & b; }},
    {"bitwise_or", [](u64 a, u64 b) { return a | b; }},
    {"bitwise_xor", [](u64 a, u64 b) { return a ^ b; }},
    {"shift_left", [](u64 a, u64 b) { return a << (b % 64); }},
    {"shift_right", [](u64 a, u64 b) { return static_cast<u64>(static_cast<i64>(a) >> (b % 64)); }},
};

/// The strides that read a row-major tensor of shape `from` as if it had shape `to`.
Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape strides = row_major_strides(from);
  for (int d = 0; d < count_of(from); ++d) strides[d] = from[d] == 1 ? 0 : strides[d];
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Numbers gather(const Numbers& numbers, const Shape& shape, const Shape& strides, i64 start = 0) {
  Numbers result;
  for (const i64 offset : offsets_of(shape, strides)) result.push_back(numbers[start + offset]);
  return result;
}

Numbers broadcast(const Operand& operand, const Shape& shape) {
  return gather(operand.numbers, shape, broadcast_strides(operand.shape, shape));
}

Numbers elementwise(const Operation& operation, const std::vector<Operand>& operands) {
  Numbers result(elements_in(operation.shape));
  std::vector<Numbers> columns;
  for (const Operand& operand : operands) columns.push_back(broadcast(operand, operation.shape));
  for (const double scalar : operation.scalars) columns.emplace_back(result.size(), scalar);
  const auto on_bits = integer_functions.find(operation.name);
  if (!is_float(operation.dtype) && on_bits != integer_functions.end()) {
    for (std::size_t i = 0; i < result.size(); ++i) {
      const u64 bits = on_bits->second(truncate_to_integer(columns[0][i]), truncate_to_integer(columns[1][i]));
      result[i] = static_cast<double>(wrap_to(operation.dtype, static_cast<i64>(bits)));
    }
    return result;
  }
  const RealFunction function = real_functions.at(operation.name);
  for (std::size_t i = 0; i < result.size(); ++i) {
    double arguments[3];
    for (std::size_t j = 0; j < columns.size(); ++j) arguments[j] = columns[j][i];
    result[i] = function(arguments);
  }
  return result;
}

/// Adds in float64, or in fp32 if `narrow`.
double plus(double a, double b, bool narrow) { return narrow ? static_cast<float>(a + b) : a + b; }

Shape collapsed(Shape shape, const std::vector<i64>& axes) {
  for (const i64 axis : axes) shape[axis] = 1;
  return shape;
}

/// `name` is "reduction", "mean" or "reduce_max". The result has the shape `to`.
Numbers fold(const std::string& name, const Operand& operand, const Shape& to, bool narrow) {
  const bool maximum = name == "reduce_max";
  Numbers result(elements_in(to), maximum ? -HUGE_VAL : 0);
  i64 i = 0;
  for (const i64 at : offsets_of(operand.shape, broadcast_strides(to, operand.shape))) {
    const double term = operand.numbers[i++];
    result[at] = maximum ? larger(result[at], term) : plus(result[at], term, narrow);
  }
  const i64 terms = i / count_of(result);
  for (double& number : result) number /= name == "mean" ? static_cast<double>(terms) : 1;
  return result;
}

/// Softmax and the two norms.
Numbers normalise(const Operation& operation, const std::vector<Operand>& operands, bool narrow) {
  const Shape& shape = operation.shape;
  const bool softmax = operation.name == "softmax";
  const Shape rows = collapsed(shape, softmax ? operation.integers : Shape{count_of(shape) - 1});
  const auto statistic = [&](const std::string& name, const Numbers& of) {
    return broadcast({rows, fold(name, {shape, of}, rows, narrow)}, shape);
  };
  Numbers x = operands[0].numbers;
  const auto update = [&](const Numbers& other, const auto& function) {
    std::ranges::transform(x, other, x.begin(), function);
  };
  if (softmax) {
    update(statistic("reduce_max", x), [](double a, double top) { return std::exp(a - top); });
    update(statistic("reduction", x), std::divides());
    return x;
  }
  const bool centred = operation.name == "layer_norm";
  if (centred) update(statistic("mean", x), std::minus());
  Numbers squares = x;
  for (double& number : squares) number *= number;
  update(statistic("mean", squares),
         [&](double a, double mean) { return a / std::sqrt(mean + (centred ? 1e-5 : 1e-6)); });
  if (operands.size() > 1) update(broadcast(operands[1], shape), std::multiplies());
  if (operands.size() > 2) update(broadcast(operands[2], shape), std::plus());
  return x;
}

/// Both sides have at least two axes.
Numbers matmul(const Shape& shape, const Operand& a, const Operand& b, bool narrow) {
  const i64 rows = shape.end()[-2];
  const i64 columns = shape.back();
  const i64 depth = a.shape.back();
  Shape left_shape = shape;
  Shape right_shape = shape;
  left_shape.back() = right_shape.end()[-2] = depth;
  const Numbers left = broadcast(a, left_shape);
  const Numbers right = broadcast(b, right_shape);
  Numbers result(elements_in(shape));
  for (i64 row = 0; row < count_of(result) / columns; ++row) {
    double* sums = &result[row * columns];
    for (i64 k = 0; k < depth; ++k) {
      const double factor = left[(row * depth) + k];
      const double* others = &right[((row / rows * depth) + k) * columns];
      for (i64 n = 0; n < columns; ++n) sums[n] = plus(sums[n], factor * others[n], narrow);
    }
  }
  return result;
}

Numbers concat(const Operation& operation, const std::vector<Operand>& operands) {
  const Shape strides = row_major_strides(operation.shape);
  const i64 axis = operation.integers[0];
  Numbers result(elements_in(operation.shape));
  i64 start = 0;
  for (const Operand& part : operands) {
    i64 i = 0;
    for (const i64 at : offsets_of(part.shape, strides)) result[start + at] = part.numbers[i++];
    start += part.shape[axis] * strides[axis];
  }
  return result;
}

/// The elements of its first operand that an operator with indices reads or writes.
struct Places {
  Shape shape;
  /// Row-major offsets, with each index moved into range.
  std::vector<i64> offsets;
  std::vector<bool> is_inside;
};

bool writes(const Operation& operation) { return operation.name == "scatter" || operation.name == "index_put"; }
bool takes_indices(const Operation& operation) {
  return writes(operation) || operation.name == "gather" || operation.name.starts_with("index");
}

Places places_of(const Operation& operation, const std::vector<Operand>& operands) {
  const Shape& whole = operands[0].shape;
  const Shape strides = row_major_strides(whole);
  const i64 first = operation.integers[0];
  const i64 count = count_of(operands) - (writes(operation) ? 2 : 1);
  Shape common = operands[1].shape;
  for (i64 i = 2; i <= count; ++i) {
    const Shape& other = operands[i].shape;
    if (other.size() > common.size()) common.insert(common.begin(), other.size() - common.size(), 1);
    std::transform(other.rbegin(), other.rend(), common.rbegin(), common.rbegin(), std::ranges::max);
  }
  Places places{common};
  Shape steps = strides;
  steps[first] = 0;
  const bool by_element = operation.name == "gather" || operation.name == "scatter";
  const i64 after = by_element ? 0 : count_of(whole) - first - count;
  if (!by_element) {
    places.shape.insert(places.shape.begin(), whole.begin(), whole.begin() + first);
    places.shape.insert(places.shape.end(), whole.end() - after, whole.end());
    steps.erase(steps.begin() + first, steps.end() - after);
    steps.insert(steps.begin() + first, common.size(), 0);
  }
  places.offsets = offsets_of(places.shape, steps);
  places.is_inside.assign(places.offsets.size(), true);
  for (i64 i = 0; i < count; ++i) {
    Shape own = operands[1 + i].shape;
    own.insert(own.end(), after, 1);
    const Numbers indices = broadcast({own, operands[1 + i].numbers}, places.shape);
    const i64 extent = whole[first + i];
    for (std::size_t j = 0; j < indices.size(); ++j) {
      i64 index = truncate_to_integer(indices[j]);
      if (index < 0 && (operation.name == "index" || operation.name == "index_put")) index += extent;
      if (index < 0 || index >= extent) places.is_inside[j] = false;
      places.offsets[j] += std::clamp<i64>(index, 0, extent - 1) * strides[first + i];
    }
  }
  return places;
}

Numbers indexed(const Operation& operation, const std::vector<Operand>& operands) {
  const Places places = places_of(operation, operands);
  Numbers result;
  if (!writes(operation)) {
    for (const i64 offset : places.offsets) result.push_back(operands[0].numbers[offset]);
    return result;
  }
  result = operands[0].numbers;
  const Numbers values = broadcast(operands.back(), places.shape);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (places.is_inside[i]) result[places.offsets[i]] = values[i];
  }
  return result;
}

double value_of_code(fusewright::PackedType type, u64 code) {
  constexpr std::array<double, 8> float4_sizes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const auto number = static_cast<double>(code);
  switch (type) {
    case fusewright::PackedType::Int4: return code < 8 ? number : number - 16;
    case fusewright::PackedType::Float4E2M1: return float4_sizes.at(code % 8) * (code < 8 ? 1 : -1);
    case fusewright::PackedType::Float8E8M0: return code == 255 ? NAN : std::exp2(number - 127);
    default: return number;
  }
}

/// The values of the codes in `words`, which make up this shape.
Numbers unpacked(const Coding& coding, const Operand& words, const Shape& shape) {
  if (!coding.packed) return words.numbers;
  const i64 per_word = shape[coding.packed_dim] / words.shape[coding.packed_dim];
  const u64 bits = coding.packed == fusewright::PackedType::Float8E8M0 ? 8 : 4;
  Shape strides = row_major_strides(shape);
  const i64 step = strides[coding.packed_dim];
  strides[coding.packed_dim] *= per_word;
  Numbers result(elements_in(shape));
  i64 next = 0;
  for (const i64 first : offsets_of(words.shape, strides)) {
    auto word = static_cast<u64>(truncate_to_integer(words.numbers[next++]));
    for (i64 field = 0; field < per_word; ++field, word >>= bits) {
      const i64 neighbour = coding.order.empty() ? field : coding.order[field];
      result[first + (neighbour * step)] = value_of_code(*coding.packed, word % (u64{1} << bits));
    }
  }
  return result;
}

/// A scale or a zero point for each element of this shape.
Numbers by_group(const Coding& coding, const Operand& operand, const Shape& shape) {
  Shape groups(shape.size(), 1);
  for (std::size_t i = 0; i < coding.groups.size(); ++i) groups[coding.dims[i]] = coding.groups[i];
  const Shape own = row_major_strides(shape);
  const Shape strides = broadcast_strides(operand.shape, shape);
  Numbers result;
  for (i64 i = 0; i < elements_in(shape); ++i) {
    i64 offset = 0;
    for (std::size_t d = 0; d < shape.size(); ++d) offset += i / own[d] % shape[d] / groups[d] * strides[d];
    result.push_back(operand.numbers[offset]);
  }
  return result;
}

Numbers dequantized(const Operation& operation, const std::vector<Operand>& operands) {
  const Coding& coding = operation.coding;
  Numbers result = unpacked(coding, operands[0], operation.shape);
  const Numbers scales = by_group(coding, operands[1], operation.shape);
  const Numbers zeros = count_of(operands) > (coding.has_table ? 3 : 2)
                            ? by_group(coding, operands[2], operation.shape)
                            : Numbers(result.size(), operation.scalars.empty() ? 0 : operation.scalars[0]);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const double value = coding.has_table ? operands.back().numbers[static_cast<int>(result[i])] : result[i];
    result[i] = (value - zeros[i]) * scales[i];
  }
  return result;
}

/// Data goes by the place in memory, so that elements which share a place agree.
Numbers input(const Operation& operation) {
  const Filling& filling = operation.filling;
  const std::vector<i64> offsets = offsets_of(operation.shape, operation.strides);
  const i64 nan_offset = filling.has_nan ? Random(filling.seed).pick(offsets) : -1;
  Numbers result;
  for (const i64 offset : offsets) {
    const double number = filling.mean + (filling.spread * ((2 * Random(hash_of(filling.seed, offset)).uniform()) - 1));
    result.push_back(offset == nan_offset
                         ? NAN
                         : round_to(operation.dtype, is_float(operation.dtype) ? number : std::round(number)));
  }
  return result;
}

Numbers apply(const Operation& operation, const std::vector<Operand>& operands, bool narrow) {
  const std::string& name = operation.name;
  const std::vector<i64>& integers = operation.integers;
  if (name == "input") return input(operation);
  if (name == "iota") {
    Shape strides(operation.shape.size());
    strides[integers[0]] = 1;
    const std::vector<i64> positions = offsets_of(operation.shape, strides);
    return {positions.begin(), positions.end()};
  }
  if (name == "matmul") return matmul(operation.shape, operands[0], operands[1], narrow);
  if (name == "reduction" || name == "reduce_max" || name == "mean")
    return fold(name, operands[0], operation.shape, narrow);
  if (name == "softmax" || name.ends_with("_norm")) return normalise(operation, operands, narrow);
  if (name == "concat") return concat(operation, operands);
  if (takes_indices(operation)) return indexed(operation, operands);
  if (name == "unpack") return unpacked(operation.coding, operands[0], operation.shape);
  if (name == "dequantize") return dequantized(operation, operands);
  if (name == "reshape") return operands[0].numbers;
  Shape strides = row_major_strides(operands[0].shape);
  if (name == "transpose") {
    std::swap(strides[integers[0]], strides[integers[1]]);
    return gather(operands[0].numbers, operation.shape, strides);
  }
  if (name == "slice") {
    const i64 start = strides[integers[0]] * integers[1];
    strides[integers[0]] *= integers[3];
    return gather(operands[0].numbers, operation.shape, strides, start);
  }
  return elementwise(operation, operands);
}

}  // namespace

Values evaluate_next(const Recipe& recipe, const std::vector<Values>& earlier) {
  const Operation& operation = recipe.operations[earlier.size()];
  const auto operands_by = [&](Numbers Values::* way) {
    std::vector<Operand> operands;
    for (const int operand : operation.operands)
      operands.push_back({recipe.operations[operand].shape, earlier[operand].*way});
    return operands;
  };
  const auto run = [&](Numbers Values::* way) {
    return apply(operation, operands_by(way), way == &Values::as_written);
  };
  Values values{run(&Values::exact)};
  values.strays = takes_indices(operation) &&
                  std::ranges::count(places_of(operation, operands_by(&Values::exact)).is_inside, false) != 0;
  if (!is_inexact(operation.dtype)) {
    for (double& number : values.exact) number = round_to(operation.dtype, number);
    return {values.exact, values.exact, values.exact, values.strays};
  }
  const bool is_leaf = operation.operands.empty();
  values.as_written = is_leaf ? values.exact : run(&Values::as_written);
  values.disturbed = is_leaf ? values.exact : run(&Values::disturbed);
  Random random(earlier.size());
  for (double& number : values.as_written) number = round_to(operation.dtype, number);
  for (double& number : values.disturbed) number *= 1 + (random.chance(0.5) ? disturbance : -disturbance);
  return values;
}

std::vector<Values> evaluate(const Recipe& recipe) {
  std::vector<Values> values;
  while (values.size() < recipe.operations.size()) values.push_back(evaluate_next(recipe, values));
  return values;
}

}  // namespace fw::fuzz
