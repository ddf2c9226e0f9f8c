// The part of `Point` that decodes codes which share a word.

#include <algorithm>
#include <cmath>

#include "codegen/cpu/point.h"
#include "tile/cpu_codes.h"

namespace fw::cpu {
namespace {

constexpr int table_size = 16;

double entry_of(const CodeTable& table, int code) { return table.values[code % count_of(table.values)]; }

std::string table_source(const CodeTable& table) {
  std::vector<std::string> entries(table_size);
  for (int code = 0; code < table_size; ++code) entries[code] = float_source(entry_of(table, code));
  return "{" + join(entries) + "}";
}

bool top_bit_negates(const CodeTable& table) {
  for (int code = 0; code < table_size / 2; ++code) {
    const double value = entry_of(table, code);
    const double mirror = entry_of(table, code + (table_size / 2));
    if (mirror != -value || std::signbit(mirror) == std::signbit(value)) return false;
  }
  return true;
}

}  // namespace

/// Nothing if the node is best computed as it is written.
std::optional<Value> Point::decoded(const Expr& node) {
  if (const std::optional<BitField> field = as_bit_field(node)) {
    const std::optional<std::string> bits = low_bits(*field);
    const int mask = (1 << field->bits) - 1;
    if (!bits) return std::nullopt;
    return Value{format("({} & {})", *bits, mask), VectorType::Ints, {0, static_cast<double>(mask)}};
  }
  if (node->kind != Kind::Real) return std::nullopt;
  const std::optional<CodeTable> table = as_code_table(node);
  if (!table) return std::nullopt;
  if (const std::optional<LinearCode> code = as_linear_code(*table)) {
    const std::optional<std::string> words = bundled_words(table->field);
    if (!words) return std::nullopt;
    return Value{format("part_value<{}, {}>({}, part)", code->flip, code->bias, *words)};
  }
  if (bundled_words(table->field) && bundle_.axis == vector_axis_ && bundle_.parts <= 4 &&
      table->is_exact_in(DType::BFloat16)) {
    const Node& word = *table->field.word;
    return Value{format("look_up_short<{}>(b{} + ({}), part, {})", bundle_.parts, word.id, at_point(word.indices[0]),
                        table_source(*table))};
  }
  std::optional<std::string> bits = low_bits(table->field);
  if (!bits) bits = as_type(known(expr_of(table->field)), VectorType::Ints);
  return Value{format("look_up<{}>({}, {})", top_bit_negates(*table), *bits, table_source(*table))};
}

/// Integers whose lowest bits are the field's, if they can be had without loading a lane at a time.
std::optional<std::string> Point::low_bits(const BitField& field) const {
  if (const auto words = bundled_words(field)) return format("part_bits({}, part)", *words);
  if (!vector_axis_ || !is_aligned() || !is_inside(*field.word)) return std::nullopt;
  const std::optional<std::vector<int>> shifts = shifts_along(field, *vector_axis_, kernel_.lanes);
  if (!shifts) return std::nullopt;
  const int per_word = count_of(*shifts);
  std::vector<int> lane_shifts(kernel_.lanes);
  for (int lane = 0; lane < kernel_.lanes; ++lane) {
    lane_shifts[lane] = ((lane / per_word * per_word * field.bits) + (*shifts)[lane % per_word]) % 32;
  }
  return format("load_fields<{}>(b{} + ({}), {}, Ints{})", field.bits, field.word->id, at_point(field.word->indices[0]),
                count_, "{" + join(lane_shifts) + "}");
}

std::optional<std::string> Point::bundled_words(const BitField& field) const {
  if (bundle_.parts == 1 || !contains(field.shift.axes(), bundle_.axis)) return std::nullopt;
  return format("load_bundle<{}>(b{} + ({}), {})", bundle_.parts, field.word->id, at_point(field.word->indices[0]),
                count_);
}

}  // namespace fw::cpu
