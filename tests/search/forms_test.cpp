#include "search/forms.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/print.h"
#include "search/form_programs.h"
#include "search/moves/rewriter.h"
#include "support/error.h"
#include "verify/equivalence.h"

namespace fw {
namespace {

using namespace programs;
using Names = std::vector<std::string>;

const Chip hopper = chip_for_target("sm_90a");
const Chip ampere = chip_for_target("sm_80");
const Chip processor{.target = "cpu",
                     .cores = 16,
                     .lanes = 8,
                     .memory_bytes_per_second = 5e10,
                     .vector_flops = 1e12,
                     .launch_seconds = 2e-6};

/// The form with the least measure. Also checks that every form replays, and that the verifier refused no move.
Form best_form(const Program& program, const Chip& chip = hopper) {
  const FormSearch search = derive_forms(program, chip, 5);
  for (const RefusedMove& refused : search.refused)
    EXPECT_TRUE(refused.reason.starts_with("unstable")) << refused.reason;
  for (const Form& form : search.forms) {
    EXPECT_EQ(replay(program, chip, form.derivation).fingerprint(), form.program.fingerprint());
  }
  Meter meter(chip);
  return std::ranges::min(search.forms, {}, [&](const Form& form) { return meter.measure(form.program).total(); });
}

std::vector<Def> contractions_of(const Program& program) {
  std::vector<Def> found = program.definitions();
  std::erase_if(found, [](const Def& def) { return !as_contraction(def->monoid, def->bound, def->body); });
  return found;
}

bool multiplies_loads(const Def& def) {
  return def->body->operands.size() == 2 &&
         std::ranges::all_of(def->body->operands, [](const Expr& factor) { return factor->op == Op::Load; });
}

/// Whether a reduction waits for another that is as long.
bool has_dependent_passes(const Program& program) {
  return std::ranges::any_of(program.definitions(), [](const Def& def) {
    return std::ranges::any_of(definitions_of({def->body}), [&](const Def& producer) {
      return volume(producer->bound) > 64 && volume(producer->bound) == volume(def->bound);
    });
  });
}

TEST(Forms, ARowScaleMovesPastAProduct) {
  for (const Chip* chip : {&hopper, &ampere, &processor}) {
    const Form form = best_form(make_program(rms_linear, {.n = 28672}), *chip);
    EXPECT_EQ(names_of(form), Names{"hoist-invariant"});
    EXPECT_TRUE(multiplies_loads(contractions_of(form.program).at(0)));
  }
}

TEST(Forms, OnlyANewFloat16OperandIsScaled) {
  const auto is_scaled = [](const std::string& text, const Sizes& sizes, const Chip& chip) {
    const Form form = best_form(make_program(text, sizes), chip);
    EXPECT_EQ(names_of(form), Names{"hoist-invariant"});
    return !nodes_of(form.program.values(), Op::Binade).empty();
  };
  EXPECT_TRUE(is_scaled(rms_gain_linear, {}, hopper));
  EXPECT_FALSE(is_scaled(rms_gain_linear, {.type = "bfloat16"}, hopper));
  EXPECT_FALSE(is_scaled(rms_gain_linear, {}, processor));
  EXPECT_FALSE(is_scaled(attention, {.m = 4096, .k = 512, .n = 64}, hopper));
}

TEST(Forms, SpellingsOfOneProgramMeet) {
  const auto best = [](const std::string& text, const Sizes& sizes) {
    return to_string(best_form(make_program(text, sizes)).program);
  };
  const std::string scaled_last =
      layer + "output $T[m < $M, n < $N] = sum(k < $K: x[m, k] * w[n, k]) * rsqrt(square[m])";
  EXPECT_EQ(best(times_weights("x[m, k] / sqrt(square[m])"), {}), best(rms_linear, {}));
  EXPECT_EQ(best(scaled_last, {}), best(rms_linear, {}));
  const Sizes head{.m = 4096, .k = 512, .n = 64};
  EXPECT_EQ(best(attention_unshifted, head), best(attention, head));
  EXPECT_EQ(best(attention_divided_last, head), best(attention, head));
}

TEST(Forms, ALayerNormFoldsPastAProductInOnePass) {
  for (const std::string type : {"float16", "bfloat16"}) {
    const Program program = make_program(layer_norm_linear, {.type = type});
    const Form form = best_form(program);
    EXPECT_TRUE(has_dependent_passes(program));
    EXPECT_FALSE(has_dependent_passes(form.program)) << to_string(form.program);
    for (const Def& def : contractions_of(form.program)) {
      EXPECT_TRUE(as_contraction(def->monoid, def->bound, def->body)->half_type.has_value());
    }
    const Def widest =
        std::ranges::max(contractions_of(form.program), {}, [](const Def& def) { return volume(def->parameters); });
    EXPECT_EQ(nodes_of({widest->body}, Op::Binade).size(), type == "float16" ? 1 : 0);
  }
}

TEST(Forms, AVarianceTakesOnePass) {
  const Form form = best_form(make_program(layer_norm, {.type = "float32"}));
  EXPECT_EQ(names_of(form), Names{"hoist-offset"});
  EXPECT_FALSE(has_dependent_passes(form.program));
}

TEST(Forms, ARefusalIsReported) {
  const FormSearch search = derive_forms(make_program(layer_norm_linear, {.type = "float32"}), hopper, 5);
  ASSERT_FALSE(search.refused.empty());
  EXPECT_EQ(search.refused[0].move, "distribute");
  EXPECT_TRUE(search.refused[0].reason.starts_with("unstable: ")) << search.refused[0].reason;
}

double products_in(const Program& program) {
  double products = 0;
  for (const Def& def : contractions_of(program)) products += static_cast<double>(volume(def->body->axes));
  return products;
}

TEST(Forms, AChainTurnsEitherWay) {
  for (const Chip* chip : {&hopper, &processor}) {
    const Sizes few_rows{.m = 2048};
    EXPECT_EQ(products_in(best_form(make_program(chain_from_right, few_rows), *chip).program), 2.0 * 2048 * 4096 * 16);
    const Sizes narrow{.m = 1 << 20, .k = 4, .n = 4};
    EXPECT_EQ(products_in(best_form(make_program(chain_from_left, narrow), *chip).program), (16.0 * (1 << 20)) + 256);
  }
}

TEST(Forms, ALongChainEndsUpMultiplyingItsThinSideFirst) {
  const Program program = make_program(R"(
    input a: $T[$K, $K]; input b: $T[$K, $K]; input c: $T[$K, $K]; input d: $T[$K, $K]; input v: $T[$K, 8]
    let ab[i < $K, j < $K] = sum(k < $K: a[i, k] * b[k, j])
    let abc[i < $K, j < $K] = sum(k < $K: operand(ab[i, k]) * c[k, j])
    let abcd[i < $K, j < $K] = sum(k < $K: operand(abc[i, k]) * d[k, j])
    output $T[i < $K, j < 8] = sum(k < $K: operand(abcd[i, k]) * v[k, j]))");
  for (const Chip* chip : {&hopper, &processor}) {
    EXPECT_EQ(products_in(best_form(program, *chip).program), 4.0 * 4096 * 4096 * 8);
  }
}

TEST(Forms, ProductsThatShareAnOperandMerge) {
  const Form form = best_form(make_program(two_weights, {.m = 8192}));
  EXPECT_EQ(names_of(form), Names{"factor"});
  EXPECT_EQ(contractions_of(form.program).size(), 1);
}

TEST(Forms, ABiasMovesPastAProductSoThatAChainCanTurn) {
  const Form form = best_form(make_program(R"(
    input x: $T[$M, 128]; input u: $T[128, $K]; input b: $T[$K]; input v: $T[$K, 128]
    output $T[m < $M, n < 128] = sum(k < $K: operand(sum(j < 128: x[m, j] * u[j, k]) + b[k]) * v[k, n]))",
                                           {.m = 65536}));
  EXPECT_LT(products_in(form.program), 65536.0 * 128 * 128 * 1.1);
}

TEST(Forms, ALongReductionWithFewResultsIsSplit) {
  const Program total = parse_program(R"(
    input x: int8[65537, 65536]
    output int64[] = sum(i < 65537, j < 65536: x[i, j]))");
  const Program peak = parse_program("input x: float32[3, 1000003]; output float32[i < 3] = max(j < 1000003: x[i, j])");
  for (const Chip* chip : {&hopper, &processor}) {
    for (const Program& program : {total, peak})
      EXPECT_EQ(names_of(best_form(program, *chip)).at(0), "split-reduction");
  }
  const Program thin = make_program(plain_product, {.k = 14336, .n = 1024});
  const Form split = best_form(thin, ampere);
  EXPECT_EQ(names_of(split), Names{"split-reduction"});
  EXPECT_TRUE(multiplies_loads(contractions_of(split.program).at(0)));
  EXPECT_EQ(volume(contractions_of(split.program).at(0)->bound) % 64, 0);
}

TEST(Forms, AProgramWithNothingToGainHasOneForm) {
  const std::string gated = R"(
    input x: $T[$M, $K]; input u: $T[$K, $N]; input v: $T[$K, $N]
    output $T[m < $M, n < $N] = tanh(sum(k < $K: x[m, k] * u[k, n])) * sum(k < $K: x[m, k] * v[k, n]))";
  for (const std::string& text : {plain_product, gated}) {
    EXPECT_EQ(derive_forms(make_program(text), hopper, 5).forms.size(), 1);
  }
}

TEST(Forms, TheStartOnlyShiftsExponentsThatNormalise) {
  const Sizes head{.k = 256, .n = 64};
  const Form start = starting_form(make_program(attention_unshifted, head), hopper);
  EXPECT_EQ(names_of(start), Names{"subtract-maximum"});
  EXPECT_EQ(to_string(start.program), to_string(make_program(attention, head)));
  for (const std::string& text : {attention, rms_linear, scores + "output $T[m < $M] = z[m]",
                                  scores + "output $T[m < $M, k < $K] = 3 / (1 + e[m, k])"}) {
    const Program program = make_program(text, head);
    EXPECT_EQ(starting_form(program, hopper).program.fingerprint(), program.fingerprint());
  }
}

TEST(Forms, AProcessorRoundsNothing) {
  for (const Form& form : derive_forms(make_program(two_weights, {.m = 8192}), processor, 5).forms) {
    EXPECT_EQ(to_string(form.program).find("round"), std::string::npos);
  }
  EXPECT_EQ(to_string(starting_form(make_program(rms_linear), processor).program).find("round"), std::string::npos);
}

TEST(Forms, APassedDeadlineLeavesTheStart) {
  const FormSearch search = derive_forms(make_program(attention_unshifted), hopper, 5, Deadline(0));
  ASSERT_EQ(search.forms.size(), 1);
  EXPECT_EQ(names_of(search.forms[0]), Names{"subtract-maximum"});
}

TEST(Forms, ADeepProgramIsRewrittenInEveryLayer) {
  std::string text = "input x: $T[$M, $K]; input w: $T[$K, $K]\nlet h0[m < $M, k < $K] = x[m, k]\n";
  const int layers = 50;
  for (int i = 0; i < layers; ++i) {
    text += format(
        "let r{}[m < $M] = rsqrt(sum(k < $K: h{}[m, k] * h{}[m, k]) / $K + 1e-6)\n"
        "let h{}[m < $M, n < $K] = tanh(sum(k < $K: operand(h{}[m, k] * r{}[m]) * w[k, n]))\n",
        i, i, i, i + 1, i, i);
  }
  const Form form = best_form(
      make_program(text + format("output $T[m < $M, n < $K] = h{}[m, n]", layers), {.k = 1024, .type = "bfloat16"}));
  EXPECT_EQ(names_of(form), Names{"hoist-invariant"});
  for (const Def& def : contractions_of(form.program)) {
    const std::vector<Expr> factors = factors_of(as_contraction(def->monoid, def->bound, def->body)->left);
    EXPECT_TRUE(factors[0]->op == Op::Load || factors[0]->operands[0]->op == Op::Tanh);
  }
}

TEST(Forms, ReplayRefusesWhatDoesNotApply) {
  const Program program = make_program(rms_linear);
  const auto message = [&](const MoveUse& use) -> std::string {
    try {
      replay(program, hopper, {use});
    } catch (const ValueError& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_NE(message({"hoist", 0}).find("the moves are subtract-maximum, mask-operand"), std::string::npos);
  EXPECT_NE(message({"hoist-invariant", 1}).find("does not apply at site 1"), std::string::npos);
  EXPECT_NE(message({"factor", MoveUse::everywhere}).find("does not apply"), std::string::npos);
  EXPECT_EQ(message({"hoist-invariant", 0}), "");
}

TEST(Moves, TheVerifierAcceptsEveryProposal) {
  const std::string log_sum = scores + "output $T[m < $M] = log(z[m])";
  for (const Move& move : all_moves()) {
    int proposals = 0;
    for (const std::string& text : {rms_gain_linear, layer_norm_linear, layer_norm, attention_divided_last, log_sum,
                                    chain_from_left, chain_from_right, two_weights, biased_linear, grouped_linear,
                                    cross_entropy, masked_attention("k < length[0]")}) {
      Rewriter rewriter(ampere);
      for (Proposal* site : rewriter.sites(make_program(text, {.m = 5, .k = 1001, .n = 70}), move)) {
        EXPECT_TRUE(rewriter.is_proved(*site)) << move.name << ": " << rewriter.refused().back().reason;
        ++proposals;
      }
    }
    EXPECT_GT(proposals, 0) << move.name;
  }
}

TEST(Moves, AWrongMoveIsRefused) {
  const Move doubling{.name = "double", .propose = [](const Expr& applied, const Chip&) {
                        return Rewrites{{mul({constant(2), applied})}};
                      }};
  Rewriter rewriter(hopper);
  EXPECT_FALSE(rewriter.is_proved(*rewriter.sites(make_program(plain_product), doubling).at(0)));
  EXPECT_TRUE(rewriter.refused().at(0).reason.starts_with("unverified: "));
}

}  // namespace
}  // namespace fw
