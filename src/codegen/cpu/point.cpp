#include "codegen/cpu/point.h"

#include <algorithm>
#include <numeric>

#include "algebra/build.h"
#include "support/error.h"
#include "tile/cpu_codes.h"

namespace fw::cpu {
namespace {

/// A power of two. With fewer vectors at a time, an exponential waits for its own results.
constexpr int turns = 4;

}  // namespace

std::string at_point(const Index& index) {
  return index_source(index, [](Axis axis) { return to_string(axis); });
}

Expr KernelWriter::add_state(const Axes& axes, std::optional<Axis> last) {
  const int id = count_of(states);
  const std::string name = format("s{}", id);
  states.push_back(last ? lay_out_along(name, program, axes, *last, lanes) : lay_out(name, program, axes, 1, lanes));
  return state(id, Kind::Real, axes);
}

Point::Point(KernelWriter& kernel, std::optional<Axis> vector_axis, const std::vector<Expr>& roots)
    : kernel_(kernel), vector_axis_(vector_axis), nodes_(nodes_above(roots, is_code)) {}

void Point::for_each(const Axes& axes, const Body& body) {
  if (axes.empty()) return body(*this);
  const Axes rest(axes.begin() + 1, axes.end());
  for_each(axes[0], format("begin{}", axes[0].id), format("end{}", axes[0].id),
           [&](Point& inner) { inner.for_each(rest, body); });
}

void Point::for_each(Axis axis, const std::string& begin, const std::string& end, const Body& body) {
  Code& code = kernel_.code;
  hoist();
  const i64 length = tile_length(kernel_.program, axis);
  const int stride = axis == vector_axis_ ? kernel_.lanes : 1;
  const std::string count = axis == vector_axis_ ? "lanes" : count_;
  std::string rest = begin;
  if (const Expr slow = first_exponential(axis); slow && length >= turns * stride) {
    take_turns(axis, begin, end, slow, body);
    const bool has_rest = std::gcd(length, axis.extent) % (turns * stride) != 0;
    rest = has_rest ? format("{} - (({} - {}) & {})", end, end, begin, (turns * stride) - 1) : "";
  }
  if (length >= stride && !rest.empty()) {
    code.open("for (i64 {} = {}; {} + {} <= {}; {} += {})", axis, rest, axis, stride, end, axis, stride);
    enter(axis, count, body);
  }
  if (axis != vector_axis_) return;
  if (length % kernel_.lanes != 0 || axis.extent % kernel_.lanes != 0) {
    code.open("if (const int count = ({} - {}) & (lanes - 1))", end, begin);
    code.line("const i64 {} = {} - count;", axis, end);
    enter(axis, "count", body);
  }
}

/// The first exponential that a loop over the axis computes, if that is the innermost loop.
Expr Point::first_exponential(Axis axis) const {
  const Axes bound = set_union(bound_, {axis});
  Expr first;
  for (const Expr& node : nodes_) {
    if (!std::ranges::includes(bound, node->axes)) return nullptr;
    if (!first && node->op == Op::Exp && depends_on(node, axis) && !is_code(node)) first = node;
  }
  return first;
}

/// Writes a loop that takes several points at a time, and computes their exponentials together.
void Point::take_turns(Axis axis, const std::string& begin, const std::string& end, const Expr& slow,
                       const Body& body) const {
  Code& code = kernel_.code;
  const int stride = axis == vector_axis_ ? kernel_.lanes : 1;
  const auto in_turn = [&](const Body& each) {
    code.open("FW_UNROLL for (int turn = 0; turn < {}; ++turn)", turns);
    code.line("const i64 {} = start + turn * {};", axis, stride);
    enter(axis, axis == vector_axis_ ? "lanes" : count_, each);
  };
  code.open("for (i64 start = {}; start + {} <= {}; start += {})", begin, turns * stride, end, turns * stride);
  code.line("Reals powers[{}];", turns);
  in_turn([&](Point& point) { code.line("powers[turn] = {};", point.value(slow->operands[0]).text); });
  code.line("exp_of_each(powers);");
  in_turn([&](Point& point) {
    point.set_value(slow, {"powers[turn]"});
    body(point);
  });
  code.close();
}

void Point::enter(Axis axis, const std::string& count, const Body& body) const {
  Point inner = *this;
  inner.bound_ = set_union(bound_, {axis});
  inner.count_ = count;
  body(inner);
  kernel_.code.close();
}

void Point::hoist() {
  for (const Expr& node : nodes_) {
    if (std::ranges::includes(bound_, node->axes)) define(node);
  }
}

Value Point::value(const Expr& expr) {
  const auto is_given = [&](const Expr& node) { return values_.contains(node.get()) || is_code(node); };
  for (const Expr& node : nodes_above({expr}, is_given)) define(node);
  return known(expr);
}

void Point::define(const Expr& node) {
  // Most reciprocals are divisors, and are never computed by themselves.
  if (node->op != Op::Recip) known(node);
}

Value Point::known(const Expr& node) {
  if (node->op == Op::Constant) return values_[node.get()] = constant_value(node->value, node->kind);
  if (const auto found = values_.find(node.get()); found != values_.end()) return found->second;
  Value value = compute(node);
  const std::string name = format("v{}", kernel_.values_named++);
  kernel_.code.line("const {} {} = {};", value.type, name, value.text);
  value.text = name;
  return values_[node.get()] = value;
}

Value Point::compute(const Expr& node) {
  ensure(node->op != Op::Apply, "a nest applies a definition");
  if (node->op == Op::Position) return position(node->indices[0]);
  if (node->op == Op::Load) return load(*node);
  if (node->op == Op::State || node->op == Op::Earlier) return state(*node);
  if (std::optional<Value> value = decoded(node)) return std::move(*value);
  if (node->op == Op::Mul && node->kind == Kind::Real) return product(node);
  std::vector<Value> operands;
  for (const Expr& operand : node->operands) operands.push_back(known(operand));
  return operation_value(*node, operands);
}

Value Point::product(const Expr& node) {
  std::vector<std::string> factors;
  std::string divisions;
  for (const Expr& operand : node->operands) {
    if (operand->op == Op::Recip) {
      divisions += " / " + known(operand->operands[0]).text;
    } else {
      factors.push_back(known(operand).text);
    }
  }
  return {(factors.empty() ? "1.0f" : join(factors, " * ")) + divisions};
}

/// Whether every vector starts on a multiple of the lanes.
bool Point::is_aligned() const {
  const TileProgram& program = kernel_.program;
  return vector_axis_ && (program.tile(*vector_axis_) % kernel_.lanes == 0 || program.tile_count(*vector_axis_) == 1);
}

bool Point::is_inside(const Node& load) const {
  const IndexRange range = load.indices[0].range();
  return range.low >= 0 && range.high < kernel_.program.nest.buffers[load.id].span;
}

std::optional<i64> Point::stride_of(const Index& index) const {
  return vector_axis_ ? lane_stride(index, *vector_axis_, kernel_.lanes, is_aligned()) : std::optional<i64>(0);
}

std::string Point::at_first_lane(const Index& index) const {
  return index_source(
      index, [](Axis axis) { return to_string(axis); },
      [&](const Expr& lookup) { return format("i64({}[0])", values_.at(lookup.get()).text); });
}

std::string Point::at_lane(const Index& index) const {
  return index_source(
      index, [&](Axis axis) { return format(axis == vector_axis_ ? "({} + lane)" : "{}", axis); },
      [&](const Expr& lookup) { return format("i64({}[lane])", values_.at(lookup.get()).text); });
}

Value Point::position(const Index& index) const {
  const IndexRange range = index.range();
  const Bounds bounds{static_cast<double>(range.low), static_cast<double>(range.high)};
  const VectorType type = type_for(bounds);
  const std::optional<i64> stride = stride_of(index);
  if (!stride) {
    const DType dtype = type == VectorType::Ints ? DType::Int32 : DType::Int64;
    return {format("gather<{}>({}, [&](int lane) { return {}; })", memory_type(dtype), count_, at_lane(index)), type,
            bounds};
  }
  const char* element = type == VectorType::Ints ? "int" : "i64";
  const std::string first = format("splat<{}>({})", element, at_first_lane(index));
  if (*stride == 0) return {first, type, bounds};
  return {format("add({}, mul(convert<{}>(lane_numbers()), splat<{}>({})))", first, type, element, *stride), type,
          bounds};
}

Value Point::load(const Node& node) const {
  const Index& offset = node.indices[0];
  const i64 span = kernel_.program.nest.buffers[node.id].span;
  const bool inside = is_inside(node);
  const auto element = [&](const std::string& at) {
    return inside ? format("b{}[{}]", node.id, at) : format("element_or_zero(b{}, {}, {})", node.id, at, span);
  };
  const std::string_view type = memory_type(node.dtype);
  const std::optional<i64> stride = stride_of(offset);
  std::string text;
  if (stride == 0) {
    text = format("broadcast<{}>({})", type, element(at_first_lane(offset)));
  } else if (stride != 1) {
    text = format("gather<{}>({}, [&](int lane) { return {}; })", type, count_, element(at_lane(offset)));
  } else if (inside) {
    text = format("load<{}>(b{} + ({}), {})", type, node.id, at_first_lane(offset), count_);
  } else {
    text = format("load_within<{}>(b{}, {}, {}, {})", type, node.id, at_first_lane(offset), span, count_);
  }
  return element_value(text, node.dtype);
}

Value Point::state(const Node& node) const {
  ScratchTile tile = kernel_.states[node.id];
  if (node.op == Op::Earlier) tile.name = format("earlier{}", node.id);
  const DType dtype = node.kind == Kind::Real ? DType::Float32 : DType::Int64;
  const i64 stride = vector_axis_ ? tile.stride(*vector_axis_) : 0;
  std::string text = format("read({})", tile.address());
  if (stride == 0) text = format("splat(*({}))", tile.address());
  if (stride > 1) {
    text = format("gather<{}>({}, [&](int lane) { return ({})[lane * {}]; })", memory_type(dtype), count_,
                  tile.address(), stride);
  }
  if (node.kind == Kind::Boolean) return element_value(format("convert<Ints>({})", text), DType::Bool);
  return element_value(text, dtype);
}

void Point::store(const Store& store, const Expr& expr) {
  const std::string stored = value(expr).text;
  const std::string_view type = memory_type(kernel_.program.nest.buffers[store.buffer].dtype);
  for (const Expr& root : store.in_place.roots()) value(root);
  const Index& address = store.address();
  const Expr& condition = store.in_place.condition;
  const bool is_one_point = !vector_axis_ || !contains(store.offset.axes(), *vector_axis_);
  const bool by_lanes = condition && vector_axis_ && depends_on(condition, *vector_axis_);
  std::string guard;
  for (const Axis axis : set_difference(kernel_.program.nest.output_axes(), store.offset.axes())) {
    guard += format("if ({} == 0) ", axis);
  }
  if (condition && !by_lanes) guard += format("if ({}[0]) ", value(condition).text);
  if (is_one_point || (stride_of(address) == 1 && !by_lanes)) {
    kernel_.code.line("{}store<{}>(b{} + ({}), {}, {});", guard, type, store.buffer, at_first_lane(address),
                      is_one_point ? "1" : count_, stored);
  } else {
    const std::string to = format("b{} + ({})", store.buffer, at_lane(address));
    kernel_.code.line("{}scatter<{}>({}, {}, [&](int lane) { return {}; });", guard, type, count_, stored,
                      by_lanes ? format("{}[lane] ? {} : nullptr", value(condition).text, to) : to);
  }
}

void Point::fill(const ScratchTile& tile, const Expr& value) {
  if (vector_axis_ != tile.axes.back()) return fill_turned(tile, value);
  Axes axes = tile.axes;
  std::erase_if(axes, [&](Axis axis) { return contains(bound_, axis); });
  for_each(axes, [&](Point& inner) {
    kernel_.code.line("write({}, {});", tile.address(), inner.masked(inner.value(value).text, "Reals{}"));
  });
}

void Point::fill_turned(const ScratchTile& tile, const Expr& value) {
  Code& code = kernel_.code;
  const Axis along = vector_axis_.value_or(Axis{-1});
  const Axis last = tile.axes.back();
  ensure(tile.stride(along) != 0, "a tile is filled along an axis that it lacks");
  Axes outer = tile.axes;
  std::erase_if(outer, [&](Axis axis) { return contains(bound_, axis) || axis == along || axis == last; });
  const bool is_whole = tile_length(kernel_.program, last) % kernel_.lanes == 0 && last.extent % kernel_.lanes == 0;
  for_each(outer, [&](Point& plane) {
    plane.hoist();
    code.open("for (i64 corner = begin{}; corner < end{}; corner += lanes)", last.id, last.id);
    plane.for_each({along}, [&](Point& square) {
      square.hoist();
      code.line("Reals square[lanes]{};", is_whole ? "" : " = {}");
      code.open("{} for (int row = 0; row < {}; ++row)", is_whole && is_leaf(value->op) ? "FW_UNROLL" : "FW_NO_UNROLL",
                is_whole ? "lanes" : format("smaller(lanes, end{} - corner)", last.id));
      code.line("const i64 {} = corner + row;", last);
      square.enter(last, square.count_, [&](Point& row) { code.line("square[row] = {};", row.value(value).text); });
      code.line("write_turned({} + (corner - begin{}), {}, {}, square);", tile.address({last}), last.id,
                tile.stride(along), square.count_);
    });
    code.close();
  });
}

void Point::prefetch_after(const Node& load) {
  if (!load.operands.empty() || count_ != "lanes" || stride_of(load.indices[0]) != 1) return;
  kernel_.code.line("prefetch_after(b{}, {});", load.id, at_point(load.indices[0]));
}

std::string Point::masked(const std::string& value, const std::string& rest) const {
  return count_ == "lanes" ? value : format("first_lanes({}, {}, {})", count_, value, rest);
}

}  // namespace fw::cpu
