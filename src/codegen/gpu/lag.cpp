#include "codegen/gpu/lag.h"

#include <algorithm>

#include "codegen/gpu/fragments.h"
#include "codegen/gpu/matrix.h"
#include "codegen/gpu/reduction.h"

namespace fw::gpu {
namespace {

struct Lagging {
  int id;
  const MatrixUse* use;
  /// The layout of its left operand, and the array of words that carries that.
  Layout layout;
  std::string words;
};

std::vector<Lagging> lagging_products(const Emitter& emitter) {
  std::vector<Lagging> products;
  for (const int id : emitter.main_loop()->reductions) {
    const MatrixUse& use = emitter.placement.uses[id];
    if (use.unit != MatrixUnit::None)
      products.push_back({id, &use, Fragments(emitter, use).a(), format("lagging{}", id)});
  }
  return products;
}

void start_if(Emitter& emitter, const std::string& condition) {
  std::vector<FedProduct> fed;
  for (const Lagging& product : lagging_products(emitter)) {
    const i64 offset = emitter.placement.staged[product.use->b.staged].offset_in_stage;
    fed.push_back({product.id, product.words, format("lagging_stage + {}", offset)});
  }
  emitter.code.open("if ({})", condition);
  start_products(emitter, *emitter.main_loop(), fed);
  emitter.code.close();
}

}  // namespace

const Loop* loop_before_lagging(const Emitter& emitter) {
  if (!emitter.mapping.lag) return nullptr;
  const std::vector<Loop>& inner = emitter.main_loop()->inner;
  return !inner.empty() && inner.back().axes.empty() ? &inner.back() : nullptr;
}

void declare_lagging(Emitter& emitter) {
  emitter.code.line("u32 lagging_stage = shared;");
  for (const Lagging& product : lagging_products(emitter))
    emitter.code.line("u32 {}[{}] = {};", product.words, product.layout.register_count() / 2, "{}");
}

void start_lagging(Emitter& emitter) {
  const Scope& scope = *std::ranges::find(emitter.scopes, emitter.main_loop(), &Scope::loop);
  start_if(emitter, format("{} > {}", scope.step, scope.steps.first));
  emitter.code.line("else commit_products();");
}

void write_lagging_updates(Emitter& emitter) {
  const Loop& loop = *emitter.main_loop();
  const std::vector<Lagging> products = lagging_products(emitter);
  advance_frames(emitter, loop);
  std::vector<std::string> pairs;
  pairs.reserve(products.size());
  for (const Lagging& product : products)
    pairs.push_back(pairs_of(emitter, *product.use, product.use->a.value, product.layout).word);
  update_on_vector_units(emitter, loop);
  finish_products(emitter, loop, 0);
  emitter.code.line("lagging_stage = stage{};", emitter.placement.ring_of(loop));
  for (std::size_t i = 0; i < products.size(); ++i) {
    const auto& [id, use, layout, words] = products[i];
    repair_in_loop(emitter, id, loop);
    fill_words(emitter, *use, words, layout, pairs[i]);
  }
}

void start_last_lagging(Emitter& emitter, const StepRange& steps) {
  start_if(emitter, format("{} < {}", steps.first, steps.last));
}

}  // namespace fw::gpu
