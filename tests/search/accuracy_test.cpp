// Runs forms the way a kernel may, in fp32 and with every permitted rounding, on data that is hard for each move.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <unordered_map>

#include "algebra/build.h"
#include "algebra/check.h"
#include "algebra/print.h"
#include "graph/lower.h"
#include "search/form_programs.h"
#include "search/moves/rewriter.h"
#include "support/hash.h"
#include "verify/stability.h"

namespace fw {
namespace {

using namespace programs;
using Numbers = std::vector<double>;
using Inputs = std::vector<Numbers>;

constexpr double infinity = std::numeric_limits<double>::infinity();
const Chip chip = chip_for_target("sm_80");

/// Evaluates the first output, in float64 or as a kernel would.
class Machine {
 public:
  Machine(const Program& program, const Inputs& inputs, bool exact)
      : program_(program), inputs_(inputs), exact_(exact) {}

  Numbers run() {
    for (const Def& def : program_.definitions()) {
      Numbers& table = tables_[def.get()];
      for_each(def->parameters, [&] {
        const double value = reduce_at(*def, !exact_);
        table.push_back(std::isfinite(value) ? value : reduce_at(*def, false));  // The rescue from overflow.
      });
    }
    const Output& output = program_.outputs[0];
    Numbers result;
    for_each(axes_of(output.type.shape), [&] {
      const double value = evaluate(*output.value, false);
      result.push_back(exact_ ? value : round_to(output.type.dtype, value));
    });
    return result;
  }

 private:
  template <class Visit>
  void for_each(const Axes& axes, const Visit& visit) {
    for (i64 flat = 0, count = volume(axes); flat < count; ++flat) {
      i64 rest = flat;
      for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis->extent, ++axis)
        at_[axis->id] = rest % axis->extent;
      visit();
    }
  }

  [[nodiscard]] double rounded(double value) const { return exact_ ? value : static_cast<float>(value); }

  /// Sums pairwise, so that the error is the form's own and not that of a long chain of additions.
  double reduce_at(const Definition& def, bool narrow) {
    Numbers parts;
    for_each(def.bound, [&] { parts.push_back(evaluate(*def.body, narrow)); });
    for (std::size_t gap = 1; gap < parts.size(); gap *= 2) {
      for (std::size_t i = 0; i + gap < parts.size(); i += 2 * gap) {
        parts[i] = rounded(evaluate_real(op_of(def.monoid), parts[i], parts[i + gap]));
      }
    }
    return parts[0];
  }

  double evaluate(const Node& node, bool narrow) {
    const auto operand = [&](std::size_t i) { return evaluate(*node.operands[i], narrow); };
    if (node.op == Op::Load || node.op == Op::Apply) {
      i64 offset = 0;
      for (std::size_t d = 0; d < node.indices.size(); ++d) {
        offset *= node.def ? node.def->parameters[d].extent : program_.inputs[node.id].shape[d];
        offset += node.indices[d].evaluate(at_.data());
      }
      return node.def ? tables_[node.def.get()].at(offset) : inputs_[node.id].at(offset);
    }
    if (node.op == Op::Constant) return rounded(node.value);
    if (node.op == Op::Position) return static_cast<double>(node.indices[0].evaluate(at_.data()));
    if (node.op == Op::Round) return narrow ? round_to(node.dtype, operand(0)) : operand(0);
    if (node.op == Op::Select) return operand(operand(0) != 0 ? 1 : 2);
    double value = operand(0);
    if (node.operands.size() == 1) return rounded(evaluate_real(node.op, value));
    for (std::size_t i = 1; i < node.operands.size(); ++i) value = rounded(evaluate_real(node.op, value, operand(i)));
    return value;
  }

  const Program& program_;
  const Inputs& inputs_;
  bool exact_;
  std::vector<i64> at_ = std::vector<i64>(16);
  std::unordered_map<const Definition*, Numbers> tables_;
};

Numbers computed(const Program& program, const Inputs& inputs) { return Machine(program, inputs, false).run(); }

/// The relative L2 error of one row. NaN counts as infinite.
double error_of(const Numbers& result, const Numbers& exact, i64 start, i64 width) {
  double error = 0;
  double norm = 0;
  for (i64 i = start; i < start + width; ++i) {
    error += (result[i] - exact[i]) * (result[i] - exact[i]);
    norm += exact[i] * exact[i];
  }
  if (std::isnan(error)) return infinity;
  return error == 0 ? 0 : std::sqrt(error / norm);
}

/// The error of the worst row of `form`, as a share of what the contract allows. The program's own run here rounds less
/// often than it does operator by operator, which only makes the bound tighter.
double share_of_bound(const Program& program, const Program& form, const Inputs& inputs) {
  const TensorType& type = program.outputs[0].type;
  const Numbers exact = Machine(program, inputs, true).run();
  const Numbers written = computed(program, inputs);
  const Numbers result = computed(form, inputs);
  const i64 width = type.shape.back();
  double worst = 0;
  for (i64 start = 0; start < count_of(exact); start += width) {
    const double own = error_of(written, exact, start, width);
    const double bound = std::max(std::isfinite(own) ? 2 * own : 0, 4 * unit_roundoff(type.dtype));
    worst = std::max(worst, error_of(result, exact, start, width) / bound);
  }
  return worst;
}

/// Turns a normal sample into element `column` of a row of input `input`.
using Shaper = double (*)(double sample, int input, i64 column);

Inputs make_inputs(const Program& program, Shaper shape) {
  Random random(7);
  Inputs inputs;
  for (const TensorType& type : program.inputs) {
    Numbers& values = inputs.emplace_back();
    for (i64 i = 0; i < type.elements(); ++i) {
      const double sample = 2 * (random.uniform() + random.uniform() + random.uniform() - 1.5);
      values.push_back(round_to(type.dtype, shape(sample, count_of(inputs) - 1, i % type.shape.back())));
    }
  }
  return inputs;
}

// Input 0 is the activation and input 2 the gain. Rows are 1,024 wide, so a pivot samples columns 4, 13, 22...
double ordinary(double v, int input, i64 /*column*/) { return input == 1 ? v / 32 : v; }
double large_mean(double v, int input, i64 k) { return input == 0 ? v + 1000 : ordinary(v, input, k); }
double tiny(double v, int input, i64 k) {
  return input == 0 ? v * 3e-3 : ordinary(v, input, k) * (input == 1 ? 32 : 1e-4);
}
double huge(double v, int input, i64 k) {
  return input == 1 ? v / 1024 : ordinary(v, input, k) * (input == 0 ? 1e4 : 100);
}
double outliers(double v, int input, i64 k) {
  return input == 0 && (k == 0 || k == 13 || k == 700) ? 3e4 : ordinary(v, input, k);
}
double late_outlier(double v, int input, i64 k) {
  return input == 0 ? (k == 700 ? 6e4 : v / 8) : ordinary(v, input, k);
}
double muted_outlier(double v, int input, i64 k) {
  if (k == 13 && input != 1) return input == 0 ? 5000 : 0;
  return ordinary(v, input, k) * (input == 3 ? 0 : 1);
}
double zero_prefix(double v, int input, i64 k) { return input == 0 && k < 64 ? 0 : tiny(v, input, k); }
double ramp(double v, int input, i64 k) { return input == 0 ? v + static_cast<double>(k) : ordinary(v, input, k); }
double positive_weights(double v, int input, i64 k) { return input == 0 ? v : 1 + (ordinary(v, input, k) / 4); }
double constant_rows(double v, int input, i64 k) { return input == 0 ? 1234.5 : ordinary(v, input, k); }

const std::map<std::string, Shaper> hard_data{
    {"ordinary", ordinary},
    {"large mean", large_mean},
    {"tiny", tiny},
    {"huge", huge},
    {"outliers", outliers},
    {"late outlier", late_outlier},
    {"zero prefix", zero_prefix},
    {"muted outlier", muted_outlier},
    {"ramp", ramp},
    {"constant", constant_rows},
    {"positive weights", positive_weights},
};

Sizes small(const std::string& type = "float16") { return {.m = 1, .k = 1024, .n = 64, .type = type}; }

/// Takes each move at its first site that the gate passes, until there is none, whatever it costs.
Program after_moves(const Program& program, const std::vector<std::string>& names) {
  Rewriter rewriter(chip);
  Program form = program;
  for (const std::string& name : names) {
    const Move& move = *std::ranges::find(all_moves(), name, &Move::name);
    std::optional<Rewritten> next;
    for (Proposal* site : rewriter.sites(form, move)) {
      if (!next) next = rewriter.apply_at(form, *site);
    }
    EXPECT_TRUE(next.has_value()) << name;
    if (next) form = next->program;
  }
  return form;
}

const std::vector<std::string> folding{"distribute", "hoist-offset", "hoist-offset"};

void expect_contract(const Program& program, const std::vector<std::string>& moves) {
  const Program form = after_moves(program, moves);
  for (const auto& [name, shape] : hard_data) {
    EXPECT_LE(share_of_bound(program, form, make_inputs(program, shape)), 1) << name << " data, " << moves.back();
  }
}

TEST(Accuracy, HoistingAScale) {
  for (const std::string type : {"float16", "bfloat16", "float32"}) {
    expect_contract(make_program(rms_gain_linear, small(type)), {"hoist-invariant"});
  }
}

TEST(Accuracy, FoldingAMean) {
  for (const std::string type : {"float16", "bfloat16"}) {
    expect_contract(make_program(layer_norm_linear, small(type)), folding);
  }
}

TEST(Accuracy, AVarianceInOnePass) {
  for (const std::string type : {"float16", "float32"}) {
    expect_contract(make_program(layer_norm, {.m = 6, .k = 1024, .type = type}), {"hoist-offset"});
  }
}

TEST(Accuracy, DistributingFactoringReorderingAndSplitting) {
  expect_contract(make_program(biased_linear, small()), {"distribute"});
  expect_contract(make_program(plain_product, {.m = 1, .k = 1001, .n = 64}), {"split-reduction"});
  const Sizes sizes{.m = 1, .k = 96, .n = 64};
  for (const Shaper shape : {ordinary, tiny, outliers}) {
    for (const auto& [text, move] : {std::pair(two_weights, "factor"), std::pair(chain_from_left, "reorder-chain"),
                                     std::pair(chain_from_right, "reorder-chain")}) {
      const Program program = make_program(text, sizes);
      EXPECT_LE(share_of_bound(program, after_moves(program, {move}), make_inputs(program, shape)), 1) << move;
    }
  }
}

TEST(Accuracy, ANanReachesItsRowAndNoOther) {
  const Program program = make_program(layer_norm_linear, {.m = 2, .k = 128, .n = 4});
  const Program form = after_moves(program, folding);
  for (const i64 column : {0, 5, 127}) {
    Inputs inputs = make_inputs(program, ordinary);
    inputs[0][column] = std::nan("");
    const Numbers result = computed(form, inputs);
    for (int i = 0; i < 8; ++i) EXPECT_EQ(std::isnan(result[i]), i < 4);
  }
}

/// A few random layers on a small matrix.
Program random_program(Random& random) {
  Graph graph;
  const DType type = random.pick(std::vector{DType::Float16, DType::Float16, DType::BFloat16, DType::Float32});
  const auto width = [&] { return random.pick(std::vector<i64>{1, 3, 8, 26, 40}); };
  const auto input = [&](const Shape& shape) { return graph.new_input(shape, type); };
  Tensor x = input({random.pick(std::vector<i64>{1, 2, 6}), random.chance(0.1) ? 530 : width()});
  for (i64 layers = 2 + random.below(4); layers > 0; --layers) {
    const i64 m = x.shape()[0];
    const i64 k = x.shape()[1];
    const i64 n = width();
    switch (random.below(14)) {
      case 0: x = graph.rms_norm(x, {}, input({k})); break;
      case 1: x = graph.layer_norm(x, {}, input({k}), input({k})); break;
      case 2: x = graph.softmax(x, random.below(2)); break;
      case 3: x = graph.exp(x * 0.125) / graph.reduction(graph.exp(x * 0.125), random.below(2)); break;
      case 4: x = graph.matmul(x, input({k, n})) - graph.matmul(x, input({k, n})) * 0.3; break;
      case 5: x = x + input({k}); break;
      case 6: x = x * input(random.chance(0.5) ? Shape{m, 1} : Shape{k}); break;
      case 7: x = random.chance(0.5) ? graph.transpose(x, 0, 1) : graph.reshape(x, {k, m}); break;
      case 8: x = graph.matmul(input({n, m}), x); break;
      case 9: x = graph.concat({x, input({2, k})}, 0); break;
      case 10:
        x = graph.matmul(x, input({k, 32}));
        x = graph.matmul(x, graph.dequantize(input({32, n}), input({2, n}), {.group_size = {16}, .dim = {0}}));
        break;
      default: x = graph.matmul(x, input({k, n}));
    }
  }
  if (x.shape()[0] * x.shape()[1] <= 8 && random.chance(0.5)) {
    const Tensor scores = graph.matmul(x, input({x.shape()[1], 530})) * 0.3;
    const Tensor visible = graph.less(graph.iota({530}), 500);
    x = graph.matmul(graph.softmax(graph.where(visible, scores, -HUGE_VAL)), input({530, 3}));
  }
  graph.mark_output(x);
  return program_of(graph);
}

TEST(Accuracy, RandomMovesOnRandomProgramsKeepTheirValue) {
  std::map<std::string_view, int> uses;
  for (u64 seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Program program = random_program(random);
    Rewriter rewriter(chip);
    Program form = program;
    for (int step = 0; step < 20; ++step) {
      const Move& move = all_moves()[random.below(count_of(all_moves()))];
      const std::vector<Proposal*> sites = rewriter.sites(form, move);
      const auto next = sites.empty() ? std::nullopt : rewriter.apply_at(form, *random.pick(sites));
      if (!next) continue;
      ++uses[move.name];
      form = next->program;
      EXPECT_TRUE(rewriter.is_proved(*next->taken[0])) << "seed " << seed << ", " << move.name;
    }
    check_program(form);
    const Inputs inputs = make_inputs(program, [](double v, int, i64) { return v / 2; });
    const Numbers exact = Machine(program, inputs, true).run();
    EXPECT_LT(error_of(Machine(form, inputs, true).run(), exact, 0, count_of(exact)), 1e-9) << to_string(form);
  }
  EXPECT_EQ(uses.size(), all_moves().size());
}

/// The gate refuses `unsafe` for this reason, and it is right to: on this data the form breaks the contract.
void expect_refused(const std::string& text, const std::string& unsafe, const Sizes& sizes, Shaper shape,
                    const std::string& reason) {
  const Program program = make_program(text, sizes);
  const Program form = make_program(unsafe, sizes);
  const auto refusal = why_unstable(program.outputs[0].value, form.outputs[0].value);
  EXPECT_NE(refusal.value_or("").find(reason), std::string::npos) << refusal.value_or("passed");
  EXPECT_GT(share_of_bound(program, form, make_inputs(program, shape)), 1) << reason;
}

const std::string output = "output $T[m < $M, n < $N] = ";

TEST(Gate, RefusesAnUnscaledOperand) {
  expect_refused(rms_gain_linear, layer + output + "sum(k < $K: operand(x[m, k] * g[k]) * w[n, k]) * rsqrt(square[m])",
                 small(), tiny, "no scale");
}

TEST(Gate, RefusesCancellationWithoutAPivot) {
  expect_refused(layer_norm,
                 layer + "output $T[m < $M, k < $K] = centred[m, k] * rsqrt(square[m] - mean[m] * mean[m] + 9e-6)",
                 small("float32"), large_mean, "without a pivot");
  expect_refused(
      times_weights("centred[m, k] * g[k]"),
      layer + output + "sum(k < $K: operand(x[m, k] * g[k]) * w[n, k]) - mean[m] * sum(k < $K: g[k] * w[n, k])",
      small("bfloat16"), large_mean, "without a pivot");
}

TEST(Gate, RefusesToSeparateTermsThatMayCancel) {
  const Shaper opposite = [](double v, int input, i64 /*column*/) {
    if (input == 2) return 3.0;
    return input == 1 ? v : v + (input == 0 ? 100 : -300);
  };
  const std::string bias = " + sum(k < $K: b[k] * w[n, k])";
  expect_refused(times_weights("x[m, k] * g[k] + b[k]"),
                 layer + output + "sum(k < $K: operand(x[m, k] * g[k]) * w[n, k])" + bias, small("bfloat16"), opposite,
                 "rounded apart");
  expect_refused(
      biased_linear, layer + output + "sum(k < $K: x[m, k] * w[n, k])" + bias, small("float32"),
      [](double v, int input, i64 /*column*/) { return input == 1 ? v : v + (input == 0 ? 300 : -300); }, "cancel");
}

TEST(Gate, RefusesAPivotedProductInFloat32) {
  const Program program = make_program(times_weights("centred[m, k]"), {.m = 8, .k = 4096, .n = 64, .type = "float32"});
  const Expr before = program.outputs[0].value;
  Program form = program;
  form.outputs[0].value = hoist_offset(before, chip).at(0).value;
  EXPECT_NE(why_unstable(before, form.outputs[0].value).value_or("").find("no bits to spare"), std::string::npos);
  EXPECT_GT(share_of_bound(program, form, make_inputs(program, positive_weights)), 1);
}

TEST(Gate, RefusesAShiftThatIsNotTheMaximum) {
  const std::string weights = "output $T[m < $M, k < $K] = ";
  expect_refused(
      scores + weights + "softmax[m, k]",
      scores + "let f[m < $M, k < $K] = exp(s[m, k] + 3 * max(j < $K: s[m, j]))\n" + weights +
          "f[m, k] / sum(j < $K: f[m, j])",
      {.m = 1, .k = 128, .n = 1}, [](double v, int, i64) { return v * 2; }, "at most 0");
}

TEST(Shift, AnUnshiftedAttentionDoesNotOverflow) {
  for (const std::string& text : {attention_unshifted, attention_divided_last}) {
    const Program program = make_program(text, {.m = 2, .k = 256, .n = 4});
    const Inputs inputs = make_inputs(program, [](double, int input, i64) { return input == 2 ? 3.0 : 2.0; });
    EXPECT_TRUE(std::isnan(computed(program, inputs)[0]));
    EXPECT_EQ(computed(starting_form(program, chip).program, inputs), Numbers(8, 3));
  }
}

/// The starting form of a value of `x`, a row of three, on one such row.
double shifted_value(const std::string& value, const Numbers& x) {
  const Program program =
      parse_program("input x: float32[3]; let z = sum(k < 3: exp(x[k])); output float32[] = " + value);
  return computed(starting_form(program, chip).program, {x})[0];
}

TEST(Shift, EveryNormalisingSumStaysInRange) {
  const Numbers x{1000, 1000, -1000};
  EXPECT_FLOAT_EQ(shifted_value("log(z)", x), 1000 + std::log(2));
  EXPECT_FLOAT_EQ(shifted_value("log(1 + z / 2)", x), 1000);
  EXPECT_FLOAT_EQ(shifted_value("log(z)", {-1000, -1000, -2000}), -1000 + std::log(2));
  EXPECT_FLOAT_EQ(shifted_value("exp(x[0]) / z", x), 0.5);
  EXPECT_FLOAT_EQ(shifted_value("exp(x[0]) / (z + 1e-9)", x), 0.5);
  EXPECT_FLOAT_EQ(shifted_value("exp(x[0] + 1) / z", x), std::exp(1) / 2);
  EXPECT_FLOAT_EQ(shifted_value("sum(k < 3: exp(x[k]) * x[k]) / z", x), 1000);
  EXPECT_FLOAT_EQ(shifted_value("exp(x[0]) / z * exp(x[1]) / z", x), 0.25);
  EXPECT_EQ(shifted_value("exp(x[0] * -1.7e14) / sum(k < 3: exp(x[k] * -1.7e14))", {1, 2, 3}), 1);
}

TEST(Shift, MasksKeepTheirMeaning) {
  const Numbers none{-infinity, -infinity, -infinity};
  EXPECT_EQ(shifted_value("log(z)", none), -infinity);
  EXPECT_EQ(shifted_value("log(z)", {0, infinity, 0}), infinity);
  EXPECT_TRUE(std::isnan(shifted_value("log(z)", {0, std::nan(""), 0})));
  EXPECT_TRUE(std::isnan(shifted_value("exp(x[0]) / z", none)));
  EXPECT_EQ(shifted_value("exp(x[0]) / (z + 1e-9)", none), 0);
  const std::string masked = "log(sum(k < 3: select(x[k] < 5000, exp(x[k]), 0)))";
  EXPECT_FLOAT_EQ(shifted_value(masked, {200, 1e9, std::nan("")}), 200);
}

}  // namespace
}  // namespace fw
