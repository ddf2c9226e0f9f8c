#include "search/constants.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <unordered_map>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/packed.h"
#include "algebra/print.h"
#include "search/forms.h"
#include "search/partition.h"
#include "support/format.h"
#include "verify/range.h"

namespace fw {
namespace {

constexpr i64 row_alignment_bytes = 16;
/// A second copy of a weight must be worth its memory, and the model errs.
constexpr double least_gain = 1.2;
constexpr int forms_compared = 3;
/// A column of a float16 operand that could overflow is scaled so that its largest element is just below this.
constexpr double scaled_peak = 0x1p15;

/// A tensor to keep, and the subscripts at which it holds a value.
struct Kept {
  Output tensor;
  std::vector<Index> subscripts;
};

/// `value` with its axes in `order`, outermost first. A run along which it does not change takes one element.
Kept laid_out(const Expr& value, const Axes& order, DType dtype) {
  Kept kept{.tensor = {.type = {.dtype = dtype}}};
  Shape& shape = kept.tensor.type.shape;
  Substitution renaming;
  for (const Axis axis : set_intersection(order, value->axes)) {
    const i64 run = run_length(value, axis);
    renaming.emplace_back(axis, Index(Axis{count_of(shape), axis.extent / run}) * run);
    shape.push_back(axis.extent / run);
    kept.subscripts.push_back(Index(axis) / run);
  }
  Shape padded = shape;
  const i64 alignment = row_alignment_bytes / bytes_of(dtype);
  if (!shape.empty() && shape.back() > 4 * alignment) padded.back() = round_up(shape.back(), alignment);
  kept.tensor.type.strides = row_major_strides(padded);
  kept.tensor.value = substitute(value, renaming);
  return kept;
}

class Splitter {
 public:
  Splitter(const Program& program, const std::vector<int>& constants, Repacking repacking)
      : program_(program), constants_(constants), repacking_(repacking) {}

  std::optional<ConstantSplit> split() {
    Program rest = rewrite_definitions(program_, [&](const Def& def, const Expr& body) {
      const auto bytes = constant_bytes(def->body);
      if (bytes && def->monoid != Monoid::Max) bytes_read_[def] = *bytes;
      return bytes ? keep(def, body) : with_operands_kept(def, body);
    });
    for (Output& output : rest.outputs) output.change_roots([&](const Expr& root) { return with_sums_kept(root); });
    if (kept_.empty()) return std::nullopt;

    const std::vector<int> read = inputs_read(rest);
    Program once{.outputs = kept_};
    for (int id = 0; id < count_of(rest.inputs); ++id) {
      if (rest.is_given(id)) once.inputs.push_back(rest.inputs[id]);
      const auto writes_it = [&](const Output& output) { return output.in_place && output.in_place.target->id == id; };
      if (rest.is_given(id) && !std::ranges::binary_search(read, id) && std::ranges::none_of(rest.outputs, writes_it))
        rest.inputs[id] = {rest.inputs[id].dtype, {}, {}};
    }
    for (const Output& output : kept_) rest.inputs.push_back(output.type);
    return ConstantSplit{once, rest};
  }

 private:
  /// The bytes that a constant value reads; empty if it is not constant. An exponential counts as not, so that it stays
  /// in one program with the maximum or the sum that keeps it in range.
  [[nodiscard]] std::optional<double> constant_bytes(const Expr& value) const {
    double bytes = 0;
    for (const Expr& node : nodes_of({value})) {
      if (node->op == Op::Exp) return std::nullopt;
      if (node->op == Op::Load) {
        if (std::ranges::count(constants_, node->id) == 0) return std::nullopt;
        bytes += distinct_points(node) * bytes_of(node->dtype);
      } else if (node->op == Op::Apply) {
        const auto found = bytes_read_.find(node->def);
        if (found == bytes_read_.end()) return std::nullopt;
        bytes += found->second;
      }
    }
    return bytes;
  }

  Expr load_of(const Kept& kept) {
    const auto is_same = [&](const Output& other) {
      return other.type == kept.tensor.type && other.value == kept.tensor.value;
    };
    const auto position = static_cast<int>(std::ranges::find_if(kept_, is_same) - kept_.begin());
    if (position == count_of(kept_)) kept_.push_back(kept.tensor);
    return load(count_of(program_.inputs) + position, kept.tensor.type.dtype, kept.subscripts);
  }

  Expr with_sums_kept(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      const auto found = bytes_read_.find(node->def);
      if (found == bytes_read_.end() || node->kind != Kind::Real) return node;
      const Def& def = node->def;
      if (static_cast<double>(volume(def->parameters)) * bytes_of(DType::Float32) > found->second) return node;
      return substitute(load_of(laid_out(keep(def, def->body), def->parameters, DType::Float32)), arguments_of(node));
    });
  }

  Expr with_operands_kept(const Def& def, const Expr& body) {
    const auto contraction = as_contraction(def->monoid, def->bound, body);
    if (!contraction) return keep(def, with_sums_kept(body));
    std::vector<Expr> outside;
    const Expr left = operand(contraction->left, def->bound, outside);
    const Expr right = operand(contraction->right, def->bound, outside);
    outside.push_back(keep(def, mul({left, right})));
    return mul(outside);
  }

  /// What takes the place of one side of a sum over `depth`. Factors for the sum go to `outside`.
  Expr operand(const Expr& side, const Axes& depth, std::vector<Expr>& outside) {
    const auto bytes = constant_bytes(side);
    if (!bytes) return with_sums_kept(side);
    const Axes columns = set_difference(side->axes, depth);
    Axes order = repacking_ == Repacking::Columns ? depth : columns;
    for (const Axis axis : repacking_ == Repacking::Columns ? columns : depth) order.push_back(axis);

    const DType dtype = side->op == Op::Round ? side->dtype : DType::Float32;
    if (side->op == Op::Load || distinct_points(side) * bytes_of(dtype) > *bytes) {
      return with_sums_kept(repacking_ == Repacking::None ? side : with_loads_repacked(side, order));
    }
    Expr value = skip_round(side);
    if (dtype == DType::Float16 && range_of(value).magnitude() > largest_value(dtype)) {
      const Expr peak = reduce(Monoid::Max, depth, make(Op::Max, {value, negate(value)}));
      const Expr scale = make(Op::Binade, {mul({constant(scaled_peak), recip(peak)})});
      outside.push_back(recip(load_of(laid_out(scale, order, DType::Float32))));
      value = mul({value, scale});
    }
    return load_of(laid_out(value, order, dtype));
  }

  Expr with_loads_repacked(const Expr& expr, const Axes& order) {
    if (const auto known = repacked_.find(expr); known != repacked_.end()) return known->second;
    const auto field = as_bit_field(expr);
    if (field || expr->op == Op::Load) return repacked_[expr] = repacked(expr, field, order);
    std::vector<Expr> operands = expr->operands;
    for (Expr& part : operands) part = with_loads_repacked(part, order);
    return repacked_[expr] = with_operands(expr, std::move(operands));
  }

  /// A load, or a field of one, from a copy in this order. Codes of 4 bits go two to a byte along its last axis.
  Expr repacked(const Expr& value, const std::optional<BitField>& field, const Axes& order) {
    const Expr& source = field ? field->word : value;
    const TensorType& type = program_.inputs[source->id];
    for (std::size_t d = 0; d < type.shape.size(); ++d) {
      const IndexRange range = source->indices[d].range();
      if (range.low < 0 || range.high >= type.shape[d]) return value;
    }
    const Axes own = set_intersection(order, value->axes);
    if (own.size() < 2) return value;
    const Axis last = own.back();
    const bool in_pairs = field && field->bits == 4 && last.extent % 2 == 0 && run_length(value, last) == 1;
    const auto code = [&](i64 which) { return substitute(value, {{last, (Index(last) / 2 * 2) + which}}); };
    const Expr stored = in_pairs ? add({code(0), mul({integer(16), code(1)})}) : value;
    const Kept kept = laid_out(stored, own, field ? DType::UInt8 : type.dtype);
    const Index shift = in_pairs ? Index(last) % 2 * 4 : 0;
    const bool lies_so =
        kept.tensor.type.dtype == type.dtype && (!field || field->shift == shift) &&
        flat_offset(kept.subscripts, kept.tensor.type.strides) == flat_offset(source->indices, type.strides);
    if (lies_so) return value;
    return field ? expr_of({load_of(kept), shift, field->bits}) : load_of(kept);
  }

  const Program& program_;
  const std::vector<int>& constants_;
  Repacking repacking_;
  /// For each constant definition that may be kept.
  std::unordered_map<Def, double> bytes_read_;
  std::unordered_map<Expr, Expr> repacked_;
  std::vector<Output> kept_;
};

double modelled_seconds(const Program& program, const Chip& chip, const Deadline& deadline) {
  double best = std::numeric_limits<double>::infinity();
  for (const Form& form : derive_forms(program, chip, forms_compared, deadline).forms) {
    best = std::min(best, partition(form.program, chip, 1, deadline)[0].modelled_seconds);
  }
  return best;
}

}  // namespace

std::optional<ConstantSplit> split_constants(const Program& program, const std::vector<int>& constants,
                                             Repacking repacking) {
  return Splitter(program, constants, repacking).split();
}

std::optional<ConstantSplit> best_constant_split(const Program& program, const std::vector<int>& constants,
                                                 const Chip& chip, const Deadline& deadline) {
  std::optional<ConstantSplit> best;
  std::optional<double> seconds;
  std::set<u64> seen;
  for (const Repacking repacking : {Repacking::None, Repacking::Depth, Repacking::Columns}) {
    auto split = split_constants(program, constants, repacking);
    if (!split || !seen.insert(split->rest.fingerprint()).second) continue;
    if (!seconds) seconds = modelled_seconds(program, chip, deadline);
    const double split_seconds = modelled_seconds(split->rest, chip, deadline);
    // A search that was cut short says little of what a program costs.
    if (deadline.passed()) break;
    if (split_seconds * least_gain > *seconds) continue;
    best = std::move(split);
    seconds = split_seconds;
  }
  return best;
}

std::vector<int> inputs_read(const Program& program) {
  const std::vector<Expr> roots = with_bodies(program.values());
  std::set<int> ids;
  for (const Expr& loaded : nodes_of(roots, Op::Load)) ids.insert(loaded->id);
  return {ids.begin(), ids.end()};
}

std::string text_with_constants(const Program& program, const std::vector<int>& constants) {
  return to_string(program) + (constants.empty() ? "" : format("# Constant inputs: {}\n", join(constants)));
}

}  // namespace fw
