#include "codegen/gpu/layout.h"

#include <algorithm>

#include "algebra/packed.h"
#include "support/format.h"
#include "tile/gpu_access.h"

namespace fw::gpu {
namespace {

constexpr i64 coalesced_lanes = 32;

/// How one axis of a blocked layout is divided, from its lowest bits up. The rest goes to registers.
struct Division {
  Axis axis;
  i64 tile = 1;
  bool reduced = false;
  i64 vector = 1;
  i64 threads = 1;

  [[nodiscard]] i64 registers() const { return tile / threads; }
};

i64 state_registers(const std::vector<Division>& divisions) {
  i64 registers = 1;
  for (const Division& division : divisions) registers *= division.reduced ? 1 : division.registers();
  return registers;
}

void move_threads(Division& from, Division& to) {
  from.threads /= 2;
  to.threads *= 2;
  to.vector = std::min(to.vector, to.registers());
}

/// Moves threads from reduced axes to free ones until the state fits, and then evens out the free axes.
void balance(std::vector<Division>& divisions) {
  const auto free_registers = [](const Division& division) { return division.reduced ? 0 : division.registers(); };
  while (state_registers(divisions) >= max_vector_state / 2) {
    Division& fullest = *std::ranges::max_element(divisions, {}, free_registers);
    const bool too_large = state_registers(divisions) > max_vector_state;
    const auto donor = std::find_if(divisions.rbegin(), divisions.rend(), [&](const Division& division) {
      if (division.threads == 1) return false;
      return too_large ? division.reduced : !division.reduced && division.registers() * 8 <= fullest.registers();
    });
    if (donor == divisions.rend()) return;
    move_threads(*donor, fullest);
  }
}

void append(Bits& to, const Bits& more) { to.insert(to.end(), more.begin(), more.end()); }

}  // namespace

bool is_on(Bit bit, const Axes& axes) { return std::ranges::find(axes, bit.axis, &Axis::id) != axes.end(); }

Bits joined(std::initializer_list<Bits> parts) {
  Bits all;
  for (const Bits& part : parts) append(all, part);
  return all;
}

Layout project(const Layout& layout, const Axes& axes) {
  Layout projected = layout;
  std::erase_if(projected.registers, [&](Bit bit) { return !is_on(bit, axes); });
  std::ranges::replace_if(projected.threads, [&](Bit bit) { return !is_on(bit, axes); }, Bit{});
  return projected;
}

Layout project(const TileProgram& program, const Layout& layout, const Expr& value) {
  Layout projected = project(layout, value->axes);
  for (const Axis axis : value->axes) {
    const i64 run = is_pow2(program.tile(axis)) && !projected.registers.empty() ? run_length(value, axis) : 1;
    std::erase_if(projected.registers, [&](Bit bit) { return bit.axis == axis.id && run % (2 * bit.weight) == 0; });
  }
  return projected;
}

i64 run_length(const Layout& layout, Axis axis, i64 run) {
  i64 length = 1;
  for (const Bit bit : layout.registers) {
    if (bit != Bit{axis.id, length * run}) break;
    length *= 2;
  }
  return length;
}

Bits bits_of(Axis axis, i64 low, i64 high) {
  Bits bits;
  for (i64 weight = low; weight < high; weight *= 2) bits.push_back({axis.id, weight});
  return bits;
}

std::string weighted_bits(const std::string& variable, const Bits& bits, const std::function<i64(Bit)>& weight) {
  const auto weight_at = [&](int position) { return bits[position].axis < 0 ? 0 : weight(bits[position]); };
  std::vector<std::string> terms;
  for (int first = 0, end = 0; first < count_of(bits); first = end) {
    for (end = first + 1; end < count_of(bits) && weight_at(end) == 2 * weight_at(end - 1);) ++end;
    if (weight_at(first) == 0) continue;
    std::string term = first == 0 ? variable : format("{} >> {}", variable, first);
    if (end < count_of(bits)) term += format(" & {}", (1 << (end - first)) - 1);
    if (term != variable) term = format("({})", term);
    terms.push_back(weight_at(first) == 1 ? term : format("{} * {}", term, weight_at(first)));
  }
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string weighted_position(const Layout& layout, const std::function<i64(Bit)>& weight) {
  std::vector<std::string> terms{weighted_bits("thread", layout.threads, weight),
                                 weighted_bits("r", layout.registers, weight)};
  for (const auto& [axis, variable] : layout.variables) {
    const i64 stride = weight({axis, 1});
    if (stride != 0) terms.push_back(stride == 1 ? variable : format("{} * {}", variable, stride));
  }
  std::erase(terms, "0");
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string local_coordinate(const Layout& layout, Axis axis) {
  return weighted_position(layout, [&](Bit bit) { return bit.axis == axis.id ? bit.weight : 0; });
}

std::string register_for(const Layout& layout, const Bits& held) {
  return weighted_bits("r", layout.registers, [&](Bit bit) {
    const auto found = std::ranges::find(held, bit);
    return found == held.end() ? 0 : i64{1} << (found - held.begin());
  });
}

std::string is_owner(const Layout& layout) {
  int repeats = 0;
  for (int position = 0; position < count_of(layout.threads); ++position) {
    if (layout.threads[position].axis < 0) repeats |= 1 << position;
  }
  return repeats == 0 ? "" : format("(thread & {}) == 0", repeats);
}

i64 offset_of(const SharedTile& tile, Bit bit) {
  if (tile.outer && bit.axis == tile.outer->id) return bit.weight / tile.outer_run * tile.span_bytes();
  if (bit.axis != tile.inner.id) return 0;
  const i64 elements = bit.weight / tile.inner_run;
  return elements * tile.element_bytes * (elements < tile.span_elements() ? 1 : tile.rows);
}

std::string plain_offset(const SharedTile& tile, const Layout& layout) {
  return weighted_position(layout, [&](Bit bit) { return offset_of(tile, bit); });
}

std::string swizzled_offset(const SharedTile& tile, const Layout& layout) {
  if (!tile.swizzled()) return plain_offset(tile, layout);
  return format("swizzle<{}>({}, {})", tile.span_bytes(),
                plain_offset(tile, {.threads = layout.threads, .variables = layout.variables}),
                plain_offset(tile, {.registers = layout.registers}));
}

Layout blocked_layout(const TileProgram& program, int threads, const BlockedRequest& request) {
  std::vector<Division> divisions;
  for (const Axis axis : along_memory(request.axes, request.lead)) {
    const i64 tile = padded_tile(program, axis);
    if (tile > 1) divisions.push_back({axis, tile, contains(request.over, axis)});
  }
  const std::optional<Row> row = request.lead != nullptr ? row_of(*request.lead) : std::nullopt;
  if (row && !divisions.empty() && divisions[0].axis == row->axis) {
    divisions[0].vector = std::min({std::max(request.vector, std::min<i64>(request.vector * row->run, 32)),
                                    divisions[0].tile, ceil_div(padded_volume(program, request.axes), threads)});
  }
  i64 unplaced = threads;
  const auto give = [&](Division& division, i64 most) {
    const i64 more = std::min({unplaced, most, division.registers() / division.vector});
    division.threads *= more;
    unplaced /= more;
  };
  // Lanes follow memory. Warps take whole rows where they can, so that reducing a row needs no barrier.
  for (Division& division : divisions) give(division, std::max<i64>(unplaced * coalesced_lanes / threads, 1));
  const bool by_rows = !divisions.empty() && (divisions[0].reduced || request.over.empty());
  for (std::size_t i = 1; by_rows && i < divisions.size(); ++i) {
    const bool in_lead = request.lead == nullptr || contains(request.lead->axes, divisions[i].axis);
    if (in_lead && !divisions[i].reduced) give(divisions[i], threads);
  }
  for (Division& division : divisions) give(division, threads);
  if (!request.over.empty()) balance(divisions);

  Layout layout;
  for (const Division& division : divisions) append(layout.registers, bits_of(division.axis, 1, division.vector));
  for (const Division& division : divisions) {
    append(layout.threads, bits_of(division.axis, division.vector, division.vector * division.threads));
    append(layout.registers, bits_of(division.axis, division.vector * division.threads, division.tile));
  }
  layout.threads.resize(log2_of(threads));
  return layout;
}

}  // namespace fw::gpu
