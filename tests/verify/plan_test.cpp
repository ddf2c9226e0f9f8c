// Plans and tile programs: their checkers, their check in the field, and their interpreter.

#include <gtest/gtest.h>

#include "algebra/build.h"
#include "algebra/parse.h"
#include "search/partition.h"
#include "support/error.h"
#include "tile/check.h"
#include "tile/print.h"
#include "verify/interpreter.h"
#include "verify/plan_equivalence.h"
#include "verify/reference.h"

namespace fw {
namespace {

constexpr std::array<std::string_view, 5> small_programs = {
    R"(input x: float16[5, 37]; input w: float16[37, 70] strides [1, 40]
       let r[m < 5] = rsqrt(sum(k < 37: x[m, k] * x[m, k]) / 37 + 1e-6)
       output float16[m < 5, n < 70] strides [72, 1] = sum(k < 37: round(x[m, k] * r[m], float16) * w[k, n]))",
    R"(input q: float32[9, 6]; input k: float32[21, 6]; input v: float32[21, 10]
       let s[m < 9, t < 21] = select(t <= m + 12, sum(d < 6: q[m, d] * k[t, d]), -inf)
       let e[m < 9, t < 21] = exp(s[m, t] - max(j < 21: s[m, j]))
       output float32[m < 9, d < 10] = sum(t < 21: e[m, t] * v[t, d]) / sum(t < 21: e[m, t]))",
    R"(input x: int8[6, 4, 10] strides [1, 60, 6]; input y: bfloat16[30]
       output int32[i < 6] = sum(a < 4, b < 10: x[i, a, b] * cast(y[a + b] * 3, int8))
       output bool[i < 24] = x[i / 4, i % 4, 3] < i)",
    R"(input x: float32[7, 12]; input y: float32[7, 5]; input w: float32[17, 3]
       let joined[m < 7, k < 17] = select(k < 12, x[m, k], tanh(y[m, k - 12]))
       output float32[m < 7, n < 3] = 1 / sum(k < 17: joined[m, k] * w[k, n] * x[0, k / 4]))",
    R"(input x: float16[4, 16]; input w: float16[16, 8]
       output float32[m < 4, n < 8] = sum(k < 16: round(x[m, k] * 100000, float16) * w[k, n]))",
};

Tiling random_tiling(const Nest& nest, Random& random) {
  TileProgram program{.nest = nest};
  for (Tiling tiling;; tiling.tiles.clear()) {
    for (const Axis axis : nest.axes) tiling.tiles.push_back(1 + random.below(std::min<i64>(axis.extent, 200) + 2));
    tiling.split = 1 + static_cast<int>(random.below(3));
    if (retile(program, tiling)) return tiling;
  }
}

std::vector<Tiling> random_tilings(const Plan& plan, Random& random) {
  std::vector<Tiling> tilings;
  for (const Step& step : plan.steps) tilings.push_back(random_tiling(step.nest, random));
  return tilings;
}

TEST(Plans, RandomOnesAreVerifiedAndInterpretedRight) {
  Random random(1);
  for (const std::string_view text : small_programs) {
    const Program program = parse_program(text);
    const CheckData data = make_check_data(program);
    for (int trial = 0; trial < 20; ++trial) {
      const Plan plan = random_plan(program, chip_for_target("sm_90a"), random);
      const std::vector<Tiling> tilings = random_tilings(plan, random);
      const Verdict verdict = verify_plan(plan, tilings, trial);
      ASSERT_TRUE(verdict) << verdict.reason << "\n" << to_string(plan);

      std::vector<HostTensor> outputs;
      for (const Output& output : program.outputs) outputs.emplace_back(output.type).poison();
      interpret(plan, tilings, const_addresses_of(data.inputs), addresses_of(outputs));
      const Comparison result = data.reference.compare(const_addresses_of(outputs), Tolerance::Tuning);
      ASSERT_TRUE(result) << result.reason << "\n" << to_string(plan);
    }
  }
}

TEST(Plans, LongAndNestedReductionsAreVerifiedAtTheirRealSize) {
  Random random(2);
  for (const std::string_view text : {
           R"(input x: float16[32, 4096]; input w: float16[4096, 28672]; input v: float16[28672, 4096]
              let h[m < 32, j < 28672] = round(tanh(sum(k < 4096: x[m, k] * w[k, j])), float16)
              output float16[m < 32, n < 4096] = sum(j < 28672: h[m, j] * v[j, n]))",
           "input x: int8[65537, 65536] strides [1, 65537]; output int64[] = sum(a < 65537, b < 65536: x[a, b])",
       }) {
    for (int trial = 0; trial < 4; ++trial) {
      const Plan plan = random_plan(parse_program(text), chip_for_target("sm_90a"), random);
      const Verdict verdict = verify_plan(plan, random_tilings(plan, random));
      EXPECT_TRUE(verdict) << verdict.reason << "\n" << to_string(plan);
    }
  }
}

/// One kernel, written out: y[m] = sum over k of x[m, k] * (sum over j of w[k, j]).
struct Chain {
  Axis m{0, 5};
  Axis k{1, 37};
  Axis j{2, 9};
  Expr x = load(0, DType::Float32, {(Index(m) * 37) + k});
  Expr inner = state(0, Kind::Real, {k});
  Nest nest{{{DType::Float32, 185}, {DType::Float32, 333}, {DType::Float32, 5, true}},
            {m, k, j},
            1,
            {{Monoid::Sum, {k}, {j}, load(1, DType::Float32, {(Index(k) * 9) + j})},
             {Monoid::Sum, {m}, {k}, mul({x, inner})}},
            {{2, m, state(1, Kind::Real, {m})}}};
  Plan plan{parse_program("input x: float32[5, 37]; input w: float32[37, 9]\n"
                          "output float32[m < 5] = sum(k < 37: x[m, k] * sum(j < 9: w[k, j]))"),
            {},
            {{nest, {0, 1, 2}}}};
  TileProgram program = tile_program(nest, {{2, 8, 4}, 2});
};

TEST(TileProgram, PrintsItsLoops) {
  const std::string text = to_string(Chain().program);
  EXPECT_NE(text.find("tiles i0 < 5 by 2, i1 < 37 by 8, i2 < 9 by 4\n"
                      "for 3 blocks of [i0]:\n"
                      "  in 5 steps of [i1], main, split 2 ways:\n"
                      "    in 3 steps of [i2]:\n"
                      "      s0[i1] = sum(i2: b1[9 * i1 + i2])\n"),
            std::string::npos)
      << text;
}

TEST(TileProgram, EachMutationIsRejectedForItsReason) {
  const Chain c;
  ASSERT_TRUE(verify_step(c.plan, 0, c.program));
  const auto expect_fault = [&](std::string_view words, const std::function<void(TileProgram&)>& mutate) {
    TileProgram program = c.program;
    mutate(program);
    const Verdict verdict = verify_step(c.plan, 0, program);
    EXPECT_EQ(verdict.outcome, Verdict::Outcome::Different) << words;
    EXPECT_NE(verdict.reason.find(words), std::string::npos) << verdict.reason;
  };
  const auto with_term = [](const Expr& term) { return [=](TileProgram& p) { p.nest.reductions[1].term = term; }; };
  expect_fault("differs", with_term(c.x));
  expect_fault("differs", with_term(mul({load(0, DType::Float32, {(Index(c.k) * 5) + c.m}), c.inner})));
  expect_fault("differs", with_term(select(index_below(c.k, 36), mul({c.x, c.inner}), constant(0))));
  expect_fault("differs", [](TileProgram& p) { p.nest.reductions[0].monoid = Monoid::Max; });
  expect_fault("differs", [&](TileProgram& p) { p.nest.stores[0].offset = Index(4) - c.m; });
  expect_fault("exact terms", [&](TileProgram& p) { p.nest.reductions[1].exact_term = c.x; });
  expect_fault("reads buffer 0 from 1 to 185", with_term(load(0, DType::Float32, {(Index(c.m) * 37) + c.k + 1})));
  expect_fault("uses the axes", with_term(load(0, DType::Float32, {c.j})));
  expect_fault("twice", [](TileProgram& p) { p.nest.stores[0].offset = 0; });
  expect_fault("must walk", [](TileProgram& p) { p.loops[0].inner[0].axes.clear(); });
  expect_fault("not finished", [](TileProgram& p) { p.loops[0].inner.clear(); });
  expect_fault("varies with", [](TileProgram& p) { p.loops.insert(p.loops.begin(), Loop(p.loops[0].inner[0])); });
  expect_fault("cannot be split", [](TileProgram& p) { p.tiling.split = 6; });
}

TEST(Plans, WrongWiringIsRejected) {
  const Plan good = unfused_plan(Chain().plan.form, chip_for_target("sm_90a"));
  ASSERT_NO_THROW(check_plan(good));
  const std::vector<std::function<void(Plan&)>> mutations = {
      [](Plan& plan) { std::swap(plan.steps.front(), plan.steps.back()); },
      [](Plan& plan) { plan.steps.pop_back(); },
      [](Plan& plan) { plan.steps.push_back(plan.steps.back()); },
      [](Plan& plan) { plan.temporaries[0].type.dtype = DType::Float16; },
      [](Plan& plan) { plan.temporaries[0].type.strides[0] = 2; },
  };
  for (const auto& mutate : mutations) {
    Plan plan = good;
    mutate(plan);
    EXPECT_THROW(check_plan(plan), Rejection);
  }
}

}  // namespace
}  // namespace fw
