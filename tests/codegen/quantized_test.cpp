// Quantized layers, from the graph through the search to kernels on the emulator and on this machine.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "algebra/contraction.h"
#include "algebra/packed.h"
#include "algebra/print.h"
#include "codegen/gpu_kernels.h"
#include "graph/lower.h"
#include "search/constants.h"
#include "search/forms.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/format.h"
#include "tile/print.h"
#include "verify/plan_equivalence.h"
#include "verify/reference.h"

namespace fw {
namespace {

using fusewright::PackedType;

enum class Weights : std::uint8_t { Int4, Gptq, Awq, Mxfp4, Nvfp4, Int8, Fp8 };
enum class Activations : std::uint8_t { Half, Fp8PerTensor, Fp8PerToken };

struct Layer {
  Weights weights = Weights::Int4;
  Activations activations = Activations::Half;
  /// Adds a norm before it, a second weight and a gate after it, and an adapter.
  bool fused = false;
  DType dtype = DType::Float16;
  i64 m = 8;
  i64 k = 512;
  i64 n = 136;

  /// As [K, N].
  [[nodiscard]] Tensor weight(Graph& graph) const {
    const auto input = [&](const Shape& shape, auto type) { return graph.new_input(shape, {}, type, true); };
    const auto by_rows = [&](auto codes, const Tensor& scale, fusewright::Quantization how) {
      how.dtype = dtype;
      return graph.transpose(graph.dequantize(input({n, k}, codes), scale, how), 0, 1);
    };
    const auto in_words = [&](const Shape& shape, i64 packed_dim, const Shape& order) {
      const Tensor zero = graph.unpack(input({k / 128, n / 8}, DType::Int32), PackedType::UInt4, 1, order);
      const Tensor scale = input({k / 128, n}, dtype);
      return graph.dequantize(input(shape, DType::Int32), scale,
                              {zero, {128}, {0}, PackedType::UInt4, packed_dim, order});
    };
    switch (weights) {
      case Weights::Int4:
        return by_rows(PackedType::UInt4, input({n, k / 128}, dtype), {input({n, k / 128}, dtype), {128}});
      case Weights::Gptq: return in_words({k / 8, n}, 0, {});
      case Weights::Awq: return in_words({k, n / 8}, 1, {0, 2, 4, 6, 1, 3, 5, 7});
      case Weights::Mxfp4:
        return by_rows(PackedType::Float4E2M1, input({n, k / 32}, PackedType::Float8E8M0), {.group_size = {32}});
      case Weights::Nvfp4:
        return by_rows(PackedType::Float4E2M1, input({n, k / 16}, DType::Float8E4M3), {.group_size = {16}});
      case Weights::Int8: return by_rows(DType::Int8, input({n, 1}, dtype), {});
      case Weights::Fp8: break;
    }
    return by_rows(DType::Float8E4M3, input({}, DType::Float32), {});
  }

  [[nodiscard]] Graph graph() const {
    Graph graph;
    Tensor x = graph.new_input({m, k}, activations == Activations::Half ? dtype : DType::Float8E4M3);
    if (activations != Activations::Half) {
      const Shape scales = activations == Activations::Fp8PerToken ? Shape{m, 1} : Shape{};
      x = graph.dequantize(x, graph.new_input(scales, DType::Float32), {.dtype = dtype});
    }
    if (fused) x = graph.rms_norm(x, {}, graph.new_input({k}, dtype));
    Tensor y = graph.matmul(x, weight(graph));
    if (fused) {
      const Tensor down = graph.matmul(x, graph.new_input({k, 16}, dtype));
      y = y + graph.matmul(down, graph.new_input({16, n}, dtype));
      y = y * graph.silu(graph.matmul(x, weight(graph)));
    }
    graph.mark_output(y);
    return graph;
  }

  [[nodiscard]] Program program() const { return program_of(graph()); }
};

const std::vector<Layer> modes = {
    {Weights::Int4},
    {Weights::Int8},
    {Weights::Fp8, Activations::Fp8PerTensor},
    {Weights::Mxfp4, Activations::Fp8PerTensor},
    {Weights::Nvfp4, Activations::Fp8PerToken},
};

/// Whether every product with an operand of 8 bits or fewer is fit for matrix units, and has no scale in that operand.
bool has_bare_codes(const Plan& plan) {
  int products = 0;
  for (const Step& step : plan.steps) {
    for (const Reduction& reduction : step.nest.reductions) {
      const auto product = as_contraction(reduction.monoid, reduction.over, reduction.term);
      if (!product || !product->half_type) continue;
      const auto is_scaled = [](const Expr& side) { return side->op == Op::Round && side->operands[0]->op == Op::Mul; };
      if (is_scaled(product->left) || is_scaled(product->right) || reduction.exact_term) return false;
      ++products;
    }
  }
  return products > 0;
}

TEST(Quantized, TheSearchLeavesOnlyExactCodesInTheInnerSum) {
  // With very small groups the model would rather cut the sum over them from the product, or the decoding.
  const Handicap fusing = [](const Nest& nest) { return nest.reductions.size() < 2 ? 1e3 : 1; };
  for (Layer layer : modes) {
    layer.k = layer.n = 4096;
    const auto is_bare = [&](const Form& form) {
      const Plan plan = partition(form.program, hopper(), 1, Deadline(), fusing)[0];
      return !form.derivation.empty() && plan.steps.size() == 1 && has_bare_codes(plan);
    };
    EXPECT_TRUE(std::ranges::any_of(derive_forms(layer.program(), hopper(), 4).forms, is_bare))
        << to_string(layer.program());
  }
}

TEST(Quantized, AZeroPointStaysWhereTheOtherOperandIsRounded) {
  Graph graph;
  graph.mark_output(graph.matmul(graph.tanh(graph.new_input({8, 4096})), Layer{.k = 4096, .n = 4096}.weight(graph)));
  const FormSearch search = derive_forms(program_of(graph), hopper(), 8);
  for (const Form& form : search.forms)
    EXPECT_EQ(std::ranges::count(form.derivation, "hoist-offset", &MoveUse::name), 0);
  EXPECT_TRUE(std::ranges::any_of(search.refused, [](const RefusedMove& refused) {
    return refused.reason.find("without its zero point") != std::string::npos;
  }));
}

TEST(Quantized, AScaleThatMayBeNaNIsVerifiedInEitherOrderOfItsProduct) {
  const Layer layer{.weights = Weights::Mxfp4, .k = 4096, .n = 4096};
  const Plan plan = partition(layer.program(), hopper(), 1)[0];
  ASSERT_EQ(plan.steps.size(), 1);
  ASSERT_TRUE(plan.steps[0].nest.reductions.at(0).exact_term);
  const TileProgram program = tile_program(plan.steps[0].nest, {{8, 64, 512}});
  for (u64 seed = 0; seed < 8; ++seed) {
    const Verdict verdict = verify_step(plan, 0, program, seed);
    EXPECT_TRUE(verdict) << verdict.reason;
  }
}

TEST(Quantized, AnInterleavedWordIsOneRunOfItsAxis) {
  const Nest nest = partition(Layer{Weights::Awq}.program(), hopper(), 1)[0].steps[0].nest;
  ASSERT_FALSE(bit_fields_of(nest.roots()).empty());
  for (const BitField& field : bit_fields_of(nest.roots())) {
    const Packing packing = packing_of(field).value_or(Packing{});
    EXPECT_EQ(packing.axis.extent, 136);
    EXPECT_EQ(packing.shifts, (std::vector{0, 16, 4, 20, 8, 24, 12, 28}));
  }
}

TEST(Quantized, ConstantWordsAreRepackedIntoBytesAlongTheDepth) {
  const Graph graph = Layer{Weights::Awq}.graph();
  const ConstantSplit split =
      split_constants(program_of(graph), constant_inputs(graph), Repacking::Depth).value_or(ConstantSplit{});
  std::vector<std::string> types;
  for (const Output& kept : split.once.outputs) types.push_back(format("{}{}", kept.type.dtype, kept.type.shape));
  std::ranges::sort(types);
  EXPECT_EQ(join(types), "float16[136, 4], uint8[136, 256], uint8[136, 4]");

  const Graph in_place = Layer{Weights::Int4}.graph();
  EXPECT_FALSE(split_constants(program_of(in_place), constant_inputs(in_place), Repacking::Depth));
  EXPECT_FALSE(split_constants(program_of(graph), {}, Repacking::Depth));
}

/// The program's first output, as the two parts compute it.
std::vector<double> value_through(const ConstantSplit& split, std::vector<HostTensor> inputs) {
  const auto kept = evaluate_outputs(split.once, const_addresses_of(inputs));
  for (std::size_t i = 0; i < kept.size(); ++i) {
    const TensorType& type = inputs.emplace_back(split.once.outputs[i].type).type();
    for (i64 at = 0; at < type.elements(); ++at) {
      write_element(type.dtype, inputs.back().data(), flat_offset(unflatten(at, type.shape), type.strides).constant(),
                    kept[i][at]);
    }
  }
  return evaluate_outputs(split.rest, const_addresses_of(inputs))[0];
}

TEST(Quantized, RepackingChangesNoValue) {
  int splits = 0;
  for (const Weights weights : {Weights::Int4, Weights::Gptq, Weights::Awq, Weights::Mxfp4, Weights::Int8}) {
    const Graph graph = Layer{.weights = weights, .m = 2, .k = 256, .n = 24}.graph();
    const Program program = program_of(graph);
    const std::vector<HostTensor> inputs = random_inputs(program, 1);
    const std::vector<double> expected = evaluate_outputs(program, const_addresses_of(inputs))[0];
    for (const Repacking repacking : {Repacking::Depth, Repacking::Columns}) {
      const auto split = split_constants(program, constant_inputs(graph), repacking);
      if (!split) continue;
      ++splits;
      const std::vector<double> values = value_through(*split, inputs);
      for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(values[i], expected[i], 1e-9);
    }
  }
  EXPECT_EQ(splits, 7);
}

/// Runs the best plan of each of the first `count` forms that the search derives.
void expect_right(const Layer& layer, const Chip& chip, int count) {
  const Program program = layer.program();
  const CheckData data = make_check_data(program);
  ASSERT_GT(data.reference.finite_share(), 0.9);
  std::vector<Form> forms = derive_forms(program, chip, count + 1).forms;
  if (count_of(forms) > count) forms.erase(forms.begin());
  for (const Form& form : forms) {
    const Plan plan = partition(form.program, chip, 1)[0];
    std::vector<Schedule> schedules;
    for (const Step& step : plan.steps) schedules.push_back(schedule_space(step.nest, chip)->best(1).at(0).schedule);
    const std::vector<HostTensor> outputs = chip.kind == ChipKind::Cpu
                                                ? run_on_cpu(plan, schedules, chip, data.inputs)
                                                : run_on_emulator(plan, schedules, chip, data.inputs).outputs;
    const Comparison comparison = data.reference.compare(const_addresses_of(outputs), Tolerance::Contract);
    EXPECT_TRUE(comparison) << comparison.reason << "\n" << to_string(plan);
  }
}

TEST(Quantized, EachModeRunsOnTheEmulator) {
  for (const Layer& layer : modes) expect_right(layer, hopper(), 1);
}

TEST(Quantized, ANormAGateAndAnAdapterFuseWithTheDecoding) {
  for (const Chip& chip : {hopper(), host_chip()}) expect_right({.fused = true, .k = 256}, chip, 1);
}

// Takes minutes. Run it with --gtest_also_run_disabled_tests.
TEST(Quantized, DISABLED_EveryLayoutAndFormRunsEverywhere) {
  int turn = 0;
  for (int weights = 0; weights <= static_cast<int>(Weights::Fp8); ++weights) {
    for (const Chip& chip : {hopper(), ampere(), host_chip()}) {
      ++turn;
      expect_right({.weights = static_cast<Weights>(weights),
                    .activations = turn % 4 == 0 ? Activations::Fp8PerToken : Activations::Half,
                    .fused = turn % 5 == 0,
                    .dtype = turn % 2 == 0 ? DType::Float16 : DType::BFloat16,
                    .m = std::array{1, 8, 19, 70}[turn / 2 % 4]},
                   chip, 3);
    }
  }
}

}  // namespace
}  // namespace fw
