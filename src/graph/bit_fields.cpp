#include "graph/bit_fields.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "algebra/packed.h"

namespace fw {
namespace {

/// Sums of integers below this are exact in fp32.
constexpr double small_limit = 0x1p16;
constexpr std::size_t most_fields_in_a_word = 16;

/// `bits` bits of a word from `shift` on, and above them zeros or copies of their last. Where the shift varies, they
/// may run past the end of the word until a mask or a cast narrows them.
struct Bits {
  Expr word;
  Index shift;
  i64 bits = 0;
  bool is_signed = false;
};

std::optional<Bits> narrowed(Bits value, i64 bits, bool is_signed) {
  if (bits <= value.bits) return Bits{value.word, value.shift, bits, is_signed};
  return is_signed || !value.is_signed ? std::optional(value) : std::nullopt;
}

std::optional<Bits> bits_in(const Expr& expr);

std::optional<Bits> shifted_bits(const Expr& value, const Expr& count) {
  if (count->op != Op::Position && count->op != Op::Constant) return std::nullopt;
  const Index shift = count->op == Op::Position ? count->indices[0] : Index(truncate_to_integer(count->value));
  // `(word << 4) >> 4` in a narrow type is how the low bits get their sign.
  if (shift.is_constant() && value->op == Op::Cast && value->operands[0]->op == Op::ShiftLeft) {
    const std::vector<Expr>& raised = value->operands[0]->operands;
    const i64 left = raised[1]->op == Op::Constant ? truncate_to_integer(raised[1]->value) : -1;
    const i64 width = i64{8} * bytes_of(value->dtype);
    const auto all = bits_in(raised[0]);
    if (!all || left < 0 || left > shift.constant() || shift.constant() >= width || width - left > all->bits) {
      return std::nullopt;
    }
    return Bits{all->word, all->shift + (shift - left), width - shift.constant(), value->dtype != DType::UInt8};
  }
  const auto all = bits_in(value);
  const IndexRange range = shift.range();
  if (!all || range.low < 0 || range.high >= all->bits) return std::nullopt;
  // Under a varying shift the bits above a narrower field would move in, so only a whole word takes one.
  if (!shift.is_constant() && all->bits != i64{8} * bytes_of(all->word->dtype)) return std::nullopt;
  return Bits{all->word, all->shift + shift, all->bits - range.low, all->is_signed};
}

std::optional<Bits> bits_in(const Expr& expr) {
  if (expr->kind != Kind::Integer) return std::nullopt;
  if (expr->op == Op::Load) return Bits{expr, 0, i64{8} * bytes_of(expr->dtype), expr->dtype != DType::UInt8};
  if (expr->op == Op::ShiftRight) return shifted_bits(expr->operands[0], expr->operands[1]);
  if (expr->op != Op::Cast && expr->op != Op::And) return std::nullopt;
  const auto value = bits_in(expr->operands.back());
  if (!value) return std::nullopt;
  if (expr->op == Op::Cast) return narrowed(*value, i64{8} * bytes_of(expr->dtype), expr->dtype != DType::UInt8);
  const Expr& mask = expr->operands[0];
  if (mask->op != Op::Constant || mask->value < 1 || mask->value > small_limit) return std::nullopt;
  const auto codes = static_cast<unsigned>(mask->value) + 1;
  return std::has_single_bit(codes) ? narrowed(*value, std::countr_zero(codes), false) : std::nullopt;
}

/// Narrower fields are left alone: they are the parts of a 4-bit float, which must stay a function of its one code.
Expr with_one_field(const Expr& expr) {
  const auto found = bits_in(expr);
  if (!found || (found->bits != 4 && found->bits != 8) || bytes_of(found->word->dtype) * 8 == found->bits) return expr;
  const auto bits = static_cast<int>(found->bits);
  const Expr code = expr_of({found->word, found->shift, bits});
  if (!as_bit_field(code)) return expr;
  return found->is_signed ? sign_extended(code, bits) : code;
}

/// A small integer as a real, with its bounds.
struct Small {
  Expr real;
  double low = 0;
  double high = 0;
};

std::optional<Small> as_small(const Expr& spelled, int levels = 6) {
  if (spelled->kind != Kind::Integer || levels == 0) return std::nullopt;
  const Expr expr = with_one_field(spelled);
  const auto bounded_by = [&](double low, double high) {
    return std::max(-low, high) < small_limit ? std::optional(Small{cast(expr, DType::Float32), low, high})
                                              : std::nullopt;
  };
  if (expr->op == Op::Constant) return bounded_by(expr->value, expr->value);
  if (expr->op == Op::Load) return bounded_by(lowest_value(expr->dtype), largest_value(expr->dtype));
  if (is_leaf(expr->op)) return std::nullopt;
  const Expr& first = expr->operands.front();
  if (expr->op == Op::And && first->op == Op::Constant && first->value >= 0) return bounded_by(0, first->value);
  if (expr->op == Op::Xor && first->op == Op::Constant && first->value >= 0) {
    const auto field = as_bit_field(expr->operands[1]);
    return field && first->value < (1 << field->bits) ? bounded_by(0, (1 << field->bits) - 1) : std::nullopt;
  }
  auto a = as_small(first, levels - 1);
  if (a && expr->op == Op::Cast) {
    return a->low >= lowest_value(expr->dtype) && a->high <= largest_value(expr->dtype) ? a : std::nullopt;
  }
  if (!a || (expr->op != Op::Add && expr->op != Op::Sub) || expr->operands.size() != 2) return std::nullopt;
  const auto b = as_small(expr->operands[1], levels - 1);
  if (!b) return std::nullopt;
  if (expr->op == Op::Add) return Small{add({a->real, b->real}), a->low + b->low, a->high + b->high};
  return Small{sub(a->real, b->real), a->low - b->high, a->high - b->low};
}

/// The fields that have a constant shift, in an order that is the same for parts that differ only in those shifts.
std::vector<BitField> fixed_fields(const Expr& expr) {
  std::vector<BitField> fields = bit_fields_of({expr});
  std::erase_if(fields, [](const BitField& field) { return !field.shift.is_constant(); });
  std::ranges::sort(fields, {},
                    [](const BitField& field) { return std::tuple(field.word->hash, field.shift.constant()); });
  return fields;
}

/// `expr` with each of its fixed fields shifted by `shifts` instead.
Expr with_shifts(const Expr& expr, const std::vector<Index>& shifts) {
  const std::vector<BitField> fields = fixed_fields(expr);
  return rewrite(expr, [&](const Expr& node) {
    const auto field = as_bit_field(node);
    for (std::size_t i = 0; field && i < fields.size(); ++i) {
      if (fields[i].word == field->word && fields[i].shift == field->shift && fields[i].bits == field->bits) {
        return expr_of({field->word, shifts[i], field->bits});
      }
    }
    return node;
  });
}

}  // namespace

Expr real_of_integer(const Expr& integer) {
  const auto small = as_small(integer);
  return small ? small->real : cast(integer, DType::Float32);
}

Expr sign_extended(const Expr& code, int bits) {
  const Expr sign = integer(1 << (bits - 1));
  return sub(make(Op::Xor, {code, sign}), sign);
}

std::optional<Index> index_through(const std::vector<i64>& values, const Index& at) {
  if (!std::has_single_bit(values.size())) return std::nullopt;
  const Axis place{0, count_of(values)};
  Index index = values[0];
  for (i64 digit = 1; digit < place.extent; digit *= 2) {
    index = index + (Index(place) / digit % 2 * (values[digit] - values[0]));
  }
  for (i64 i = 0; i < place.extent; ++i) {
    if (index.evaluate(&i) != values[i]) return std::nullopt;
  }
  return index.substitute({{place, at}});
}

std::optional<TensorValue> joined_fields(int d, std::span<const TensorValue> parts) {
  if (parts.size() < 2 || parts.size() > most_fields_in_a_word) return std::nullopt;
  Shape shape = parts[0].shape;
  const i64 extent = shape[d];
  shape[d] *= count_of(parts);
  check_shape(shape);
  std::vector<Index> within = subscripts_of(shape);
  const Index which = within[d] / extent;
  within[d] = within[d] % extent;

  std::vector<Expr> elements;
  std::vector<std::vector<i64>> shifts_of_field;
  for (const TensorValue& part : parts) {
    if (part.shape != parts[0].shape) return std::nullopt;
    elements.push_back(with_one_field(element(part, within)));
    const std::vector<BitField> fields = fixed_fields(elements.back());
    if (elements.size() == 1) shifts_of_field.resize(fields.size());
    if (fields.empty() || fields.size() != shifts_of_field.size()) return std::nullopt;
    for (std::size_t i = 0; i < fields.size(); ++i) shifts_of_field[i].push_back(fields[i].shift.constant());
  }
  std::vector<Index> shifts;
  for (const std::vector<i64>& values : shifts_of_field) {
    const auto shift = index_through(values, which);
    if (!shift) return std::nullopt;
    shifts.push_back(*shift);
  }
  const Expr joined = with_shifts(elements[0], shifts);
  const auto is_joined = [&](const Expr& each) { return with_shifts(each, shifts) == joined; };
  if (!std::ranges::all_of(elements, is_joined)) return std::nullopt;
  return TensorValue{parts[0].dtype, shape, joined};
}

}  // namespace fw
