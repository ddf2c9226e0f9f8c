// Every block has the same layouts, so a thread sends its registers to the same thread of the block that merges them.

#include "codegen/gpu/cluster_merge.h"

#include <algorithm>

#include "codegen/gpu/reduction.h"
#include "codegen/gpu/values.h"

namespace fw::gpu {
namespace {

/// Where the vectors of one state land: by sender, then by register, then by thread, without the bits that choose the
/// block.
class Parcel {
 public:
  Parcel(const Emitter& emitter, int id)
      : layout(state_layout(emitter, id, *emitter.main_loop())),
        type(value_type(held_kind(emitter.nest.reductions[id]))) {
    i64 stride = held_bytes(emitter.nest.reductions[id]);
    const auto place = [&](Bit bit, Bits& strides) {
      strides.push_back(emitter.part_weight(bit) > 0 ? Bit{} : Bit{0, stride});
      stride *= strides.back().axis < 0 ? 1 : 2;
    };
    auto bit = layout.registers.begin();
    for (; bit != layout.registers.end() && stride < 16 && emitter.part_weight(*bit) == 0; ++bit, width *= 2)
      place(*bit, strides_.registers);
    for (const Bit each : layout.threads) place(each, strides_.threads);
    for (; bit != layout.registers.end(); ++bit) place(*bit, strides_.registers);
    sender_bytes = round_up(stride, 16);
  }

  [[nodiscard]] std::string address(i64 offset, std::string_view sender) const {
    return format("shared + {} + {} * {} + {}", offset, sender, sender_bytes,
                  weighted_position(strides_, [](Bit bit) { return bit.weight; }));
  }

  Layout layout;
  std::string type;
  i64 width = 1;
  i64 sender_bytes = 0;

 private:
  Layout strides_;
};

int senders(const Emitter& emitter) { return emitter.program.tiling.split - 1; }

void send(Emitter& emitter, i64 offset) {
  Code& code = emitter.code;
  for (const int id : emitter.main_loop()->reductions) {
    const Parcel parcel(emitter, id);
    code.open("FW_EACH_BY(r, {}, {})", parcel.layout.register_count(), parcel.width);
    code.line("const int to = {};", emitter.merging_part(parcel.layout));
    code.line("Pack<{}, {}> pack;", parcel.type, parcel.width);
    code.line("FW_EACH(i, {}) pack.at[i] = {}[r + i];", parcel.width, emitter.states[id].name);
    code.line("if (to != part) store_remote({}, to, pack);", parcel.address(offset, "(part - (part > to))"));
    code.close();
    offset += senders(emitter) * parcel.sender_bytes;
  }
}

/// The states of `sender`, by id.
std::vector<State> receive(Emitter& emitter, i64 offset) {
  Code& code = emitter.code;
  std::vector<State> received(emitter.states.size());
  std::vector<State*> leaders;
  for (const int id : emitter.main_loop()->reductions) {
    const Parcel parcel(emitter, id);
    const State& state = received[id] = {emitter.fresh("received"), parcel.layout};
    code.line("{} {}[{}] = {};", parcel.type, state.name, parcel.layout.register_count(), "{}");
    code.open("FW_EACH_BY(r, {}, {}) if ({} == part)", parcel.layout.register_count(), parcel.width,
              emitter.merging_part(parcel.layout));
    code.line("const auto pack = load_shared<{}, {}>({});", parcel.width, parcel.type,
              parcel.address(offset, "sender"));
    code.line("FW_EACH(i, {}) {}[r + i] = pack.at[i];", parcel.width, state.name);
    code.close();
    offset += senders(emitter) * parcel.sender_bytes;
    if (emitter.placement.sites[id].leads) leaders.push_back(&received[id]);
  }
  offer_states(emitter, leaders);
  return received;
}

void merge(Emitter& emitter, std::vector<State> theirs) {
  const Loop& loop = *emitter.main_loop();
  std::vector<State> ours = copy_leaders(emitter, loop);
  const auto repair_from = [&](std::vector<State>& earlier, int id, const State& state) {
    emitter.earlier = earlier;
    emitter.in_branch([&] { repair(emitter, id, state); });
    earlier = emitter.earlier;
  };
  for (const int id : loop.reductions) {
    const Reduction& reduction = emitter.nest.reductions[id];
    State& state = emitter.states[id];
    State other = theirs[id];
    if (emitter.program.runs_with_leaders(id)) {
      // A leader's own repair must not change what later sums read as its earlier value.
      other.name = emitter.fresh("repaired");
      declare(emitter, other.name, Kind::Real, other.layout, theirs[id].name + "[r]");
      repair_from(ours, id, state);
      repair_from(theirs, id, other);
    }
    emitter.code.line("FW_EACH(r, {}) {}[r] = {};", state.layout.register_count(), state.name,
                      merged(reduction.monoid, state.name + "[r]", other.name + "[r]"));
    if (emitter.placement.sites[id].leads) offer_states(emitter, {&state});
  }
}

}  // namespace

i64 cluster_merge_bytes(const Emitter& emitter) {
  if (senders(emitter) == 0) return 0;
  i64 bytes = 0;
  for (const int id : emitter.main_loop()->reductions) bytes += Parcel(emitter, id).sender_bytes;
  return bytes * senders(emitter);
}

void merge_over_cluster(Emitter& emitter, i64 shared_offset) {
  Code& code = emitter.code;
  send(emitter, shared_offset);
  code.line("cluster_arrive();");
  code.line("cluster_wait();");
  if (!emitter.placement.scatter_axis) code.line("if (part != 0) return;");
  code.open("FW_EACH(sender, {})", senders(emitter));
  emitter.in_branch([&] { merge(emitter, receive(emitter, shared_offset)); });
  code.close();
}

}  // namespace fw::gpu
