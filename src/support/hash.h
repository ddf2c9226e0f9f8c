#pragma once

#include <string_view>

#include "support/numbers.h"

namespace fw {

/// A bijection with good avalanche. The same on every machine, so search order is too.
constexpr u64 scramble(u64 x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

template <class... Values>
constexpr u64 hash_of(u64 seed, Values... values) {
  ((seed = scramble(scramble(seed + 0x9e3779b97f4a7c15ULL) + static_cast<u64>(values))), ...);
  return seed;
}

constexpr u64 hash_text(std::string_view text) {
  u64 hash = text.size();
  for (const char c : text) hash = hash_of(hash, static_cast<unsigned char>(c));
  return hash;
}

/// A seeded stream that is the same on every platform, which the standard distributions are not.
class Random {
 public:
  explicit Random(u64 seed) : state_(scramble(seed)) {}

  u64 next() { return scramble(state_ += 0x9e3779b97f4a7c15ULL); }
  /// In [0, bound).
  i64 below(i64 bound) { return static_cast<i64>(next() % static_cast<u64>(bound)); }
  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }

  template <class Container>
  auto pick(const Container& options) {
    return options[below(count_of(options))];
  }

 private:
  u64 state_;
};

}  // namespace fw
