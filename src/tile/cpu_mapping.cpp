#include "tile/cpu_mapping.h"

#include "support/format.h"

namespace fw {
namespace {

std::string lanes_text(int axis) { return axis < 0 ? "one lane" : format("along i{}", axis); }

std::string update_text(const CpuUpdate& update) {
  if (!update.registers) return lanes_text(update.vector_axis);
  const RegisterTile& tile = *update.registers;
  std::string text = format("{} in {}x{} registers (columns i{}, depth i{}", lanes_text(update.vector_axis), tile.rows,
                            tile.columns, tile.column_axis, tile.depth_axis);
  if (tile.slab_axis >= 0) text += format(", slabs i{}", tile.slab_axis);
  text += format(", chain {}{}{}", tile.chain, tile.keep_panel ? ", kept" : "", tile.prefetch ? ", prefetched" : "");
  if (tile.pack_axis >= 0) text += format(", packed along i{}", tile.pack_axis);
  if (tile.in_place) text += ", in place";
  if (tile.stage_axis >= 0) text += format(", staged along i{}", tile.stage_axis);
  return text + ")";
}

}  // namespace

std::string to_string(const CpuMapping& mapping) {
  std::string text;
  for (const CpuUpdate& update : mapping.updates) text += format("reduce {}, ", update_text(update));
  return text + "store " + lanes_text(mapping.store_axis);
}

}  // namespace fw
