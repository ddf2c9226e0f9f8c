#include "codegen/gpu/memory.h"

#include <algorithm>

#include "codegen/gpu/scalar.h"
#include "codegen/gpu/values.h"
#include "tile/gpu_access.h"

namespace fw::gpu {
namespace {

i64 run_length(const Access& access, const Layout& layout) {
  return access.contiguous ? run_length(layout, *access.contiguous) : 1;
}

std::string element_of(const std::string& vectors, i64 width) {
  return width == 1 ? format("{}[r].get(0)", vectors) : format("{}[r / {}].get(r % {})", vectors, width, width);
}

/// Gathers the elements of a thread's registers into an array of vectors, and returns its name.
std::string pack(Emitter& emitter, const std::string& type, i64 width, const std::string& element,
                 const Layout& layout) {
  std::string vectors = emitter.fresh("packed");
  emitter.code.line("Vector<{}, {}> {}[{}] = {};", type, width, vectors, layout.register_count() / width, "{}");
  emitter.code.line("FW_EACH(r, {}) {}[r / {}].set(r % {}, {});", layout.register_count(), vectors, width, width,
                    element);
  return vectors;
}

/// The reads of one tile from global memory.
class Fetch {
 public:
  Fetch(const Emitter& emitter, const Expr& load, const Layout& layout, Lookups lookups = {})
      : emitter_(emitter),
        access_(access_of(emitter.nest, load)),
        layout_(layout),
        lookups_(std::move(lookups)),
        type_(element_type(load->dtype)) {
    const std::optional<Row> row = row_of(access_);
    // A padded tile starts on a whole vector of points, but not of runs.
    const bool is_aligned = row && (row->run == 1 || is_pow2(emitter.program.tile(row->axis)));
    const i64 run = is_aligned ? run_length(layout, row->axis, row->run) : 1;
    skewed_ = vector_width(access_, true) > vector_width(access_, false) && run >= vector_width(access_, true);
    width_ = std::min(run, vector_width(access_, skewed_));
  }

  [[nodiscard]] i64 registers() const {
    return vectors() * (skewed_ ? 9 : ceil_div(width_ * access_.element_bytes, 4));
  }

  [[nodiscard]] std::string source() const { return format("{} {}", vectors(), call(emitter_.origins, "")); }

  void declare(Code& code, const std::string& name) const {
    code.line("{} {}[{}];", skewed_ ? format("Skewed<{}>", type_) : vector_type(), name, vectors());
  }

  void start(Code& code, const std::string& name, const Origins& origins, const std::string& condition = "") const {
    code.line("FW_EACH_BY(r, {}, {}) {}[r / {}] = {};", layout_.register_count(), width_, name, width_,
              call(origins, condition));
  }

  /// Asks for each 128-byte line about once.
  void prefetch(Code& code, const Origins& origins, const std::string& condition = "") const {
    Layout lines = layout_;
    for (Bit& bit : lines.threads) {
      if (access_.contiguous && bit.axis == access_.contiguous->id && bit.weight * access_.element_bytes < 64) bit = {};
    }
    std::vector<std::string> conditions = emitter_.is_first_reader(access_.axes);
    conditions.insert(conditions.end(), {condition, is_owner(lines)});
    for (const std::string& bound : bounds(origins, true)) conditions.push_back(bound);
    code.line("FW_EACH_BY(r, {}, {}) if ({}) prefetch_global({} + ({}));", layout_.register_count(), width_,
              all_of(conditions), emitter_.buffer_name(access_.buffer), offset(origins));
  }

  /// Takes what has arrived in `name`, and returns the element of register `r`.
  std::string take(Code& code, const std::string& name, const std::string& taken) const {
    code.line("{} {}[{}];", vector_type(), taken, vectors());
    code.line("FW_EACH(r, {}) {}[r] = {}[r]{};", vectors(), taken, name, skewed_ ? ".aligned()" : "");
    return element_of(taken, width_);
  }

  /// The same for a fetch that is not started again.
  std::string use(Code& code, const std::string& name) const {
    return skewed_ ? take(code, name, name + "_aligned") : element_of(name, width_);
  }

 private:
  [[nodiscard]] i64 vectors() const { return layout_.register_count() / width_; }
  [[nodiscard]] i64 span() const { return emitter_.nest.buffers[access_.buffer].span; }
  [[nodiscard]] std::string vector_type() const { return format("Vector<{}, {}>", type_, width_); }
  [[nodiscard]] std::string offset(const Origins& origins) const {
    return emitter_.index(access_.offset, layout_, origins, lookups_);
  }

  [[nodiscard]] std::vector<std::string> bounds(const Origins& origins, bool of_buffer) const {
    std::vector<std::string> conditions = emitter_.inside(access_.axes, layout_, origins);
    if (!access_.in_bounds && of_buffer) conditions.push_back(format("u64({}) < {}", offset(origins), span()));
    return conditions;
  }

  /// A vector may run past the end of its row, where its elements have no effect, but never past the buffer's.
  [[nodiscard]] std::string call(const Origins& origins, const std::string& condition) const {
    std::vector<std::string> conditions = bounds(origins, !skewed_);
    conditions.insert(conditions.begin(), condition);
    const std::string buffer = emitter_.buffer_name(access_.buffer);
    const std::string at = offset(origins);
    if (skewed_)
      return format("load_skewed<{}, {}>({}, {}, {})", span(), access_.in_bounds, buffer, at, all_of(conditions));
    if (span() % width_ == 0) return format("load_vector<{}>({} + ({}), {})", width_, buffer, at, all_of(conditions));
    return format("load_first<{}>({} + ({}), {} ? {} - ({}) : 0)", width_, buffer, at, all_of(conditions), span(), at);
  }

  const Emitter& emitter_;
  Access access_;
  const Layout& layout_;
  Lookups lookups_;
  std::string type_;
  bool skewed_ = false;
  i64 width_ = 1;
};

/// An array of vectors, and their width.
using Vectors = std::pair<std::string, i64>;

Vectors read_shared_vectors(Emitter& emitter, const SharedTile& tile, const std::string& address,
                            const std::string& type, const Layout& layout) {
  const i64 width = std::min<i64>(run_length(layout, tile.inner, tile.inner_run), 16 / tile.element_bytes);
  const std::string name = emitter.fresh("staged");
  emitter.code.line("Vector<{}, {}> {}[{}];", type, width, name, layout.register_count() / width);
  emitter.code.line("FW_EACH_BY(r, {}, {}) {}[r / {}] = load_shared_vector<{}, {}>({} + {});", layout.register_count(),
                    width, name, width, type, width, address, swizzled_offset(tile, layout));
  return {name, width};
}

std::optional<Vectors> read_staged(Emitter& emitter, const Expr& load, const Layout& layout) {
  const auto position = std::ranges::find(emitter.facts.loads, load) - emitter.facts.loads.begin();
  const int staged = emitter.placement.find_staged(static_cast<int>(position), emitter.open_rings);
  if (staged < 0 || layout.one_point) return std::nullopt;
  const SharedTile& tile = emitter.placement.staged[staged].tile;
  std::string address = emitter.read_staged(staged);
  if (emitter.placement.staged[staged].widened)
    address += format(" + int({} / {} * {} & 15)", emitter.origins[tile.inner.id], tile.inner_run, tile.element_bytes);
  return read_shared_vectors(emitter, tile, address, element_type(load->dtype), layout);
}

void write_elements(Emitter& emitter, const Access& access, const std::string& element, const Layout& layout,
                    const InPlace& in_place = {}) {
  const Lookups lookups = in_place ? lookups_of(emitter, in_place.target, layout) : Lookups();
  const i64 width = std::min(run_length(access, layout), vector_width(access, false));
  std::vector<std::string> conditions = emitter.inside(access.axes, layout, emitter.origins);
  conditions.push_back(is_owner(layout));
  if (in_place.condition) conditions.push_back(evaluate(emitter, in_place.condition, layout).at(layout));
  for (const std::string& first : emitter.is_first_reader(access.axes)) conditions.push_back(first);
  const std::string to = format("{} + ({})", emitter.buffer_name(access.buffer),
                                emitter.index(access.offset, layout, emitter.origins, lookups));
  const std::string vectors =
      pack(emitter, element_type(emitter.nest.buffers[access.buffer].dtype), width, element, layout);
  Code& code = emitter.code;
  code.open("FW_EACH_BY(r, {}, {})", layout.register_count(), width);
  if (width == 1 || access.contiguous->extent % width == 0) {
    code.line("if ({}) store_vector({}, {}[r / {}]);", all_of(conditions), to, vectors, width);
  } else {
    code.line("if ({}) store_first({}, {}[r / {}], {} - {});", all_of(conditions), to, vectors, width,
              access.contiguous->extent, emitter.coordinate(*access.contiguous, layout, emitter.origins));
  }
  code.close();
}

/// A warp of a matrix unit holds 16 bytes of each row, which is half a sector, so a large 16-bit tile is regrouped.
bool needs_regrouping(const Access& access, const Layout& layout) {
  return access.element_bytes == 2 && access.contiguous && layout.register_count() >= 32 &&
         run_length(access, layout) <= 2;
}

/// Regroups by shuffles: lanes trade pairs of elements until each holds up to 16 bytes of a row.
void write_traded(Emitter& emitter, const Access& access, const std::string& element, const Layout& given) {
  Layout layout = given;
  const std::string pairs = pack(emitter, "u16", 2, element, layout);
  const Axis axis = *access.contiguous;
  for (i64 weight = 2; weight < vector_width(access, false); weight *= 2) {
    const auto lanes_end = layout.threads.begin() + log2_of(emitter.chip.lanes);
    const auto lane = std::find(layout.threads.begin(), lanes_end, Bit{axis.id, weight});
    const auto held = std::ranges::find(layout.registers, Bit{axis.id, 4 * weight});
    if (lane == lanes_end || held == layout.registers.end()) break;
    emitter.code.line("trade_bits<{}, {}>({}, thread);", 1 << (held - layout.registers.begin() - 1),
                      1 << (lane - layout.threads.begin()), pairs);
    std::swap(*lane, *held);
  }
  Layout rows = layout;
  std::ranges::stable_sort(rows.registers, {}, [&](Bit bit) { return std::pair(bit.axis != axis.id, bit.weight); });
  const std::string at = register_for(rows, layout.registers);
  write_elements(emitter, access, format("{}[({}) / 2].get(({}) % 2)", pairs, at, at), rows);
}

/// The tile in which whole rows are gathered, if it fits the rings and nothing arrives there any more.
std::optional<SharedTile> regrouping_tile(const Emitter& emitter, const Access& access) {
  if (emitter.mapping.persistent) return std::nullopt;
  SharedTile tile{.inner = *access.contiguous, .row_elements = padded_tile(emitter.program, *access.contiguous)};
  for (const Axis axis : access.axes) {
    if (axis == tile.inner || emitter.program.tile(axis) == 1) continue;
    if (tile.outer) return std::nullopt;
    tile.outer = axis;
    tile.rows = padded_tile(emitter.program, axis);
  }
  return tile.bytes() <= emitter.placement.ring_bytes ? std::optional(tile) : std::nullopt;
}

/// The innermost scope that the load varies in.
Scope& home_of(Emitter& emitter, const Expr& load) {
  return *std::find_if(emitter.scopes.rbegin(), emitter.scopes.rend(), [&](const Scope& scope) {
    return scope.top != nullptr && (scope.loop == nullptr || depends_on(load, scope.loop->axes));
  });
}

i64 spare_registers(const Emitter& emitter) {
  const i64 limit = std::min(255, emitter.chip.registers / (emitter.placement.threads + emitter.chip.lanes / 2));
  return (limit / 2) - (emitter.placement.state_registers * 3 / 4);
}

std::string read_global(Emitter& emitter, const Fetch& fetch, const Expr& load, const Layout& layout) {
  const std::string name = emitter.fresh("fetched");
  // A lookup is known only here, so its load cannot run ahead.
  const bool is_known = !layout.one_point && load->operands.empty();
  const bool runs_ahead =
      is_known && home_of(emitter, load).registers_ahead + fetch.registers() <= spare_registers(emitter);
  if (is_known && home_of(emitter, load).loop == nullptr && emitter.prefetches != nullptr &&
      (runs_ahead || emitter.mapping.persistent))
    fetch.prefetch(*emitter.prefetches, emitter.origins);
  if (!runs_ahead) {
    fetch.declare(emitter.code, name);
    fetch.start(emitter.code, name, emitter.origins);
    return fetch.use(emitter.code, name);
  }
  Scope& home = home_of(emitter, load);
  home.registers_ahead += fetch.registers();
  if (home.loop == nullptr) {
    fetch.declare(*home.top, name);
    fetch.start(*home.top, name, emitter.origins);
    return fetch.use(emitter.code, name);
  }
  const std::string next = name + "_next";
  fetch.declare(*home.before, next);
  fetch.start(*home.before, next, emitter.origins_at(*home.loop, home.steps.first),
              home.steps.may_be_empty ? format("{} < {}", home.steps.first, home.steps.last) : "");
  std::string element = fetch.take(*home.top, next, name);
  fetch.start(*home.top, next, emitter.origins_at(*home.loop, format("({} + 1)", home.step)),
              format("{} + 1 < {}", home.step, home.steps.last));
  if (home.loop == emitter.main_loop()) prefetch_first_steps(emitter, load, layout, home.steps);
  return home.results[fetch.source()] = element;
}

}  // namespace

i64 vector_width(const Access& access, bool may_shift) {
  const bool shifts = may_shift && access.contiguous && access.element_bytes < 4 && access.alignment_bytes < 8;
  const std::optional<Row> row = row_of(access);
  return row ? (shifts ? 16 : row->alignment_bytes) / access.element_bytes : 1;
}

Layout stored_layout(const Emitter& emitter) {
  const Access& narrowest = *std::ranges::min_element(emitter.facts.stores, {}, &Access::element_bytes);
  return blocked_layout(
      emitter.program, emitter.placement.threads,
      {.axes = emitter.nest.output_axes(), .lead = &narrowest, .vector = vector_width(narrowest, false)});
}

void prefetch_first_steps(Emitter& emitter, const Expr& load, const Layout& layout, const StepRange& steps) {
  if (emitter.mapping.prefetch_steps == 0) return;
  const std::string step = format("({} + ahead)", steps.first);
  const Origins origins = emitter.origins_at(*emitter.main_loop(), step);
  emitter.prefetches->open("FW_ROLLED for (int ahead = 0; ahead < {}; ++ahead)", emitter.mapping.prefetch_steps);
  Fetch(emitter, load, layout).prefetch(*emitter.prefetches, origins, format("{} < {}", step, steps.last));
  emitter.prefetches->close();
}

std::string read_tile(Emitter& emitter, const Expr& load, const Layout& layout) {
  if (const auto staged = read_staged(emitter, load, layout)) return element_of(staged->first, staged->second);
  const Fetch fetch(emitter, load, layout, lookups_of(emitter, load, layout));
  return emitter.once(fetch.source(), [&] { return read_global(emitter, fetch, load, layout); });
}

std::string read_shared_tile(Emitter& emitter, const SharedTile& tile, const std::string& address,
                             const std::string& type, const Layout& layout) {
  const auto [name, width] = read_shared_vectors(emitter, tile, address, type, layout);
  return element_of(name, width);
}

std::pair<std::string, i64> read_words(Emitter& emitter, const Expr& load, const Layout& layout) {
  if (auto staged = read_staged(emitter, load, layout)) return std::move(*staged);
  const i64 width = std::min<i64>(4 / bytes_of(load->dtype), layout.register_count());
  return {pack(emitter, element_type(load->dtype), width, read_tile(emitter, load, layout), layout), width};
}

void write_tile(Emitter& emitter, const Access& access, const Value& value, const Layout& all,
                const InPlace& in_place) {
  const Layout layout = access.axes == emitter.nest.output_axes() ? all : project(all, access.axes);
  const std::string element = encoded(emitter.nest.buffers[access.buffer].dtype, value.at(layout));
  if (in_place.is_partial() || !needs_regrouping(access, layout))
    return write_elements(emitter, access, element, layout, in_place);
  const std::optional<SharedTile> tile = regrouping_tile(emitter, access);
  if (!tile && run_length(access, layout) == 2) return write_traded(emitter, access, element, layout);
  if (!tile) return write_elements(emitter, access, element, layout);
  const Layout rows = blocked_layout(emitter.program, emitter.placement.threads,
                                     {.axes = access.axes, .lead = &access, .vector = vector_width(access, false)});
  emitter.barrier(emitter.code);
  write_shared_tile(emitter, *tile, "shared", element, layout);
  emitter.barrier(emitter.code);
  write_elements(emitter, access, read_shared_tile(emitter, *tile, "shared", "u16", rows), rows);
}

void write_shared_tile(Emitter& emitter, const SharedTile& tile, const std::string& address, const std::string& element,
                       const Layout& layout) {
  const i64 width = std::min<i64>(run_length(layout, tile.inner), 8);
  const std::string vectors = pack(emitter, "u16", width, element, layout);
  std::vector<std::string> conditions =
      emitter.inside_tile(tile.outer ? Axes{tile.inner, *tile.outer} : Axes{tile.inner}, layout);
  conditions.push_back(is_owner(layout));
  emitter.code.line("FW_EACH_BY(r, {}, {}) if ({}) store_shared({} + {}, {}[r / {}].words);", layout.register_count(),
                    width, all_of(conditions), address, swizzled_offset(tile, layout), vectors, width);
}

}  // namespace fw::gpu
