#include "codegen/cpu/scratch.h"

#include <algorithm>

#include "support/error.h"

namespace fw::cpu {
namespace {

constexpr i64 max_scratch_bytes = i64{1} << 30;

void require_room(double bytes) {
  require<Rejection>(bytes <= max_scratch_bytes, "cpu: these tiles need over {} bytes a thread; try smaller ones",
                     max_scratch_bytes);
}

}  // namespace

i64 tile_points(const TileProgram& program, const Axes& axes) {
  i64 points = 1;
  for (const Axis axis : axes) points *= tile_length(program, axis);
  return points;
}

i64 ScratchTile::stride(Axis axis) const {
  const auto found = std::ranges::find(axes, axis);
  return found == axes.end() ? 0 : strides[found - axes.begin()];
}

std::string ScratchTile::address(const Axes& at_start) const {
  std::string text = name;
  for (const Axis axis : axes) {
    if (std::ranges::count(at_start, axis) != 0) continue;
    text += format(" + (i{} - begin{})", axis.id, axis.id);
    if (stride(axis) != 1) text += format(" * {}", stride(axis));
  }
  return text;
}

ScratchTile lay_out(std::string name, const TileProgram& program, Axes axes, i64 pitch, int lanes) {
  ScratchTile tile{.name = std::move(name), .axes = std::move(axes), .pitch = round_up(pitch, lanes), .size = 1};
  tile.strides.resize(tile.axes.size());
  for (int d = count_of(tile.axes) - 1; d >= 0; --d) {
    const i64 length = d + 1 == count_of(tile.axes) ? tile.pitch : tile_length(program, tile.axes[d]);
    require_room(static_cast<double>(tile.size) * static_cast<double>(length));
    tile.strides[d] = tile.size;
    tile.size *= length;
  }
  tile.size = round_up(tile.size, lanes);
  return tile;
}

ScratchTile lay_out_along(std::string name, const TileProgram& program, Axes axes, Axis last, int lanes) {
  const i64 pitch = without_conflicts(round_up(tile_length(program, last), lanes));
  return lay_out(std::move(name), program, with_last(std::move(axes), last), pitch, lanes);
}

Axes with_last(Axes axes, std::optional<Axis> last) {
  if (last && std::erase(axes, *last) != 0) axes.push_back(*last);
  return axes;
}

void Scratch::declare(const ScratchTile& tile) {
  declare(tile.is_integer ? "i64" : "float", tile.is_integer ? 8 : 4, tile.name, tile.size);
}

void Scratch::declare(std::string_view type, int element_bytes, const std::string& name, i64 count) {
  declarations_.line("{}* const {} = ({}*)((char*)scratch + {});", type, name, type, bytes_);
  bytes_ += round_up(count * element_bytes, 64);
  require_room(static_cast<double>(bytes_));
}

}  // namespace fw::cpu
