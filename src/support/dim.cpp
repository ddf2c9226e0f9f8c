#include "support/dim.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "support/error.h"

namespace fw {
namespace {

// A dim's extent holds its maximum and the number of its name, so that a call needs no lock to read the maximum.
constexpr i64 largest_dim = i64{1} << 20;
constexpr i64 first_dim = -(i64{1} << 62);
constexpr i64 most_dim_names = i64{1} << 20;
constexpr std::size_t longest_dim_name = 64;

struct DimNames {
  std::mutex mutex;
  std::vector<std::string> by_number;
  std::map<std::string, i64> numbers;
};

DimNames& dim_names() {
  static auto* const names = new DimNames;  // Shapes may be printed while the process ends.
  return *names;
}

i64 name_number_of(i64 extent) { return (extent - first_dim) / largest_dim; }

i64 extent_for_dim(const std::string& name, i64 max) {
  const auto is_letter = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  require(!name.empty() && name.size() <= longest_dim_name && is_letter(name[0]) &&
              std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); }),
          "Dim: a name is up to {} ASCII letters, digits and underscores, and starts with no digit", longest_dim_name);
  require(max >= 1 && max <= largest_dim, "Dim: the max of {} is {}; choose one from 1 to 2^20", name, max);
  DimNames& names = dim_names();
  const std::scoped_lock lock(names.mutex);
  require(names.numbers.contains(name) || count_of(names.by_number) < most_dim_names,
          "Dim: a process has at most 2^20 names; use them again");
  const auto [entry, is_new] = names.numbers.try_emplace(name, count_of(names.by_number));
  if (is_new) names.by_number.push_back(name);
  return first_dim + (entry->second * largest_dim) + max - 1;
}

}  // namespace

bool is_dim(i64 extent) { return extent >= first_dim && extent < first_dim + (most_dim_names * largest_dim); }
bool has_dim(const Shape& shape) { return std::ranges::any_of(shape, is_dim); }

DimList dims_among(const std::vector<TensorType>& types) {
  DimList dims;
  for (const TensorType& type : types) {
    for (const i64 extent : type.shape) {
      const auto dim = fusewright::Dim::of(extent);
      if (dim && std::ranges::none_of(dims, [&](i64 other) { return other == extent; })) dims.push_back(*dim);
    }
  }
  return dims;
}

Shape at_sizes(Shape shape, const DimList& dims, const Shape& sizes) {
  for (i64& extent : shape) {
    for (std::size_t i = 0; i < dims.size(); ++i) extent = extent == dims[i] ? sizes[i] : extent;
    if (const auto dim = fusewright::Dim::of(extent)) extent = dim->max();
  }
  return shape;
}

std::string extent_text(i64 extent) {
  const auto dim = fusewright::Dim::of(extent);
  return dim ? dim->name() : text_of(extent);
}

std::string shape_text(const Shape& shape) {
  std::vector<std::string> extents;
  for (const i64 extent : shape) extents.push_back(extent_text(extent));
  return text_of(extents);
}

}  // namespace fw

namespace fusewright {

Dim::Dim(const std::string& name, std::int64_t max) : extent_(fw::extent_for_dim(name, max)) {}

std::optional<Dim> Dim::of(std::int64_t extent) {
  return fw::is_dim(extent) ? std::optional(Dim(extent)) : std::nullopt;
}

std::string Dim::name() const {
  fw::DimNames& names = fw::dim_names();
  const std::scoped_lock lock(names.mutex);
  const std::int64_t number = fw::name_number_of(extent_);
  return number < fw::count_of(names.by_number) ? names.by_number[number] : "unnamed";
}

std::int64_t Dim::max() const { return ((extent_ - fw::first_dim) % fw::largest_dim) + 1; }

}  // namespace fusewright
