#include "search/cpu_work.h"

#include <algorithm>
#include <cmath>

#include "tile/cpu_layout.h"

namespace fw {
namespace {

constexpr double simple_cycles = 0.4;
constexpr double division_cycles = 4;

double conversion_cycles(DType dtype) {
  if (dtype == DType::Float8E4M3) return 6;
  if (dtype == DType::Float32 || dtype == DType::Int32) return 0;
  return dtype == DType::Float16 ? simple_cycles : 2 * simple_cycles;
}

double operation_cycles(const Node& node, int lanes) {
  switch (node.op) {
    case Op::Constant:
    case Op::Round: return 0;
    case Op::Load: return 0.5 + conversion_cycles(node.dtype);
    case Op::Add:
    case Op::Mul: return simple_cycles * static_cast<double>(node.operands.size() - 1);
    case Op::Recip:
    case Op::Sqrt: return division_cycles;
    case Op::Rsqrt: return 2 * division_cycles;
    case Op::Exp: return 9;
    case Op::Log: return 14;
    case Op::Tanh:
    case Op::Erf: return 18;
    case Op::Pow:
    case Op::Sin:
    case Op::Cos: return 30.0 * lanes;
    case Op::Cast:
      return node.kind == Kind::Integer && node.operands[0]->kind == Kind::Real
                 ? 5.0 * lanes
                 : 0.5 + (2 * conversion_cycles(node.dtype));
    case Op::Max:
    case Op::Min: return 3 * simple_cycles;
    default: return simple_cycles;
  }
}

void add_part(Arithmetic& work, const Arithmetic::Part& part) {
  const auto same = std::ranges::find_if(work.parts, [&](const Arithmetic::Part& other) {
    return other.axes == part.axes && other.vector_axis == part.vector_axis && other.state == part.state;
  });
  if (same == work.parts.end()) return work.parts.push_back(part);
  same->cycles += part.cycles;
}

/// Adds the cost of going lane by lane, along each axis where the index needs it.
void add_gathers(Arithmetic& work, const Index& index, bool is_address, int lanes) {
  const Axes axes = index.axes();
  for (const Axis axis : axes) {
    const std::optional<i64> stride = lane_stride(index, axis, lanes, true);
    if (stride && (!is_address || *stride == 0 || *stride == 1)) continue;
    add_part(work, {.axes = axis_bits(axes), .cycles = lanes * (stride ? 1.2 : 4.0), .vector_axis = axis.id});
  }
}

Arithmetic arithmetic_of(const std::vector<Expr>& roots, int lanes) {
  Arithmetic work;
  for (const Expr& node : nodes_of(roots)) {
    const AxisBits axes = axis_bits(node->axes);
    double cycles = operation_cycles(*node, lanes);
    if (node->op == Op::Mul) {
      // A divisor may be computed further out, but the division is here.
      for (const Expr& factor : node->operands) {
        if (factor->op == Op::Recip && factor->axes != node->axes) cycles += division_cycles;
      }
    }
    add_part(work, {.axes = axes, .cycles = cycles});
    if (node->op == Op::State) add_part(work, {.axes = axes, .cycles = lanes * 1.2, .state = node->id});
    if (node->op == Op::Load || node->op == Op::Position)
      add_gathers(work, node->indices[0], node->op == Op::Load, lanes);
  }
  return work;
}

class Counter {
 public:
  Counter(const Nest& nest, int lanes) : nest_(nest), lanes_(lanes), bytes_seen_(nest.buffers.size()) {}

  PassWork of(const Reduction& reduction) {
    PassWork work = pass({reduction.term});
    work.axes = axis_bits(reduction.axes);
    work.over = axis_bits(reduction.over);
    const std::optional<Contraction> contraction = as_contraction(reduction.monoid, reduction.over, reduction.term);
    if (!contraction) return work;
    for (const Axis column : set_union(contraction->left_axes, contraction->right_axes)) {
      for (const Axis depth : reduction.over) {
        if (const auto product = cpu_product(reduction, *contraction, column, depth)) add_products(work, *product);
      }
    }
    return work;
  }

  PassWork of_stores() {
    std::vector<Expr> values;
    for (const Store& store : nest_.stores) values.push_back(store.value);
    PassWork work = pass(values);
    work.axes = axis_bits(nest_.output_axes());
    for (const Store& store : nest_.stores) {
      add_part(work.arithmetic,
               {.axes = work.axes, .cycles = 1 + (2 * conversion_cycles(nest_.buffers[store.buffer].dtype))});
      add_gathers(work.arithmetic, store.offset, true, lanes_);
      work.accesses.push_back(access(store.buffer, store.offset));
    }
    return work;
  }

 private:
  PassWork pass(const std::vector<Expr>& roots) {
    PassWork work{.arithmetic = arithmetic_of(roots, lanes_)};
    for (const Expr& load : nodes_of(roots, Op::Load)) work.accesses.push_back(access(load->id, load->indices[0]));
    return work;
  }

  Access access(int buffer, const Index& offset) {
    const Axes axes = offset.axes();
    Access access{.axes = axis_bits(axes), .element_bytes = static_cast<double>(bytes_of(nest_.buffers[buffer].dtype))};
    double points = 1;
    std::vector<i64> coordinates(nest_.axes.size());
    const i64 origin = offset.evaluate(coordinates.data());
    for (const Axis axis : axes) {
      points *= static_cast<double>(axis.extent);
      coordinates[axis.id] = 1;
      access.steps.push_back({axis.id, std::max<i64>(1, std::abs(offset.evaluate(coordinates.data()) - origin))});
      coordinates[axis.id] = 0;
    }
    std::ranges::stable_sort(access.steps, {}, &Access::Step::stride);
    const double buffer_bytes = static_cast<double>(nest_.buffers[buffer].span) * access.element_bytes;
    access.bytes = std::min(points * access.element_bytes, buffer_bytes);
    access.point_bytes = access.bytes / points;
    access.first = bytes_seen_[buffer] + (access.bytes / 2) < buffer_bytes;
    bytes_seen_[buffer] += access.bytes;
    return access;
  }

  void add_products(PassWork& work, const CpuProduct& product) const {
    ProductWork way{.column = product.column.id,
                    .depth = product.depth.id,
                    .rows = axis_bits(product.rows),
                    .batch = axis_bits(product.batch),
                    .other_columns = axis_bits(product.other_columns),
                    .other_depths = axis_bits(product.other_depths),
                    .packed = arithmetic_of({product.packed}, lanes_),
                    .streamed = arithmetic_of({product.streamed}, lanes_)};
    const Node& side = *product.streamed;
    for (const Axis along : {product.column, product.depth}) {
      const std::optional<Stream> stream = stream_of(product, along);
      way.along_depth = along == product.depth;
      way.stream_bytes = stream ? stream->bits / 8.0 : 0;
      way.is_plain_load = stream && side.op == Op::Load && side.dtype == DType::Float32;
      work.products.push_back(way);
    }
  }

  const Nest& nest_;
  int lanes_;
  std::vector<double> bytes_seen_;
};

}  // namespace

AxisBits axis_bits(const Axes& axes) {
  AxisBits bits = 0;
  for (const Axis axis : axes) bits |= axis_bit(axis.id);
  return bits;
}

NestWork count_work(const Nest& nest, int lanes) {
  Counter counter(nest, lanes);
  NestWork work;
  for (const Reduction& reduction : nest.reductions) work.reductions.push_back(counter.of(reduction));
  work.stores = counter.of_stores();
  return work;
}

}  // namespace fw
