#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include "algebra/op.h"

namespace fw {

/// Some coordinates of one axis, in rising order. There is at least one.
class Points {
 public:
  Points() = default;
  Points(i64 first, i64 count) : first_(first), count_(count) {}
  /// The list is sorted and has no repeats.
  explicit Points(std::vector<i64> list) : first_(list.front()), count_(static_cast<i64>(list.size())) {
    if (list.back() - first_ >= count_) list_ = std::make_shared<const std::vector<i64>>(std::move(list));
  }

  [[nodiscard]] i64 size() const { return count_; }
  [[nodiscard]] bool is_range() const { return list_ == nullptr; }
  [[nodiscard]] i64 operator[](i64 place) const { return list_ ? (*list_)[place] : first_ + place; }
  [[nodiscard]] i64 back() const { return (*this)[count_ - 1]; }
  /// The place of a coordinate that is among them. For any other, some number.
  [[nodiscard]] i64 place_of(i64 coordinate) const {
    return list_ ? std::ranges::lower_bound(*list_, coordinate) - list_->begin() : coordinate - first_;
  }

 private:
  i64 first_ = 0;
  i64 count_ = 1;
  std::shared_ptr<const std::vector<i64>> list_;
};

/// The product of some points along each of several axes.
using Region = std::vector<Points>;

inline double size_of(const Region& region) {
  double size = 1;
  for (const Points& points : region) size *= static_cast<double>(points.size());
  return size;
}

/// Calls `visit` with the coordinates of each point, in row-major order.
template <class Visit>
void for_each_point(const Region& region, Visit visit) {
  Shape places(region.size(), 0);
  Shape point;
  for (const Points& points : region) point.push_back(points[0]);
  for (bool more = true; more;) {
    visit(point);
    more = false;
    for (std::size_t d = region.size(); d-- > 0 && !more;) {
      more = ++places[d] < region[d].size();
      if (!more) places[d] = 0;
      point[d] = region[d][places[d]];
    }
  }
}

/// Values of one kind. Booleans are held as integers.
struct Cells {
  std::vector<double> reals;
  std::vector<i64> integers;

  template <class T>
  std::vector<T>& as() {
    if constexpr (std::is_same_v<T, double>) {
      return reals;
    } else {
      return integers;
    }
  }
  [[nodiscard]] double number(i64 place) const {
    return reals.empty() ? static_cast<double>(integers[place]) : reals[place];
  }
};

/// A tensor's values on a region, in row-major order.
struct Table : Cells {
  Region region;
};

/// Where a leaf's elements are: in a table, or in memory.
struct Source {
  const Table* table = nullptr;
  const TensorType* type = nullptr;
  const void* data = nullptr;
};

}  // namespace fw
