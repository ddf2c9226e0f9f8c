#include "algebra/scatter.h"

#include <algorithm>
#include <map>

#include "algebra/build.h"

namespace fw {
namespace {

Expr conjunction(const Expr& a, const Expr& b) { return make(Op::And, {a, b}); }

Shape extents_along(const Axes& axes) {
  Shape extents;
  for (const Axis axis : axes) extents.push_back(axis.extent);
  return extents;
}

Index row_major_place(const Axes& axes) {
  return flat_offset({axes.begin(), axes.end()}, row_major_strides(extents_along(axes)));
}

Axes varying_axes(const Shape& shape) {
  Axes axes = axes_of(shape);
  std::erase_if(axes, [](Axis axis) { return axis.extent == 1; });
  return axes;
}

/// The tensor that an output in place leaves.
Expr value_after(const Output& output, const TensorType& type, const Expr& before) {
  const auto& [target, condition] = output.in_place;
  return condition ? scattered({output.type.shape, target->indices, output.value, condition}, type.shape, before)
                   : output.value;
}

}  // namespace

Expr element_at(const Expr& tensor, const Shape& shape, const std::vector<Index>& subscripts) {
  Substitution substitution;
  for (const Axis axis : axes_of(shape)) substitution.emplace_back(axis, subscripts[axis.id]);
  return substitute(tensor, substitution);
}

Expr scattered(const Scatter& scatter, const Shape& into, const Expr& before) {
  // An axis that is a subscript by itself is known from the element. The others are searched for the last writer.
  Axes searched = varying_axes(scatter.shape);
  Substitution to_element;
  Expr hits = scatter.condition;
  Expr covered = constant(1, Kind::Boolean);
  for (const Axis axis : axes_of(into)) {
    const Index& at = scatter.at[axis.id];
    if (const auto own = std::ranges::find_if(searched, [&](Axis each) { return at == Index(each); });
        own != searched.end()) {
      to_element.emplace_back(*own, axis);
      covered = conjunction(covered, index_below(axis, own->extent));
      searched.erase(own);
    } else {
      const Axis apart{count_of(scatter.shape) + axis.id, axis.extent};
      to_element.emplace_back(apart, axis);
      hits = conjunction(hits, make(Op::Equal, {position(at), position(apart)}));
    }
  }
  Expr value = scatter.value;
  if (!searched.empty()) {
    const Expr last = reduce(Monoid::Max, searched, select(hits, position(row_major_place(searched)), position(-1)));
    const std::vector<Index> writer = unflatten(look_up(last, volume(searched)), extents_along(searched));
    Substitution to_writer;
    for (const Axis axis : searched) to_writer.emplace_back(axis, writer[to_writer.size()]);
    value = substitute(value, to_writer);
    hits = make(Op::LessEqual, {position(0), last});
  }
  return select(covered, select(substitute(hits, to_element), substitute(value, to_element), before), before);
}

Expr is_last_write(const Scatter& scatter, const Axes& distinct) {
  const Axes own = set_difference(varying_axes(scatter.shape), distinct);
  if (own.empty()) return scatter.condition;
  Axes rivals;
  Substitution to_rival;
  for (const Axis axis : own)
    to_rival.emplace_back(axis, rivals.emplace_back(Axis{count_of(scatter.shape) + axis.id, axis.extent}));
  Expr overwrites = conjunction(substitute(scatter.condition, to_rival),
                                make(Op::Less, {position(row_major_place(own)), position(row_major_place(rivals))}));
  for (const Index& at : scatter.at)
    overwrites = conjunction(overwrites, make(Op::Equal, {position(at), position(at.substitute(to_rival))}));
  const Expr is_overwritten = reduce(Monoid::Max, rivals, select(overwrites, position(1), position(0)));
  return conjunction(scatter.condition, make(Op::Less, {is_overwritten, position(1)}));
}

PureProgram without_updates(const Program& program, bool with_written) {
  Program plain = program;
  // The value of each version, and the last value of each input that is updated, with the output that leaves it.
  std::map<int, Expr> versions;
  std::map<int, std::pair<int, Expr>> last;
  const auto update = [&](int number) {
    const Output& output = plain.outputs[number];
    const int id = output.in_place.target->id;
    const TensorType& type = program.inputs[id];
    const Axes axes = axes_of(type.shape);
    const Expr before = versions.contains(id) ? versions[id] : load(id, type.dtype, {axes.begin(), axes.end()});
    return (last[program.home_of(id)] = {number, value_after(output, type, before)}).second;
  };
  for (const Version& version : program.versions) {
    const TensorType& type = program.inputs[version.input];
    const Expr value = versions[version.input] = update(version.output);
    const Expr stored = is_half(type.dtype) ? round_operand(value, type.dtype) : value;
    plain = rewrite_nodes(plain, [&](const Expr& node) {
      return node->op == Op::Load && node->id == version.input ? element_at(stored, type.shape, node->indices) : node;
    });
  }

  PureProgram pure{{.inputs = program.inputs}, {}};
  const auto give = [&](const TensorType& type, const Expr& value, int output, const Expr& element = nullptr) {
    pure.program.outputs.push_back({type, value});
    pure.origins.push_back({output, element});
  };
  std::vector<int> partial;
  for (int number = 0; number < count_of(plain.outputs); ++number) {
    const auto& [type, value, in_place] = plain.outputs[number];
    if (!in_place) give(type, value, number);
    if (!in_place || program.is_check(in_place.target->id)) continue;
    if (std::ranges::count(program.versions, number, &Version::output) == 0) update(number);
    if (with_written && in_place.is_partial()) partial.push_back(number);
  }
  for (const auto& [input, after] : last) give(program.inputs[input], after.second, after.first);
  for (const int number : partial) {
    const Output& output = plain.outputs[number];
    const Node& target = *output.in_place.target;
    const auto& [writer, value] = last.at(program.home_of(target.id));
    give(output.type, element_at(value, program.inputs[target.id].shape, target.indices), writer,
         load(count_of(program.inputs), target.dtype, target.indices));
  }
  return pure;
}

}  // namespace fw
