#include "codegen/gpu/matrix.h"

#include <algorithm>

#include "codegen/gpu/memory.h"
#include "codegen/gpu/scalar.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

Bits joined(std::initializer_list<Bits> parts) {
  Bits all;
  for (const Bits& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// How a product's tile is divided into instructions of 16 rows a warp, 8 columns and a depth of 16.
class Fragments {
 public:
  Fragments(const Emitter& emitter, const MatrixUse& use) : emitter_(emitter), use_(use) {}

  /// Bits of each dimension. One past the tile repeats, so a tile may be smaller than an instruction.
  [[nodiscard]] Bits rows(i64 low, i64 high) const { return bits(use_.a.axis, low, high); }
  [[nodiscard]] Bits columns(i64 low, i64 high) const { return bits(use_.b.axis, low, high); }
  [[nodiscard]] Bits depths(i64 low, i64 high) const { return bits(use_.depth, low, high); }

  [[nodiscard]] i64 columns_per_warp() const { return ceil_pow2(use_.columns); }
  [[nodiscard]] Bits row_repeats() const { return rows(16LL * use_.a_warps, tile(use_.a.axis)); }
  [[nodiscard]] Bits column_repeats(i64 from = 8) const { return columns(from, columns_per_warp()); }
  [[nodiscard]] Bits depth_repeats() const { return depths(16LL * use_.depth_warps, tile(use_.depth)); }

  /// The five lane bits, and then the warps'.
  [[nodiscard]] Bits threads(const Bits& lanes) const {
    Bits all = joined({lanes, rows(16, 16LL * use_.a_warps), columns(columns_per_warp(), tile(use_.b.axis)),
                       depths(16, 16LL * use_.depth_warps)});
    all.resize(log2_of(emitter_.placement.threads));
    return all;
  }

 private:
  [[nodiscard]] i64 tile(const std::optional<Axis>& axis) const { return padded_tile(emitter_.program, axis); }

  [[nodiscard]] Bits bits(const std::optional<Axis>& axis, i64 low, i64 high) const {
    Bits all;
    for (i64 weight = low; weight < high; weight *= 2)
      all.push_back(weight < tile(axis) ? Bit{axis->id, weight} : Bit{});
    return all;
  }

  const Emitter& emitter_;
  const MatrixUse& use_;
};

bool is_transposed(const MatrixOperand& operand) { return operand.tile.inner == operand.axis; }
bool is_bfloat(const MatrixUse& use) { return use.a.value->dtype == DType::BFloat16; }

/// The operands of one step in shared memory. Those that are not in the ring are computed and written, once each.
class Operands {
 public:
  Operands(Emitter& emitter, const Loop& loop) : emitter_(emitter), loop_(loop) {}

  std::string address_of(const MatrixOperand& operand, Axis depth, const Work& work) {
    if (operand.staged >= 0) return emitter_.staged_address(operand.staged);
    const auto [entry, is_new] = written_.try_emplace({operand.value, operand.tile.inner, depth});
    if (is_new) entry->second = write(operand, depth, work);
    return entry->second;
  }

  /// Makes what was written visible to every warp's unit.
  void publish(bool to_warp_groups) {
    if (written_.empty()) return;
    if (to_warp_groups) emitter_.code.line("fence_async_proxy();");
    emitter_.barrier(emitter_.code);
  }

 private:
  /// An outermost loop alternates between two buffers, so one barrier a step is enough. An inner one needs another
  /// before it overwrites what slower warps may still be reading.
  std::string buffer_for(const SharedTile& tile) {
    const bool own_scope = emitter_.scopes.back().loop == &loop_;
    const bool is_inner = count_of(emitter_.scopes) > (own_scope ? 2 : 1);
    const bool alternates = !is_inner && !loop_.axes.empty();
    if (is_inner && written_.size() == 1) emitter_.barrier(emitter_.code);
    const i64 offset = emitter_.allocate_shared(tile.bytes() * (alternates ? 2 : 1), std::min<i64>(tile.bytes(), 1024));
    if (!alternates) return format("shared + {}", offset);
    return format("shared + {} + int({} & 1) * {}", offset, emitter_.scopes.back().step, tile.bytes());
  }

  std::string write(const MatrixOperand& operand, Axis depth, const Work& work) {
    const Expr& value = operand.value;
    const Access* lead = largest_access(emitter_.facts, work);
    const Layout layout = layout_of_state(emitter_, work, value->axes)
                              .value_or(blocked_layout(emitter_.program, emitter_.placement.threads,
                                                       {.axes = value->axes, .lead = lead, .vector = 8}));
    std::string element = value->op == Op::Load ? read_tile(emitter_, value, layout)
                                                : encoded(value->dtype, evaluate(emitter_, value, layout).at(layout));
    const std::vector<std::string> inside = emitter_.inside({depth}, layout, emitter_.origins);
    if (!inside.empty()) element = format("{} ? {} : u16(0)", inside[0], element);
    std::string address = buffer_for(operand.tile);
    write_shared_tile(emitter_, operand.tile, address, element, layout);
    return address;
  }

  Emitter& emitter_;
  const Loop& loop_;
  std::map<std::tuple<Expr, Axis, Axis>, std::string> written_;
};

struct Product {
  int id;
  std::string a;
  std::string b;
};

void multiply_in_warps(Emitter& emitter, const Product& product) {
  const MatrixUse& use = emitter.placement.uses[product.id];
  const Fragments fragments(emitter, use);
  const i64 row_count = i64{1} << fragments.row_repeats().size();
  const i64 column_count = fragments.columns_per_warp() / 8;
  const bool in_pairs = column_count > 1;
  if (use.a.staged >= 0 || use.b.staged >= 0) emitter.threads_read_ring = true;
  // Each lane names one 16-byte row of the 8x8 matrices that the warp loads.
  const Bits a_lanes = joined({is_transposed(use.a) ? fragments.depths(1, 8) : fragments.rows(1, 8),
                               fragments.rows(8, 16), fragments.depths(8, 16)});
  const Bits b_lanes = joined({is_transposed(use.b) ? fragments.depths(1, 8) : fragments.columns(1, 8),
                               fragments.depths(8, 16), in_pairs ? fragments.columns(8, 16) : Bits(1)});
  const Layout a{joined({fragments.row_repeats(), fragments.depth_repeats()}), fragments.threads(a_lanes)};
  const Layout b{joined({fragments.column_repeats(16), fragments.depth_repeats()}), fragments.threads(b_lanes)};
  const i64 b_loads = in_pairs ? column_count / 2 : 1;

  Code& code = emitter.code;
  code.open("FW_EACH(k, {})", 1 << fragments.depth_repeats().size());
  code.line("u32 a[{}], b[{}];", 4 * row_count, 2 * column_count);
  const auto load = [&](std::string_view name, i64 loads, int matrices, const MatrixOperand& operand,
                        const std::string& address, const Layout& layout) {
    code.open("FW_EACH(i, {})", loads);
    code.line("const int r = k * {} + i;", loads);
    code.line("load_matrices<{}, {}>({} + i * {}, {} + {});", matrices, is_transposed(operand), name, matrices, address,
              swizzled_offset(operand.tile, layout));
    code.close();
  };
  load("a", row_count, 4, use.a, product.a, a);
  load("b", b_loads, in_pairs ? 4 : 2, use.b, product.b, b);
  code.line("FW_EACH(i, {}) FW_EACH(j, {}) warp_multiply<{}>({} + (i * {} + j) * 4, a + i * 4, b + j * 2);", row_count,
            column_count, is_bfloat(use), emitter.states[product.id].name, column_count);
  code.close();
}

/// A matrix descriptor: the start, the bytes between spans of a row and between groups of eight rows, and the swizzle.
std::string descriptor(const MatrixOperand& operand, const std::string& address, const Layout& layout) {
  const SharedTile& tile = operand.tile;
  const auto between_groups = static_cast<u64>(8 * tile.span_bytes());
  const u64 between_spans = is_transposed(operand) && tile.span_elements() < tile.row_elements
                                ? static_cast<u64>(tile.rows * tile.span_bytes())
                                : between_groups;
  const auto mode = static_cast<u64>(tile.swizzled() ? 8 - log2_of(tile.span_bytes()) : 0);
  const u64 fields = (between_spans >> 4U << 16U) | (between_groups >> 4U << 32U) | (mode << 62U);
  return format("{}ULL | (({} + {}) & 0x3ffff) >> 4", fields, address, plain_offset(tile, layout));
}

void multiply_in_groups(Emitter& emitter, const Product& product) {
  const MatrixUse& use = emitter.placement.uses[product.id];
  const Fragments fragments(emitter, use);
  const i64 columns = std::min(fragments.columns_per_warp(), max_group_columns);
  const Bits repeats = joined({fragments.column_repeats(columns), fragments.row_repeats()});
  Layout layout{joined({repeats, fragments.depth_repeats()}), fragments.threads(Bits(5))};
  std::fill_n(layout.threads.begin(), 7, Bit{});  // A group's four warps give the same descriptors.
  Code& code = emitter.code;
  code.open("FW_EACH(r, {})", layout.register_count());
  code.line("const u64 a = {};", descriptor(use.a, product.a, layout));
  code.line("const u64 b = {};", descriptor(use.b, product.b, layout));
  const GroupProduct instruction{std::min(columns, use.columns), is_bfloat(use), is_transposed(use.a),
                                 is_transposed(use.b)};
  emitter.group_products.insert(instruction);
  code.line("{}({} + r % {} * {}, a, b);", instruction, emitter.states[product.id].name, 1 << repeats.size(),
            columns / 2);
  code.close();
}

std::vector<int> on_unit(const Emitter& emitter, const Loop& loop, MatrixUnit unit) {
  std::vector<int> ids = loop.reductions;
  std::erase_if(ids, [&](int id) { return emitter.placement.uses[id].unit != unit; });
  return ids;
}

/// Leaves out the registers of padding, so that the compiler can drop them.
void pin(Emitter& emitter, const std::vector<int>& ids) {
  for (const int id : ids) {
    const State& state = emitter.states[id];
    const i64 columns = emitter.placement.uses[id].columns;
    emitter.code.line("FW_EACH(r, {}) if (r % {} < {}) pin({}[r]);", state.layout.register_count(),
                      ceil_pow2(columns) / 2, columns / 2, state.name);
  }
}

}  // namespace

Layout accumulator_layout(const Emitter& emitter, const MatrixUse& use) {
  const Fragments fragments(emitter, use);
  return {joined({fragments.columns(1, 2), fragments.rows(8, 16), fragments.column_repeats(), fragments.row_repeats()}),
          fragments.threads(joined({fragments.columns(2, 8), fragments.rows(1, 8)}))};
}

void start_products(Emitter& emitter, const Loop& loop) {
  Operands operands(emitter, loop);
  const auto products_of = [&](const std::vector<int>& ids) {
    std::vector<Product> products;
    for (const int id : ids) {
      const MatrixUse& use = emitter.placement.uses[id];
      const ReductionFacts& facts = emitter.facts.reductions[id];
      const bool a_is_left = use.a.value == facts.contraction->left;
      products.push_back({id, operands.address_of(use.a, use.depth, a_is_left ? facts.left : facts.right),
                          operands.address_of(use.b, use.depth, a_is_left ? facts.right : facts.left)});
    }
    return products;
  };
  const std::vector<int> in_groups = on_unit(emitter, loop, MatrixUnit::WarpGroup);
  const std::vector<Product> group_products = products_of(in_groups);
  const std::vector<Product> warp_products = products_of(on_unit(emitter, loop, MatrixUnit::Warp));
  operands.publish(!in_groups.empty());
  if (!in_groups.empty()) {
    pin(emitter, in_groups);
    emitter.code.line("begin_products();");
    for (const Product& product : group_products) multiply_in_groups(emitter, product);
    emitter.code.line("commit_products();");
  }
  for (const Product& product : warp_products) multiply_in_warps(emitter, product);
}

void finish_products(Emitter& emitter, const Loop& loop, int pending_steps) {
  const std::vector<int> in_groups = on_unit(emitter, loop, MatrixUnit::WarpGroup);
  if (in_groups.empty()) return;
  emitter.code.line("wait_products<{}>();", pending_steps);
  pin(emitter, in_groups);
}

}  // namespace fw::gpu
