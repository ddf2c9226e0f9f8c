// A tile program as a Triton kernel: the grid, the loops, the stores, and how to start it.

#include <algorithm>
#include <limits>

#include "codegen/generate.h"
#include "codegen/triton/loops.h"
#include "codegen/triton/scalar.h"
#include "embedded/triton_prelude.h"
#include "support/error.h"

namespace fw {
namespace {

using triton::Emitter;
using triton::Frame;
using triton::Value;

/// Blocks that share the largest load are neighbours, so that they find it in the cache.
void locate_block(Emitter& emitter, const NestFacts& facts) {
  Axes axes = emitter.program.nest.output_axes();
  std::erase_if(axes, [&](Axis axis) { return emitter.program.tile_count(axis) == 1; });
  Work reduced;
  for (const ReductionFacts& reduction : facts.reductions)
    reduced.loads.insert(reduced.loads.end(), reduction.work.loads.begin(), reduction.work.loads.end());
  if (const Access* largest = largest_access(facts, reduced))
    std::ranges::stable_partition(axes, [&](Axis axis) { return contains(largest->axes, axis); });
  std::vector<i64> counts;
  for (const Axis axis : axes) counts.push_back(emitter.program.tile_count(axis));
  for (int i = 0; i < count_of(axes); ++i)
    emitter.set_origin(axes[i], {triton::digit_of({"tl.program_id(0)"}, counts, i)});
}

void write_store(Emitter& emitter, const Store& store, const Frame& frame) {
  const Nest& nest = emitter.program.nest;
  Value value = emitter.evaluate(store.value, frame);
  if (!store.value->operands.empty()) value = emitter.writer.named(value, "result");
  std::vector<Value> conditions;
  emitter.add_edges(conditions, store.offset.axes(), frame);
  for (const Axis axis : set_difference(nest.output_axes(), store.offset.axes())) {
    if (emitter.program.tile_count(axis) > 1) conditions.push_back({emitter.index(axis, {}).text + " == 0", 0, true});
  }
  if (store.only_if_overflowing)
    conditions.push_back({format("~(tl.abs({}) <= {})", value.text, largest_value(DType::Float16))});
  if (store.in_place.condition) conditions.push_back(emitter.evaluate(store.in_place.condition, frame));
  std::string offset = emitter.index(store.address(), frame).closed();
  // Values and masks are broadcast to the pointers, and not the pointers to them.
  if (store.address().axes() != store.offset.axes())
    offset += format(" + 0 * {}", emitter.index(store.offset, frame).closed());
  emitter.writer.line("tl.store(b{} + {}, {}{})", store.buffer, offset,
                      triton::encoded(nest.buffers[store.buffer].dtype, value).text,
                      conditions.empty() ? "" : ", " + all_of(conditions).text);
}

std::string launch_text(const Nest& nest, const GpuMapping& mapping, const KernelSource& source) {
  std::string buffers;
  for (const Buffer& buffer : nest.buffers) {
    buffers += format("        ({}, {}, \"{}\"),\n", triton::element_type(buffer.dtype), buffer.span,
                      buffer.written ? "write" : "read");
  }
  // Fusing a multiplication with an addition would keep `x * c - max(x * c)` from being 0 at the maximum.
  return format(R"(launch_{} = {
    "grid": ({},),
    "options": {"num_warps": {}, "num_stages": {}, "enable_fp_fusion": False},
    "buffers": [
{}    ],
}
)",
                source.name, source.launch.blocks, mapping.warps, mapping.stages, buffers);
}

}  // namespace

KernelSource generate_triton(const TileProgram& program, const GpuMapping& mapping, const Chip& chip,
                             const std::string& name) {
  const Nest& nest = program.nest;
  KernelSource source{.name = name,
                      .prelude = std::string(embedded::triton_prelude) + "\n",
                      .launch = {.arguments = count_of(nest.buffers),
                                 .blocks = program.tile_count(nest.output_axes()),
                                 .threads = mapping.warps * chip.lanes,
                                 .dependent = chip.has_dependent_launch}};
  require<Rejection>(program.tiling.split == 1, "Triton has no clusters to split a loop over");
  require<Rejection>(source.launch.blocks <= std::numeric_limits<int>::max(),
                     "the grid has {} blocks, and the limit is 2^31 - 1", source.launch.blocks);
  const NestFacts facts = facts_of(nest);
  const std::vector<triton::Use> uses =
      triton::place(program, facts, source.launch.threads, chip.has_warp_group_matrix);
  for (int id = 0; id < count_of(uses); ++id) {
    if (!facts.reductions[id].contraction) continue;
    const std::optional<triton::Dot>& dot = uses[id].dot;
    source.contractions.push_back(dot ? format("tl.dot: {}", dot->dtype) : format("vector: {}", uses[id].reason));
  }

  Emitter emitter(program);
  const auto release = [&](Release now) {
    if (source.launch.dependent && mapping.release == now) emitter.writer.line("tl.extra.cuda.gdc_launch_dependents()");
  };
  release(Release::AtStart);
  if (source.launch.dependent) emitter.writer.line("tl.extra.cuda.gdc_wait()");
  release(Release::AfterWait);
  locate_block(emitter, facts);
  triton::LoopWriter loops(emitter, facts, uses);
  for (int i = 0; i < count_of(program.loops); ++i)
    loops.write(program.loops[i], i == program.main_loop ? mapping.stages : 1);
  release(Release::AfterLoads);
  for (int i = 0; i < count_of(nest.stores); ++i)
    write_store(emitter, nest.stores[i], loops.frame_for(facts.stores[i].axes, {}, &facts.stores[i]));

  std::vector<std::string> parameters;
  for (int id = 0; id < count_of(nest.buffers); ++id) parameters.push_back(format("b{}", id));
  source.body = format("\n@triton.jit\ndef {}({}):\n{}\n\n{}", name, join(parameters), emitter.writer.text(),
                       launch_text(nest, mapping, source));
  return source;
}

}  // namespace fw
