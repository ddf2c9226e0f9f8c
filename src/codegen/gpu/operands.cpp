#include "codegen/gpu/operands.h"

#include <algorithm>

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

/// Computes an operand, and writes it at the address that `place` then gives.
std::string write(Emitter& emitter, const MatrixOperand& operand, Axis depth,
                  const std::function<std::string()>& place) {
  const Expr& value = operand.value;
  const BlockedRequest request{.axes = value->axes, .lead = largest_access(emitter.facts, *operand.work), .vector = 8};
  const Layout layout = layout_of_state(emitter, *operand.work, value->axes)
                            .value_or(blocked_layout(emitter.program, emitter.placement.threads, request));
  std::string element = value->op == Op::Load ? read_tile(emitter, value, layout)
                                              : encoded(value->dtype, evaluate(emitter, value, layout).at(layout));
  const std::vector<std::string> inside = emitter.counts({depth}, layout);
  if (!inside.empty()) element = format("{} ? {} : u16(0)", inside[0], element);
  std::string address = place();
  write_shared_tile(emitter, operand.tile, address, element, layout);
  return address;
}

i64 allocate(Emitter& emitter, const SharedTile& tile, int copies) {
  return emitter.allocate_shared(tile.bytes() * copies, std::min<i64>(tile.bytes(), 1024));
}

void show_to_units(Emitter& emitter) {
  if (emitter.mapping.unit == MatrixUnit::WarpGroup) emitter.code.line("fence_async_proxy();");
  emitter.barrier(emitter.code);
}

void write_once(Emitter& emitter, const Loop& loop) {
  for (const Loop& inner : loop.inner) write_once(emitter, inner);
  for (const int id : loop.reductions) {
    const MatrixUse& use = emitter.placement.uses[id];
    for (const MatrixOperand* operand : {&use.a, &use.b}) {
      const std::tuple key(operand->value, operand->tile.inner, use.depth);
      if (operand->feed != Feed::WrittenOnce || emitter.written_once.contains(key)) continue;
      emitter.written_once[key] = write(emitter, *operand, use.depth,
                                        [&] { return format("shared + {}", allocate(emitter, operand->tile, 1)); });
    }
  }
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
    if (is_new) entry->second = write(emitter_, operand, use.depth, [&] { return buffer_for(operand.tile); });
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

void write_operands_once(Emitter& emitter, const Loop& loop) {
  const std::size_t before = emitter.written_once.size();
  write_once(emitter, loop);
  if (emitter.written_once.size() > before) show_to_units(emitter);
}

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
  if (operands.has_written()) show_to_units(emitter);
  return products;
}

}  // namespace fw::gpu
