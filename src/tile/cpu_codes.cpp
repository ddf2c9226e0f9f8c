#include "tile/cpu_codes.h"

#include <algorithm>
#include <cmath>

#include "algebra/build.h"

namespace fw {
namespace {

constexpr int part_bits = 4;

/// Whether a value is small, whatever the data: a code, a byte, or one of them less a zero point.
bool is_narrow(const Expr& value, Axis depth) {
  if (value->op == Op::Sub && !depends_on(value->operands[1], depth)) return is_narrow(value->operands[0], depth);
  if (const auto table = as_code_table(value)) return table->is_exact_in(DType::Float16);
  const Expr& source = value->op == Op::Cast ? value->operands[0] : value;
  return as_bit_field(source) || (source->op == Op::Load && bytes_of(source->dtype) == 1);
}

/// Whether a value is a sum of a few bytes and small whole constants.
bool is_small_and_whole(const Expr& value) {
  if (value->op == Op::Constant) return std::abs(value->value) <= 256 && value->value == std::round(value->value);
  if (as_bit_field(value)) return true;
  if (value->op == Op::Load) return value->kind == Kind::Integer && bytes_of(value->dtype) == 1;
  const bool is_sum = (value->op == Op::Add || value->op == Op::Sub) && value->operands.size() == 2 && value->depth < 8;
  return (is_sum || (value->op == Op::Cast && value->dtype == DType::Float32)) &&
         std::ranges::all_of(value->operands, is_small_and_whole);
}

}  // namespace

bool is_power_of_two(const Node& node) {
  return node.op == Op::Pow && is_constant(node.operands[0], 2) && is_small_and_whole(node.operands[1]);
}

bool subtracts_zero_point(const Expr& value, Axis depth) {
  if (value->op != Op::Sub || value->kind != Kind::Real) return false;
  const Expr& code = value->operands[0];
  const Expr& zero = value->operands[1];
  return code->op == Op::Cast && code->dtype == DType::Float32 && as_bit_field(code->operands[0]) &&
         depends_on(code, depth) && zero->op != Op::Constant && !depends_on(zero, depth);
}

bool is_code(const Expr& node) {
  return node->kind == Kind::Real ? as_code_table(node).has_value() : as_bit_field(node).has_value();
}

std::optional<LinearCode> as_linear_code(const CodeTable& table) {
  const int codes = count_of(table.values);
  for (const int flip : {0, codes / 2}) {
    const double bias = flip - table.values[0];
    bool fits = std::abs(bias) <= 256 && bias == std::round(bias);
    for (int code = 0; fits && code < codes; ++code) {
      const double value = (code ^ flip) - bias;
      fits = table.values[code] == value && std::signbit(table.values[code]) == std::signbit(value);
    }
    if (fits) return LinearCode{flip, static_cast<int>(bias)};
  }
  return std::nullopt;
}

std::optional<std::vector<int>> shifts_along(const BitField& field, Axis axis, int lanes) {
  const std::optional<Packing> packing = packing_of(field);
  if (!packing || packing->axis != axis) return std::nullopt;
  const int per_word = count_of(packing->shifts);
  if (lanes % per_word != 0 || per_word * field.bits != 8 * bytes_of(field.word->dtype) || per_word * field.bits > 32) {
    return std::nullopt;
  }
  const Axis word{axis.id, axis.extent / per_word};
  const Index offset = field.word->indices[0].substitute({{axis, Index(word) * per_word}});
  if (word.extent > 1 && (offset.has_digit_of(word) || offset.stride(word) != 1)) return std::nullopt;
  return packing->shifts;
}

int most_parts(const CpuProduct& product, Axis vector_axis, int lanes) {
  std::vector<Expr> leaves =
      nodes_above({product.streamed}, [](const Expr& node) { return as_bit_field(node).has_value(); });
  std::erase_if(leaves, [&](const Expr& node) {
    return !depends_on(node, product.depth) || !(is_leaf(node->op) || as_bit_field(node));
  });
  const std::optional<BitField> field = leaves.size() == 1 ? as_bit_field(leaves[0]) : std::nullopt;
  if (!field || field->bits != part_bits) return 1;
  const auto shifts = shifts_along(*field, product.depth, std::max(lanes, 8));
  if (!shifts || !std::ranges::is_sorted(*shifts)) return 1;
  const bool words_follow_lanes =
      vector_axis == product.depth || lane_stride(field->word->indices[0], vector_axis, lanes, false) == 1;
  return words_follow_lanes ? count_of(*shifts) : 1;
}

Expr scale_of_codes(const CpuProduct& product) {
  std::vector<Expr> scales;
  std::vector<Expr> codes;
  for (const Expr& factor : factors_of(product.streamed)) {
    if (factor->op == Op::Recip) return nullptr;
    (depends_on(factor, product.depth) ? codes : scales).push_back(factor);
  }
  return !scales.empty() && codes.size() == 1 && is_narrow(codes[0], product.depth) ? mul(scales) : nullptr;
}

}  // namespace fw
