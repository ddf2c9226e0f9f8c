#include "chip/gemm/cut.h"

#include <numeric>

namespace fw {
namespace {

/// The bytes of one row of A, or one column of W, that a unit still holds when it turns round in K, summed over the
/// splits.
struct Kept {
  double at_start = 0;
  double at_end = 0;
};

Kept kept_bytes(const Gemm& gemm, const Cut& cut, bool is_w) {
  const i64 buffers = is_w ? cut.w_buffers : cut.a_buffers;
  const i64 step = cut.tile[AlongK];
  const auto slices = [&](i64 first, i64 end) {
    const i64 k_end = std::min(end * step, gemm.extent[AlongK]);
    double bytes = real(k_end - (first * step)) * (is_w ? gemm.w_bytes : gemm.a_bytes);
    for (i64 i = first; is_w && gemm.w_scales == Scales::Group && i < end; ++i) {
      bytes += real(gemm.scale_rows(i * step, std::min((i + 1) * step, k_end))) * scale_bytes;
    }
    return bytes;
  };
  Kept kept;
  for (i64 first = 0; first < cut.tiles[AlongK]; first += cut.turns[AlongK]) {
    const i64 end = std::min(first + cut.turns[AlongK], cut.tiles[AlongK]);
    kept.at_start += slices(first, std::min(first + buffers, end));
    kept.at_end += slices(std::max(end - buffers, first), end);
  }
  return kept;
}

/// The units along one axis that take equally many tiles.
struct Peers {
  double units = 0;
  i64 turns = 0;
  /// The extents of their first tiles, and of their last, summed.
  double first_extents = 0;
  double last_extents = 0;
};

std::array<Peers, 2> peers_of(const Gemm& gemm, const Cut& cut, GemmAxis axis) {
  const i64 busiest = cut.tiles[axis] - ((cut.turns[axis] - 1) * cut.units[axis]);
  const double whole = real(busiest * cut.tile[axis]);
  const double clipped = whole - real((cut.tiles[axis] * cut.tile[axis]) - gemm.extent[axis]);
  const double others = real(cut.units[axis] - busiest);
  return {Peers{real(busiest), cut.turns[axis], cut.turns[axis] == 1 ? clipped : whole, clipped},
          Peers{others, cut.turns[axis] - 1, others * real(cut.tile[axis]), others * real(cut.tile[axis])}};
}

/// A step's slice starts a new row of group scales unless it starts on a group's edge.
double scale_rows_of_all_steps(const Gemm& gemm, const Cut& cut) {
  if (gemm.w_scales != Scales::Group) return 0;
  const i64 edges = cut.tiles[AlongK] - 1;
  const i64 period = gemm.group / std::gcd(gemm.group, cut.tile[AlongK]);
  return real(gemm.scale_rows(0, gemm.extent[AlongK]) + edges - (edges / period));
}

}  // namespace

Cut::Cut(const Gemm& gemm, const Counts& whole_tile, const Counts& all_units, bool goes_down_columns)
    : column_major(goes_down_columns) {
  for (const GemmAxis axis : {AlongN, AlongM, AlongB}) {
    tile[axis] = std::min(whole_tile[axis], gemm.extent[axis]);
    tiles[axis] = ceil_div(gemm.extent[axis], tile[axis]);
    units[axis] = std::min(all_units[axis], tiles[axis]);
    turns[axis] = ceil_div(tiles[axis], units[axis]);
  }
  tile[AlongK] = std::min(whole_tile[AlongK], gemm.extent[AlongK]);
  tiles[AlongK] = ceil_div(gemm.extent[AlongK], tile[AlongK]);
  turns[AlongK] = ceil_div(tiles[AlongK], all_units[AlongK]);
  units[AlongK] = ceil_div(tiles[AlongK], turns[AlongK]);
}

Traffic traffic_of(const Gemm& gemm, const Cut& cut) {
  const double batch = gemm.size(AlongB);
  Traffic traffic{.c = gemm.outputs() * gemm.c_bytes,
                  .partials = cut.is_split() ? real(cut.units[AlongK]) * gemm.outputs() * partial_bytes : 0,
                  .a_once = batch * gemm.size(AlongM) * gemm.size(AlongK) * gemm.a_bytes,
                  .w_once = batch * gemm.size(AlongN) *
                            ((gemm.size(AlongK) * gemm.w_bytes) + (scale_rows_of_all_steps(gemm, cut) * scale_bytes))};
  traffic.a = traffic.a_once * real(cut.tiles[AlongN]);
  traffic.w = traffic.w_once * real(cut.tiles[AlongM]);

  const double tensor_scales = (gemm.a_scales == Scales::Tensor ? 1 : 0) + (gemm.w_scales == Scales::Tensor ? 1 : 0);
  traffic.extras = real(cut.tiles[AlongB]) * real(cut.tiles[AlongM]) *
                   ((gemm.size(AlongN) * gemm.bias_bytes) + (real(cut.tiles[AlongN]) * tensor_scales * scale_bytes));
  if (gemm.a_scales == Scales::Token)
    traffic.extras += batch * gemm.size(AlongM) * real(cut.tiles[AlongN]) * scale_bytes;
  if (cut.turns[AlongN] == 1 && cut.turns[AlongM] == 1) return traffic;

  // Along a line of tiles one operand stays the same; at the turn into the next line, the other does. A tile runs
  // forwards in K if its line and its place in the line are both even or both odd.
  const GemmAxis inner = cut.column_major ? AlongM : AlongN;
  const GemmAxis outer = cut.column_major ? AlongN : AlongM;
  const Kept along = kept_bytes(gemm, cut, cut.column_major);
  const Kept across = kept_bytes(gemm, cut, !cut.column_major);
  double far_turns = 0;
  double near_turns = 0;
  for (const Peers& peers : peers_of(gemm, cut, outer)) {
    far_turns += peers.units * real(peers.turns / 2);
    near_turns += peers.units * real((peers.turns - 1) / 2);
  }
  for (const Peers& peers : peers_of(gemm, cut, inner)) {
    (cut.column_major ? traffic.w : traffic.a) -=
        batch * gemm.size(outer) * peers.units *
        ((real(peers.turns / 2) * along.at_end) + (real((peers.turns - 1) / 2) * along.at_start));
    (cut.column_major ? traffic.a : traffic.w) -=
        batch * ((far_turns * peers.last_extents * (peers.turns % 2 == 1 ? across.at_end : across.at_start)) +
                 (near_turns * peers.first_extents * across.at_start));
  }
  return traffic;
}

}  // namespace fw
