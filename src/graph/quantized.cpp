// The operators that turn stored codes into values. They are shifts, masks and arithmetic like any other.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "algebra/packed.h"
#include "graph/bit_fields.h"
#include "graph/context.h"
#include "graph/operators.h"

namespace fw {
namespace {

using fusewright::PackedType;

constexpr std::array<std::string_view, 4> packed_names = {"uint4", "int4", "float4_e2m1", "float8_e8m0"};

int bits_of(PackedType type) { return type == PackedType::Float8E8M0 ? 8 : 4; }
Expr low_bits(const Expr& value, int mask) { return make(Op::And, {value, integer(mask)}); }

/// Nibble `at` of a constant that holds these eight.
Expr nibble_among(const std::vector<i64>& nibbles, const Expr& at) {
  u64 word = 0;
  for (std::size_t i = 0; i < nibbles.size(); ++i) word |= static_cast<u64>(nibbles[i]) << (4 * i);
  const Expr table = integer(static_cast<double>(wrap_to(DType::Int32, static_cast<i64>(word))));
  return low_bits(make(Op::ShiftRight, {table, mul({integer(4), at})}), 15);
}

Expr float4_value(const Expr& code) {
  const Expr halves = cast(nibble_among({0, 1, 2, 3, 4, 6, 8, 12}, low_bits(code, 7)), DType::Float32);
  return select(make(Op::Less, {code, integer(8)}), mul({constant(0.5), halves}), mul({constant(-0.5), halves}));
}

Expr power_of_two_value(const Expr& code) {
  const Expr power = make(Op::Pow, {constant(2), sub(cast(code, DType::Float32), constant(127))});
  return select(make(Op::Equal, {code, integer(255)}), constant(std::nan("")), power);
}

/// The entry of `table` that the code names, among the `count` from `first` on.
Expr entry_of(const TensorValue& table, const Expr& code, int first, int count) {
  if (count == 1) return element(table, {first});
  const int half = count / 2;
  return select(make(Op::Equal, {low_bits(code, half), integer(0)}), entry_of(table, code, first, half),
                entry_of(table, code, first + half, half));
}

/// The codes of `words`, of which each holds several neighbours along axis `d`. Field `i` holds neighbour `order[i]`.
TensorValue codes_of(const TensorValue& words, int bits, int d, Shape order) {
  require<TypeError>(words.dtype == DType::UInt8 || words.dtype == DType::Int8 || words.dtype == DType::Int32,
                     "packed codes are stored in uint8, int8 or int32, not in {}; view the bytes as uint8",
                     words.dtype);
  const int per_word = 8 * bytes_of(words.dtype) / bits;
  Shape in_order(per_word);
  std::iota(in_order.begin(), in_order.end(), 0);
  if (order.empty()) order = in_order;
  require(std::ranges::is_permutation(order, in_order), "'order' must name each of a word's {} codes once, as {} does",
          per_word, in_order);
  if (per_word == 1) return {DType::UInt8, words.shape, convert(words.expr, DType::UInt8)};

  Shape shape = words.shape;
  shape[d] *= per_word;
  check_shape(shape);
  std::vector<Index> subscripts = subscripts_of(shape);
  const Index place = subscripts[d] % per_word;
  subscripts[d] = subscripts[d] / per_word;
  std::vector<i64> fields(per_word);
  for (int i = 0; i < per_word; ++i) fields[order[i]] = i;
  const auto field = index_through(fields, place);
  const Expr shift = mul({integer(bits), field ? position(*field) : nibble_among(fields, position(place))});
  return {DType::UInt8, shape, low_bits(make(Op::ShiftRight, {element(words, subscripts), shift}), (1 << bits) - 1)};
}

PackedType packed_type(const std::string& name) {
  if (const auto type = fusewright::packed_type_named(name)) return *type;
  throw ValueError(format("'packed' is one of {}", join(std::vector(packed_names.begin(), packed_names.end()))));
}

TensorValue unpacked(const TensorValue& words, PackedType type, i64 dim, const Shape& order) {
  TensorValue codes = codes_of(words, bits_of(type), axis_number(dim, words.shape), order);
  switch (type) {
    case PackedType::UInt4: break;
    case PackedType::Int4: return {DType::Int8, codes.shape, sign_extended(codes.expr, 4)};
    case PackedType::Float4E2M1: return {DType::Float8E4M3, codes.shape, float4_value(codes.expr)};
    case PackedType::Float8E8M0: return {DType::Float32, codes.shape, power_of_two_value(codes.expr)};
  }
  return codes;
}

Shape list_or_empty(const Arguments& arguments, int i) { return arguments.has(i) ? arguments.integers(i) : Shape{}; }

TensorValue unpack(const Arguments& arguments) {
  return unpacked(arguments.value(0), packed_type(arguments.text(1)), arguments.integer(2),
                  list_or_empty(arguments, 3));
}

/// The size of a group along each axis of `shape`.
Shape group_sizes(const Shape& shape, const Shape& sizes, const Shape& dims) {
  Shape groups(shape.size(), 1);
  if (sizes.empty()) return groups;
  require(sizes.size() == dims.size(), "'group_size' and 'dim' must be of one length, but are {} and {}", sizes, dims);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const int d = axis_number(dims[i], shape);
    require(groups[d] == 1, "axis {} is named twice; name each once", d);
    require(sizes[i] >= 1, "'group_size' must be at least 1; leave it out for scales that broadcast");
    groups[d] = std::min(sizes[i], shape[d]);
  }
  return groups;
}

/// A scale or a zero point for each group, over the axes of `shape`.
Expr for_each_group(std::string_view name, const TensorValue& value, const Shape& shape, const Shape& groups) {
  const int added = count_of(shape) - value.rank();
  Shape expected;
  std::vector<Index> subscripts;
  bool matches = added >= 0;
  for (int d = 0; d < count_of(shape); ++d) {
    expected.push_back(ceil_div(shape[d], groups[d]));
    if (!matches || d < added) continue;
    const i64 extent = value.shape[d - added];
    matches = extent == expected[d] || extent == 1;
    subscripts.push_back(extent == 1 ? Index(0) : Index(Axis{d, shape[d]}) / groups[d]);
  }
  // One zero point may serve all groups, but groups that all have one scale are a mistake.
  for (int d = 0; matches && name == "scale" && d < count_of(shape); ++d) {
    matches = groups[d] == 1 || expected[d] == (d < added ? 1 : value.shape[d - added]);
  }
  require(matches,
          "'{}' has the shape {}, but values of shape {} in groups of {} need {}; check 'group_size' and 'dim'", name,
          value.shape, shape, groups, expected);
  return element({DType::Float32, value.shape, as_kind(value, Kind::Real)}, subscripts);
}

TensorValue dequantize(const Arguments& arguments) {
  enum : std::uint8_t { Codes, Scale, Zero, GroupSize, Dim, Packed, PackedDim, Order, Table, Type };
  const Shape& dims = arguments.integers(Dim);
  require(!dims.empty(), "'dim' names no axis; pass at least one");
  TensorValue t = arguments.value(Codes);
  const std::optional<PackedType> packed =
      arguments.has(Packed) ? std::optional(packed_type(arguments.text(Packed))) : std::nullopt;
  require(packed || !(arguments.has(PackedDim) || arguments.has(Order)),
          "'packed_dim' and 'order' describe packed codes; name their type with 'packed'");
  if (packed) {
    const i64 dim = arguments.has(PackedDim) ? arguments.integer(PackedDim) : dims.back();
    t = unpacked(t, *packed, dim, list_or_empty(arguments, Order));
  }
  Expr value = as_kind(t, Kind::Real);
  if (arguments.has(Table)) {
    const TensorValue table = arguments.value(Table);
    require(packed == PackedType::UInt4 && table.shape == Shape{16},
            "'table' holds the 16 values of uint4 codes; give it the shape [16], and pass packed='uint4'");
    value = entry_of({DType::Float32, table.shape, as_kind(table, Kind::Real)}, t.expr, 0, 16);
  }
  const Shape groups = group_sizes(t.shape, list_or_empty(arguments, GroupSize), dims);
  const TensorValue scale = arguments.value(Scale);
  if (arguments.has(Zero)) value = sub(value, for_each_group("zero", arguments.value(Zero), t.shape, groups));
  value = mul({value, for_each_group("scale", scale, t.shape, groups)});

  const DType usual = scale.dtype == DType::BFloat16 ? DType::BFloat16 : DType::Float16;
  const DType dtype = arguments.has(Type) ? arguments.type(Type) : usual;
  require<TypeError>(is_half(dtype) || dtype == DType::Float32, "'dtype' is float16, bfloat16 or float32, not {}",
                     dtype);
  return {dtype, t.shape, value};
}

/// The bytes that hold an input of packed codes, and the axis along which they are packed.
std::pair<TensorType, int> bytes_holding(PackedType packed, const Shape& dims, const Shape& strides) {
  TensorType type = checked_type(DType::UInt8, dims, strides);
  require(!dims.empty(), "an input of {} needs an axis", name_of(packed));
  const int per_byte = 8 / bits_of(packed);
  int d = count_of(dims) - 1;
  while (d > 0 && (type.strides[d] != 1 || dims[d] == 1)) --d;
  for (int other = 0; per_byte > 1 && other < count_of(dims); ++other) {
    i64& halved = other == d ? type.shape[d] : type.strides[other];
    require(type.strides[d] == 1 && (halved % per_byte == 0 || (other != d && dims[other] == 1)),
            "{} packs two codes in a byte, so one axis needs a stride of 1 and an even extent, and the others even "
            "strides; got the shape {} and the strides {}",
            name_of(packed), dims, checked_type(DType::UInt8, dims, strides).strides);
    halved /= per_byte;
  }
  return {type, d};
}

Argument unless_empty(const Shape& list) { return list.empty() ? none : Argument(list); }

}  // namespace

std::vector<Operator> quantized_operators() {
  const Parameter t{"t", Takes::Tensor};
  const Parameter order{"order", Takes::Integers, none};
  return {
      {"unpack",
       {t, {"packed", Takes::Text}, {"dim", Takes::Integer, i64{-1}}, order},
       "The values of the codes that the words of `t` hold along `dim`. Field `i` holds element `order[i]`.",
       unpack},
      {"dequantize",
       {t,
        {"scale", Takes::Operand},
        {"zero", Takes::Operand, none},
        {"group_size", Takes::Integers, none},
        {"dim", Takes::Integers, i64{-1}},
        {"packed", Takes::Text, none},
        {"packed_dim", Takes::Integer, none},
        order,
        {"table", Takes::Tensor, none},
        {"dtype", Takes::Type, none}},
       "`(t - zero) * scale`, with one scale for each group along `dim`. With `packed`, `t` is unpacked first.",
       dequantize},
  };
}

}  // namespace fw

namespace fusewright {

std::string_view name_of(PackedType type) { return fw::packed_names.at(static_cast<std::size_t>(type)); }

std::optional<PackedType> packed_type_named(std::string_view name) {
  const auto* found = std::ranges::find(fw::packed_names, name);
  if (found == fw::packed_names.end()) return std::nullopt;
  return static_cast<PackedType>(found - fw::packed_names.begin());
}

Tensor Graph::new_input(const Shape& dims, const Shape& strides, PackedType packed, bool constant) {
  fw::require(!fw::has_dim(dims),
              "new_input: an input of {} cannot have a Dim; declare its bytes as uint8, and unpack them",
              name_of(packed));
  const auto [bytes, d] =
      fw::in_context([] { return "new_input"; }, [&] { return fw::bytes_holding(packed, dims, strides); });
  return unpack(new_input(bytes.shape, bytes.strides, bytes.dtype, constant), packed, d);
}

Tensor Graph::unpack(const Tensor& t, PackedType packed, std::int64_t dim, const Shape& order) {
  return apply("unpack", {t, std::string(name_of(packed)), dim, fw::unless_empty(order)});
}

Tensor Graph::dequantize(const Tensor& t, const Operand& scale, const Quantization& how) {
  const auto given = [](const auto& value) { return value ? Argument(*value) : fw::none; };
  return apply("dequantize", {t, scale.value, how.zero ? how.zero->value : fw::none, fw::unless_empty(how.group_size),
                              how.dim, how.packed ? Argument(std::string(name_of(*how.packed))) : fw::none,
                              given(how.packed_dim), fw::unless_empty(how.order), given(how.table), given(how.dtype)});
}

}  // namespace fusewright
