#pragma once

#include <bit>
#include <cstdint>

namespace fw {

using i64 = std::int64_t;
using u64 = std::uint64_t;

constexpr double real(i64 count) { return static_cast<double>(count); }
constexpr i64 floor_div(i64 a, i64 b) { return (a / b) - (a % b < 0 ? 1 : 0); }
constexpr i64 floor_mod(i64 a, i64 b) { return a - (floor_div(a, b) * b); }
constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 multiple) { return ceil_div(a, multiple) * multiple; }
constexpr i64 ceil_pow2(i64 a) { return static_cast<i64>(std::bit_ceil(static_cast<u64>(a))); }
constexpr bool is_pow2(i64 a) { return std::has_single_bit(static_cast<u64>(a)); }
/// Rounds down.
constexpr int log2_of(i64 a) { return static_cast<int>(std::bit_width(static_cast<u64>(a))) - 1; }

template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace fw
