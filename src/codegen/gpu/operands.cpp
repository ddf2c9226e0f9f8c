#include "codegen/gpu/operands.h"

#include <algorithm>

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

/// The bits of a thread's number that count within its warp group.
constexpr int bits_in_group = 7;

Layout layout_to_write(const Emitter& emitter, const MatrixOperand& operand) {
  const Axes& axes = operand.value->axes;
  const BlockedRequest request{.axes = axes, .lead = largest_access(emitter.facts, *operand.work), .vector = 8};
  return layout_of_state(emitter, *operand.work, axes)
      .value_or(blocked_layout(emitter.program, emitter.placement.threads, request));
}

/// The same layout with each warp group on the rows that only it multiplies, if the groups divide the operand so.
std::optional<Layout> by_multiplying_group(const Emitter& emitter, const MatrixOperand& operand, Layout layout) {
  const bool is_divided = std::ranges::all_of(emitter.placement.uses, [&](const MatrixUse& use) {
    const bool by_rows =
        use.unit == MatrixUnit::WarpGroup && use.a_warps == emitter.mapping.warps && use.a.axis == operand.axis;
    return use.b.value != operand.value && (use.a.value != operand.value || by_rows);
  });
  if (!is_divided || count_of(layout.threads) <= bits_in_group) return std::nullopt;
  const Bits groups = bits_of(*operand.axis, 64, 16LL * emitter.mapping.warps);
  for (int i = 0; i < count_of(groups); ++i) {
    Bit& own = layout.threads[bits_in_group + i];
    if (own == groups[i]) continue;
    const auto held = std::ranges::find(layout.registers, groups[i]);
    // States would have to pass between threads for the sake of another layout.
    if (held == layout.registers.end() || !operand.work->states.empty()) return std::nullopt;
    std::swap(own, *held);
  }
  return layout;
}

/// Computes an operand, and writes it at the address that `place` then gives.
std::string write(Emitter& emitter, const MatrixOperand& operand, Axis depth, const Layout& layout,
                  const std::function<std::string()>& place) {
  const Expr& value = operand.value;
  std::string element = value->op == Op::Load ? read_tile(emitter, value, layout)
                                              : encoded(value->dtype, evaluate(emitter, value, layout).at(layout));
  const std::vector<std::string> inside = emitter.counts({depth}, layout);
  if (!inside.empty()) element = format("{} ? {} : u16(0)", inside[0], element);
  std::string address = place();
  write_shared_tile(emitter, operand.tile, address, element, layout);
  return address;
}

i64 allocate(Emitter& emitter, const SharedTile& tile, int copies, Reach reach = Reach::Block) {
  return emitter.allocate_shared(tile.bytes() * copies, std::min<i64>(tile.bytes(), 1024), reach);
}

void show_to_units(Emitter& emitter, Reach reach) {
  if (reach == Reach::None) return;
  if (emitter.mapping.unit == MatrixUnit::WarpGroup) emitter.code.line("fence_async_proxy();");
  emitter.barrier(emitter.code, reach);
}

/// Returns how far what it has written must reach. Warp groups that need no barrier between them drift apart, so that
/// one multiplies while another starts or ends a tile.
Reach write_once(Emitter& emitter, const Loop& loop) {
  Reach farthest = Reach::None;
  for (const Loop& inner : loop.inner) farthest = std::max(farthest, write_once(emitter, inner));
  for (const int id : loop.reductions) {
    const MatrixUse& use = emitter.placement.uses[id];
    for (const MatrixOperand* operand : {&use.a, &use.b}) {
      const std::tuple key(operand->value, operand->tile.inner, use.depth);
      if (operand->feed != Feed::WrittenOnce || emitter.written_once.contains(key)) continue;
      const Layout plain = layout_to_write(emitter, *operand);
      const std::optional<Layout> grouped = by_multiplying_group(emitter, *operand, plain);
      const Reach reach = grouped ? Reach::WarpGroup : Reach::Block;
      emitter.written_once[key] = write(emitter, *operand, use.depth, grouped.value_or(plain), [&] {
        return format("shared + {}", allocate(emitter, operand->tile, 1, reach));
      });
      farthest = std::max(farthest, reach);
    }
  }
  return farthest;
}

class StepOperands {
 public:
  StepOperands(Emitter& emitter, const Loop& loop) : emitter_(emitter), loop_(loop) {}

  std::string feed(const MatrixUse& use, const MatrixOperand& operand) {
    const std::tuple key(operand.value, operand.tile.inner, use.depth);
    if (operand.feed == Feed::Registers) return hold(use, operand);
    if (operand.feed == Feed::WrittenOnce) return emitter_.written_once.at(key);
    if (operand.feed == Feed::Ring) {
      return use.unit == MatrixUnit::Warp ? emitter_.read_staged(operand.staged)
                                          : emitter_.staged_address(operand.staged);
    }
    const auto [entry, is_new] = written_.try_emplace(key);
    if (is_new)
      entry->second = write(emitter_, operand, use.depth, layout_to_write(emitter_, operand),
                            [&] { return buffer_for(operand.tile); });
    return entry->second;
  }

  [[nodiscard]] bool has_written() const { return !written_.empty(); }

 private:
  std::string hold(const MatrixUse& use, const MatrixOperand& operand) {
    const Fragments fragments(emitter_, use);
    const Layout layout = &operand == &use.a ? fragments.a() : fragments.b();
    const std::string pair = pairs_of(emitter_, use, operand.value, layout).word;
    std::string words = emitter_.fresh("held");
    emitter_.code.line("u32 {}[{}];", words, layout.register_count() / 2);
    fill_words(emitter_, use, words, layout, pair);
    return words;
  }

  /// An outermost loop alternates between two buffers, so one barrier a step is enough. An inner one needs another
  /// before it overwrites what slower warps may still be reading.
  std::string buffer_for(const SharedTile& tile) {
    const bool is_inner = std::ranges::any_of(
        emitter_.scopes, [&](const Scope& scope) { return scope.loop != nullptr && scope.loop != &loop_; });
    const bool alternates = !is_inner && !loop_.axes.empty();
    if (is_inner && written_.size() == 1) emitter_.barrier(emitter_.code);
    const i64 offset = allocate(emitter_, tile, alternates ? 2 : 1);
    if (!alternates) return format("shared + {}", offset);
    return format("shared + {} + int({} & 1) * {}", offset,
                  std::ranges::find(emitter_.scopes, &loop_, &Scope::loop)->step, tile.bytes());
  }

  Emitter& emitter_;
  const Loop& loop_;
  std::map<OperandKey, std::string> written_;
};

}  // namespace

void fill_words(Emitter& emitter, const MatrixUse& use, const std::string& words, const Layout& layout,
                const std::string& pair) {
  emitter.code.line("FW_EACH_BY(r, {}, 2) {}[r / 2] = {};", layout.register_count(), words, pair);
  if (use.unit == MatrixUnit::WarpGroup)
    emitter.code.line("FW_EACH(r, {}) pin({}[r]);", layout.register_count() / 2, words);
}

void write_operands_once(Emitter& emitter, const Loop& loop) { show_to_units(emitter, write_once(emitter, loop)); }

std::vector<FedProduct> feed_products(Emitter& emitter, const Loop& loop) {
  StepOperands operands(emitter, loop);
  std::vector<FedProduct> products;
  for (const int id : loop.reductions) {
    const MatrixUse& use = emitter.placement.uses[id];
    if (use.word_points > 0) {
      products.push_back({id, "", operands.feed(use, use.b), decoded_pairs(emitter, use)});
    } else if (use.unit != MatrixUnit::None) {
      products.push_back({id, operands.feed(use, use.a), operands.feed(use, use.b)});
    }
  }
  if (operands.has_written()) show_to_units(emitter, Reach::Block);
  return products;
}

}  // namespace fw::gpu
