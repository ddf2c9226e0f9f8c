#include "algebra/program.h"

#include <algorithm>
#include <unordered_map>

#include "algebra/build.h"
#include "support/hash.h"

namespace fw {
namespace {

u64 hash_type(u64 hash, const TensorType& type) {
  hash = hash_of(hash, type.dtype, type.shape.size());
  for (std::size_t i = 0; i < type.shape.size(); ++i) hash = hash_of(hash, type.shape[i], type.strides[i]);
  return hash;
}

}  // namespace

std::vector<Expr> InPlace::roots() const {
  std::vector<Expr> all = target ? target->operands : std::vector<Expr>();
  if (condition) all.push_back(condition);
  return all;
}

void InPlace::change_roots(const std::function<Expr(const Expr&)>& change) {
  if (condition) condition = change(condition);
  if (!target) return;
  std::vector<Expr> lookups = target->operands;
  for (Expr& value : lookups) value = change(value);
  target = with_operands(target, std::move(lookups));
}

std::vector<Expr> Output::roots() const {
  std::vector<Expr> all = in_place.roots();
  all.insert(all.begin(), value);
  return all;
}

void Output::change_roots(const std::function<Expr(const Expr&)>& change) {
  value = change(value);
  in_place.change_roots(change);
}

bool Program::is_check(int input) const { return std::ranges::count(checks, input, &IndexCheck::input) != 0; }

bool Program::is_given(int input) const { return home_of(input) == input && !is_check(input); }

int Program::home_of(int input) const {
  const auto version = std::ranges::find(versions, input, &Version::input);
  return version == versions.end() ? input : home_of(outputs[version->output].in_place.target->id);
}

const TensorType& Program::stored_type(int output) const {
  const InPlace& in_place = outputs[output].in_place;
  return in_place ? inputs[in_place.target->id] : outputs[output].type;
}

std::vector<Expr> Program::values() const {
  std::vector<Expr> values;
  values.reserve(outputs.size());
  for (const Output& output : outputs) std::ranges::copy(output.roots(), std::back_inserter(values));
  return values;
}

u64 Program::fingerprint() const {
  u64 hash = inputs.size();
  for (const TensorType& type : inputs) hash = hash_type(hash, type);
  for (const Output& output : outputs) {
    hash = hash_of(hash_type(hash, output.type), output.value->hash);
    if (output.in_place) hash = hash_of(hash, output.in_place.target->hash);
    if (output.in_place.condition) hash = hash_of(hash, output.in_place.condition->hash);
  }
  return hash;
}

Axes axes_of(const Shape& shape) {
  Axes axes;
  for (const i64 extent : shape) axes.push_back({count_of(axes), extent});
  return axes;
}

Expr keep(const Def& def, const Expr& body) {
  if (body == def->body) return apply_def(def, {def->parameters.begin(), def->parameters.end()});
  return reduce(def->monoid, def->bound, body);
}

Program rewrite_definitions(const Program& program, const std::function<Expr(const Def&, const Expr& body)>& change) {
  std::unordered_map<Def, Expr> changed;
  const auto updated = [&](const Expr& expr) {
    if (changed.empty()) return expr;
    return rewrite(expr, [&](const Expr& node) {
      const auto found = changed.find(node->def);
      return found == changed.end() ? node : substitute(found->second, arguments_of(node));
    });
  };
  for (const Def& def : program.definitions()) {
    const Expr value = change(def, updated(def->body));
    if (value != keep(def, def->body)) changed[def] = value;
  }
  Program result = program;
  for (Output& output : result.outputs) output.change_roots(updated);
  return result;
}

Program rewrite_nodes(const Program& program, const std::function<Expr(const Expr&)>& change) {
  Program result =
      rewrite_definitions(program, [&](const Def& def, const Expr& body) { return keep(def, rewrite(body, change)); });
  for (Output& output : result.outputs) output.change_roots([&](const Expr& root) { return rewrite(root, change); });
  return result;
}

Program replace(const Program& program, const Def& def, const Expr& value) {
  return rewrite_definitions(program,
                             [&](const Def& each, const Expr& body) { return each == def ? value : keep(each, body); });
}

}  // namespace fw
