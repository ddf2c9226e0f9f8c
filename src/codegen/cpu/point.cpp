#include "codegen/cpu/point.h"

#include <algorithm>

#include "support/error.h"
#include "tile/cpu_layout.h"

namespace fw::cpu {

std::string at_point(const Index& index) {
  return index_source(index, [](Axis axis) { return to_string(axis); });
}

Axes with_last(Axes axes, std::optional<Axis> last) {
  if (last && std::erase(axes, *last) != 0) axes.push_back(*last);
  return axes;
}

Point::Point(KernelWriter& kernel, std::optional<Axis> vector_axis, const std::vector<Expr>& roots)
    : kernel_(kernel), vector_axis_(vector_axis), nodes_(nodes_of(roots)) {}

void Point::for_each(const Axes& axes, const Body& body) {
  if (axes.empty()) return body(*this);
  const Axes rest(axes.begin() + 1, axes.end());
  for_each(axes[0], format("begin{}", axes[0].id), format("end{}", axes[0].id),
           [&](Point& inner) { inner.for_each(rest, body); });
}

void Point::for_each(Axis axis, const std::string& begin, const std::string& end, const Body& body) {
  Code& code = kernel_.code;
  hoist();
  if (axis != vector_axis_) {
    code.open("for (i64 {} = {}; {} < {}; ++{})", axis, begin, axis, end, axis);
    return enter(axis, count_, body);
  }
  const i64 length = tile_length(kernel_.program, axis);
  if (length >= kernel_.lanes) {
    code.open("for (i64 {} = {}; {} + lanes <= {}; {} += lanes)", axis, begin, axis, end, axis);
    enter(axis, "lanes", body);
  }
  if (length % kernel_.lanes != 0 || axis.extent % kernel_.lanes != 0) {
    code.open("if (const int count = ({} - {}) & (lanes - 1))", end, begin);
    code.line("const i64 {} = {} - count;", axis, end);
    enter(axis, "count", body);
  }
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
  for (const Expr& node : nodes_of({expr})) define(node);
  return known(expr);
}

void Point::define(const Expr& node) {
  // Most reciprocals are divisors, and are never computed by themselves.
  if (node->op != Op::Recip) known(node);
}

Value Point::known(const Expr& node) {
  if (node->op == Op::Constant) return constant_value(node->value, node->kind);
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
  if (node->op == Op::State) return state(*node);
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

std::optional<i64> Point::stride_of(const Index& index) const {
  if (!vector_axis_) return 0;
  const TileProgram& program = kernel_.program;
  const bool aligned = program.tile(*vector_axis_) % kernel_.lanes == 0 || program.tile_count(*vector_axis_) == 1;
  return lane_stride(index, *vector_axis_, kernel_.lanes, aligned);
}

std::string Point::at_lane(const Index& index) const {
  return index_source(index, [&](Axis axis) { return format(axis == vector_axis_ ? "({} + lane)" : "{}", axis); });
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
  const std::string first = format("splat<{}>({})", element, at_point(index));
  if (*stride == 0) return {first, type, bounds};
  return {format("add({}, mul(convert<{}>(lane_numbers()), splat<{}>({})))", first, type, element, *stride), type,
          bounds};
}

Value Point::load(const Node& node) const {
  const Index& offset = node.indices[0];
  const i64 span = kernel_.program.nest.buffers[node.id].span;
  const bool inside = offset.range().low >= 0 && offset.range().high < span;
  const auto element = [&](const std::string& at) {
    return inside ? format("b{}[{}]", node.id, at) : format("element_or_zero(b{}, {}, {})", node.id, at, span);
  };
  const std::string_view type = memory_type(node.dtype);
  const std::optional<i64> stride = stride_of(offset);
  std::string text;
  if (stride == 0) {
    text = format("broadcast<{}>({})", type, element(at_point(offset)));
  } else if (stride != 1) {
    text = format("gather<{}>({}, [&](int lane) { return {}; })", type, count_, element(at_lane(offset)));
  } else if (inside) {
    text = format("load<{}>(b{} + ({}), {})", type, node.id, at_point(offset), count_);
  } else {
    text = format("load_within<{}>(b{}, {}, {}, {})", type, node.id, at_point(offset), span, count_);
  }
  return element_value(text, node.dtype);
}

Value Point::state(const Node& node) const {
  const ScratchTile& tile = kernel_.states[node.id];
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

void Point::store(const Store& store) {
  const std::string stored = value(store.value).text;
  const std::string_view type = memory_type(kernel_.program.nest.buffers[store.buffer].dtype);
  const std::optional<i64> stride = stride_of(store.offset);
  if (stride == 0 || stride == 1) {
    kernel_.code.line("store<{}>(b{} + ({}), {}, {});", type, store.buffer, at_point(store.offset),
                      stride == 0 ? "1" : count_, stored);
  } else {
    kernel_.code.line("scatter<{}>({}, {}, [&](int lane) { return b{} + ({}); });", type, count_, stored, store.buffer,
                      at_lane(store.offset));
  }
}

void Point::prefetch_after(const Node& load) {
  if (count_ != "lanes" || stride_of(load.indices[0]) != 1) return;
  kernel_.code.line("prefetch_after(b{}, {});", load.id, at_point(load.indices[0]));
}

std::string Point::masked(const std::string& value, const std::string& rest) const {
  return count_ == "lanes" ? value : format("first_lanes({}, {}, {})", count_, value, rest);
}

}  // namespace fw::cpu
