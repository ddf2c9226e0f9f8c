#include "tile/schedule.h"

#include "support/format.h"

namespace fw {
namespace {

std::string to_string(const GpuMapping& mapping) {
  std::string text = format("{} warps", mapping.warps);
  if (mapping.copy == Copy::Direct && mapping.stages > 1) text += format(", {} stages", mapping.stages);
  if (mapping.copy == Copy::Async) text += format(", cp.async x{}", mapping.stages);
  if (mapping.copy == Copy::Engine) text += format(", TMA x{}", mapping.stages);
  if (mapping.unit == MatrixUnit::Warp) text += ", mma.sync";
  if (mapping.unit == MatrixUnit::WarpGroup) text += ", wgmma";
  if (mapping.prefetch_steps > 0) text += format(", prefetch {}", mapping.prefetch_steps);
  if (mapping.release == Release::AfterWait) text += ", release after wait";
  if (mapping.release == Release::AfterLoads) text += ", release after loads";
  if (mapping.spread) text += ", spread";
  if (mapping.persistent) text += ", persistent";
  if (mapping.sharers > 1) text += format(", multicast {}", mapping.sharers);
  if (mapping.band > 0) text += format(", band {}", mapping.band);
  if (mapping.scatter) text += ", scatter";
  if (mapping.lag) text += ", lag";
  return text;
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  std::string text = format("tiles {}", schedule.tiling.tiles);
  if (schedule.tiling.split > 1) text += format(", split {}", schedule.tiling.split);
  return text + ", " + std::visit([](const auto& mapping) { return to_string(mapping); }, schedule.mapping);
}

}  // namespace fw
