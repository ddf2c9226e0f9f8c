// Grows a recipe by phrases of a few operators, and takes back each phrase whose values are ill conditioned.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "fuzz/oracle.h"
#include "fuzz/walk.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw::fuzz {
namespace {

constexpr std::array<i64, 12> few_rows = {1, 1, 2, 3, 4, 5, 7, 8, 8, 9, 16, 17};
constexpr std::array<i64, 20> any_widths = {1,  2,  3,  7,   8,   15,  16,  31,  33,  48,
                                            63, 64, 65, 100, 127, 129, 147, 255, 257, 777};
/// Rows of these start on 16 bytes, as the wide copies need.
constexpr std::array<i64, 16> aligned_widths = {8, 16, 24, 32, 40, 64, 64, 72, 96, 128, 128, 136, 192, 256, 328, 1024};
constexpr std::array float_types = {DType::Float16, DType::Float16, DType::BFloat16, DType::Float32};
constexpr std::array integer_types = {DType::Int8, DType::UInt8, DType::Int32, DType::Int64};

using fusewright::PackedType;

/// Ends a phrase that does not fit.
struct Abandoned {};

class Grower {
 public:
  Grower(u64 seed, i64 work, Family family)
      : random_(seed),
        family_(family),
        work_(work),
        dtype_(random_.pick(float_types)),
        aligned_(random_.chance(0.6)),
        wide_(random_.chance(0.6)) {}

  Recipe grow() {
    while (usable_.empty()) attempt([&] { return first_phrase(); });
    const int phrases = family_ == Family::Any || family_ == Family::Indexed ? 2 + static_cast<int>(random_.below(6))
                                                                             : one_of({1, 1, 1, 2});
    for (int tries = 0; count_of(usable_) < phrases && tries < 40; ++tries) {
      attempt([&] {
        const int t = random_.chance(0.85) ? usable_.back() : random_.pick(usable_);
        return family_ == Family::Indexed && random_.chance(0.55) ? indexing(t) : phrase(t);
      });
    }
    add_result(usable_.back());
    while (count_of(recipe_.results) < 3 && random_.chance(0.25)) add_result(random_.pick(usable_));
    for (const auto& [target, value] : updates_) recipe_.results.push_back({value, {}, target});
    Recipe recipe = without_unused(recipe_);
    Operation& any = recipe.operations[random_.below(count_of(recipe.operations))];
    // The oracle would pass a NaN through a masked weight of 0.
    const bool masks = std::ranges::any_of(
        recipe.operations, [](const Operation& each) { return each.name == "where" && !each.scalars.empty(); });
    if (any.name == "input" && is_float(any.dtype) && random_.chance(0.1) && !masks) any.filling.has_nan = true;
    return recipe;
  }

 private:
  template <class Phrase>
  void attempt(const Phrase& grow_phrase) {
    const std::size_t size = values_.size();
    const std::map<int, int> updates = updates_;
    try {
      const int t = grow_phrase();
      const bool finite = std::ranges::none_of(values_[t].exact, [](double x) { return std::isnan(x); });
      if (!finite || !is_well_conditioned(at(t), values_[t])) throw Abandoned();
      usable_.push_back(t);
    } catch (const Abandoned&) {
      recipe_.operations.resize(size);
      values_.resize(size);
      updates_ = updates;
      tensors_.erase(tensors_.begin() + static_cast<i64>(size), tensors_.end());
    }
  }

  [[nodiscard]] const Operation& at(int t) const { return recipe_.operations[t]; }
  [[nodiscard]] Shape shape(int t) const { return at(t).shape; }
  [[nodiscard]] int rank(int t) const { return count_of(at(t).shape); }
  [[nodiscard]] bool is_real(int t) const { return is_float(at(t).dtype); }
  i64 any_axis(int t) { return random_.chance(0.6) ? rank(t) - 1 : random_.below(rank(t)); }
  i64 width() {
    const i64 drawn = aligned_ && random_.chance(0.95) ? random_.pick(aligned_widths) : random_.pick(any_widths);
    return wide_ && drawn < 48 && random_.chance(0.9) ? width() : drawn;
  }
  DType float_type() { return random_.chance(0.93) ? dtype_ : random_.pick(float_types); }

  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[random_.below(count_of(options))];
  }

  int add(Operation operation) {
    tensors_.push_back(add_operation(graph_, tensors_, operation));
    if (elements_in(operation.shape) > work_ / 16) throw Abandoned();
    recipe_.operations.push_back(std::move(operation));
    values_.push_back(evaluate_next(recipe_, values_));
    return count_of(values_) - 1;
  }

  int cast(int t, DType dtype) { return add({.name = "cast", .operands = {t}, .dtype = dtype}); }
  int transposed(int t) { return add({"transpose", {t}, {}, {rank(t) - 2, rank(t) - 1}}); }

  /// Row-major, or with the axes in another order and gaps between them.
  Shape random_strides(const Shape& extents) {
    if (random_.chance(0.6)) return {};
    const int count = count_of(extents);
    std::vector<int> order(count);
    std::iota(order.rbegin(), order.rend(), 0);
    if (count > 1 && random_.chance(0.7)) std::swap(order[0], order[1]);
    if (count > 2 && random_.chance(0.3)) std::swap(order[1], order[2]);
    Shape strides(count);
    i64 stride = random_.chance(0.05) ? 2 : 1;
    for (const int d : order) {
      strides[d] = stride;
      stride *= extents[d];
      if (random_.chance(0.3)) stride = random_.chance(aligned_ ? 0.9 : 0.5) ? round_up(stride + 1, 8) : stride + 1;
    }
    return strides;
  }

  /// A new input, or a slice from the middle of a larger one.
  int input(const Shape& extents, DType dtype, double mean, double spread) {
    Operation operation{.name = "input", .dtype = dtype, .shape = extents, .filling = {random_.next(), mean, spread}};
    const i64 axis = random_.below(count_of(extents));
    const i64 start = random_.chance(0.1) ? one_of<i64>({1, 3, 8, 8, 16}) : 0;
    operation.shape[axis] += 2 * start;
    operation.strides = random_strides(operation.shape);
    if (!operation.strides.empty() && random_.chance(0.03)) operation.strides[0] = 0;
    const int t = add(operation);
    return start == 0 ? t : add({"slice", {t}, {}, {axis, start, start + extents[axis], 1}});
  }

  int integer_input(const Shape& extents, DType dtype) {
    const double spread = std::min(127.0, one_of({4.0, 127.0})) * (bytes_of(dtype) > 1 ? one_of({1.0, 1e7}) : 1);
    return input(extents, dtype, dtype == DType::UInt8 ? spread : 0, spread);
  }

  int first_input() {
    Shape extents{random_.chance(0.6) ? random_.pick(few_rows) : width(), width()};
    while (extents.size() < 4 && random_.chance(0.2)) extents.insert(extents.begin(), 1 + random_.below(4));
    if (random_.chance(0.03)) extents = {width()};
    if (random_.chance(0.1)) return integer_input(extents, random_.pick(integer_types));
    return input(extents, random_.chance(0.03) ? DType::Float8E4M3 : dtype_, one_of({0.0, 0.0, 0.5}), 2);
  }

  /// The shape of `t`, or one that broadcasts to it.
  Shape narrower(int t) {
    Shape extents = shape(t);
    for (i64& extent : extents) extent = random_.chance(0.3) ? 1 : extent;
    if (random_.chance(0.3)) extents.erase(extents.begin(), extents.end() - 1);
    return extents;
  }

  /// An earlier value of this shape and kind, so that inputs and intermediates are shared.
  std::optional<int> earlier(const Shape& extents, bool real) {
    std::vector<int> found;
    for (int t = 0; t < count_of(values_); ++t) {
      const bool usable = at(t).name == "input" || std::ranges::count(usable_, t) > 0;
      if (usable && at(t).shape == extents && is_real(t) == real && at(t).dtype != DType::Bool) found.push_back(t);
    }
    if (found.empty() || random_.chance(0.5)) return std::nullopt;
    return random_.pick(found);
  }

  int partner(int t) {
    if (const auto shared = earlier(shape(t), is_real(t))) return *shared;
    const Shape extents = narrower(t);
    return is_real(t) ? input(extents, float_type(), 0, 1.5) : integer_input(extents, random_.pick(integer_types));
  }

  /// Random words that hold codes of 4 bits of this shape, or of one that is a little longer along their axis.
  int words(Shape extents, Coding& coding) {
    const DType dtype = one_of({DType::UInt8, DType::UInt8, DType::Int32, DType::Int32, DType::Int8});
    const i64 per_word = i64{2} * bytes_of(dtype);
    if (random_.chance(0.3)) {
      coding.order = per_word == 2 ? Shape{1, 0} : Shape{0, 2, 4, 6, 1, 3, 5, 7};
      if (random_.chance(0.3)) std::swap(coding.order[random_.below(per_word)], coding.order[0]);
    }
    extents[coding.packed_dim] = ceil_div(extents[coding.packed_dim], per_word);
    const double spread = std::exp2((8 * bytes_of(dtype)) - 1) - 0.5;
    return input(extents, dtype, dtype == DType::UInt8 ? spread : -0.5, spread);
  }

  int trimmed(int t, const Shape& extents) {
    for (i64 axis = 0; axis < rank(t); ++axis) {
      if (shape(t)[axis] != extents[axis]) t = add({"slice", {t}, {}, {axis, 0, extents[axis], 1}});
    }
    return t;
  }

  /// Codes of 4 bits, taken from their words by `unpack`, or by shifts and masks as a model's own code would.
  int unpacked(const Shape& extents, PackedType type, i64 axis) {
    Coding coding{.packed = type, .packed_dim = axis};
    const int stored = words(extents, coding);
    if (type != PackedType::UInt4 || random_.chance(0.6))
      return trimmed(add({.name = "unpack", .operands = {stored}, .coding = coding}), extents);
    Shape joined = shape(stored);
    Shape apart = joined;
    apart.insert(apart.begin() + axis + 1, 1);
    Operation fields{.name = "concat", .integers = {axis + 1}};
    for (int field = 0; field < 2 * bytes_of(at(stored).dtype); ++field) {
      const int code = add({"bitwise_and", {add({"shift_right", {stored}, {4.0 * field}})}, {15}});
      fields.operands.push_back(add({.name = "reshape", .operands = {code}, .shape = apart}));
    }
    joined[axis] *= count_of(fields.operands);
    return trimmed(add({.name = "reshape", .operands = {add(fields)}, .shape = joined}), extents);
  }

  /// The extents of the scales: one for each group along the depth, each block, each column, or the whole.
  Shape choose_groups(const Shape& extents, i64 depth, i64 columns, Coding& coding) {
    Shape counts = extents;
    const i64 roll = random_.below(10);
    if (roll < 8) coding.dims.push_back(depth);
    if (roll == 0) coding.dims.push_back(columns);
    if (roll >= 8) counts[depth] = 1;
    if (roll == 9) counts[columns] = 1;
    for (const i64 axis : coding.dims) {
      coding.groups.push_back(one_of<i64>({8, 16, 16, 24, 32, 32, 32, 64, 64, 128}));
      counts[axis] = ceil_div(counts[axis], coding.groups.back());
    }
    return counts;
  }

  int scales(const Shape& counts, double size) {
    if (random_.chance(0.75)) return input(counts, float_type(), size, size / 2);
    if (size > 0.02 && random_.chance(0.5)) return input(counts, DType::Float8E4M3, size, size / 2);
    const int powers = input(counts, DType::UInt8, 127 + std::log2(size), 1.4);
    return add({.name = "unpack", .operands = {powers}, .coding = {.packed = PackedType::Float8E8M0}});
  }

  /// Gives unsigned codes of 4 bits a table of values, or a zero point.
  void centre(Operation& decoding, const Shape& counts) {
    switch (random_.below(6)) {
      case 0: decoding.scalars = {one_of({8.0, 7.5})}; return;
      case 1: return decoding.operands.push_back(input(counts, float_type(), 7.5, 2));
      case 2: return decoding.operands.push_back(unpacked(counts, PackedType::UInt4, random_.below(count_of(counts))));
      case 3:
        decoding.coding.has_table = decoding.coding.packed.has_value();
        if (decoding.coding.has_table) return decoding.operands.push_back(input({16}, float_type(), 0, 8));
        [[fallthrough]];
      default: return decoding.operands.push_back(input(counts, DType::UInt8, 7.5, 2));
    }
  }

  /// A weight of about this spread from codes, which lie along its depth or its columns.
  int quantized_weight(Shape extents, double spread) {
    const bool is_turned = random_.chance(0.6);
    if (is_turned) std::swap(extents.back(), extents.end()[-2]);
    const i64 depth = count_of(extents) - (is_turned ? 1 : 2);
    const i64 columns = count_of(extents) - (is_turned ? 2 : 1);
    const i64 axis = random_.chance(0.7) ? depth : columns;
    const auto type = one_of<std::optional<PackedType>>(
        {PackedType::UInt4, PackedType::UInt4, PackedType::UInt4, PackedType::Int4, PackedType::Float4E2M1, {}, {}});
    Operation decoding{.name = "dequantize", .dtype = dtype_};
    if (!type) {
      decoding.operands = {input(extents, one_of({DType::Int8, DType::Float8E4M3}), 0, 120)};
    } else if (extents[axis] % 8 == 0 && random_.chance(0.7)) {
      decoding.coding = {.packed = type, .packed_dim = axis};
      decoding.operands = {words(extents, decoding.coding)};
    } else {
      decoding.operands = {unpacked(extents, *type, axis)};
    }
    const Shape counts = choose_groups(extents, depth, columns, decoding.coding);
    decoding.operands.push_back(scales(counts, spread / (type ? 8 : 120)));
    if (type == PackedType::UInt4) centre(decoding, counts);
    const int t = add(decoding);
    return is_turned ? transposed(t) : t;
  }

  /// A product of a quantized weight, and of activations that may be FP8 with a scale.
  int quantized_layer() {
    const Shape extents{random_.chance(0.7) ? random_.pick(few_rows) : width(), width()};
    if (random_.chance(0.8)) return contraction(input(extents, dtype_, one_of({0.0, 0.5}), 2));
    const int codes = input(extents, DType::Float8E4M3, 0, 64);
    const int scale = input({one_of<i64>({1, extents[0]}), 1}, float_type(), 0.03, 0.01);
    return linear(add({.name = "dequantize", .operands = {codes, scale}, .dtype = dtype_}), width());
  }

  /// A weight as it is stored: plain, transposed, or quantised with a scale.
  int weight(Shape extents) {
    if (const auto shared = earlier(extents, true)) return *shared;
    const double spread = std::exp2(std::round(std::log2(1.7 / std::sqrt(extents.end()[-2]))));
    if (family_ == Family::Quantized && random_.chance(0.9)) return quantized_weight(extents, spread);
    if (random_.chance(0.1)) {
      const int stored = input(extents, one_of({DType::Int8, DType::Float8E4M3}), 0, 8);
      return add({"mul", {cast(stored, dtype_), input({extents.back()}, dtype_, spread / 8, spread / 16)}});
    }
    if (random_.chance(0.7)) return input(extents, float_type(), 0, spread);
    std::swap(extents.back(), extents.end()[-2]);
    return transposed(input(extents, float_type(), 0, spread));
  }

  int product(int a, int b) {
    if (std::max(elements_in(shape(a)) * shape(b).back(), elements_in(shape(b)) * shape(a).end()[-2]) > work_)
      throw Abandoned();
    return add({"matmul", {a, b}});
  }

  int linear(int t, i64 columns) {
    if (rank(t) < 2) throw Abandoned();
    Shape extents = random_.chance(0.6) ? Shape{0, 0} : shape(t);
    extents.end()[-2] = shape(t).back();
    extents.back() = columns;
    return product(t, is_real(t) ? weight(extents) : input(extents, DType::Int8, 0, 100));
  }

  int activation(int t) {
    return add(
        {one_of({"relu", "silu", "gelu", "tanh", "sigmoid", "erf", "exp", "sin", "cos", "abs", "neg", "square"}), {t}});
  }

  /// Only exact values are compared: near a threshold, a rounding would change the answer.
  int mask(int t) {
    const Shape extents = narrower(t);
    switch (random_.below(4)) {
      case 0: return input(extents, DType::Bool, 0.6, 0.5);
      case 1: return add({one_of({"less", "greater_equal"}), {input(extents, float_type(), 0, 1)}, {0.25}});
      case 2: return add({one_of({"equal", "not_equal", "greater"}), {input(extents, DType::Int32, 0, 2)}, {1}});
      default: return triangle(t);
    }
  }

  int triangle(int t) {
    if (rank(t) < 2) throw Abandoned();
    const int column = position(t, rank(t) - 1);
    const int limit = add({"add", {position(t, rank(t) - 2)}, {one_of({0.0, 5.0, 40.0})}});
    return add({"less_equal", {column, limit}});
  }

  int position(int t, i64 axis) { return add({"iota", {}, {}, {axis}, DType::Int64, shape(t)}); }
  int along_rows(const char* name, int t) { return add({name, {t}, {}, {rank(t) - 1}}); }

  /// Queries, keys or values, perhaps normed or rotated, with each head repeated `group` times.
  int heads(Shape extents, i64 group) {
    int t = input(extents, dtype_, 0, 1.5);
    const i64 depth = extents[3];
    if (random_.chance(0.12)) t = norm(t);
    if (random_.chance(0.1) && depth % 2 == 0) {
      const int high = add({"neg", {add({"slice", {t}, {}, {3, depth / 2, depth, 1}})}});
      const int turned = add({"concat", {high, add({"slice", {t}, {}, {3, 0, depth / 2, 1}})}, {}, {3}});
      const auto weighted = [&](int x) { return add({"mul", {x, input({extents[2], depth}, dtype_, 0, 1)}}); };
      t = add({"add", {weighted(t), weighted(turned)}});
    }
    if (group == 1) return t;
    extents.insert(extents.begin() + 2, 1);
    t = add({.name = "reshape", .operands = {t}, .shape = extents});
    extents[2] = group;
    t = add({.name = "broadcast_to", .operands = {t}, .shape = extents});
    return add({.name = "reshape", .operands = {t}, .shape = {extents[0], extents[1] * group, extents[3], depth}});
  }

  /// Which keys the queries of these scores see.
  int visible(int s) {
    const auto keys = static_cast<double>(shape(s)[3]);
    const auto length = [&] {
      return input({shape(s)[0], 1, 1, 1}, one_of({DType::Int32, DType::Int64}), (keys + 1) / 2, (keys - 1) / 2);
    };
    const auto row_plus = [&](double offset) { return add({"add", {position(s, 2)}, {offset}}); };
    const double past = std::max(keys - static_cast<double>(shape(s)[2]), 0.0);
    switch (random_.below(8)) {
      case 0: return add({"less_equal", {position(s, 3), row_plus(past)}});
      case 1: return add({"greater", {position(s, 3), row_plus(past - one_of({3.0, 40.0, 130.0}))}});
      case 2: return add({"less", {position(s, 3), length()}});
      case 3: return add({"less_equal", {position(s, 3), add({"add", {position(s, 2), length()}})}});
      case 4: return add({"bitwise_and", {visible(s), visible(s)}});
      case 5: return mask(s);
      default: return triangle(s);
    }
  }

  int changed_scores(int s) {
    switch (random_.below(8)) {
      case 0: return add({"mul", {add({"tanh", {add({"div", {s}, {3}})}})}, {3}});
      case 1: return add({"add", {s, input(narrower(s), dtype_, 0, 1)}});
      case 2: {
        const int distance = cast(add({"sub", {position(s, 3), position(s, 2)}}), dtype_);
        return add({"add", {s, add({"mul", {distance, input({shape(s)[1], 1, 1}, dtype_, 0.01, 0.01)}})}});
      }
      default: return s;
    }
  }

  int masked_scores(int s) {
    if (random_.chance(0.4)) return s;
    if (random_.chance(0.8)) return add({"where", {visible(s), s}, {-HUGE_VAL}});
    return add({"add", {s, add({"where", {visible(s), input({1}, dtype_, 0, 1)}, {-HUGE_VAL}})}});
  }

  /// Attention, or another reduction of a product's rows that depends on an earlier one.
  int dependent() {
    const i64 batch = one_of<i64>({1, 1, 2});
    const i64 shared = one_of<i64>({1, 1, 2});
    const i64 group = one_of<i64>({1, 1, 2, 4});
    const i64 rows = random_.chance(0.4) ? random_.pick(few_rows) : width();
    const i64 keys = random_.chance(0.25) ? one_of<i64>({512, 600, 1024, 1031}) : width();
    const auto head_width = [&] { return one_of<i64>({8, 16, 32, 32, 40, 64, 64, 64, 128, 256}); };
    const i64 depth = keys >= 1024 && random_.chance(0.5) ? 512 : head_width();
    if (batch * shared * group * rows * keys * depth > work_) throw Abandoned();
    const int queries = heads({batch, shared * group, rows, depth}, 1);
    const int products = product(queries, transposed(heads({batch, shared, keys, depth}, group)));
    const int s = changed_scores(add({"mul", {products}, {1 / std::sqrt(depth)}}));
    const auto values = [&] { return heads({batch, shared, keys, random_.chance(0.7) ? depth : head_width()}, group); };
    switch (random_.below(14)) {
      case 0: return add({"log", {along_rows("reduction", add({"exp", {masked_scores(s)}}))}});
      case 1: {
        const double middle = static_cast<double>(keys - 1) / 2;
        const int label = add({"equal", {position(s, 3), input({rows, 1}, DType::Int64, middle, middle)}});
        return along_rows("reduction", add({"where", {label, add({"log", {along_rows("softmax", s)}})}, {0}}));
      }
      case 2: {
        const int below = add({"sub", {s, along_rows("reduce_max", s)}});
        return along_rows("reduction", add({"mul", {along_rows("softmax", s), below}}));
      }
      case 3: return along_rows("mean", add({"square", {add({"sub", {s, along_rows("mean", s)}})}}));
      case 4: return product(add({"where", {visible(s), s}, {0}}), values());
      case 5: return along_rows("softmax", masked_scores(s));
      default: {
        const int scores = masked_scores(s);
        int weights = along_rows("softmax", scores);
        if (random_.chance(0.15))
          weights = add({"where", {add({"not_equal", {along_rows("reduce_max", scores)}, {-HUGE_VAL}}), weights}, {0}});
        return product(weights, values());
      }
    }
  }

  int contraction(int t) {
    const i64 columns = random_.chance(0.1) ? random_.pick(few_rows) : width();
    if (rank(t) < 2) throw Abandoned();
    switch (random_.below(10)) {
      case 0: return add({"mul", {activation(linear(t, columns)), linear(t, columns)}});
      case 1: return add({"add", {linear(t, columns), linear(linear(t, one_of<i64>({4, 8, 16})), columns)}});
      case 2: return product(weight({columns, shape(t).end()[-2]}), t);
      case 3: return product(t, transposed(t));
      case 4: return linear(softmax(linear(t, columns)), width());
      case 5: return linear(norm(t), columns);
      default: return linear(t, columns);
    }
  }

  int softmax(int t) {
    if (random_.chance(0.2)) {
      const int weights = add({"exp", {t}});
      return add({"div", {weights, add({"reduction", {weights}, {}, {rank(t) - 1}})}});
    }
    if (random_.chance(0.3)) t = add({"where", {triangle(t), t}, {-HUGE_VAL}});
    return add({"softmax", {t}, {}, {any_axis(t)}});
  }

  int norm(int t) {
    Operation operation{one_of({"rms_norm", "layer_norm"}), {t}};
    const i64 affine = random_.below(operation.name == "rms_norm" ? 2 : 3);
    for (i64 i = 0; i < affine; ++i)
      operation.operands.push_back(input({shape(t).back()}, float_type(), i == 0 ? 1 : 0, 0.5));
    return add(operation);
  }

  int reduction(int t) {
    Shape axes{any_axis(t)};
    if (axes[0] > 0 && random_.chance(0.2)) axes.push_back(random_.below(axes[0]));
    const int reduced = add({one_of({"reduction", "reduce_max", is_real(t) ? "mean" : "reduction"}), {t}, {}, axes});
    return random_.chance(0.5) ? reduced : add({one_of({"sub", "add", is_real(t) ? "mul" : "minimum"}), {t, reduced}});
  }

  int reshaped(int t) {
    Shape extents = shape(t);
    const i64 axis = random_.below(rank(t));
    const i64 factor = std::gcd(extents[axis], one_of<i64>({2, 3, 4, 7, 8, 32}));
    if (rank(t) < 4 && random_.chance(0.5)) {
      extents[axis] /= factor;
      extents.insert(extents.begin() + axis + random_.below(2), factor);
    } else if (axis > 0 && rank(t) > 2) {
      extents[axis - 1] *= extents[axis];
      extents.erase(extents.begin() + axis);
    } else {
      extents[axis] /= factor;
      extents[(axis + 1) % rank(t)] *= factor;
    }
    return add({.name = "reshape", .operands = {t}, .shape = extents});
  }

  int rearrangement(int t) {
    const i64 axis = any_axis(t);
    Shape extents = shape(t);
    const i64 extent = extents[axis];
    switch (random_.below(6)) {
      case 0: return add({"transpose", {t}, {}, {axis, random_.below(rank(t))}});
      case 1: {
        const i64 start = random_.below(ceil_div(extent, 2));
        return add({"slice",
                    {t},
                    {},
                    {axis, start, extent - random_.below(ceil_div(extent - start, 2)), one_of<i64>({1, 1, 2, 3})}});
      }
      case 2: {
        if (extent < 2) throw Abandoned();
        const int low = add({"slice", {t}, {}, {axis, 0, extent / 2, 1}});
        return add({"concat", {add({"slice", {t}, {}, {axis, extent / 2, extent, 1}}), low}, {}, {axis}});
      }
      case 3:
        extents[axis] = axis == rank(t) - 1 ? width() : random_.pick(few_rows);
        return add({"concat", {t, input(extents, at(t).dtype, 1, 1)}, {}, {axis}});
      case 4:
        if (rank(t) > 3) throw Abandoned();
        extents.insert(extents.begin(), 2);
        return add({.name = "broadcast_to", .operands = {t}, .shape = extents});
      default: return reshaped(t);
    }
  }

  int real_arithmetic(int t) {
    const auto positive = [&] { return add({"add", {add({"square", {t}})}, {1.5}}); };
    switch (random_.below(10)) {
      case 0: return add({one_of({"mul", "add", "div", "maximum"}), {t}, {one_of({0.5, -1.25, 3.0, 0.1})}});
      case 1: return add({one_of({"log", "sqrt", "rsqrt"}), {positive()}});
      case 2: return add({"pow", {positive()}, {one_of({-1.0, 0.3, 2.0})}});
      case 3: return add({"div", {partner(t), positive()}});
      case 4: return add({"clamp", {t}, {-0.5, 1}});
      case 5: return add({"where", {mask(t), t, partner(t)}});
      case 6: return cast(t, random_.pick(float_types));
      default: return add({one_of({"add", "add", "sub", "mul", "mul", "maximum", "minimum"}), {t, partner(t)}});
    }
  }

  int integer_arithmetic(int t) {
    if (at(t).dtype == DType::Bool) {
      if (random_.chance(0.5)) return add({one_of({"bitwise_and", "bitwise_or", "bitwise_xor"}), {t, mask(t)}});
      return cast(t, one_of({dtype_, DType::Int32}));
    }
    switch (random_.below(8)) {
      case 0:
        return add({one_of({"shift_left", "shift_right", "bitwise_and", "mul"}), {t}, {one_of({1.0, 4.0, 15.0})}});
      case 1: return cast(t, random_.pick(integer_types));
      case 2: return add({one_of({"less", "equal", "greater_equal"}), {t, partner(t)}});
      case 3: return add({"where", {mask(t), t, partner(t)}});
      case 4: return add({"mul", {cast(add({"bitwise_and", {t}, {15}}), dtype_)}, {0.125}});
      case 5: return add({"add", {t, cast(input(narrower(t), float_type(), 0, 100), DType::Int32)}});
      default: return add({one_of({"add", "sub", "mul", "maximum", "bitwise_xor", "bitwise_or"}), {t, partner(t)}});
    }
  }

  /// Places along an axis of this extent: from memory, or counted from a start in memory. Some are out of range.
  int indices(const Shape& extents, i64 extent, bool wraps) {
    const auto last = static_cast<double>(extent - 1);
    const double low = wraps && random_.chance(0.5) ? -last - 1 : 0;
    const double excess = random_.chance(0.2) ? one_of({2.0, 1e9}) : 0;
    const DType dtype = one_of({DType::Int32, DType::Int64, DType::Int64});
    if (random_.chance(0.75)) return input(extents, dtype, (low + last) / 2, ((last - low) / 2) + excess);
    const int steps = add({"iota", {}, {}, {count_of(extents) - 1}, DType::Int64, extents});
    const double room = std::max(last + 1 - static_cast<double>(extents.back()), 0.0);
    return random_.chance(0.2) ? steps : add({"add", {steps, input({1}, dtype, room / 2, (room / 2) + excess)}});
  }

  int read_by_index(int t) {
    const i64 axis = random_.below(rank(t));
    Shape extents = shape(t);
    const i64 count = random_.chance(0.6) ? random_.pick(few_rows) : width();
    switch (random_.below(4)) {
      case 0: extents[axis] = count; return add({"gather", {t, indices(extents, shape(t)[axis], false)}, {}, {axis}});
      case 1:
        if (axis + 1 == rank(t)) throw Abandoned();
        return add(
            {"index",
             {t, indices({count}, extents[axis], true), indices({one_of<i64>({1, 3}), 1}, extents[axis + 1], true)},
             {},
             {axis}});
      default: {
        const Shape own = rank(t) < 4 && random_.chance(0.3) ? Shape{2, count} : Shape{count};
        return add({"index_select", {t, indices(own, extents[axis], false)}, {}, {axis}});
      }
    }
  }

  /// `into` has the shape of `t` but along `axis`.
  int write_by_index(int into, int t, i64 axis) {
    const i64 extent = shape(into)[axis];
    if (random_.chance(0.7)) return add({"index_put", {into, indices({shape(t)[axis]}, extent, true), t}, {}, {axis}});
    return add({"scatter", {into, indices(shape(t), extent, false), t}, {}, {axis}});
  }

  int update(int target, int value) {
    if (at(target).name != "input" || at(target).dtype != at(value).dtype ||
        std::ranges::count(at(target).strides, 0) != 0 || !is_well_conditioned(at(value), values_[value]))
      throw Abandoned();
    return updates_[target] = value;
  }

  int indexing(int t) {
    const DType dtype = at(t).dtype;
    if (dtype == DType::Bool || dtype == DType::Float8E4M3) return read_by_index(t);
    const i64 roll = random_.below(10);
    if (roll < 4) return read_by_index(t);
    Shape extents = shape(t);
    if (roll == 4) {
      const int total = input(extents, dtype, 1, 1);
      const int sum = update(total, add({"add", {random_.chance(0.3) ? read_in_other_order(total) : total, t}}));
      return random_.chance(0.5) ? sum : add({"maximum", {total, t}});
    }
    const i64 axis = random_.below(rank(t));
    extents[axis] += random_.chance(0.5) ? random_.pick(few_rows) : width();
    const int cache = input(extents, dtype, 1, 1);
    int written = write_by_index(cache, t, axis);
    if (random_.chance(0.2)) {
      const int moved =
          add({"index_select", {one_of({cache, written}), indices({3}, extents[axis], false)}, {}, {axis}});
      written = write_by_index(written, moved, axis);
    }
    if (roll > 5) update(cache, written);
    return random_.chance(0.8) ? written : add({one_of({"add", "maximum"}), {written, cache}});
  }

  int read_in_other_order(int t) {
    return add({"index_select", {t, indices({shape(t)[0]}, shape(t)[0], false)}, {}, {0}});
  }

  int first_phrase() {
    if (family_ == Family::Quantized) return quantized_layer();
    return family_ == Family::Dependent ? dependent() : first_input();
  }

  int phrase(int t) {
    const i64 roll = random_.below(100);
    if (roll < 12) return rearrangement(t);
    if (at(t).dtype == DType::Bool) return integer_arithmetic(t);
    if (roll < 22) return reduction(t);
    if (!is_real(t)) return roll < 35 ? linear(t, width()) : integer_arithmetic(t);
    if (at(t).dtype == DType::Float8E4M3) return cast(t, dtype_);
    if (roll < 60) return contraction(t);
    if (roll < 68) return norm(t);
    if (roll < 73) return softmax(t);
    return roll < 82 ? activation(t) : real_arithmetic(t);
  }

  void add_result(int t) { recipe_.results.push_back({t, random_.chance(0.5) ? Shape{} : random_strides(shape(t))}); }

  Random random_;
  Family family_;
  i64 work_;
  /// What most reals are, and whether most widths are aligned or large: real programs are alike throughout.
  DType dtype_;
  bool aligned_;
  bool wide_;
  Recipe recipe_;
  std::vector<Values> values_;
  fusewright::Graph graph_;
  std::vector<fusewright::Tensor> tensors_;
  /// The ends of the phrases so far.
  std::vector<int> usable_;
  /// For each input that is updated, its value.
  std::map<int, int> updates_;
};

}  // namespace

Recipe random_recipe(u64 seed, i64 work, Family family) { return Grower(seed, work, family).grow(); }

}  // namespace fw::fuzz
