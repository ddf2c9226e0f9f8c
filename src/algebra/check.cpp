#include "algebra/check.h"

#include <algorithm>
#include <unordered_set>

#include "algebra/build.h"
#include "algebra/print.h"
#include "support/error.h"

namespace fw {
namespace {

std::string_view kind_name(Kind kind) {
  if (kind == Kind::Real) return "real";
  return kind == Kind::Integer ? "integer" : "boolean";
}

void check_type(const TensorType& type, const std::string& place) {
  const bool valid = type.strides.size() == type.shape.size() &&
                     std::ranges::all_of(type.shape, [](i64 extent) { return extent > 0; }) &&
                     std::ranges::all_of(type.strides, [](i64 stride) { return stride >= 0; });
  require(valid, "{} has shape {} and strides {}; give each dimension a positive extent and a stride of 0 or more",
          place, type.shape, type.strides);
}

/// The extents that a leaf's indices must stay within.
Shape limits_of(const Program& program, const Node& leaf) {
  if (leaf.op == Op::Load) return program.inputs[leaf.id].shape;
  Shape limits;
  for (const Axis parameter : leaf.def->parameters) limits.push_back(parameter.extent);
  return limits;
}

void check_node(const Program& program, const Expr& node, const std::string& place) {
  require(node->op != Op::State && node->op != Op::Earlier, "{} uses a state, which only tile programs have", place);
  if (!is_leaf(node->op)) {
    const std::string fault = operand_fault(node->op, node->operands);
    require(fault.empty(), "{}: {}", place, fault);
  }
  require(has_clamped_lookups(*node), "{} has a lookup that is not clamped", place);
  if (node->op == Op::Load) {
    require(node->id >= 0 && node->id < count_of(program.inputs), "{} loads input {}, but there are {} inputs", place,
            node->id, program.inputs.size());
    require(node->dtype == program.inputs[node->id].dtype, "{} loads input {} as {}, but it is {}", place, node->id,
            node->dtype, program.inputs[node->id].dtype);
  }
  if (node->op == Op::Load || node->op == Op::Apply) {
    const Shape limits = limits_of(program, *node);
    require(node->indices.size() == limits.size(), "{} gives the subscripts {} to a tensor of shape {}", place,
            node->indices, limits);
  }
}

void check_body(const Program& program, const Expr& body, Axes scope, const std::string& place) {
  std::ranges::sort(scope);
  const Axes strays = set_difference(body->axes, scope);
  if (!strays.empty()) throw ValueError(format("{} uses axes that it does not have: {}", place, axes_text(strays)));
  for (const Expr& node : nodes_of({body})) check_node(program, node, place);
  for (const Expr& leaf : unguarded_leaves({body})) {
    if (leaf->op != Op::Load && leaf->op != Op::Apply) continue;
    const Shape limits = limits_of(program, *leaf);
    for (std::size_t d = 0; d < limits.size(); ++d) {
      const IndexRange range = leaf->indices[d].range();
      require(range.low >= 0 && range.high < limits[d],
              "{}: subscript {} runs from {} to {} in a dimension of {}; guard it with a select", place,
              leaf->indices[d], range.low, range.high, limits[d]);
    }
  }
}

void check_in_place(const Program& program, const Output& output, const std::string& place) {
  const auto& [target, condition] = output.in_place;
  require(target->op == Op::Load && target->dtype == output.type.dtype, "{} must go into an input of its own type",
          place);
  const Axes axes = axes_of(output.type.shape);
  check_body(program, target, axes, place);
  const auto goes_there = [&](const Output& other) {
    return other.in_place && other.in_place.target->id == target->id;
  };
  require(std::ranges::count_if(program.outputs, goes_there) == 1,
          "{} shares input {} with another; write into a version of it", place, target->id);
  if (condition) {
    require(condition->kind == Kind::Boolean, "{} has a condition that is not boolean", place);
    return check_body(program, condition, axes, place);
  }
  require(output.type == program.inputs[target->id] && target->indices == std::vector<Index>(axes.begin(), axes.end()),
          "{} does not replace all of input {}; give it a condition", place, target->id);
}

void check_implicit_inputs(const Program& program) {
  for (const auto& [input, number] : program.versions) {
    require(number >= 0 && number < count_of(program.outputs) && program.outputs[number].in_place,
            "input {} follows output {}, which is not in place", input, number);
    const Output& output = program.outputs[number];
    std::vector<Expr> roots = with_bodies(output.roots());
    roots.push_back(output.in_place.target);
    const auto is_later = [&, own = input](const Expr& load) {
      return load->id >= own && std::ranges::count(program.versions, load->id, &Version::input) != 0;
    };
    require(program.inputs[input] == program.stored_type(number) &&
                std::ranges::none_of(nodes_of(roots, Op::Load), is_later),
            "input {} must have the type that output {} writes, and follow every version that it uses", input, number);
  }
  for (const IndexCheck& check : program.checks)
    require(program.inputs[check.input] == TensorType{DType::Int64}, "input {} must be int64[]", check.input);
}

bool is_clamped(const Index& index) {
  return std::ranges::all_of(index.terms(), [](const Term& term) {
    const Atom& atom = term.atom;
    return atom.inner ? is_clamped(*atom.inner) : atom.is_axis() || fw::is_clamped(atom.looked_up, atom.axis.extent);
  });
}

}  // namespace

bool has_clamped_lookups(const Node& node) {
  return std::ranges::all_of(node.indices, [](const Index& index) { return is_clamped(index); });
}

bool takes(Op op, Kind kind) {
  switch (op) {
    case Op::Add:
    case Op::Mul:
    case Op::Sub: return kind != Kind::Boolean;
    case Op::Max:
    case Op::Min:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::Select:
    case Op::Cast: return true;
    case Op::And:
    case Op::Or:
    case Op::Xor: return kind != Kind::Real;
    case Op::ShiftLeft:
    case Op::ShiftRight: return kind == Kind::Integer;
    default: return kind == Kind::Real;
  }
}

std::string operand_fault(Op op, const std::vector<Expr>& operands) {
  const int count = count_of(operands);
  if (count < arity_of(op) || (count > arity_of(op) && op != Op::Add && op != Op::Mul)) {
    return format("{} takes {} operands, not {}", name_of(op), arity_of(op), count);
  }
  if (op == Op::Select && operands[0]->kind != Kind::Boolean) return "the condition of select must be boolean";
  const Kind kind = operands.back()->kind;
  for (int i = op == Op::Select ? 1 : 0; i < count; ++i) {
    if (operands[i]->kind == kind) continue;
    return format("{} mixes {} and {} operands; cast one", name_of(op), kind_name(operands[i]->kind), kind_name(kind));
  }
  return takes(op, kind) ? "" : format("{} takes no {} operands; cast them", name_of(op), kind_name(kind));
}

std::vector<Expr> unguarded_leaves(const std::vector<Expr>& roots) {
  std::unordered_set<const Node*> needed;
  for (const Expr& root : roots) needed.insert(root.get());
  std::vector<Expr> leaves;
  const std::vector<Expr> nodes = nodes_of(roots);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!needed.contains(node->get())) continue;
    if (is_leaf((*node)->op)) leaves.push_back(*node);
    for (const Expr& operand : (*node)->operands) {
      needed.insert(operand.get());
      if ((*node)->op == Op::Select) break;
    }
  }
  return leaves;
}

void check_program(const Program& program) {
  for (int i = 0; i < count_of(program.inputs); ++i) check_type(program.inputs[i], format("input {}", i));
  require(!program.outputs.empty(), "the program has no output; add one");
  for (int i = 0; i < count_of(program.outputs); ++i) {
    const auto& [type, value, in_place] = program.outputs[i];
    const std::string place = format("output {}", i);
    check_type(type, place);
    require(value != nullptr, "{} has no value", place);
    require(value->kind == kind_of(type.dtype), "{} is {}, but its value is {}; cast it", place, type.dtype,
            kind_name(value->kind));
    check_body(program, value, axes_of(type.shape), place);
    if (in_place) check_in_place(program, program.outputs[i], place);
  }
  check_implicit_inputs(program);
  int number = 0;
  for (const Def& def : program.definitions()) {
    const std::string place = format("definition {}", number++);
    require((def->monoid == Monoid::None) == def->bound.empty(),
            "{} must have both a monoid and bound axes, or neither", place);
    Axes scope = def->parameters;
    scope.insert(scope.end(), def->bound.begin(), def->bound.end());
    check_body(program, def->body, scope, place);
  }
}

}  // namespace fw
