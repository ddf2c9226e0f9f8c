#include "search/cpu_work.h"

#include <algorithm>
#include <cmath>

#include "tile/cpu_codes.h"

namespace fw {
namespace {

constexpr double simple_cycles = 0.4;
constexpr double division_cycles = 4;

double conversion_cycles(DType dtype) {
  if (dtype == DType::Float8E4M3) return 6 * simple_cycles;
  return dtype == DType::Float32 || dtype == DType::Int32 ? 0 : simple_cycles;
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
    case Op::Exp: return 7;
    case Op::Log: return 14;
    case Op::Tanh:
    case Op::Erf: return 18;
    case Op::Sin:
    case Op::Cos: return 20;
    case Op::Pow: return is_power_of_two(node) ? 4 : 30.0 * lanes;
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
    return other.axes == part.axes && other.vector_axis == part.vector_axis && other.state == part.state &&
           other.turnable_axis == part.turnable_axis;
  });
  if (same == work.parts.end()) return work.parts.push_back(part);
  same->cycles += part.cycles;
}

/// Adds the cost of going lane by lane, along each of `axes` where the index needs it.
void add_gathers(Arithmetic& work, const Index& index, const Axes& axes, bool is_address, int lanes,
                 int turnable_axis = -1) {
  for (const Axis axis : axes) {
    const std::optional<i64> stride = lane_stride(index, axis, lanes, true);
    if (stride && (!is_address || *stride == 0 || *stride == 1)) continue;
    add_part(work, {.axes = axis_bits(index.axes()),
                    .cycles = lanes * (stride ? 1.2 : 4.0),
                    .vector_axis = axis.id,
                    .turnable_axis = turnable_axis});
  }
}

void add_code(Arithmetic& work, const Expr& code, int lanes) {
  const std::optional<CodeTable> table = as_code_table(code);
  const std::optional<BitField> field = table ? table->field : as_bit_field(code);
  if (!field) return;
  const int instructions = table && !as_linear_code(*table) ? 5 : 3;
  add_part(work, {.axes = axis_bits(code->axes), .cycles = 0.5 + (instructions * simple_cycles)});
  Axes others = code->axes;
  std::erase_if(others, [&](Axis axis) { return shifts_along(*field, axis, lanes).has_value(); });
  add_gathers(work, field->word->indices[0], others, true, lanes);
  add_gathers(work, field->shift, others, false, lanes);
}

Arithmetic arithmetic_of(const std::vector<Expr>& roots, int lanes, const std::vector<Expr>& given = {}) {
  Arithmetic work;
  const auto is_given = [&](const Expr& node) { return std::ranges::count(given, node) != 0; };
  for (const Expr& node : nodes_above(roots, [&](const Expr& node) { return is_given(node) || is_code(node); })) {
    if (is_given(node)) continue;
    if (is_code(node)) {
      add_code(work, node, lanes);
      continue;
    }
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
    if (node->op == Op::Load || node->op == Op::Position) {
      add_gathers(work, node->indices[0], node->axes, node->op == Op::Load, lanes,
                  node->kind == Kind::Real ? turnable_axis(*node) : -1);
    }
  }
  return work;
}

class Counter {
 public:
  Counter(const Nest& nest, int lanes) : nest_(nest), lanes_(lanes), bytes_seen_(nest.buffers.size()) {}

  PassWork of_reduction(int id) {
    const Reduction& reduction = nest_.reductions[id];
    PassWork work = pass({reduction.term});
    work.axes = axis_bits(reduction.axes);
    work.over = axis_bits(reduction.over);
    work.repair = arithmetic_of(reduction.repairs(), lanes_);
    const std::optional<Contraction> contraction = as_contraction(reduction.monoid, reduction.over, reduction.term);
    if (!contraction) return work;
    for (const Axis column : set_union(contraction->left_axes, contraction->right_axes)) {
      for (const Axis depth : reduction.over) {
        std::vector<Axes> slabs = {{}};
        for (const Axis axis : reduction.over) {
          if (axis != depth && depth.extent % lanes_ == 0) slabs.push_back({axis});
        }
        for (const Axes& slab : slabs) {
          if (const auto product = cpu_product(nest_, id, *contraction, column, depth, slab))
            add_products(work, *product);
        }
      }
    }
    return work;
  }

  PassWork of_stage(const Expr& stage) {
    PassWork work = pass({stage});
    work.axes = axis_bits(stage->axes);
    return work;
  }

  PassWork of_stores(const std::vector<Expr>& reused) {
    std::vector<Expr> values;
    for (const Store& store : nest_.stores) values.push_back(store.value);
    PassWork work = pass(values, reused);
    work.axes = axis_bits(nest_.output_axes());
    for (const Store& store : nest_.stores) {
      add_part(work.arithmetic,
               {.axes = work.axes, .cycles = 1 + (2 * conversion_cycles(nest_.buffers[store.buffer].dtype))});
      add_gathers(work.arithmetic, store.offset, store.offset.axes(), true, lanes_);
      work.accesses.push_back(access(store.buffer, store.offset));
      work.accesses.back().crossings = 2;
    }
    return work;
  }

 private:
  PassWork pass(const std::vector<Expr>& roots, const std::vector<Expr>& given = {}) {
    PassWork work{.arithmetic = arithmetic_of(roots, lanes_, given)};
    for (const Expr& load : nodes_of(roots, Op::Load)) work.accesses.push_back(access(load->id, load->indices[0]));
    return work;
  }

  CpuAccess access(int buffer, const Index& offset) {
    const Axes axes = offset.axes();
    CpuAccess access{.axes = axis_bits(axes),
                     .element_bytes = static_cast<double>(bytes_of(nest_.buffers[buffer].dtype))};
    double points = 1;
    std::vector<i64> coordinates(nest_.axes.size());
    // A lookup is taken to move on by one along each of its axes.
    const auto look_up = [&](const Node& value) {
      return std::ranges::any_of(value.axes, [&](Axis axis) { return coordinates[axis.id] != 0; }) ? 1 : 0;
    };
    const i64 origin = offset.evaluate(coordinates.data(), look_up);
    for (const Axis axis : axes) {
      points *= static_cast<double>(axis.extent);
      coordinates[axis.id] = 1;
      access.steps.push_back(
          {axis.id, std::max<i64>(1, std::abs(offset.evaluate(coordinates.data(), look_up) - origin))});
      coordinates[axis.id] = 0;
    }
    std::ranges::stable_sort(access.steps, {}, &CpuAccess::Step::stride);
    const double buffer_bytes = static_cast<double>(nest_.buffers[buffer].span) * access.element_bytes;
    access.bytes = std::min(points * access.element_bytes, buffer_bytes);
    access.point_bytes = access.bytes / points;
    access.first = bytes_seen_[buffer] + (access.bytes / 2) < buffer_bytes;
    bytes_seen_[buffer] += access.bytes;
    return access;
  }

  [[nodiscard]] std::optional<double> in_place_pitch(const CpuProduct& product) const {
    if (!can_stay_in_place(nest_, product)) return std::nullopt;
    if (product.packed->op == Op::State) return 0;
    i64 pitch = 0;
    for (const Axis axis : set_union(product.rows, {product.depth}))
      pitch = std::max(pitch, std::abs(product.packed->indices[0].stride(axis)));
    return 4 * static_cast<double>(pitch);
  }

  void add_products(PassWork& work, const CpuProduct& product) const {
    ProductWork way{.column = product.column.id,
                    .depth = product.depth.id,
                    .slabs = product.slabs.empty() ? -1 : product.slabs[0].id,
                    .rows = axis_bits(product.rows),
                    .batch = axis_bits(product.batch),
                    .other_columns = axis_bits(product.other_columns),
                    .other_depths = axis_bits(product.other_depths),
                    .packed = arithmetic_of({product.packed}, lanes_),
                    .streamed = arithmetic_of({product.streamed}, lanes_),
                    .streamed_axes = axis_bits(product.streamed->axes) | axis_bits({product.column, product.depth}),
                    .reads_finished_states = product.reads_finished_states,
                    .streamed_state = product.streamed->op == Op::State ? product.streamed->id : -1};
    const Node& side = *product.streamed;
    for (const Axis along : {product.column, product.depth}) {
      const std::optional<Stream> stream = stream_of(product, along);
      way.along_depth = along == product.depth;
      way.in_place_pitch = way.along_depth ? std::nullopt : in_place_pitch(product);
      way.most_parts = most_parts(product, along, lanes_);
      way.stream_bytes = stream ? stream->bits / 8.0 : 0;
      way.column_bytes =
          stream ? static_cast<double>(stream->load->indices[0].stride(product.column) * bytes_of(stream->load->dtype))
                 : 0;
      way.is_gathered = !stream && stream_of(product, way.along_depth ? product.column : product.depth);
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

NestWork count_work(const StagedNest& staged, int lanes) {
  Counter counter(staged.nest, lanes);
  NestWork work;
  for (const Expr& stage : staged.stages) work.stages.push_back(counter.of_stage(stage));
  for (int r = 0; r < count_of(staged.nest.reductions); ++r) work.reductions.push_back(counter.of_reduction(r));
  const std::vector<Expr> reused = reused_by_stores(staged.nest);
  for (const Expr& value : reused)
    work.reused_by_stores.push_back({.axes = axis_bits(value->axes), .arithmetic = arithmetic_of({value}, lanes)});
  work.stores = counter.of_stores(reused);
  return work;
}

}  // namespace fw
