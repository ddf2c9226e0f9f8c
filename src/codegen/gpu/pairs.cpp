#include "codegen/gpu/pairs.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "algebra/build.h"
#include "algebra/packed.h"
#include "codegen/gpu/fragments.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/values.h"
#include "tile/gpu_access.h"

namespace fw::gpu {
namespace {

/// With a larger power of two left to them, ordinary scales and sums would leave fp32's range.
constexpr double largest_left_power = 0x1p15;

/// The same points, with registers in the order of memory.
Layout in_order(Layout layout, Axis depth) {
  std::ranges::stable_sort(layout.registers, {}, [&](Bit bit) { return std::pair(bit.axis != depth.id, bit.weight); });
  return layout;
}

/// Source for the element of register `r` of the fragments, and for the one after it, in the halves of a word.
std::string neighbours_of(Emitter& emitter, const Expr& load, Axis depth, const Layout& fragments) {
  const Layout layout = project(emitter.program, in_order(fragments, depth), load);
  const std::string vectors = read_words(emitter, load, layout).first;
  const std::string at = register_for(fragments, layout.registers);
  const auto next = std::ranges::find(layout.registers, fragments.registers[0]);
  const i64 step = next == layout.registers.end() ? 0 : i64{1} << (next - layout.registers.begin());
  return format("two_of({}, {}, {})", vectors, at, step);
}

/// Source for a word of two 16-bit numbers, which stand for `(number - offset) * scale`.
struct Pair {
  std::string word;
  double offset = 0;
  double scale = 1;
};

/// Source for the word that has the codes of register `r` and of the next, 16 bits apart, and for the first bit of the
/// lower one's byte.
struct Nibbles {
  std::string word;
  std::string byte_shift;

  [[nodiscard]] std::string in_first_bytes() const { return format("({} >> {})", word, byte_shift); }
};

bool is_power_of_two(const Expr& value) {
  if (value->op == Op::Constant) return std::isnan(value->value);
  if (value->op == Op::Select) return is_power_of_two(value->operands[1]) && is_power_of_two(value->operands[2]);
  if (value->op != Op::Pow || !is_constant(value->operands[0], 2)) return false;
  const auto is_whole = [](const Expr& part) {
    return part->op == Op::Constant ? part->value == std::floor(part->value)
                                    : part->op == Op::Cast && part->operands[0]->kind == Kind::Integer;
  };
  const Expr& exponent = value->operands[1];
  return is_whole(exponent) || (exponent->op == Op::Sub && std::ranges::all_of(exponent->operands, is_whole));
}

class PairDecoder {
 public:
  PairDecoder(Emitter& emitter, const MatrixUse& use, const Layout& fragments)
      : emitter_(emitter), use_(use), fragments_(fragments), type_(use.a.value->dtype), bfloat_(is_bfloat(use)) {}

  std::optional<Pairs> decode(const Expr& value) {
    const std::optional<std::string> word = word_at_either_position(value);
    if (!word) return std::nullopt;
    folds_ = true;
    const std::string shortcut = word_at_either_position(value).value();
    if (lost_bits_.empty()) return Pairs{*word};
    return Pairs{*word, shortcut, format("all_in_warp({} == 0)", lost_bits_)};
  }

  /// Leaves the decoder's power of two to the sums as well.
  std::optional<Pairs> decode_unscaled(const ScaledCodes& operand) {
    double scale = 1;
    const std::optional<std::string> word = at_either_position([&]() -> std::optional<std::string> {
      std::optional<Pair> pair = small_difference(operand.codes);
      if (!pair) pair = pair_of(operand.codes);
      if (!pair) return std::nullopt;
      if (pair->scale > largest_left_power) return settled(*pair);
      scale = pair->scale;
      return centred(*pair);
    });
    if (!word) return std::nullopt;
    return Pairs{.word = *word, .factor = mul({constant(scale), operand.scale})};
  }

 private:
  /// The nibbles in the upper half of a byte are decoded where they lie, with other constants.
  std::optional<std::string> at_either_position(const std::function<std::optional<std::string>()>& word) {
    position_ = 0;
    std::optional<std::string> lower = word();
    if (!lower || is_upper_.empty()) return lower;
    position_ = 4;
    return format("({} ? {} : {})", is_upper_, word().value(), *lower);
  }

  std::optional<std::string> word_at_either_position(const Expr& value) {
    return at_either_position([&] {
      const std::optional<Pair> pair = pair_of(value);
      return pair ? std::optional(settled(*pair)) : std::nullopt;
    });
  }

  /// Source that reads a tile is emitted once, however often it is asked for.
  std::string once(const std::string& what, const Expr& value, const std::function<std::string()>& emit) {
    const auto [entry, is_new] = emitted_.try_emplace({what, value});
    if (is_new) entry->second = emit();
    return entry->second;
  }

  /// The number whose last bit is worth 1.
  [[nodiscard]] double magic() const { return bfloat_ ? 128 : 1024; }

  [[nodiscard]] std::string both(double value) const {
    std::uint16_t bits = 0;
    write_element(type_, &bits, 0, value);
    return format("{}U", bits * 0x10001LL);
  }

  [[nodiscard]] std::string call(std::string_view name, const std::string& a, const std::string& b) const {
    return format("{}_pairs<{}>({}, {})", name, bfloat_, a, b);
  }

  [[nodiscard]] std::string centred(const Pair& pair) const {
    return pair.offset == 0 ? pair.word : call("subtract", pair.word, both(pair.offset));
  }

  [[nodiscard]] std::string settled(const Pair& pair) const {
    return pair.scale == 1 ? centred(pair) : call("multiply", centred(pair), both(pair.scale));
  }

  /// Whether a value is the same for both halves of a word, and has no more bits than they.
  [[nodiscard]] bool is_shared(const Expr& value) const {
    if (depends_on(value, use_.depth) && run_length(value, use_.depth) % use_.word_points != 0) return false;
    if (value->op == Op::Constant) return round_to(type_, value->value) == value->value;
    if (value->op == Op::Load) return value->dtype == type_ || value->dtype == DType::Float8E4M3;
    if (value->op != Op::Cast || value->dtype != DType::Float32) return is_power_of_two(value);
    const Expr& whole = value->operands[0];
    return as_bit_field(whole) || (whole->op == Op::Load && bytes_of(whole->dtype) == 1);
  }

  std::string element_of(const Expr& value) {
    return evaluate(emitter_, value, in_order(fragments_, use_.depth)).at(fragments_);
  }

  std::string shared(const Expr& value) {
    if (value->op == Op::Load && value->dtype == type_) return neighbours(value);
    const std::string element = element_of(value);
    return format("pair_of<{}>({}, {})", bfloat_, element, element);
  }

  std::string neighbours(const Expr& load) {
    return once("neighbours", load, [&] { return neighbours_of(emitter_, load, use_.depth, fragments_); });
  }

  /// A shared value times a power of two. Whether that has lost any bits is noted.
  std::string folded(const Expr& value, double factor) {
    return once(both(factor), value, [&] {
      const std::string plain = shared(value);
      const std::string product = call("multiply", plain, both(factor));
      const Bits own = project(emitter_.program, fragments_, value).registers;
      const std::string repeat =
          weighted_bits("r", fragments_.registers, [&](Bit bit) { return std::ranges::count(own, bit) == 0 ? 1 : 0; });
      if (lost_bits_.empty()) emitter_.code.line("u32 {} = 0;", lost_bits_ = emitter_.fresh("lost_bits"));
      std::vector<std::string> counts =
          emitter_.inside(set_difference(value->axes, {use_.depth}), fragments_, emitter_.origins);
      counts.push_back(repeat + " == 0");
      emitter_.code.line("FW_EACH_BY(r, {}, 2) if ({}) {} |= {} ^ {};", fragments_.register_count(), all_of(counts),
                         lost_bits_, call("multiply", product, both(1 / factor)), plain);
      return product;
    });
  }

  /// The 32-bit word of memory that holds the point of register `r`, if the fragments' depth is in its order.
  std::optional<std::string> word_of(const Expr& load) {
    const Access access = access_of(emitter_.nest, load);
    if (points_per_word(access, use_.depth) != use_.word_points) return std::nullopt;
    return once("word", load, [&] {
      const Layout layout = project(emitter_.program, in_order(fragments_, use_.depth), load);
      const auto [vectors, width] = read_words(emitter_, load, layout);
      const std::string at = register_for(fragments_, layout.registers);
      return format("u32({}[({}) / {}].words.at[({}) % {} / {}])", vectors, at, width, at, width,
                    4 / access.element_bytes);
    });
  }

  /// The point's place in the lower half of its word.
  [[nodiscard]] std::string place() const {
    return weighted_bits("r", fragments_.registers, [&](Bit bit) {
      return bit.axis == use_.depth.id && bit.weight < use_.word_points / 2 ? bit.weight : 0;
    });
  }

  std::optional<Nibbles> nibbles_of(const BitField& field) {
    const std::optional<Packing> packing = packing_of(field);
    if (!packing || packing->axis != use_.depth || field.bits != 4 || use_.word_points != 8) return std::nullopt;
    const int count = count_of(packing->shifts);
    const auto shift_of = [&](int point) { return (point / count * 8) + packing->shifts[point % count]; };
    i64 shifts = 0;
    for (int point = 0; point < use_.word_points / 2; ++point) {
      if (shift_of(point) % 4 != 0 || shift_of(point + (use_.word_points / 2)) != shift_of(point) + 16)
        return std::nullopt;
      shifts += i64{shift_of(point)} << (4 * point);
    }
    const std::optional<std::string> word = word_of(field.word);
    if (!word) return std::nullopt;
    const std::string shift = format("({} >> ({}) * 4)", shifts, place());
    is_upper_ = format("({} & 4) != 0", shift);
    return Nibbles{*word, format("({} & 8)", shift)};
  }

  /// Codes that count up from `first`, after `flipped` bits are inverted, become the bits of a number from `position`
  /// up. Its exponent makes the first of those worth 1.
  [[nodiscard]] Pair counting(const std::string& fields, i64 mask, i64 flipped, double first, int position = 0) const {
    const double base = std::ldexp(magic(), -position);
    const i64 places = 0x10001LL << position;
    return {format("mask_and_flip({}, {}U, {}U ^ {})", fields, mask * places, flipped * places, both(base)),
            base - first};
  }

  /// A sign, which goes to the top, and three bits, which go to `shift`.
  [[nodiscard]] std::string small_floats(const Nibbles& nibbles, int shift) const {
    const i64 mask = (0x8000 | (7 << shift)) * 0x10001LL;
    if (shift <= 8) {
      // Two copies that do not overlap take one multiplication.
      return format("(({} & {}U) * {}U & {}U)", nibbles.in_first_bytes(), 0xf000fLL << position_,
                    ((1 << shift) + (1 << 12)) >> position_, mask);
    }
    const auto moved = [&](int by) { return format("{} {} {}", nibbles.word, by < 0 ? ">>" : "<<", std::abs(by)); };
    // All four bytes are arranged at once.
    return format("(select_bits(0x80808080U, {}, {}) << (8 - {}) & {}U)", moved(4 - position_),
                  moved(shift - 8 - position_), nibbles.byte_shift, mask);
  }

  std::optional<Pair> from_table(const CodeTable& table) {
    const std::vector<double>& values = table.values;
    const auto holds = [&](const auto& rule) {
      return std::ranges::all_of(std::views::iota(0, count_of(values)),
                                 [&](int code) { return values[code] == rule(code); });
    };
    for (const int flipped : {0, 8}) {
      const double first = values[flipped % values.size()];
      if (std::abs(first) > 64 || first != std::floor(first) ||
          !holds([&](int code) { return first + (code ^ flipped); }))
        continue;
      const std::optional<Nibbles> nibbles = nibbles_of(table.field);
      if (!nibbles) return std::nullopt;
      if (!bfloat_) return counting(nibbles->in_first_bytes(), 15, flipped, first, position_);
      return counting(format("({} >> {})", nibbles->in_first_bytes(), position_), 15, flipped, first);
    }
    // A sign and three bits that, at some place of a 16-bit number, give the values but for a power of two.
    for (int shift = 4; shift <= 11 && values.size() == 16; ++shift) {
      const auto number = [&](int code) {
        const auto bits = static_cast<std::uint16_t>(((code / 8) << 15) | ((code % 8) << shift));
        return read_element(type_, &bits, 0);
      };
      const double scale = values[1] / number(1);
      int exponent = 0;
      if (scale < 1 || std::frexp(scale, &exponent) != 0.5 || round_to(type_, scale) != scale) continue;
      if (!holds([&](int code) { return scale * number(code); })) continue;
      const std::optional<Nibbles> nibbles = nibbles_of(table.field);
      return nibbles ? std::optional(Pair{small_floats(*nibbles, shift), 0, scale}) : std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<Pair> from_bytes(const Expr& load) {
    const bool is_real = load->dtype == DType::Float8E4M3;
    if (is_real ? bfloat_ || !emitter_.chip.has_warp_group_matrix : load->dtype == DType::Bool) return std::nullopt;
    if (bytes_of(load->dtype) != 1 || run_of(access_of(emitter_.nest, load), use_.depth) != 1) return std::nullopt;
    const std::optional<std::string> word = word_of(load);
    if (!word) {
      // Beside narrower codes, a pair's bytes lie in different words.
      if (!is_real) return std::nullopt;
      return Pair{format("pair_of_f8({})", neighbours(load))};
    }
    const std::string fields = format("({} >> ({}) * 8)", *word, place());
    if (is_real) return Pair{format("pair_of_f8({})", fields)};
    const bool is_signed = load->dtype == DType::Int8;
    if (!bfloat_) return counting(fields, 255, is_signed ? 128 : 0, is_signed ? -128 : 0);
    // Seven bits fit beside the magic number's first. The eighth doubles it, which takes 128 away.
    const std::string low = counting(fields, 127, 0, 0).word;
    return Pair{call("subtract", low, counting(fields, 128, is_signed ? 0 : 128, 0).word), is_signed ? 0.0 : -128.0};
  }

  std::optional<Pair> difference(const Expr& left, const Expr& right) {
    // A product would be rounded before the difference cancels its leading bits.
    const bool is_exact = (left->op != Op::Mul && left->op != Op::Sub) || as_code_table(left);
    const std::optional<Pair> pair =
        is_exact && is_shared(right) && !is_power_of_two(right) ? pair_of(left) : std::nullopt;
    if (!pair) return std::nullopt;
    // A small whole number is added to the bits of the magic number, and the sum is moved to the codes' offset.
    const Expr whole = right->op == Op::Cast ? right->operands[0] : nullptr;
    const bool is_small = whole && (as_code_table(right) || (!bfloat_ && whole->dtype == DType::UInt8));
    if (is_small && pair->scale == 1 && pair->offset >= 0 && pair->offset <= 1.5 * magic()) {
      const Pair zero{format("u32({}) * 0x10001U + {}", element_of(whole), both(magic())), magic() - pair->offset};
      return Pair{call("subtract", pair->word, centred(zero))};
    }
    return Pair{call("subtract", settled(*pair), shared(right))};
  }

  /// `code - zero` for a zero point that need not be whole, in one step. The code is read as a subnormal number, and so
  /// the result is short of a power of two. A float16 zero point below 2^-5 is taken to the nearest 2^-15.
  std::optional<Pair> small_difference(const Expr& difference) {
    if (difference->op != Op::Sub) return std::nullopt;
    const Expr& codes = difference->operands[0];
    const Expr& zero = difference->operands[1];
    if (codes->op != Op::Cast || codes->dtype != DType::Float32) return std::nullopt;
    if (zero->op != Op::Load || zero->dtype != type_ || !is_shared(zero)) return std::nullopt;
    const std::optional<BitField> field = as_bit_field(codes->operands[0]);
    const std::optional<Nibbles> nibbles = field ? nibbles_of(*field) : std::nullopt;
    if (!nibbles) return std::nullopt;
    const double largest = bfloat_ ? 0x1p127 : 0x1p15;
    const double unit = largest * (bfloat_ ? 0x1p-133 : 0x1p-24);
    return Pair{
        format("multiply_add_pairs<{}>({} & {}U, {}, {})", bfloat_, nibbles->in_first_bytes(), 0xf000fLL << position_,
               both(std::ldexp(largest, -position_)), call("multiply", shared(zero), both(-unit))),
        0, 1 / unit};
  }

  std::optional<Pair> product(std::vector<Expr> factors) {
    // A constant comes first, and may be part of a table of values.
    const auto found =
        std::find_if(factors.rbegin(), factors.rend(), [&](const Expr& each) { return is_shared(each); });
    if (found == factors.rend()) return std::nullopt;
    const Expr scale = std::move(*found);
    factors.erase(std::prev(found.base()));
    const Expr codes = mul(factors);
    if (factors.size() > 1 && !as_code_table(codes)) return std::nullopt;
    // Times a power of two that float16 lacks, a 4-bit code gives a product that it lacks too, or has to a bit or two.
    if (is_power_of_two(scale) && !bfloat_ && !as_code_table(codes)) return std::nullopt;
    std::optional<Pair> pair = folds_ ? small_difference(codes) : std::nullopt;
    if (!pair) pair = pair_of(codes);
    if (!pair) return std::nullopt;
    if (folds_ && pair->scale != 1) return Pair{call("multiply", centred(*pair), folded(scale, pair->scale))};
    return Pair{call("multiply", settled(*pair), shared(scale))};
  }

  std::optional<Pair> pair_of(const Expr& value) {
    if (value->op == Op::Round) return pair_of(value->operands[0]);
    if (const std::optional<CodeTable> table = as_code_table(value); table && value->kind == Kind::Real) {
      if (std::optional<Pair> pair = from_table(*table)) return pair;
    }
    if (value->op == Op::Load) return from_bytes(value);
    if (value->op == Op::Cast && value->dtype == DType::Float32 && value->operands[0]->op == Op::Load)
      return from_bytes(value->operands[0]);
    if (value->op == Op::Sub) return difference(value->operands[0], value->operands[1]);
    return value->op == Op::Mul ? product(value->operands) : std::nullopt;
  }

  Emitter& emitter_;
  const MatrixUse& use_;
  const Layout& fragments_;
  DType type_;
  bool bfloat_;
  std::map<std::pair<std::string, Expr>, std::string> emitted_;
  /// Whether the shortcut is being written, and the variable that is not 0 where it would be wrong.
  bool folds_ = false;
  std::string lost_bits_;
  /// The first bit of a nibble in its byte, and source for whether register `r` has the upper one.
  int position_ = 0;
  std::string is_upper_;
};

/// Source that gives 0 past the end of the depth.
std::string within_depth(const Emitter& emitter, const MatrixUse& use, const Layout& fragments,
                         const std::string& value) {
  const std::vector<std::string> inside = emitter.counts({use.depth}, fragments);
  return inside.empty() ? value : format("({} ? {} : 0)", inside[0], value);
}

}  // namespace

Pairs decoded_pairs(Emitter& emitter, const MatrixUse& use) {
  const Layout fragments = Fragments(emitter, use).a();
  std::optional<Pairs> pairs =
      use.scaled ? PairDecoder(emitter, use, fragments).decode_unscaled(*use.scaled) : std::nullopt;
  if (!pairs) return pairs_of(emitter, use, use.a.value, fragments);
  pairs->word = within_depth(emitter, use, fragments, pairs->word);
  return *pairs;
}

Pairs pairs_of(Emitter& emitter, const MatrixUse& use, const Expr& operand, const Layout& fragments) {
  const Layout layout = use.word_points > 0 ? in_order(fragments, use.depth) : fragments;
  const auto masked = [&](const std::string& value) { return within_depth(emitter, use, fragments, value); };
  if (use.word_points > 0 && operand->op == Op::Load)
    return {masked(neighbours_of(emitter, operand, use.depth, fragments))};
  if (use.word_points > 0) {
    if (const auto decoded = PairDecoder(emitter, use, fragments).decode(operand))
      return {masked(decoded->word), masked(decoded->shortcut), decoded->shortcut_holds};
  }
  const std::string element = evaluate(emitter, operand, layout).at(fragments);
  const std::string values = define(emitter, Kind::Real, fragments, masked(element)).name;
  return {format("pair_of<{}>({}[r], {}[r + 1])", is_bfloat(use), values, values)};
}

}  // namespace fw::gpu
