// Threads send their registers to the block that merges them. That waits only for their bytes, and nobody waits for it.

#include "codegen/gpu/cluster_merge.h"

#include <algorithm>

#include "codegen/gpu/memory.h"
#include "codegen/gpu/reduction.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

constexpr i64 bank_row_bytes = 128;

bool scatters(const Emitter& emitter) { return emitter.placement.scatter_axis.has_value(); }

/// With a scatter, a block also sends to itself.
int senders(const Emitter& emitter) { return emitter.program.tiling.split - (scatters(emitter) ? 0 : 1); }

/// What a bit adds to the number of the block that merges a point.
i64 part_weight(const Emitter& emitter, Bit bit) {
  if (!scatters(emitter) || bit.axis != emitter.placement.scatter_axis->id) return 0;
  return bit.weight * emitter.placement.mergers / emitter.program.tile(*emitter.placement.scatter_axis);
}

/// Where the vectors of one state land: by sender, then by register, then by thread, without the bits that choose the
/// block.
struct Parcel {
  Parcel(const Emitter& emitter, int id, i64 offset)
      : id(id),
        layout(without_lane_parts(emitter, id, state_layout(emitter, id, *emitter.main_loop()))),
        type(value_type(held_kind(emitter.nest.reductions[id]))),
        offset(offset),
        bytes(held_bytes(emitter.nest.reductions[id])),
        span(bytes) {
    const auto place = [&](Bit bit, Bits& to, bool is_sent) {
      const bool moves = is_sent && part_weight(emitter, bit) == 0;
      // A slice is read in another layout, whose lanes would otherwise all meet in one bank.
      if (moves && scatters(emitter) && span >= 4 * bank_row_bytes && span % bank_row_bytes == 0) span += 16;
      to.push_back(moves ? Bit{0, span} : Bit{});
      if (bit.axis >= 0) stride_of[bit] = to.back().weight;
      bytes *= moves ? 2 : 1;
      span *= moves ? 2 : 1;
    };
    auto bit = layout.registers.begin();
    for (; bit != layout.registers.end() && bytes < 16; ++bit, width *= 2) {
      if (part_weight(emitter, *bit) > 0) break;
      place(*bit, strides.registers, true);
    }
    for (const Bit each : layout.threads) place(each, strides.threads, each.axis >= 0);
    for (; bit != layout.registers.end(); ++bit) place(*bit, strides.registers, true);
  }

  [[nodiscard]] i64 sender_bytes() const { return round_up(span, 16); }

  [[nodiscard]] std::string start(std::string_view sender) const {
    return format("shared + {} + {} * {}", offset, sender, sender_bytes());
  }

  /// Of register `r`, for a thread that has the senders' layout.
  [[nodiscard]] std::string address(std::string_view sender) const {
    return format("{} + {}", start(sender), weighted_position(strides, [](Bit bit) { return bit.weight; }));
  }

  int id;
  Layout layout;
  std::string type;
  i64 offset;
  /// From each sender, and the same with the gaps between them.
  i64 bytes;
  i64 span;
  i64 width = 1;
  Layout strides;
  std::map<Bit, i64> stride_of;
};

std::vector<Parcel> parcels_of(const Emitter& emitter, i64 offset) {
  std::vector<Parcel> parcels;
  for (const int id : emitter.main_loop()->reductions)
    offset += senders(emitter) * parcels.emplace_back(emitter, id, offset).sender_bytes();
  return parcels;
}

void send(Emitter& emitter, const Parcel& parcel) {
  Code& code = emitter.code;
  code.open("FW_EACH_BY(r, {}, {}) if ({})", parcel.layout.register_count(), parcel.width,
            all_of({is_owner(parcel.layout)}));
  code.line("Pack<{}, {}> pack;", parcel.type, parcel.width);
  code.line("FW_EACH(i, {}) pack.at[i] = {}[r + i];", parcel.width, emitter.states[parcel.id].name);
  code.line("send_remote({}, {}, merge_barrier, pack);", parcel.address(scatters(emitter) ? "part" : "(part - 1)"),
            weighted_position(parcel.layout, [&](Bit bit) { return part_weight(emitter, bit); }));
  code.close();
}

/// The state of `sender`, in the layout of this block's own.
State receive(Emitter& emitter, const Parcel& parcel) {
  Code& code = emitter.code;
  const Reduction& reduction = emitter.nest.reductions[parcel.id];
  const State state{emitter.fresh("received"), emitter.states[parcel.id].layout};
  if (!scatters(emitter)) {
    code.line("{} {}[{}];", parcel.type, state.name, state.layout.register_count());
    code.open("FW_EACH_BY(r, {}, {})", state.layout.register_count(), parcel.width);
    code.line("const auto pack = load_shared<{}, {}>({});", parcel.width, parcel.type, parcel.address("sender"));
    code.line("FW_EACH(i, {}) {}[r + i] = pack.at[i];", parcel.width, state.name);
    code.close();
    return state;
  }
  const auto stride = [&](Bit bit) { return parcel.stride_of.at(bit); };
  Bits warp_parts = parcel.layout.threads;
  std::erase_if(warp_parts, [&](Bit bit) { return !is_on(bit, reduction.over); });
  const std::string loaded = format("load_shared<1, {}>({} + {} + {}).at[0]", parcel.type, parcel.start("sender"),
                                    weighted_position(state.layout, stride), weighted_bits("i", warp_parts, stride));
  code.line("{} {}[{}];", parcel.type, state.name, state.layout.register_count());
  code.line("FW_EACH(r, {}) FW_EACH(i, {}) {}[r] = i == 0 ? {} : {};", state.layout.register_count(),
            1 << warp_parts.size(), state.name, loaded, merged(reduction.monoid, state.name + "[r]", loaded));
  return state;
}

/// Makes the block's slice its tile, and starts states that are spread over all its threads.
void narrow_to_slice(Emitter& emitter) {
  const Axis axis = *emitter.placement.scatter_axis;
  const i64 slice = emitter.program.tiling.tiles[axis.id] /= emitter.placement.mergers;
  // Loads of the slice may run ahead of the loop, and so in the blocks that have none too.
  emitter.origins[axis.id] =
      format("({} + part % {} * {})", emitter.origins[axis.id], emitter.placement.mergers, slice);
  emitter.scopes.back().values.clear();
  const Layout layout = stored_layout(emitter);
  for (const int id : emitter.main_loop()->reductions)
    emitter.states[id] = start_state(emitter, id, "slice", project(layout, emitter.nest.reductions[id].axes));
}

/// Its leaders come earlier, and so are merged already: each part is repaired once.
void merge(Emitter& emitter, const Parcel& parcel, const std::vector<Parcel>& parcels) {
  const State& state = emitter.states[parcel.id];
  emitter.code.open("FW_EACH(sender, {})", senders(emitter));
  emitter.in_branch([&] {
    const State theirs = receive(emitter, parcel);
    if (emitter.program.runs_with_leaders(parcel.id)) {
      std::vector<State*> leaders;
      for (const Parcel& each : parcels) {
        if (emitter.placement.sites[each.id].leads)
          leaders.push_back(&(emitter.earlier[each.id] = receive(emitter, each)));
      }
      offer_states(emitter, leaders);
      repair(emitter, parcel.id, theirs);
    }
    emitter.code.line("FW_EACH(r, {}) {}[r] = {};", state.layout.register_count(), state.name,
                      merged(emitter.nest.reductions[parcel.id].monoid, state.name + "[r]", theirs.name + "[r]"));
  });
  emitter.code.close();
}

}  // namespace

i64 cluster_merge_bytes(const Emitter& emitter) {
  if (senders(emitter) == 0) return 0;
  i64 bytes = 0;
  for (const Parcel& parcel : parcels_of(emitter, 0)) bytes += parcel.sender_bytes();
  return bytes * senders(emitter);
}

void expect_cluster_merge(Emitter& emitter) {
  i64 bytes = 0;
  for (const Parcel& parcel : parcels_of(emitter, 0)) bytes += parcel.bytes;
  emitter.code.line("const u32 merge_barrier = shared + {};", emitter.allocate_shared(8, 8));
  emitter.code.line("if (thread == 0) init_barrier(merge_barrier, 1), arrive_expecting(merge_barrier, {});",
                    bytes * senders(emitter));
}

void merge_over_cluster(Emitter& emitter, i64 shared_offset) {
  Code& code = emitter.code;
  const Loop& loop = *emitter.main_loop();
  const std::vector<Parcel> parcels = parcels_of(emitter, shared_offset);
  for (const int id : loop.reductions) merge_lanes(emitter, id, emitter.states[id]);
  if (!scatters(emitter)) code.open("if (part != 0)");
  for (const Parcel& parcel : parcels) send(emitter, parcel);
  if (!scatters(emitter)) {
    code.line("return;");
    code.close();
  } else if (emitter.placement.mergers < senders(emitter)) {
    code.line("if (part >= {}) return;", emitter.placement.mergers);
  }
  code.line("wait_for_remote(merge_barrier);");
  std::vector<State> ours = scatters(emitter) ? emitter.earlier : copy_leaders(emitter, loop);
  if (scatters(emitter)) narrow_to_slice(emitter);
  for (const Parcel& parcel : parcels) {
    State& state = emitter.states[parcel.id];
    if (!scatters(emitter) && emitter.program.runs_with_leaders(parcel.id)) {
      emitter.earlier = ours;
      emitter.in_branch([&] { repair(emitter, parcel.id, state); });
      ours = emitter.earlier;
    }
    merge(emitter, parcel, parcels);
    if (emitter.placement.sites[parcel.id].leads) offer_states(emitter, {&state});
  }
}

}  // namespace fw::gpu
