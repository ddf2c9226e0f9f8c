#pragma once

#include <functional>
#include <span>
#include <vector>

#include "algebra/expr.h"
#include "verify/table.h"

namespace fw {

/// A set of a window's dimensions, one bit each.
using Dims = u64;

constexpr Dims dim_bit(int dim) { return Dims{1} << static_cast<unsigned>(dim); }

/// A box that fits the cache and moves over a region. A value is held for the part of the box along the dimensions
/// that it varies with, in row-major order. Axes with one point are no dimensions.
class Window {
 public:
  /// The first `kept` of the axes are a result's; the others are reduced.
  Window(const Axes& axes, const Region& region, int kept);

  [[nodiscard]] Dims dims_of(const Axes& axes) const;
  [[nodiscard]] Dims kept() const { return kept_; }
  [[nodiscard]] Dims all() const { return dim_bit(count_of(dims_)) - 1; }
  /// The dimension along which rows lie, if there is any.
  [[nodiscard]] Dims innermost() const { return all() - (all() >> 1U); }

  /// Grows the box while no value along any of these sets of dimensions has more than `limit` elements.
  void fit(std::span<const Dims> held, i64 limit);
  /// Moves to the next place along some dimensions. After the last it returns false, and is at the first again.
  /// Adds the dimensions that moved to `moved`.
  bool advance(Dims along, Dims& moved);

  [[nodiscard]] i64 size(Dims dims) const;
  /// The length of the rows of a value.
  [[nodiscard]] i64 row_length(Dims dims) const { return size(std::bit_floor(dims)); }

  /// Calls `visit` for each row of the box along `dims`. Inside it, `offset` tells where that row is.
  template <class Visit>
  void for_each_row(Dims dims, Visit visit) {
    for_each_position(dims - std::bit_floor(dims), visit);
  }
  /// Where the current row starts in a value along `dims`.
  [[nodiscard]] i64 offset(Dims dims) const;
  /// Where it starts in a table of the kept axes, and the distance between its elements there.
  [[nodiscard]] std::pair<i64, i64> table_row() const;

  /// Repeats a value along more dimensions.
  template <class T>
  void broadcast(const T* value, Dims from, Dims to, T* result) {
    const i64 length = row_length(to);
    const bool along_row = (from & std::bit_floor(to)) != 0;
    for_each_row(to, [&] {
      const T* row = value + offset(from);
      result = along_row ? std::copy_n(row, length, result) : std::fill_n(result, length, *row);
    });
  }

  /// Gives the value of a lookup's expression at the current position.
  std::function<i64(const Node&)> look_up;
  /// The values of an index.
  void evaluate(const Index& index, Dims dims, i64* result);
  /// The elements of a leaf. One outside its source gives NaN or 0.
  template <class T>
  void gather(const std::vector<Index>& subscripts, const Source& source, Dims dims, T* result);

 private:
  struct Dimension {
    Axis axis;
    Points points;
    /// In the table of the kept axes.
    i64 table_stride = 0;
    i64 capacity = 1;
    /// The box's places among the points, and the current one, counted from `first`.
    i64 first = 0;
    i64 size = 1;
    i64 at = 0;
  };
  struct Addresses;

  template <class Visit>
  void for_each_position(Dims dims, Visit& visit) {
    if (dims == 0) return static_cast<void>(visit());
    Dimension& dim = dims_[std::countr_zero(dims)];
    for (dim.at = 0; dim.at < dim.size; ++dim.at) for_each_position(dims & (dims - 1), visit);
    dim.at = 0;
  }

  /// The coordinates of the current position, by axis id.
  const i64* coordinates();
  void add_subscript(const Index& subscript, const Points& places, i64 stride, Addresses& addresses);
  [[nodiscard]] Addresses addresses_of(const std::vector<Index>& subscripts, const Source& source);

  /// From the outermost to the innermost.
  std::vector<Dimension> dims_;
  Dims kept_ = 0;
  std::vector<i64> coordinates_;
  Cells row_;
};

}  // namespace fw
