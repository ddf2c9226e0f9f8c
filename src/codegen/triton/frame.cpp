#include "codegen/triton/frame.h"

#include <algorithm>

#include "support/error.h"
#include "tile/triton_placement.h"

namespace fw::triton {
namespace {

int position_in(const Axes& axes, Axis axis) { return static_cast<int>(std::ranges::find(axes, axis) - axes.begin()); }

Axes flattened(const Frame& frame) {
  Axes axes;
  for (const Axes& dimension : frame.dimensions) axes.insert(axes.end(), dimension.begin(), dimension.end());
  return axes;
}

Value call(std::string_view function, const Value& value, const std::string& argument) {
  return {format("{}({}, {})", function, value.text, argument), value.level};
}

/// Inserts a dimension of size 1 wherever `is_present` says no.
Value expanded(const Value& value, const std::vector<bool>& is_present) {
  if (std::ranges::count(is_present, false) == 0) return value;
  std::vector<std::string_view> subscripts;
  subscripts.reserve(is_present.size());
  for (const bool present : is_present) subscripts.emplace_back(present ? ":" : "None");
  return {format("{}[{}]", value.closed(), join(subscripts)), value.level};
}

/// Each dimension of `from` is one of `to`.
Value rearranged(Value value, const Frame& from, const Frame& to) {
  if (from.dimensions.empty()) return value;
  std::vector<int> order;
  std::vector<bool> is_present;
  for (const Axes& dimension : to.dimensions) {
    const int source = from.find(dimension[0]);
    is_present.push_back(source >= 0);
    if (source >= 0) order.push_back(source);
  }
  ensure(order.size() == from.dimensions.size(), "a state is read outside its axes");
  if (!std::ranges::is_sorted(order)) {
    value = order.size() == 2 ? Value{format("tl.trans({})", value.text), value.level}
                              : call("tl.permute", value, text_of(order));
  }
  return expanded(value, is_present);
}

}  // namespace

Frame Frame::of(const Axes& axes) {
  Frame frame;
  for (const Axis axis : axes) frame.dimensions.push_back({axis});
  return frame;
}

int Frame::find(Axis axis) const {
  const auto found =
      std::ranges::find_if(dimensions, [&](const Axes& all) { return std::ranges::count(all, axis) > 0; });
  return found == dimensions.end() ? -1 : static_cast<int>(found - dimensions.begin());
}

Frame Frame::without(const Axes& axes) const {
  Frame rest = *this;
  for (const Axis axis : axes) {
    if (const int dimension = rest.find(axis); dimension >= 0)
      rest.dimensions.erase(rest.dimensions.begin() + dimension);
  }
  return rest;
}

Axes Frame::axes() const {
  Axes all = flattened(*this);
  std::ranges::sort(all);
  return all;
}

std::string shape_of(const TileProgram& program, const Frame& frame) {
  std::vector<i64> sizes;
  sizes.reserve(frame.dimensions.size());
  for (const Axes& dimension : frame.dimensions) sizes.push_back(width_of(program, dimension));
  return text_of(sizes);
}

std::string digit_of(const Value& count, const std::vector<i64>& radixes, int position) {
  i64 above = 1;
  i64 below = 1;
  for (int i = 0; i < count_of(radixes); ++i) (i < position ? above : below) *= i == position ? 1 : radixes[i];
  std::string text = count.closed();
  if (below > 1) text += format(" // {}", below);
  if (above > 1) text += format(" % {}", radixes[position]);
  return text;
}

Value positions_of(const TileProgram& program, const Frame& frame, Axis axis) {
  const int dimension = frame.find(axis);
  const Axes& group = dimension >= 0 ? frame.dimensions[dimension] : frame.walked;
  const Value count = dimension >= 0 ? Value{format("tl.arange(0, {})", width_of(program, group))} : frame.point;
  std::vector<i64> radixes;
  for (const Axis each : group) radixes.push_back(width_of(program, each));
  return {digit_of(count, radixes, position_in(group, axis)), count.level, group.size() > 1};
}

Value laid_along(const Frame& frame, Axis axis, const Value& value) {
  const int dimension = frame.find(axis);
  if (dimension < 0) return value;
  std::vector<bool> is_present(frame.dimensions.size());
  is_present[dimension] = true;
  return expanded(value, is_present);
}

Value filled(const TileProgram& program, const Frame& frame, const Axes& axes, const Value& value) {
  return frame.without(axes).dimensions.empty() ? value : call("tl.broadcast_to", value, shape_of(program, frame));
}

Value converted(const TileProgram& program, Value value, Frame from, const Frame& to) {
  const auto is_kept = [&](const Axes& dimension) { return std::ranges::count(to.dimensions, dimension) > 0; };
  if (std::ranges::all_of(from.dimensions, is_kept)) return rearranged(value, from, to);

  if (const Frame apart = Frame::of(flattened(from)); apart.dimensions != from.dimensions) {
    from = apart;
    value = call("tl.reshape", value, shape_of(program, from));
  }
  for (const Axis axis : to.walked) {
    const int dimension = from.find(axis);
    if (dimension < 0) continue;
    const Value point = positions_of(program, to, axis);
    Frame slice = from;
    slice.dimensions[dimension].clear();
    // A masked sum would do, but Triton would carry the state's layout into all that follows, and then spill.
    value = {format("tl.sum(tl.gather({}, tl.full({}, {}, tl.int32), {}), {})", value.text, shape_of(program, slice),
                    point.text, dimension, dimension),
             std::max(value.level, point.level)};
    from = from.without({axis});
  }
  if (std::ranges::all_of(from.dimensions, is_kept)) return rearranged(value, from, to);

  // It must fill each shared dimension that it has a part in.
  Frame touched;
  for (const Axes& dimension : to.dimensions) {
    if (from.without(dimension).dimensions != from.dimensions) touched.dimensions.push_back(dimension);
  }
  const Frame apart = Frame::of(flattened(touched));
  value = filled(program, apart, from.axes(), rearranged(value, from, apart));
  return rearranged(call("tl.reshape", value, shape_of(program, touched)), touched, to);
}

}  // namespace fw::triton
