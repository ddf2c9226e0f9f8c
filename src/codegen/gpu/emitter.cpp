#include "codegen/gpu/emitter.h"

#include <algorithm>

#include "codegen/gpu/scalar.h"

namespace fw::gpu {
namespace {

/// Leaves room for the points of a ragged tile.
constexpr i64 max_narrow_index = i64{1} << 30;

/// A small index may be a digit of a large one.
bool is_wide(const Index& index) {
  const IndexRange range = index.range();
  return std::max(-range.low, range.high) > max_narrow_index ||
         std::ranges::any_of(index.terms(),
                             [](const Term& term) { return term.atom.inner && is_wide(*term.atom.inner); });
}

bool needs_wide_indices(const Nest& nest) {
  const auto has_wide_index = [](const Expr& node) { return std::ranges::any_of(node->indices, is_wide); };
  return std::ranges::any_of(nest.buffers, [](const Buffer& buffer) { return buffer.span > max_narrow_index; }) ||
         std::ranges::any_of(nest.axes, [](Axis axis) { return axis.extent > max_narrow_index; }) ||
         std::ranges::any_of(nodes_of(nest.all_roots()), has_wide_index);
}

Axes ragged_axes_of(const TileProgram& program) {
  Axes axes = program.nest.axes;
  std::erase_if(axes, [&](Axis axis) { return !program.is_ragged(axis); });
  return axes;
}

}  // namespace

Emitter::Emitter(TileProgram whole, const GpuMapping& mapping, const Chip& chip)
    : program(std::move(whole)),
      nest(program.nest),
      mapping(mapping),
      chip(chip),
      facts(facts_of(nest)),
      placement(place_on_gpu(program, facts, mapping, chip.lanes)),
      index_type(needs_wide_indices(nest) ? "i64" : "int"),
      rough_math(allows_rough_math(nest)),
      weights(rounded_weights(nest)),
      ragged_axes(ragged_axes_of(program)),
      origins(nest.axes.size(), index_type == "int" ? "0" : "i64(0)"),
      states(nest.reductions.size()),
      earlier(nest.reductions.size()) {}

std::string Emitter::buffer_name(int buffer) const {
  return format("{}{}", nest.buffers[buffer].written ? "out" : "in", buffer);
}

std::string Emitter::once(const std::string& source, const std::function<std::string()>& emit) {
  for (const Scope& scope : scopes) {
    if (const auto found = scope.results.find(source); found != scope.results.end()) return found->second;
  }
  const std::string result = emit();
  return scopes.back().results[source] = result;
}

i64 Emitter::allocate_shared(i64 bytes, i64 alignment, Reach reach) {
  tile_reach = std::max(tile_reach, reach);
  const i64 offset = round_up(shared_bytes, alignment);
  shared_bytes = offset + bytes;
  return offset;
}

void Emitter::barrier(Code& where, Reach reach) const {
  if (reach == Reach::WarpGroup) where.line("sync_group();");
  if (reach == Reach::Block) where.line("sync_threads<{}>();", placement.threads);
}

void Emitter::in_branch(const std::function<void()>& emit) {
  scopes.emplace_back();
  emit();
  scopes.pop_back();
}

void Emitter::release_next_kernel(Release point) {
  if (chip.has_dependent_launch && mapping.release == point) code.line("release_next_kernel();");
}

void Emitter::wait_for_previous_kernel() {
  if (chip.has_dependent_launch) code.line("wait_for_previous_kernel();");
  release_next_kernel(Release::AfterWait);
}

std::vector<std::string> Emitter::is_first_reader(const Axes& axes) const {
  std::vector<std::string> conditions;
  for (const Axis axis : set_difference(nest.output_axes(), axes)) {
    if (origins[axis.id] != "0") conditions.push_back(format("{} == 0", origins[axis.id]));
  }
  return conditions;
}

Origins Emitter::origins_at(const Loop& loop, const std::string& step) const {
  Origins moved = origins;
  for (int position = 0; position < count_of(loop.axes); ++position) {
    moved[loop.axes[position].id] = origin_of(program, loop.axes, position, step);
  }
  return moved;
}

std::string Emitter::coordinate(Axis axis, const Layout& layout, const Origins& from) const {
  const std::string local = local_coordinate(layout, axis);
  if (local == "0") return format("({})", from[axis.id]);
  return from[axis.id] == "0" ? format("({})", local) : format("({} + {})", from[axis.id], local);
}

std::string Emitter::index(const Index& index, const Layout& layout, const Origins& from,
                           const Lookups& lookups) const {
  return index_source(
      index, [&](Axis axis) { return coordinate(axis, layout, from); },
      [&](const Expr& value) { return lookups.at(value); });
}

std::vector<std::string> Emitter::inside_tile(const Axes& axes, const Layout& layout) const {
  std::vector<std::string> conditions;
  for (const Axis axis : axes) {
    if (!is_pow2(program.tile(axis)))
      conditions.push_back(format("{} < {}", local_coordinate(layout, axis), program.tile(axis)));
  }
  return conditions;
}

std::vector<std::string> Emitter::inside(const Axes& axes, const Layout& layout, const Origins& from) const {
  std::vector<std::string> conditions = inside_tile(axes, layout);
  for (const Axis axis : axes) {
    if (contains(ragged_axes, axis))
      conditions.push_back(format("{} < {}", coordinate(axis, layout, from), axis.extent));
  }
  return conditions;
}

std::string all_of(std::vector<std::string> conditions) {
  std::erase(conditions, "");
  return conditions.empty() ? "true" : join(conditions, " && ");
}

std::string origin_of(const TileProgram& program, const Axes& axes, int position, const std::string& number) {
  const Axis axis = axes[position];
  const i64 faster = program.tile_count(Axes(axes.begin() + position + 1, axes.end()));
  std::string text = number;
  if (faster > 1) text += format(" / {}", faster);
  if (faster * program.tile_count(axis) < program.tile_count(axes)) text += format(" % {}", program.tile_count(axis));
  return program.tile(axis) == 1 ? text : format("{} * {}", text, program.tile(axis));
}

}  // namespace fw::gpu
