#include "algebra/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>

#include "support/hash.h"

namespace fw {
namespace {

constexpr Axis i{0, 6};
constexpr Axis j{1, 4};
constexpr Axis k{2, 5};

using Point = std::array<i64, 3>;

/// An index, and the same function in plain integer arithmetic.
struct Twin {
  Index index;
  std::function<i64(const Point&)> value;
};

Twin random_twin(Random& random, int depth) {
  if (depth == 0) {
    const Axis axis = random.pick(std::array{i, j, k});
    return {axis, [=](const Point& at) { return at[axis.id]; }};
  }
  const Twin a = random_twin(random, depth - 1);
  const Twin b = random_twin(random, static_cast<int>(random.below(depth)));
  const i64 n = random.pick(std::array{1, 2, 3, 4, 5, 6, 8, 12, 20});
  const i64 factor = random.chance(0.2) ? -n : n;
  switch (random.below(5)) {
    case 0: return {a.index + factor, [=](const Point& at) { return a.value(at) + factor; }};
    case 1: return {a.index / n, [=](const Point& at) { return floor_div(a.value(at), n); }};
    case 2: return {a.index % n, [=](const Point& at) { return floor_mod(a.value(at), n); }};
    case 3: return {(a.index / n * n) + (a.index % n), a.value};
    default: return {(a.index * factor) + b.index, [=](const Point& at) { return a.value(at) * factor + b.value(at); }};
  }
}

std::vector<Point> all_points() {
  std::vector<Point> points;
  for (i64 flat = 0; flat < volume({i, j, k}); ++flat) {
    points.push_back({flat % i.extent, flat / i.extent % j.extent, flat / i.extent / j.extent});
  }
  return points;
}

TEST(Index, ArithmeticAgreesWithIntegersAndStaysInItsRange) {
  Random random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Twin twin = random_twin(random, 5);
    const IndexRange range = twin.index.range();
    for (const Point& at : all_points()) {
      const i64 value = twin.index.evaluate(at.data());
      ASSERT_EQ(value, twin.value(at)) << to_string(twin.index);
      ASSERT_TRUE(range.low <= value && value <= range.high) << to_string(twin.index);
    }
  }
}

TEST(Index, SubstitutionIsComposition) {
  Random random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    const Twin outer = random_twin(random, 4);
    const Index for_i = random_twin(random, 3).index % i.extent;
    const Index for_j = random_twin(random, 3).index % j.extent;
    const Index composed = outer.index.substitute({{i, for_i}, {j, for_j}});
    for (const Point& at : all_points()) {
      ASSERT_EQ(composed.evaluate(at.data()),
                outer.value({for_i.evaluate(at.data()), for_j.evaluate(at.data()), at[2]}))
          << to_string(outer.index) << " became " << to_string(composed);
    }
  }
}

bool divides_only_naturals(const Index& index) {
  return std::ranges::all_of(index.terms(), [](const Term& term) {
    return term.atom.is_axis() || (term.atom.inner->range().low >= 0 && divides_only_naturals(*term.atom.inner));
  });
}

TEST(Index, NothingNegativeIsDividedSoGeneratedCodeMayTruncate) {
  Random random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    const Index index = random_twin(random, 5).index;
    ASSERT_TRUE(divides_only_naturals(index)) << to_string(index);
  }
}

TEST(Index, SpellingsMeet) {
  const Index flat = (Index(i) * 4) + j;
  EXPECT_EQ(flat, Index(j) + (Index(i) * 4));
  EXPECT_EQ(flat / 4, Index(i));
  EXPECT_EQ(flat % 4, Index(j));
  EXPECT_EQ(flat / 8, Index(i) / 2);
  EXPECT_EQ(Index(i) / 2 / 2, Index(i) / 4);
  EXPECT_EQ((flat / 5 * 5) + (flat % 5), flat);
  EXPECT_EQ(flat - flat, Index(0));
  EXPECT_EQ(Index(Axis{3, 1}), Index(0));
}

TEST(Index, AReshapeAndItsInverseLeaveNothing) {
  const Index flat = flat_offset({i, j, k}, {20, 5, 1});
  EXPECT_EQ(flat_offset(unflatten(flat, {8, 3, 5}), {15, 5, 1}), flat);
  EXPECT_EQ(unflatten(flat, {6, 4, 5}), (std::vector<Index>{i, j, k}));
}

TEST(Index, AStrideIsOnlyPartOfTheStoryUnderADigit) {
  const Index index = (Index(i) * 7) + (Index(i) / 4) + j;
  EXPECT_EQ(index.stride(i), 7);
  EXPECT_TRUE(index.has_digit_of(i));
  EXPECT_FALSE(index.has_digit_of(j));
  EXPECT_EQ(index.axes(), (Axes{i, j}));
}

}  // namespace
}  // namespace fw
