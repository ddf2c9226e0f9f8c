#include "algebra/print.h"

#include <algorithm>
#include <cmath>

#include "support/format.h"

namespace fw {
namespace {

enum Precedence : std::uint8_t { Lowest, Logic, Relation, Additive, Multiplicative, Primary };

/// Deeper or longer expressions are named, which keeps lines readable and within what the parser takes.
constexpr int max_nesting = 12;
constexpr std::size_t max_width = 400;

struct Infix {
  std::string_view symbol;
  Precedence precedence = Primary;
};

Infix infix_of(Op op) {
  switch (op) {
    case Op::Add: return {" + ", Additive};
    case Op::Sub: return {" - ", Additive};
    case Op::Less: return {" < ", Relation};
    case Op::LessEqual: return {" <= ", Relation};
    case Op::Equal: return {" == ", Relation};
    case Op::And: return {" & ", Logic};
    case Op::Or: return {" | ", Logic};
    case Op::Xor: return {" ^ ", Logic};
    default: return {};
  }
}

std::string plain_number(double value) { return std::isnan(value) ? "nan" : number_text(value); }

std::string constant_text(const Node& node) {
  if (node.kind == Kind::Boolean) return node.value != 0 ? "true" : "false";
  return node.kind == Kind::Integer ? format("integer({})", plain_number(node.value)) : plain_number(node.value);
}

/// Whether an operand that is no constant tells the parser the kind of the numbers beside it.
bool kind_is_evident(const Node& node) {
  return std::any_of(node.operands.begin() + (node.op == Op::Select ? 1 : 0), node.operands.end(),
                     [](const Expr& operand) { return operand->op != Op::Constant; });
}

std::string strides_text(const TensorType& type) {
  return type.strides == row_major_strides(type.shape) ? "" : format(" strides {}", type.strides);
}

std::string input_name(int id) { return format("x{}", id); }

/// What follows the type of an input that the caller does not pass.
std::string role_text(const Program& program, int id) {
  for (const auto& [input, output] : program.versions) {
    if (input == id) return format(" after({})", output);
  }
  for (const auto& [input, op, node, axis, extent] : program.checks) {
    if (input == id) return format(" fault({}, {}, {}, {})", op, node, axis, extent);
  }
  return "";
}

}  // namespace

std::string type_text(const TensorType& type) { return format("{}{}{}", type.dtype, type.shape, strides_text(type)); }

std::string axes_text(const Axes& axes) {
  std::vector<std::string> parts;
  for (const Axis axis : axes) parts.push_back(format("{} < {}", axis, axis.extent));
  return join(parts);
}

ExprPrinter::ExprPrinter(const std::vector<Expr>& roots, std::function<std::string(int)> tensor_name)
    : tensor_name_(std::move(tensor_name)) {
  const std::vector<Expr> all = with_bodies(roots);
  for (const Expr& root : all) ++uses_[root.get()];
  for (const Expr& node : nodes_of(all)) {
    for (const Expr& operand : node->operands) ++uses_[operand.get()];
  }
}

std::string ExprPrinter::name_of_def(const Def& def) const {
  const auto found = def_numbers_.find(def.get());
  return found == def_numbers_.end() ? "unknown" : format("d{}", found->second);
}

std::string ExprPrinter::print(const Expr& root, std::vector<std::string>& lines) {
  for (const Def& def : definitions_of({root})) {
    if (!def_numbers_.emplace(def.get(), count_of(def_numbers_)).second) continue;
    std::string body = print_nodes(def->body, lines).text;
    if (def->monoid != Monoid::None) {
      body = format("{}({}: {})", def->monoid == Monoid::Sum ? "sum" : "max", axes_text(def->bound), body);
    }
    lines.push_back(format("def {}[{}] = {}", name_of_def(def), axes_text(def->parameters), body));
  }
  return print_nodes(root, lines).text;
}

const ExprPrinter::Text& ExprPrinter::print_nodes(const Expr& root, std::vector<std::string>& lines) {
  for (const Expr& node : nodes_of({root})) {
    if (texts_.contains(node.get())) continue;
    Text text = is_leaf(node->op) ? leaf_text(*node) : operation_text(*node);
    // A reciprocal is written as a division by its operand, which is no longer than a name would be.
    const bool is_short = node->operands.empty() || (node->op == Op::Recip && text.nesting == 1);
    const bool is_large = node != root && (text.nesting >= max_nesting || text.text.size() > max_width);
    if (!is_short && (uses_[node.get()] > 1 || is_large)) {
      lines.push_back(format("let t{}[{}] = {}", lets_, axes_text(node->axes), text.text));
      text = {format("t{}{}", lets_++, node->axes), Primary, 0};
    }
    texts_.emplace(node.get(), std::move(text));
  }
  return texts_.at(root.get());
}

ExprPrinter::Text ExprPrinter::leaf_text(const Node& node) const {
  int nesting = 0;
  std::vector<std::string> indices;
  for (const Index& index : node.indices) {
    indices.push_back(to_string(index, [&](const Expr& value) {
      const Text& text = texts_.at(value.get());
      nesting = std::max(nesting, text.nesting + 1);
      return text.text;
    }));
  }
  switch (node.op) {
    case Op::Constant: return {constant_text(node), Primary};
    case Op::Position: return {format("index({})", indices[0]), Primary, nesting};
    case Op::Load: return {format("{}{}", tensor_name_(node.id), indices), Primary, nesting};
    case Op::Apply: return {format("{}{}", name_of_def(node.def), indices), Primary, nesting};
    case Op::Earlier: return {format("earlier_s{}{}", node.id, indices), Primary};
    default: return {format("s{}{}", node.id, indices), Primary};
  }
}

std::string ExprPrinter::operand_text(const Node& node, const Expr& operand, int precedence) const {
  if (operand->op == Op::Constant && operand->kind == Kind::Integer && kind_is_evident(node)) {
    return plain_number(operand->value);
  }
  const Text& text = texts_.at(operand.get());
  return text.precedence > precedence ? text.text : "(" + text.text + ")";
}

std::string ExprPrinter::product_text(const Node& node) const {
  std::vector<std::string> factors;
  std::string divisions;
  for (const Expr& factor : node.operands) {
    if (factor->op == Op::Recip && texts_.at(factor.get()).nesting > 0) {
      divisions += " / " + operand_text(*factor, factor->operands[0], Multiplicative);
    } else {
      factors.push_back(operand_text(node, factor, Multiplicative));
    }
  }
  return (factors.empty() ? "1" : join(factors, " * ")) + divisions;
}

ExprPrinter::Text ExprPrinter::operation_text(const Node& node) const {
  int nesting = 0;
  for (const Expr& operand : node.operands) nesting = std::max(nesting, texts_.at(operand.get()).nesting);
  ++nesting;
  if (node.op == Op::Mul) return {product_text(node), Multiplicative, nesting};

  const Infix infix = infix_of(node.op);
  std::vector<std::string> parts;
  for (const Expr& operand : node.operands) {
    parts.push_back(operand_text(node, operand, infix.symbol.empty() ? Lowest : infix.precedence));
  }
  if (!infix.symbol.empty()) return {join(parts, infix.symbol), infix.precedence, nesting};
  if (node.op == Op::Cast || node.op == Op::Round) parts.push_back(text_of(node.dtype));
  return {format("{}({})", name_of(node.op), join(parts)), Primary, nesting};
}

std::string to_string(const Expr& expr) {
  std::vector<std::string> lines;
  const std::string text = ExprPrinter({expr}, input_name).print(expr, lines);
  return lines.empty() ? text : format("{} where {}", text, join(lines, "; "));
}

std::string to_string(const Program& program) {
  std::vector<std::string> lines;
  for (int id = 0; id < count_of(program.inputs); ++id) {
    lines.push_back(format("input {}: {}{}", input_name(id), type_text(program.inputs[id]), role_text(program, id)));
  }
  ExprPrinter printer(program.values(), input_name);
  for (const auto& [type, value, in_place] : program.outputs) {
    std::string text = printer.print(value, lines);
    if (in_place) text += " into " + printer.print(in_place.target, lines);
    if (in_place.condition) text += " if " + printer.print(in_place.condition, lines);
    lines.push_back(
        format("output {}[{}]{} = {}", type.dtype, axes_text(axes_of(type.shape)), strides_text(type), text));
  }
  return join(lines, "\n") + "\n";
}

}  // namespace fw
