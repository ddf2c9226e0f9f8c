#include "tile/tile_program.h"

#include <gtest/gtest.h>

#include "algebra/build.h"
#include "support/error.h"
#include "tile/check.h"

namespace fw {
namespace {

// The output's axis, and two that are reduced.
constexpr Axis m{0, 8};
constexpr Axis k{1, 100};
constexpr Axis d{2, 30};

Expr input(const Index& offset) { return load(0, DType::Float32, {offset}); }
const Expr by_k = input((Index(m) * 100) + k);
const Expr by_d = input((Index(m) * 30) + d);
const Expr by_k_and_d = input((Index(k) * 30) + d);

class Placement : public testing::Test {
 protected:
  /// Adds a reduction, and returns its state.
  Expr sum(Axis over, const Expr& term) {
    const Axes axes = set_difference(term->axes, {over});
    nest_.reductions.push_back({.axes = axes, .over = {over}, .term = term});
    return state(count_of(nest_.reductions) - 1, Kind::Real, axes);
  }

  TileProgram tiled(const Expr& stored, const Tiling& tiling) {
    nest_.stores = {{1, m, stored}};
    TileProgram program = tile_program(nest_, tiling);
    check_tile_program(program);
    return program;
  }

 private:
  Nest nest_{.buffers = {{.span = 3000}, {.span = 8, .written = true}}, .axes = {m, k, d}, .output_rank = 1};
};

/// Each loop as its axes, its inner loops and its reductions.
std::string outline_of(const std::vector<Loop>& loops) {
  std::vector<std::string> parts;
  for (const Loop& loop : loops) {
    std::string text = "(";
    for (const Axis axis : loop.axes) text += axis == k ? "k: " : "d: ";
    if (!loop.inner.empty()) text += outline_of(loop.inner) + " ";
    parts.push_back(text + join(loop.reductions, " ") + ")");
  }
  return join(parts, " ");
}

TEST_F(Placement, IndependentSumsOverOneAxisShareALoop) {
  const Expr first = sum(k, by_k);
  const Expr other = sum(d, by_d);
  const Expr second = sum(k, mul({by_k, by_k}));
  EXPECT_EQ(outline_of(tiled(add({first, other, second}), {{4, 16, 8}}).loops), "(k: 0 2) (d: 1)");
}

TEST_F(Placement, ASumThatUsesAnotherTakesASecondPass) {
  const Expr total = sum(k, sub(by_k, sum(k, by_k)));
  EXPECT_EQ(outline_of(tiled(total, {{4, 16, 8}}).loops), "(k: 0) (k: 1)");
}

TEST_F(Placement, ALoopWaitsUntilAllThatCanShareItAreReady) {
  const Expr early = sum(k, by_k);
  const Expr late = sum(k, sub(by_k, sum(d, by_d)));
  EXPECT_EQ(outline_of(tiled(add({early, late}), {{4, 16, 8}}).loops), "(d: 1) (k: 0 2)");
}

TEST_F(Placement, AStateThatVariesWithALoopIsComputedInsideIt) {
  const Expr total = sum(k, mul({by_k, sum(d, by_k_and_d)}));
  EXPECT_EQ(outline_of(tiled(total, {{4, 16, 8}}).loops), "(k: (d: 0) 1)");
  EXPECT_EQ(outline_of(tiled(total, {{4, 16, 32}}).loops), "(k: (0) 1)");
  EXPECT_EQ(outline_of(tiled(total, {{4, 128, 8}}).loops), "(d: 0) (1)");
}

TEST_F(Placement, AnInnerStateIsComputedAgainInEachPassThatNeedsIt) {
  const Expr inner = sum(d, mul({by_d, by_k_and_d}));
  const Expr total = sum(k, sub(inner, sum(k, inner)));
  EXPECT_EQ(outline_of(tiled(total, {{4, 16, 8}}).loops), "(k: (d: 0) 1) (k: (d: 0) 2)");
}

TEST_F(Placement, TheMainLoopIsTheOneThatReadsMost) {
  const Expr small = sum(d, by_d);
  const TileProgram program = tiled(add({small, sum(k, by_k)}), {{4, 16, 8}});
  EXPECT_EQ(program.loops[program.main_loop].axes, Axes{k});
}

TEST_F(Placement, ALoopCannotWalkAnAxisThatIsOpenAroundIt) {
  const Expr total = sum(k, mul({by_k, sum(d, mul({by_k_and_d, sum(k, by_k_and_d)}))}));
  EXPECT_THROW(tiled(total, {{4, 16, 8}}), Rejection);
  EXPECT_EQ(outline_of(tiled(total, {{4, 16, 32}}).loops), "(k: 0) (k: (1) 2)");
}

TEST_F(Placement, ATilingNeedsATileForEachAxisAndAStepForEachPart) {
  const Expr total = sum(k, by_k);
  EXPECT_EQ(tiled(total, {{4, 16, 8}, 7}).tile_count(k), 7);
  EXPECT_THROW(tiled(total, {{4, 16}}), Rejection);
  EXPECT_THROW(tiled(total, {{4, 0, 8}}), Rejection);
  try {
    tiled(total, {{4, 16, 8}, 8});
    ADD_FAILURE() << "eight parts shared seven steps";
  } catch (const Rejection& rejection) {
    EXPECT_STREQ(rejection.what(), "tiles [4, 16, 8] with a split of 8 do not fit the kernel's loops");
  }
}

TEST(Shares, CoverEveryStepOnceAndLeaveNoPartIdle) {
  for (int split = 1; split <= 8; ++split) {
    for (i64 steps = split; steps < 40; ++steps) {
      EXPECT_EQ(share(steps, split, 0), 0);
      EXPECT_EQ(share(steps, split, split), steps);
      for (int part = 0; part < split; ++part) EXPECT_LT(share(steps, split, part), share(steps, split, part + 1));
    }
  }
}

}  // namespace
}  // namespace fw
