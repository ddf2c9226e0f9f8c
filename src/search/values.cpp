#include "search/values.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "chip/triton_chip.h"
#include "verify/range.h"

namespace fw {
namespace {

constexpr i64 row_alignment_bytes = 16;
/// Long rows of an operand start on a cache line, so that a row of its tile is one request and not two.
constexpr i64 line_elements = 64;
/// So many fp32 sums fill a sector of memory.
constexpr i64 shortest_row = 8;

/// Whether whole 16-byte pieces of a load's rows can be copied as they lie, and lie within one product of a batch.
bool has_aligned_rows(const Expr& loaded, const Program& form, const Axes& batch) {
  const Index offset = flat_offset(loaded->indices, form.inputs[loaded->id].strides);
  const i64 alignment = row_alignment_bytes / bytes_of(loaded->dtype);
  const auto unit_steps = std::ranges::count(offset.terms(), 1, &Term::coefficient);
  return unit_steps == 1 && offset.constant() % alignment == 0 &&
         std::ranges::all_of(offset.terms(), [&](const Term& term) {
           if (term.coefficient != 1) return term.coefficient % alignment == 0;
           return !term.atom.is_axis() || !contains(batch, term.atom.axis);
         });
}

bool is_fp8_cast(const Expr& value) { return value->op == Op::Cast && value->dtype == DType::Float8E4M3; }

Program with_operands_outlined(const Program& form, const Chip& chip) {
  return rewrite_definitions(form, [&](const Def& def, const Expr& body) {
    const auto contraction = as_contraction(def->monoid, def->bound, body);
    if (!contraction) return keep(def, body);
    const auto outlined = [&](const Expr& side) {
      if (side->op == Op::Round && is_fp8_cast(side->operands[0])) {
        return round_operand(outline(side->operands[0]), side->dtype);
      }
      const bool worth_repacking = chip.kind == ChipKind::Gpu && contraction->half_type && side->op == Op::Load &&
                                   !has_aligned_rows(side, form, contraction->batch_axes);
      return !side->operands.empty() || worth_repacking ? outline(side) : side;
    };
    return keep(def, mul({outlined(contraction->left), outlined(contraction->right)}));
  });
}

/// Points of a partial update may read what others write, so its value must be able to pass through memory.
Program with_updates_outlined(Program form) {
  for (auto& [type, value, in_place] : form.outputs) {
    if (in_place.is_partial() && std::ranges::count(nodes_of({value}, Op::Load), in_place.target->id, &Node::id) != 0)
      value = outline(value);
  }
  return form;
}

DType type_to_hold(const Def& def) {
  const Expr& body = def->body;
  if (def->monoid == Monoid::None && (body->op == Op::Round || body->op == Op::Load || is_fp8_cast(body))) {
    return body->dtype;
  }
  if (body->kind == Kind::Real) return DType::Float32;
  return body->kind == Kind::Integer ? DType::Int64 : DType::Bool;
}

/// A value's axes from the outermost to the innermost, as its kernel would best read its operands.
Axes reading_order(const Storable& value) {
  const Axes axes = axes_of(value.type.shape);
  Axes order;
  for (const int dimension : memory_order(value.type)) order.push_back(axes[dimension]);
  if (!value.def) return order;
  const Axes& bound = value.def->bound;
  // A short sum, such as the merge of a split, runs best across whole rows.
  const bool along_rows =
      value.def->body->op == Op::Mul || volume(bound) * 4 > (order.empty() ? 0 : order.back().extent);
  order.insert(along_rows ? order.end() : order.begin(), bound.begin(), bound.end());
  return order;
}

/// A tile of a product has one point of each batch axis, such as a split's chunk. If that axis were innermost, the tile
/// would be stored an element at a time.
void end_with_a_side(const Definition& def, std::vector<int>& order) {
  const auto product = as_contraction(def.monoid, def.bound, def.body);
  if (!product || !contains(product->batch_axes, def.parameters[order.back()])) return;
  const auto side = std::find_if(order.rbegin(), order.rend(), [&](int parameter) {
    return !contains(product->batch_axes, def.parameters[parameter]) &&
           def.parameters[parameter].extent >= shortest_row;
  });
  if (side != order.rend()) std::rotate(order.rbegin(), side, side + 1);
}

/// Where a value's innermost axis is a digit of a product's axis, as a head's width is, the next digit follows it. The
/// product is then stored as the matrix that it is, in tiles that may span several heads. A GPU reads whole lines as
/// fast wherever they lie.
void keep_digits_together(const Definition& def, std::vector<int>& order) {
  const Axis low = def.parameters[order.back()];
  if (def.monoid != Monoid::None || low.extent % line_elements != 0) return;
  for (const Expr& applied : nodes_of({def.body}, Op::Apply)) {
    if (!as_contraction(applied->def->monoid, applied->def->bound, applied->def->body)) continue;
    const auto high = std::ranges::find_if(order, [&](int parameter) {
      return std::ranges::count(applied->indices, (Index(def.parameters[parameter]) * low.extent) + low) > 0;
    });
    if (high >= order.end() - 1) continue;
    std::rotate(high, high + 1, order.end() - 1);
    return;
  }
}

/// The layout that follows one consumer's order of axes.
TensorType type_for(const Expr& applied, const Axes& consumer_order, const Chip& chip) {
  const Def& def = applied->def;
  const auto depth = [&](int parameter) {
    std::pair<i64, i64> innermost{-1, 0};
    for (const auto& [atom, coefficient] : applied->indices[parameter].terms()) {
      if (atom.axes().empty()) continue;
      const Axis axis = atom.axes().back();
      const i64 place = std::ranges::find(consumer_order, axis) - consumer_order.begin();
      innermost = std::max(innermost, std::pair(place, -atom.divisor));
    }
    return innermost;
  };
  std::vector<int> order(def->parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, depth);
  end_with_a_side(*def, order);
  if (chip.kind == ChipKind::Gpu && !order.empty()) keep_digits_together(*def, order);

  TensorType type{.dtype = type_to_hold(def), .strides = Shape(order.size())};
  for (const Axis parameter : def->parameters) type.shape.push_back(parameter.extent);
  const i64 alignment = row_alignment_bytes / bytes_of(type.dtype);
  i64 stride = 1;
  for (auto dimension = order.rbegin(); dimension != order.rend(); ++dimension) {
    type.strides[*dimension] = stride;
    stride *= type.shape[*dimension];
    if (is_half(type.dtype) || stride > 4 * alignment) stride = round_up(stride, alignment);
    if (is_half(type.dtype) && stride > 4 * line_elements) stride = round_up(stride, line_elements);
  }
  return type;
}

const Expr& body_of(const Storable& value) { return value.def ? value.def->body : value.element; }

std::vector<Expr> roots_of(const Storable& value) {
  std::vector<Expr> roots = value.in_place.roots();
  roots.insert(roots.begin(), body_of(value));
  return roots;
}

void order_around_updates(Values& values) {
  std::map<int, int> makers;
  std::map<int, int> overwriters;
  for (const auto& [input, output] : values.form.versions) makers[input] = values.definitions + output;
  for (int value = values.definitions; value < count_of(values.all); ++value) {
    if (const InPlace& in_place = values.all[value].in_place) overwriters[in_place.target->id] = value;
  }
  if (overwriters.empty()) return;
  for (Storable& value : values.all) {
    for (const Expr& load : nodes_of(roots_of(value), Op::Load)) {
      if (makers.contains(load->id)) value.follows.push_back(makers[load->id]);
      if (overwriters.contains(load->id)) value.precedes.push_back(overwriters[load->id]);
    }
    if (!value.in_place) continue;
    const int target = value.in_place.target->id;
    if (makers.contains(target)) value.follows.push_back(makers[target]);
    value.rides = values.form.is_check(target) || value.type.elements() == 1;
  }
}

/// Follows each exponent down to its maxima, and those down to the first sums. Consumers come first.
void mark_stabilised_sums(Values& values) {
  std::vector<bool> in_exponent(values.all.size());
  std::vector<bool> under_maximum(values.all.size());
  for (int position = count_of(values.all) - 1; position >= 0; --position) {
    Storable& value = values.all[position];
    for (const Expr& applied : nodes_of(nodes_of({body_of(value)}, Op::Exp), Op::Apply)) {
      in_exponent[values.position.at(applied->def)] = true;
    }
    if (!value.def) continue;
    if (value.def->monoid == Monoid::Sum) {
      value.compute_once = under_maximum[position];
      continue;
    }
    const bool stabilises = in_exponent[position] && value.def->monoid == Monoid::Max;
    for (const int use : value.uses) {
      if (in_exponent[position]) in_exponent[use] = true;
      if (stabilises || under_maximum[position]) under_maximum[use] = true;
    }
  }
}

/// Whether a maximum runs over what a sum does, and is applied to distinct parameters of it.
bool can_lead(const Expr& applied, const Definition& sum) {
  const auto is_parameter = [&](const Index& index) {
    return std::ranges::any_of(sum.parameters, [&](Axis parameter) { return index == Index(parameter); });
  };
  return applied->def->monoid == Monoid::Max &&
         std::ranges::equal(applied->def->bound, sum.bound, {}, &Axis::extent, &Axis::extent) &&
         std::ranges::all_of(applied->indices, is_parameter) && applied->axes.size() == applied->indices.size() &&
         volume(applied->axes) == volume(applied->def->parameters);
}

/// A maximum at the parameters of a sum, in the order at which it takes the same scores; else null.
Expr over_same_scores(const Def& maximum, const Definition& sum, const Expr& scores) {
  constexpr std::size_t most_permuted = 5;
  Axes order = sum.parameters;
  if (order.size() != maximum->parameters.size() || order.size() > most_permuted) return nullptr;
  do {
    if (!std::ranges::equal(order, maximum->parameters, {}, &Axis::extent, &Axis::extent)) continue;
    Expr applied = apply_def(maximum, {order.begin(), order.end()});
    if (can_lead(applied, sum) && std::ranges::count(nodes_of({open(applied, count_of(order)).body}), scores) != 0)
      return applied;
  } while (std::ranges::next_permutation(order).found);
  return nullptr;
}

/// The maximum in a sum's exponent, or else one that takes the same scores, which are computed only once.
Expr leader_for(const Values& values, const Definition& sum) {
  const Expr term = rewrite(sum.body, [](const Expr& node) {
    return node->op == Op::Apply && node->def->monoid == Monoid::None ? open(node, 0).body : node;
  });
  for (const Expr& applied : nodes_of(nodes_of({term}, Op::Exp), Op::Apply)) {
    if (can_lead(applied, sum)) return applied;
  }
  for (const Expr& scores : nodes_of({term}, Op::Apply)) {
    if (!values.all[values.position.at(scores->def)].compute_once) continue;
    for (const Storable& other : values.all) {
      if (!other.def || other.def->monoid != Monoid::Max) continue;
      if (Expr leader = over_same_scores(other.def, sum, scores)) return leader;
    }
  }
  return nullptr;
}

bool could_overflow(const Expr& body) {
  if (body->op != Op::Round || body->dtype != DType::Float16) return false;
  return !std::isfinite(round_to(DType::Float16, range_of(body->operands[0]).magnitude()));
}

}  // namespace

std::vector<int> memory_order(const TensorType& type) {
  std::vector<int> order;
  for (int dimension = 0; dimension < count_of(type.shape); ++dimension) {
    if (type.shape[dimension] > 1) order.push_back(dimension);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](int dimension) { return type.strides[dimension]; });
  return order;
}

Program with_snapshots(const Program& form) {
  return rewrite_nodes(form, [&](const Expr& node) {
    const auto overwrites = [&](const Output& output) {
      return output.in_place && output.in_place.target->id == node->id;
    };
    if (node->op != Op::Load || std::ranges::none_of(form.outputs, overwrites)) return node;
    const Axes axes = axes_of(form.inputs[node->id].shape);
    Substitution subscripts;
    for (const Axis axis : axes) subscripts.emplace_back(axis, node->indices[axis.id]);
    const Expr copy = substitute(outline(with_indices(node, {axes.begin(), axes.end()})), subscripts);
    return is_half(node->dtype) ? round_operand(copy, node->dtype) : copy;
  });
}

std::optional<std::vector<Index>> subscripts_within(const TensorType& type, const Axes& axes) {
  std::vector<Index> subscripts(type.shape.size());
  auto first = axes.begin();
  for (const int dimension : memory_order(type)) {
    for (i64 extent = 1; extent != type.shape[dimension];) {
      if (first == axes.end()) return std::nullopt;
      const Axis axis = *first++;
      const bool fits = type.shape[dimension] % (extent * axis.extent) == 0;
      subscripts[dimension] = fits ? (subscripts[dimension] * axis.extent) + axis : Index();
      extent = fits ? extent * axis.extent : 1;
    }
  }
  return subscripts;
}

TensorType Values::type_of_tensor(int tensor) const {
  if (tensor < count_of(form.inputs)) return form.inputs[tensor];
  const int value = (tensor - tensor_of(0)) / 2;
  TensorType type = value < definitions ? all[value].type : form.stored_type(value - definitions);
  if (tensor == exact_tensor_of(value)) type.dtype = DType::Float32;
  return type;
}

Values values_of(const Program& form, const Chip& chip) {
  Values values{.form = with_operands_outlined(with_updates_outlined(form), chip),
                .joins_groups = chip.kind == ChipKind::Gpu && !is_triton(chip.target)};
  for (const Def& def : values.form.definitions()) {
    values.position[def] = values.definitions++;
    values.all.push_back({.def = def,
                          .element = keep(def, def->body),
                          .needs_exact_copy = def->monoid == Monoid::None && could_overflow(def->body)});
  }
  for (const Output& output : values.form.outputs)
    values.all.push_back({.type = output.type, .element = output.value, .in_place = output.in_place});

  std::vector<bool> laid_out(values.all.size());
  for (auto consumer = values.all.rbegin(); consumer != values.all.rend(); ++consumer) {
    for (const Expr& applied : nodes_of(roots_of(*consumer), Op::Apply)) {
      const int producer = values.position.at(applied->def);
      if (std::ranges::count(consumer->uses, producer) == 0) consumer->uses.push_back(producer);
      if (!laid_out[producer]) values.all[producer].type = type_for(applied, reading_order(*consumer), chip);
      laid_out[producer] = true;
    }
  }
  mark_stabilised_sums(values);
  order_around_updates(values);
  for (Storable& value : values.all) {
    if (value.def && value.def->monoid == Monoid::Sum) value.leader = leader_for(values, *value.def);
  }
  return values;
}

}  // namespace fw
