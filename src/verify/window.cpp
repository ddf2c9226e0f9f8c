#include "verify/window.h"

#include <limits>

#include "algebra/build.h"
#include "verify/rows.h"

namespace fw {
namespace {

/// Shorter rows are not worth a vector loop.
constexpr i64 shortest_row = 8;
/// No power of two: the columns of a transposed operand would all fall into one set of the cache.
constexpr i64 first_row_capacity = 272;

bool is_separable(const Index& index) {
  return std::ranges::all_of(
      index.terms(), [](const Term& term) { return term.atom.is_axis() || term.atom.inner->axes().size() == 1; });
}

template <class T>
void read_run(const Source& source, i64 offset, i64 step, i64 count, T* row) {
  if (source.table == nullptr) return read_row(source.type->dtype, source.data, offset, step, count, row);
  const T* cells = nullptr;
  if constexpr (std::is_same_v<T, double>) {
    cells = source.table->reals.data();
  } else {
    cells = source.table->integers.data();
  }
  for (i64 i = 0; i < count; ++i) row[i] = cells[offset + (i * step)];
}

}  // namespace

/// A leaf's offset in its source, as a sum over the dimensions as far as that is possible.
struct Window::Addresses {
  struct Tangled {
    const Index* subscript;
    Points places;
    i64 stride;
  };

  i64 span = 0;
  i64 base = 0;
  /// For each dimension: what each place adds, and, unless it is empty, what each adds beyond that.
  std::vector<i64> steps;
  std::vector<std::vector<i64>> extras;
  std::vector<Tangled> tangled;
  Dims tangled_dims = 0;
};

Window::Window(const Axes& axes, const Region& region, int kept) : coordinates_(next_axis_id(axes)) {
  i64 table_stride = 1;
  for (int i = count_of(axes) - 1; i >= 0; --i) {
    coordinates_[axes[i].id] = region[i][0];
    if (region[i].size() > 1) dims_.push_back({axes[i], region[i], i < kept ? table_stride : 0});
    if (i < kept) table_stride *= region[i].size();
  }
  // Rows along a kept axis let each element take its terms in order while vectors work on many. Of long reduced axes,
  // the last is the likeliest to be contiguous.
  const auto merit = [](const Dimension& dim) {
    const bool is_good = dim.table_stride != 0 && dim.points.size() >= shortest_row;
    return std::pair(is_good, is_good ? dim.points.size() : std::min(dim.points.size(), first_row_capacity));
  };
  if (!dims_.empty()) {
    const auto best = std::ranges::max_element(dims_, {}, merit);
    std::rotate(dims_.begin(), best, best + 1);
  }
  std::ranges::reverse(dims_);
  for (int d = 0; d < count_of(dims_); ++d) kept_ |= dims_[d].table_stride != 0 ? dim_bit(d) : 0;
}

Dims Window::dims_of(const Axes& axes) const {
  Dims dims = 0;
  for (int d = 0; d < count_of(dims_); ++d) dims |= contains(axes, dims_[d].axis) ? dim_bit(d) : 0;
  return dims;
}

i64 Window::size(Dims dims) const {
  i64 product = 1;
  for (; dims != 0; dims &= dims - 1) product *= dims_[std::countr_zero(dims)].size;
  return product;
}

void Window::fit(std::span<const Dims> held, i64 limit) {
  // Bounds the time between two looks at the deadline.
  constexpr i64 largest_box = i64{1} << 22;
  if (!dims_.empty()) dims_.back().size = std::min(dims_.back().points.size(), first_row_capacity);
  for (bool grew = true; grew;) {
    grew = false;
    for (Dimension& dim : dims_) {
      const i64 before = dim.size;
      const bool waits = &dim == &dims_.back() && grew;
      if (waits || before == dim.points.size()) continue;
      dim.size = std::min(2 * before, dim.points.size());
      const bool fits = std::ranges::all_of(held, [&](Dims dims) { return size(dims) <= limit; });
      if (!fits || size(all()) > largest_box) dim.size = before;
      grew = grew || dim.size > before;
    }
  }
  for (Dimension& dim : dims_) dim.capacity = dim.size;
}

bool Window::advance(Dims along, Dims& moved) {
  for (int d = count_of(dims_) - 1; d >= 0; --d) {
    Dimension& dim = dims_[d];
    if ((along & dim_bit(d)) == 0 || dim.capacity == dim.points.size()) continue;
    moved |= dim_bit(d);
    dim.first = dim.first + dim.capacity < dim.points.size() ? dim.first + dim.capacity : 0;
    dim.size = std::min(dim.capacity, dim.points.size() - dim.first);
    if (dim.first != 0) return true;
  }
  return false;
}

i64 Window::offset(Dims dims) const {
  i64 offset = 0;
  for (; dims != 0; dims &= dims - 1) {
    const Dimension& dim = dims_[std::countr_zero(dims)];
    offset = (offset * dim.size) + dim.at;
  }
  return offset;
}

std::pair<i64, i64> Window::table_row() const {
  i64 offset = 0;
  for (const Dimension& dim : dims_) offset += (dim.first + dim.at) * dim.table_stride;
  return {offset, kept_ == 0 ? 0 : dims_[std::bit_width(kept_) - 1].table_stride};
}

const i64* Window::coordinates() {
  for (const Dimension& dim : dims_) coordinates_[dim.axis.id] = dim.points[dim.first + dim.at];
  return coordinates_.data();
}

void Window::evaluate(const Index& index, Dims dims, i64* result) {
  auto visit = [&] { *result++ = index.evaluate(coordinates(), look_up); };
  for_each_position(dims, visit);
}

void Window::add_subscript(const Index& subscript, const Points& places, i64 stride, Addresses& addresses) {
  const Dims dims = dims_of(subscript.axes());
  if (!subscript.lookups().empty() || (std::popcount(dims) > 1 && !(places.is_range() && is_separable(subscript)))) {
    addresses.tangled_dims |= dims;
    return addresses.tangled.push_back({&subscript, places, stride});
  }
  const i64 start = places.place_of(subscript.evaluate(coordinates()));
  addresses.base += start * stride;
  for (Dims rest = dims; rest != 0; rest &= rest - 1) {
    const int d = std::countr_zero(rest);
    const Dimension& dim = dims_[d];
    if (places.is_range() && dim.points.is_range() && !subscript.has_digit_of(dim.axis)) {
      addresses.steps[d] += subscript.stride(dim.axis) * stride;
      continue;
    }
    addresses.extras[d].resize(dim.size);
    for (i64 i = dim.size - 1; i >= 0; --i) {
      coordinates_[dim.axis.id] = dim.points[dim.first + i];
      addresses.extras[d][i] += (places.place_of(subscript.evaluate(coordinates_.data())) - start) * stride;
    }
  }
}

Window::Addresses Window::addresses_of(const std::vector<Index>& subscripts, const Source& source) {
  Addresses addresses{.span = source.table != nullptr ? 1 : source.type->span()};
  addresses.steps.resize(dims_.size());
  addresses.extras.resize(dims_.size());
  for (std::size_t i = subscripts.size(); i-- > 0;) {
    if (source.table == nullptr) {
      add_subscript(subscripts[i], Points(0, source.type->shape[i]), source.type->strides[i], addresses);
    } else {
      add_subscript(subscripts[i], source.table->region[i], addresses.span, addresses);
      addresses.span *= source.table->region[i].size();
    }
  }
  return addresses;
}

template <class T>
void Window::gather(const std::vector<Index>& subscripts, const Source& source, Dims dims, T* result) {
  const Addresses addresses = addresses_of(subscripts, source);
  const auto is_inside = [&](i64 address) { return address >= 0 && address < addresses.span; };
  const auto address_here = [&] {
    i64 address = addresses.base;
    for (Dims rest = dims; rest != 0; rest &= rest - 1) {
      const int d = std::countr_zero(rest);
      address +=
          (addresses.steps[d] * dims_[d].at) + (addresses.extras[d].empty() ? 0 : addresses.extras[d][dims_[d].at]);
    }
    for (const auto& [subscript, places, stride] : addresses.tangled) {
      address += places.place_of(subscript->evaluate(coordinates(), look_up)) * stride;
    }
    return address;
  };
  auto read_one = [&] {
    const i64 address = address_here();
    T& element = result[offset(dims)];
    element = std::numeric_limits<T>::quiet_NaN();
    if (is_inside(address)) read_run(source, address, 0, 1, &element);
  };

  // Reads along the dimension whose elements lie closest, which need not be the rows' own.
  int along = -1;
  for (Dims rest = dims & ~addresses.tangled_dims; rest != 0; rest &= rest - 1) {
    const int d = std::countr_zero(rest);
    if (!addresses.extras[d].empty() || dims_[d].size < shortest_row) continue;
    if (along < 0 || std::abs(addresses.steps[d]) <= std::abs(addresses.steps[along])) along = d;
  }
  if (along < 0) return for_each_position(dims, read_one);

  const i64 count = dims_[along].size;
  const i64 step = addresses.steps[along];
  const i64 pitch = size(dims & ~(dim_bit(along + 1) - 1));
  std::vector<T>& row = row_.as<T>();
  row.resize(count);
  auto read_line = [&] {
    const i64 address = address_here();
    if (!is_inside(address) || !is_inside(address + (step * (count - 1)))) {
      return for_each_position(dim_bit(along), read_one);
    }
    T* line = result + offset(dims);
    read_run(source, address, step, count, pitch == 1 ? line : row.data());
    for (i64 i = 0; pitch != 1 && i < count; ++i) line[i * pitch] = row[i];
  };
  for_each_position(dims & ~dim_bit(along), read_line);
}

template void Window::gather(const std::vector<Index>&, const Source&, Dims, double*);
template void Window::gather(const std::vector<Index>&, const Source&, Dims, i64*);

}  // namespace fw
