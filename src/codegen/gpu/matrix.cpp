#include "codegen/gpu/matrix.h"

#include <algorithm>

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

/// Declares one operand's fragments for depth `k`, as words, in the array `name`.
using FragmentLoad = std::function<void(std::string_view name)>;

/// Each lane names one 16-byte row of the 8x8 matrices that the warp loads.
FragmentLoad by_matrix_loads(Emitter& emitter, const MatrixOperand& operand, const std::string& address,
                             const Layout& rows, i64 loads, int matrices) {
  return [=, &code = emitter.code](std::string_view name) {
    code.line("u32 {}[{}];", name, loads * matrices);
    code.open("FW_EACH(i, {})", loads);
    code.line("const int r = k * {} + i;", loads);
    code.line("load_matrices<{}, {}>({} + i * {}, {} + {});", matrices, is_transposed(operand), name, matrices, address,
              swizzled_offset(operand.tile, rows));
    code.close();
  };
}

FragmentLoad from_words(Emitter& emitter, const std::string& words, i64 per_depth) {
  return [=, &code = emitter.code](std::string_view name) {
    code.line("const u32* {} = {} + k * {};", name, words, per_depth);
  };
}

FragmentLoad by_decoding(Emitter& emitter, const std::string& word, i64 per_depth, i64 live) {
  return [=, &code = emitter.code](std::string_view name) {
    code.line("u32 {}[{}];", name, live);
    code.open("FW_EACH(i, {})", live);
    code.line("const int r = (k * {} + i) * 2;", per_depth);
    code.line("{}[i] = {};", name, word);
    code.close();
  };
}

/// For chips with no matrix loads, each lane reads its own elements.
FragmentLoad by_plain_loads(Emitter& emitter, const MatrixOperand& operand, const std::string& address,
                            const Layout& layout, i64 per_depth) {
  const std::string element = read_shared_tile(emitter, operand.tile, address, "u16", layout);
  const std::string words = emitter.fresh("fragments");
  emitter.code.line("u32 {}[{}] = {};", words, layout.register_count() / 2, "{}");
  emitter.code.line("FW_EACH(r, {}) {}[r / 2] |= u32({}) << r % 2 * 16;", layout.register_count(), words, element);
  return from_words(emitter, words, per_depth);
}

/// `multiply` adds some repeats of the depth to an array. Each group's sums are then scaled and added to the state.
void add_scaled_groups(Emitter& emitter, const FedProduct& product,
                       const std::function<void(const std::string& sums, i64 first, i64 last)>& multiply) {
  const MatrixUse& use = emitter.placement.uses[product.id];
  const Fragments fragments(emitter, use);
  const State& state = emitter.states[product.id];
  const i64 terms = use.scaled.value().group;
  const i64 repeats = terms / use.instruction_depth();
  const i64 count = state.layout.register_count();
  const i64 live = (live_row_repeats(emitter.program, use) * 4) << fragments.column_repeats().size();
  Layout groups = state.layout;
  for (const Bit bit : fragments.depth_repeats()) {
    if (bit.weight >= terms) groups.registers.push_back(bit);
  }
  const std::string factor = evaluate(emitter, product.decoded.factor, groups).at(groups);
  for (i64 group = 0; group * repeats < fragments.live_depths(); ++group) {
    const std::string sums = emitter.fresh("group_sums");
    declare(emitter, sums, Kind::Real, state.layout, "0");
    multiply(sums, group * repeats, (group + 1) * repeats);
    const std::string sum = format("{}[r % {}]", state.name, count);
    emitter.code.line("FW_UNROLL for (int r = {}; r < {}; ++r) if ({}) {} = fmaf({}[r % {}], {}, {});", group * count,
                      (group * count) + live, all_of(emitter.counts({use.depth}, groups)), sum, sums, count, factor,
                      sum);
  }
}

void multiply_in_warps(Emitter& emitter, const FedProduct& product) {
  const MatrixUse& use = emitter.placement.uses[product.id];
  const Fragments fragments(emitter, use);
  const i64 row_count = i64{1} << fragments.row_repeats().size();
  const i64 column_count = i64{1} << fragments.column_repeats().size();
  const int a_words = 128 / emitter.chip.lanes;
  FragmentLoad a;
  FragmentLoad b;
  if (emitter.chip.lanes == 32) {
    const bool in_pairs = column_count > 1;
    const Bits a_lanes = joined({is_transposed(use.a) ? fragments.depths(1, 8) : fragments.rows(1, 8),
                                 fragments.rows(8, 16), fragments.depths(8, 16)});
    const Bits b_lanes = joined({is_transposed(use.b) ? fragments.depths(1, 8) : fragments.columns(1, 8),
                                 fragments.depths(8, 16), in_pairs ? fragments.columns(8, 16) : Bits(1)});
    const Layout a_rows{joined({fragments.row_repeats(), fragments.depth_repeats()}), fragments.threads(a_lanes)};
    const Layout b_rows{joined({fragments.column_repeats(16), fragments.depth_repeats()}), fragments.threads(b_lanes)};
    a = use.a.feed == Feed::Registers ? from_words(emitter, product.a, a_words * row_count)
                                      : by_matrix_loads(emitter, use.a, product.a, a_rows, row_count, 4);
    b = use.b.feed == Feed::Registers
            ? from_words(emitter, product.b, 2 * column_count)
            : by_matrix_loads(emitter, use.b, product.b, b_rows, in_pairs ? column_count / 2 : 1, in_pairs ? 4 : 2);
  } else {
    a = by_plain_loads(emitter, use.a, product.a, fragments.a(), a_words * row_count);
    b = by_plain_loads(emitter, use.b, product.b, fragments.b(), 2 * column_count);
  }
  Code& code = emitter.code;
  const i64 live_rows = live_row_repeats(emitter.program, use);
  const auto multiply = [&](const FragmentLoad& load_a, const std::string& sums, i64 first, i64 last) {
    code.open("FW_UNROLL for (int k = {}; k < {}; ++k)", first, last);
    load_a("a");
    b("b");
    code.line("FW_EACH(i, {}) FW_EACH(j, {}) warp_multiply<{}>({} + (i * {} + j) * 4, a + i * {}, b + j * 2);",
              live_rows, column_count, is_bfloat(use), sums, column_count, a_words);
    code.close();
  };
  const State& state = emitter.states[product.id];
  if (use.word_points == 0) return multiply(a, state.name, 0, fragments.live_depths());
  const auto decoding = [&](const std::string& word) {
    return by_decoding(emitter, word, a_words * row_count, a_words * live_rows);
  };
  if (product.decoded.factor) {
    return add_scaled_groups(emitter, product, [&](const std::string& sums, i64 first, i64 last) {
      multiply(decoding(product.decoded.word), sums, first, last);
    });
  }
  const auto decode = [&](const std::string& word) {
    multiply(decoding(word), state.name, 0, fragments.live_depths());
  };
  if (product.decoded.shortcut_holds.empty()) return decode(product.decoded.word);
  code.open("if ({})", product.decoded.shortcut_holds);
  decode(product.decoded.shortcut);
  code.close();
  code.open("else");
  decode(product.decoded.word);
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
  const std::string of_group =
      weighted_bits("group_thread", layout.threads, [&](Bit bit) { return offset_of(tile, bit); });
  return format("descriptor<{}ULL>({} + {}, {})", fields, address, of_group,
                plain_offset(tile, {.registers = layout.registers}));
}

/// Adds the instructions of these repeats of the depth to the array `sums`.
void multiply_in_groups(Emitter& emitter, const FedProduct& product, const std::string& sums, i64 first, i64 last,
                        bool replaces = false) {
  const MatrixUse& use = emitter.placement.uses[product.id];
  const Fragments fragments(emitter, use);
  const i64 columns = std::min(fragments.columns_per_warp(), max_group_columns);
  const Bits repeats = joined({fragments.column_repeats(columns), fragments.row_repeats()});
  Layout layout{joined({repeats, fragments.depth_repeats()}), fragments.threads(Bits(5))};
  std::fill_n(layout.threads.begin(), 7, Bit{});  // A group's four warps give the same descriptors.
  Code& code = emitter.code;
  const bool holds_a = use.a.feed == Feed::Registers;
  code.open("FW_UNROLL for (int r = {}; r < {}; ++r)", first << repeats.size(), last << repeats.size());
  if (holds_a) {
    code.line("const u32* a = {} + r / {} * 4;", product.a, fragments.columns_per_warp() / columns);
  } else {
    code.line("const u64 a = {};", descriptor(use.a, product.a, layout));
  }
  code.line("const u64 b = {};", descriptor(use.b, product.b, layout));
  const GroupProduct instruction{std::min(columns, use.columns),
                                 is_bfloat(use),
                                 !holds_a && is_transposed(use.a),
                                 is_transposed(use.b),
                                 holds_a,
                                 use.is_fp8,
                                 replaces};
  emitter.group_products.insert(instruction);
  code.line("{}({} + r % {} * {}, a, b);", instruction, sums, 1 << repeats.size(), columns / 2);
  code.close();
}

/// Those that run while the threads go on.
std::vector<int> in_background(const Emitter& emitter, const Loop& loop) {
  std::vector<int> ids = loop.reductions;
  std::erase_if(ids, [&](int id) {
    return emitter.placement.uses[id].unit != MatrixUnit::WarpGroup || emitter.placement.uses[id].is_fp8;
  });
  return ids;
}

/// Whether a product is all of its sums, so that no instruction need clear them first.
bool starts_afresh(const Emitter& emitter, int id) {
  const Site& site = emitter.placement.sites[id];
  return !site.repeated && site.loop->axes.empty() && !emitter.program.runs_with_leaders(id) &&
         emitter.placement.uses[id].a.feed != Feed::Registers;
}

/// Leaves out the registers of padding, so that the compiler can drop them.
void pin(Emitter& emitter, int id, const std::string& sums) {
  const i64 columns = emitter.placement.uses[id].columns;
  emitter.code.line("FW_EACH(r, {}) if (r % {} < {}) pin({}[r]);", emitter.states[id].layout.register_count(),
                    ceil_pow2(columns) / 2, columns / 2, sums);
}

/// The FP8 unit keeps fewer bits than fp32 has, so its sums move to the state after each 128 terms.
void multiply_fp8(Emitter& emitter, const FedProduct& product) {
  constexpr i64 depths_at_once = 128 / 32;
  const State& state = emitter.states[product.id];
  const i64 depths = Fragments(emitter, emitter.placement.uses[product.id]).live_depths();
  for (i64 first = 0; first < depths; first += depths_at_once) {
    const std::string sums = emitter.fresh("short_sums");
    declare(emitter, sums, Kind::Real, state.layout, "0");
    emitter.code.line("begin_products();");
    multiply_in_groups(emitter, product, sums, first, first + 1, true);
    multiply_in_groups(emitter, product, sums, first + 1, std::min(depths, first + depths_at_once));
    emitter.code.line("commit_products();");
    emitter.code.line("wait_products<0>();");
    pin(emitter, product.id, sums);
    emitter.code.line("FW_EACH(r, {}) {}[r] += {}[r];", state.layout.register_count(), state.name, sums);
  }
}

}  // namespace

void start_products(Emitter& emitter, const Loop& loop, const std::vector<FedProduct>& products) {
  for (const FedProduct& product : products) {
    if (emitter.placement.uses[product.id].is_fp8) multiply_fp8(emitter, product);
  }
  if (const std::vector<int> in_groups = in_background(emitter, loop); !in_groups.empty()) {
    for (const int id : in_groups) {
      if (!starts_afresh(emitter, id)) pin(emitter, id, emitter.states[id].name);
    }
    emitter.code.line("begin_products();");
    for (const FedProduct& product : products) {
      if (std::ranges::count(in_groups, product.id) == 0) continue;
      const MatrixUse& use = emitter.placement.uses[product.id];
      const std::string& sums = emitter.states[product.id].name;
      const bool replaces = starts_afresh(emitter, product.id);
      if (replaces) multiply_in_groups(emitter, product, sums, 0, 1, true);
      multiply_in_groups(emitter, product, sums, replaces ? 1 : 0, Fragments(emitter, use).live_depths());
    }
    emitter.code.line("commit_products();");
  }
  for (const FedProduct& product : products) {
    if (emitter.placement.uses[product.id].unit == MatrixUnit::Warp) multiply_in_warps(emitter, product);
  }
}

void finish_products(Emitter& emitter, const Loop& loop, int pending_steps) {
  const std::vector<int> in_groups = in_background(emitter, loop);
  if (in_groups.empty()) return;
  emitter.code.line("wait_products<{}>();", pending_steps);
  for (const int id : in_groups) pin(emitter, id, emitter.states[id].name);
}

}  // namespace fw::gpu
