#include "codegen/gpu/boxes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "tile/gpu_access.h"

namespace fw::gpu {
namespace {

i64 box_rows(const StagedTile& staged) { return std::min(staged.copied_rows / staged.sharers, max_box_rows); }

Axes map_axes(const Emitter& emitter, const StagedTile& staged) {
  Axes axes{staged.tile.inner};
  if (staged.tile.outer) axes.push_back(*staged.tile.outer);
  for (const Axis axis : set_difference(emitter.facts.accesses[staged.load].axes, axes)) axes.push_back(axis);
  return axes;
}

/// Where a map that has a dimension for the spans keeps it: after those of a span.
int spans_dimension(const StagedTile& staged) { return staged.tile.outer ? 2 : 1; }

std::vector<std::string> corner_of(const Emitter& emitter, const StagedTile& staged) {
  std::vector<std::string> coordinates;
  for (const Axis axis : map_axes(emitter, staged)) {
    const i64 run = run_of(emitter.facts.accesses[staged.load], axis);
    coordinates.push_back(emitter.origins[axis.id] + (run > 1 ? format(" / {}", run) : ""));
  }
  if (staged.widened) coordinates[0] = format("({} & -{})", coordinates[0], staged.tile.row_elements);
  if (staged.is_one_box) {
    const std::string first_span = format("{} / {}", std::exchange(coordinates[0], "0"), staged.tile.span_elements());
    coordinates.insert(coordinates.begin() + spans_dimension(staged), first_span);
  }
  coordinates.resize(map_rank, "0");
  return coordinates;
}

/// Source that chooses between the map and rows of a staged tile's box, and those of the grid's last tile.
std::string by_rows(const Emitter& emitter, int position, const std::function<std::string(int map, i64 rows)>& source) {
  const std::vector<StagedTile>& all = emitter.placement.staged;
  const StagedTile& staged = all[position];
  std::string whole = source(position, box_rows(staged) * staged.sharers);
  if (staged.last_rows == 0) return whole;
  const auto before = std::count_if(all.begin(), all.begin() + position, [](auto& each) { return each.last_rows > 0; });
  return format("({} == {} ? {} : {})", emitter.origins[staged.tile.outer->id],
                staged.tile.outer->extent - staged.last_rows,
                source(count_of(all) + static_cast<int>(before), staged.last_rows), whole);
}

std::vector<Box> boxes_of(const Emitter& emitter, int position) {
  const StagedTile& staged = emitter.placement.staged[position];
  if (staged.is_one_box)
    return {{.coordinates = join(corner_of(emitter, staged)), .offset = "0", .bytes = text_of(staged.copied_bytes())}};
  const SharedTile& tile = staged.tile;
  const i64 share = staged.copied_rows / staged.sharers;
  const i64 last_elements = tile.inner.extent % emitter.program.tile(tile.inner) / tile.inner_run;
  const bool may_end = contains(emitter.placement.grid, tile.inner) && last_elements > 0;
  const std::string bytes =
      by_rows(emitter, position, [&](int /*map*/, i64 rows) { return text_of(rows * tile.span_bytes()); });
  std::vector<Box> boxes;
  for (i64 column = 0; column < staged.copied_elements; column += tile.span_elements()) {
    for (i64 row = 0; row < share; row += box_rows(staged)) {
      std::vector<std::string> coordinates = corner_of(emitter, staged);
      std::string offset = text_of((column * tile.rows * tile.element_bytes) + (row * tile.span_bytes()));
      if (column > 0) coordinates[0] += format(" + {}", column);
      if (row > 0) coordinates[1] += format(" + {}", row);
      if (staged.sharers > 1) {
        coordinates[1] += format(" + part * {}", share);
        offset += format(" + part * {}", share * tile.span_bytes());
      }
      boxes.push_back({.coordinates = join(coordinates), .offset = offset, .bytes = bytes});
      if (may_end && column >= last_elements)
        boxes.back().condition = format("{} < {}", coordinates[0], tile.inner.extent / tile.inner_run);
    }
  }
  return boxes;
}

}  // namespace

std::vector<TensorMapLayout> tensor_maps(const Emitter& emitter) {
  std::vector<TensorMapLayout> maps;
  if (emitter.mapping.copy != Copy::Engine) return maps;
  for (const StagedTile& staged : emitter.placement.staged) {
    const Access& access = emitter.facts.accesses[staged.load];
    TensorMapLayout map{.argument = access.buffer,
                        .offset_bytes = access.offset.constant() * access.element_bytes,
                        .element_bytes = access.element_bytes,
                        .box = {staged.tile.span_elements(), box_rows(staged), 1, 1},
                        .swizzle_bytes = staged.tile.swizzled() ? static_cast<int>(staged.tile.span_bytes()) : 16};
    for (const Axis axis : map_axes(emitter, staged)) {
      map.extents.push_back(axis.extent / run_of(access, axis));
      map.stride_bytes.push_back(stride_of(access, axis) * access.element_bytes);
    }
    const i64 unused_stride = round_up(map.stride_bytes.back() * map.extents.back(), 16);
    if (staged.is_one_box) {
      const int dimension = spans_dimension(staged);
      map.extents.insert(map.extents.begin() + dimension, map.extents[0] / map.box[0]);
      map.stride_bytes.insert(map.stride_bytes.begin() + dimension, staged.tile.span_bytes());
      map.extents[0] = map.box[0];
      map.box[dimension] = staged.spans();
    }
    map.stride_bytes.resize(map_rank, unused_stride);
    map.extents.resize(map_rank, 1);
    maps.push_back(std::move(map));
  }
  for (int position = 0; position < count_of(emitter.placement.staged); ++position) {
    TensorMapLayout map = maps[position];
    map.box[1] = emitter.placement.staged[position].last_rows;
    if (map.box[1] > 0) maps.push_back(std::move(map));
  }
  return maps;
}

std::vector<TileCopy> copies_of(const Emitter& emitter, int ring) {
  const auto address = [](int map, i64 /*rows*/) { return format("&arguments.map{}", map); };
  std::vector<TileCopy> copies;
  for (int position = 0; position < count_of(emitter.placement.staged); ++position) {
    const StagedTile& staged = emitter.placement.staged[position];
    if (staged.ring == ring)
      copies.push_back({&staged, by_rows(emitter, position, address), boxes_of(emitter, position)});
  }
  return copies;
}

}  // namespace fw::gpu
