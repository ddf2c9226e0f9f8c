// Sums that depend on other reductions of their axes: their frames, their chunks and their masks.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "algebra/build.h"
#include "algebra/check.h"
#include "algebra/contraction.h"
#include "algebra/frames.h"
#include "algebra/masks.h"
#include "algebra/print.h"
#include "search/form_programs.h"
#include "search/fuse.h"
#include "search/partition.h"
#include "support/format.h"
#include "tile/bounds.h"
#include "tile/print.h"
#include "tile/step_limits.h"
#include "verify/equivalence.h"
#include "verify/interpreter.h"
#include "verify/plan_equivalence.h"
#include "verify/reference.h"

namespace fw {
namespace {

using namespace programs;

const Chip hopper = chip_for_target("sm_90a");

/// The first derived form that took a move.
Program form_by(const std::string& move, const Program& program) {
  std::string others;
  const FormSearch search = derive_forms(program, hopper, 8);
  for (const Form& form : search.forms) {
    if (std::ranges::count(names_of(form), move) != 0) return form.program;
    others += text_of(names_of(form));
  }
  for (const RefusedMove& refused : search.refused) others += format("\n{}: {}", refused.move, refused.reason);
  throw std::runtime_error(format("no form takes {}: {}", move, others));
}

/// A form with one output as one kernel, whatever the model says of that.
Plan fused(const Program& form) {
  const Values values = values_of(form, hopper);
  Step step = fuse(values, {values.definitions}, std::vector<bool>(values.all.size())).value();
  for (int& tensor : step.arguments) tensor = std::min(tensor, count_of(form.inputs));
  return {values.form, {}, {step}};
}

/// Axes of `length` go by `tile`, and the others are whole.
Tiling along(const Nest& nest, i64 length, i64 tile, int split = 1) {
  Tiling tiling{{}, split};
  for (const Axis axis : nest.axes) tiling.tiles.push_back(axis.extent == length ? tile : axis.extent);
  return tiling;
}

/// How many top-level loops walk an axis of this length.
i64 passes_over(const TileProgram& program, i64 length) {
  return std::ranges::count_if(program.loops, [&](const Loop& loop) { return volume(loop.axes) == length; });
}

void expect_right(const Program& program, const Plan& plan, const std::vector<Tiling>& tilings,
                  const std::vector<HostTensor>& inputs) {
  const Verdict verdict = verify_plan(plan, tilings);
  ASSERT_TRUE(verdict) << verdict.reason << "\n" << to_string(plan);
  std::vector<HostTensor> outputs;
  for (const Output& output : program.outputs) outputs.emplace_back(output.type).poison();
  interpret(plan, tilings, const_addresses_of(inputs), addresses_of(outputs));
  const Comparison result =
      Reference(program, const_addresses_of(inputs)).compare(const_addresses_of(outputs), Tolerance::Tuning);
  EXPECT_TRUE(result) << result.reason << "\n" << to_string(plan);
}

void expect_passes(const Program& program, const Program& form, i64 length, i64 passes) {
  const Plan plan = fused(form);
  const Tiling tiling = along(plan.steps[0].nest, length, 16, 3);
  EXPECT_EQ(passes_over(tile_program(plan.steps[0].nest, tiling), length), passes) << to_string(plan);
  expect_right(program, plan, {tiling}, random_inputs(program, 1));
}

TEST(Separation, FollowsTheAlgebraAndGivesUpWhereThatEnds) {
  const Axis k{0, 9};
  const Expr x = load(0, DType::Float32, {k});
  const Expr frame = load(1, DType::Float32, {0});
  const Expr drop = load(2, DType::Float32, {0});
  const Expr d = sub(x, frame);
  const Expr e = make(Op::Exp, {mul({constant(3), d})});
  for (const Expr& term : {e, mul({e, d, x}), mul({d, d, d}), make(Op::Pow, {sub(frame, x), constant(2)}),
                           select(index_below(k, 4), mul({e, d}), constant(0)), add({mul({e, x}), e})}) {
    const auto [scale, companions] = separate(term, {k}, {{frame, drop}}).value();
    std::vector<Expr> parts{mul({scale, term})};
    for (const auto& [coefficient, companion] : companions) {
      EXPECT_FALSE(depends_on(coefficient, k));
      parts.push_back(mul({coefficient, companion}));
    }
    EXPECT_TRUE(equivalent(add(parts), with_parts(term, {{frame, sub(frame, drop)}}))) << to_string(term);
  }
  for (const Expr& term :
       {make(Op::Tanh, {d}), make(Op::Exp, {mul({d, d})}), make(Op::Exp, {mul({d, x})}), add({e, x})})
    EXPECT_FALSE(separate(term, {k}, {{frame, drop}})) << to_string(term);
}

TEST(RunningSums, AttentionTakesOnePassUnderAnyMask) {
  for (const char* mask :
       {"true", "k <= m + 90", "(k <= m + 90) & (k > m + 50)", "k < length[0]", "k <= m + length[0]", "v[k, 0] < 0"}) {
    const Program program = make_program(masked_attention(mask), {.m = 10, .k = 100, .n = 24});
    expect_passes(program, form_by("hoist-invariant", program), 100, 1);
  }
}

TEST(RunningSums, SoDoLogsumexpEntropyCrossEntropyAndMoments) {
  const Sizes sizes{.m = 5, .k = 24, .n = 100, .type = "float32"};
  const std::string centred = "let c[m < $M, n < $N] = s[m, n] + 1000 - sum(j < $N: s[m, j] + 1000) / $N\n";
  for (const char* value : {"log(sum(n < $N: exp(s[m, n])))", "sum(n < $N: exp(below[m, n]) * below[m, n])",
                            "sum(n < $N: c[m, n] * c[m, n])", "sum(n < $N: pow(c[m, n], 4))"}) {
    const Program program = make_program(logits + centred + "output float32[m < $M] = " + value, sizes);
    expect_passes(program, starting_form(program, hopper).program, 100, 1);
  }
  const std::string entropy = logits + "output float32[m < $M] = -sum(n < $N: share[m, n] * log(share[m, n]))";
  for (const std::string& text : {cross_entropy, entropy}) {
    const Program program = make_program(text, sizes);
    expect_passes(program, form_by("hoist-offset", program), 100, 1);
  }
}

TEST(RunningSums, TheirResultsMayBeTheScoresOfOthers) {
  const Program program = make_program(scores + R"(
      let mixed[m < $M, n < $N] = sum(k < $K: shifted[m, k] * v[k, n]) / sum(k < $K: shifted[m, k])
      output float32[m < $M] = sum(n < $N: exp(mixed[m, n] - max(j < $N: mixed[m, j]))))",
                                       {.m = 3, .k = 100, .n = 8});
  expect_passes(program, program, 100, 1);
}

TEST(RunningSums, WhatDoesNotSeparateOrIsUnstableTakesTwoPasses) {
  for (const char* term :
       {"tanh(below[m, n])", "below[m, n] * below[m, n]", "exp(-0.1 * below[m, n])",
        "select(max(j < $N: s[m, j]) < 0, 0, exp(below[m, n]))", "exp(s[m, n] - sum(j < $N: s[m, j]) / $N)",
        "(s[m, n] - sum(j < $N: s[m, j]) / $N) * w[n, 0]"}) {
    const Program program = make_program(logits + "output float32[m < $M] = sum(n < $N: " + term + ")",
                                         {.m = 5, .k = 24, .n = 100, .type = "float32"});
    expect_passes(program, program, 100, 2);
  }
}

/// The verifier's reason, after a change to each running sum.
std::string fault_after(const std::string& text, const std::function<void(Reduction&)>& mutate) {
  const Plan plan = fused(starting_form(make_program(text, {.m = 70, .k = 100, .n = 100}), hopper).program);
  const Nest& nest = plan.steps[0].nest;
  Tiling tiling = along(nest, 100, 16);
  tiling.tiles[0] = 8;
  TileProgram program = tile_program(nest, tiling);
  EXPECT_TRUE(verify_step(plan, 0, program));
  for (Reduction& reduction : program.nest.reductions) mutate(reduction);
  const Verdict verdict = verify_step(plan, 0, program);
  return verdict.outcome == Verdict::Outcome::Different ? verdict.reason : "";
}

TEST(RunningSums, AMissingOrWrongRepairIsRejected) {
  const std::string entropy = logits + "output float32[m < $M] = sum(n < $N: exp(below[m, n]) * below[m, n])";
  const auto expect_fault = [&](std::string_view words, const std::function<void(Reduction&)>& mutate) {
    const std::string reason = fault_after(entropy, [&](Reduction& each) { each.shift ? mutate(each) : void(); });
    EXPECT_NE(reason.find(words), std::string::npos) << words << " is not in: " << reason;
  };
  expect_fault("not finished", [](Reduction& sum) { sum.scale = sum.shift = nullptr; });
  expect_fault("repaired wrongly", [](Reduction& sum) { sum.shift = nullptr; });
  expect_fault("repaired wrongly", [](Reduction& sum) { sum.scale = nullptr; });
  expect_fault("repaired wrongly", [](Reduction& sum) { sum.scale = recip(sum.scale); });
  expect_fault("repaired wrongly", [](Reduction& sum) { sum.shift = negate(sum.shift); });
  expect_fault("not at most 0", [](Reduction& sum) {
    const Expr exponential = nodes_of({sum.term}, Op::Exp)[0];
    sum.term = with_parts(sum.term, {{exponential, recip(make(Op::Exp, {negate(exponential->operands[0])}))}});
  });
}

TEST(StepLimits, ALimitThatIsTooTightIsRejected) {
  for (const char* mask : {"k <= m + 8", "k > m + 9", "k <= m + length[0]"}) {
    const std::string reason = fault_after(masked_scores(mask) + "output float32[m < $M] = z[m]", [&](Reduction& each) {
      for (Bound& bound : each.support) bound.index = bound.index - (bound.loaded ? 16 : 1);
    });
    EXPECT_NE(reason.find("is skipped"), std::string::npos) << mask << ": " << reason;
  }
}

TEST(StepLimits, CausalAndWindowMasksSkipWholeTiles) {
  const auto share_under = [](const char* mask) {
    const Program program = make_program(masked_attention(mask), {.m = 16384, .k = 16384, .n = 64});
    const Nest nest = fused(form_by("hoist-invariant", program)).steps[0].nest;
    const TileProgram tiled = tile_program(nest, along(nest, 16384, 128));
    return live_share(tiled, tiled.loops[tiled.main_loop]);
  };
  EXPECT_NEAR(share_under("k <= m"), 0.5, 0.01);
  EXPECT_NEAR(share_under("(k <= m) & (k > m - 1024)"), 9.0 / 128, 0.005);
  EXPECT_EQ(share_under("(k <= m) | (k < 4)"), 1);
}

TEST(StepLimits, BoundsSayWhetherTheyAreTheWholeCondition) {
  const Axis m{0, 50};
  const Axis k{1, 60};
  const Expr length = load(0, DType::Int64, {0});
  const Expr causal = make(Op::LessEqual, {position(k), position(m)});
  const Bounds both = bounds_of(make(Op::And, {causal, make(Op::Less, {position(k), length})}), {k});
  EXPECT_TRUE(both.is_exact);
  EXPECT_EQ(std::ranges::count(both.all, Bound{Index(m) - k, nullptr}), 1);
  EXPECT_EQ(std::ranges::count(both.all, Bound{Index(-1) - k, length}), 1);
  EXPECT_FALSE(bounds_of(make(Op::And, {causal, load(1, DType::Bool, {k})}), {k}).is_exact);
}

TEST(Masks, OneFromMemoryIsNotReadInThePaddingAroundIt) {
  const Axis k{0, 128};
  const Expr shown = load(0, DType::Bool, {k});
  const Expr hidden = constant(-HUGE_VAL);
  const Expr score = select(index_below(k, 100), select(shown, load(1, DType::Float32, {k}), hidden), hidden);
  const std::vector<Condition> masks = masks_of(score, Monoid::Max, {k}, Masked::Always);
  ASSERT_EQ(masks.size(), 2);
  EXPECT_EQ(nodes_of({masks[1].test}, Op::Load), std::vector{shown});
  EXPECT_EQ(std::ranges::count(unguarded_leaves({masks[1].test}), shown), 0);
}

TEST(Masks, ANanAtAHiddenPositionReachesNoOutputInAnyPlan) {
  Random random(1);
  for (const char* mask : {"k < length[0]", "k <= m + 20", "q[m, 0] * 0 + key[k, 0] < 9"}) {
    const Program program = make_program(masked_attention(mask), {.m = 10, .k = 100, .n = 24});
    const std::vector<HostTensor> inputs = random_inputs(program, 1);
    write_integer(DType::Int64, inputs[3].data(), 0, 41);
    for (const i64 hidden : {42, 99}) {
      write_element(DType::Float16, inputs[1].data(), hidden * 64, NAN);
      write_element(DType::Float16, inputs[2].data(), hidden * 24, NAN);
    }
    EXPECT_EQ(Reference(program, const_addresses_of(inputs)).finite_share(), 1);
    const std::vector<Form> forms = derive_forms(program, hopper, 4).forms;
    for (int trial = 0; trial < 8; ++trial) {
      const Plan plan = random_plan(random.pick(forms).program, hopper, random);
      std::vector<Tiling> tilings;
      for (const Step& step : plan.steps) tilings.push_back(along(step.nest, 100, 8 + random.below(64)));
      expect_right(program, plan, tilings, inputs);
    }
  }
}

i64 temporary_bytes(const Plan& plan) {
  i64 bytes = 0;
  for (const Temporary& temporary : plan.temporaries) bytes += temporary.type.span_bytes();
  return bytes;
}

TEST(Chunks, OneKernelStoresEachChunksResultsAndAnotherMergesThem) {
  for (const auto& [text, sizes] : std::vector<std::pair<std::string, Sizes>>{
           {masked_attention("true"), {.m = 4, .k = 2048, .n = 64}},
           {masked_attention("k < length[0]"), {.m = 4, .k = 1031, .n = 64}},
           {masked_scores("true") + "output $T[m < $M] = sum(k < $K: exp(below[m, k]) * below[m, k])",
            {.m = 4, .k = 1031}},
           {cross_entropy, {.m = 3, .k = 512, .n = 1100}}}) {
    const Program program = make_program(text, sizes);
    std::vector<Plan> plans;
    for (const Form& form : derive_forms(program, hopper, 8).forms) {
      if (names_of(form).empty() || names_of(form).back() != "split-dependent") continue;
      for (Plan& plan : partition(form.program, hopper, 16)) plans.push_back(std::move(plan));
    }
    const auto split = std::ranges::find_if(plans, [&](const Plan& plan) {
      return plan.steps.size() == 2 && plan.steps[0].nest.stores.size() >= 3 && temporary_bytes(plan) < 10000;
    });
    ASSERT_NE(split, plans.end()) << text << (plans.empty() ? "" : to_string(plans[0]));
    expect_right(program, *split, {along(split->steps[0].nest, 256, 96), along(split->steps[1].nest, 0, 0)},
                 random_inputs(program, 1));
  }
}

TEST(Plans, AttentionKeepsNoScoresAtAnyLength) {
  for (const i64 length : {16384, 131072}) {
    const Program program = make_program(masked_attention("k <= m"), {.m = length, .k = length, .n = 64});
    for (const Chip& chip : {hopper, host_chip()}) {
      std::vector<Plan> plans;
      for (const Form& form : derive_forms(program, chip, 8).forms)
        plans.push_back(partition(form.program, chip, 1)[0]);
      const Plan& best = *std::ranges::min_element(plans, {}, &Plan::modelled_seconds);
      EXPECT_LE(temporary_bytes(best), length * 64 * 8) << to_string(best);
    }
  }
}

TEST(Plans, TheHeadsOfAGroupAndTheirRowsAreOneAxis) {
  const Program program = parse_program(R"(
      input q: float16[8, 3, 64]; input key: float16[2, 100, 64]; input v: float16[2, 100, 32]
      let s[h < 8, m < 3, k < 100] = sum(d < 64: q[h, m, d] * key[h / 4, k, d]) / 8
      let e[h < 8, m < 3, k < 100] = exp(s[h, m, k] - max(j < 100: s[h, m, j]))
      let p[h < 8, m < 3, k < 100] = round(e[h, m, k] / sum(j < 100: e[h, m, j]), float16)
      output float16[h < 8, m < 3, n < 32] = sum(k < 100: p[h, m, k] * v[h / 4, k, n]))");
  const Nest nest = fused(form_by("hoist-invariant", program)).steps[0].nest;
  EXPECT_EQ(nest.output_axes(), (Axes{{0, 2}, {1, 12}, {2, 32}}));
  for (const Reduction& reduction : nest.reductions) {
    EXPECT_EQ(reduction.exact_term, nullptr);
    EXPECT_TRUE(nodes_of({reduction.term}, Op::Binade).empty());
  }
}

}  // namespace
}  // namespace fw
