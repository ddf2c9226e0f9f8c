#include <gtest/gtest.h>

#include <functional>

#include "algebra/build.h"
#include "algebra/check.h"
#include "algebra/print.h"
#include "fusewright/fusewright.h"
#include "graph/lower.h"

namespace fw {
namespace {

Expr value_of(const Tensor& t) {
  t.graph().mark_output(t);
  const Program program = program_of(t.graph());
  check_program(program);
  return program.outputs.back().value;
}

std::string text_of_value(const Tensor& t) { return to_string(value_of(t)); }
bool rounds(const Tensor& t) { return !nodes_of({definitions_of({value_of(t)}).back()->body}, Op::Round).empty(); }

TEST(Lowering, SpellingsOfOneFunctionMeet) {
  Graph graph;
  const Tensor x = graph.new_input({3, 5});
  const Tensor y = graph.new_input({3, 5});
  EXPECT_EQ(value_of(graph.pow(x, 2)), value_of(x * x));
  EXPECT_EQ(value_of(graph.pow(x, 2.0)), value_of(graph.square(x)));
  EXPECT_EQ(value_of(graph.pow(x, -0.5)), value_of(1 / graph.sqrt(x)));
  EXPECT_EQ(value_of(graph.pow(x, -1) * y), value_of(y / x));
  EXPECT_EQ(value_of(graph.silu(x)), value_of(x / (1 + graph.exp(-x))));
  EXPECT_EQ(value_of(graph.greater(x, y)), value_of(graph.less(y, x)));
  EXPECT_EQ(value_of(graph.rms_norm(x)), value_of(x / graph.sqrt(graph.reduction(x * x, 1) / 5 + 1e-6)));
}

TEST(Lowering, LayoutsAndFloatCastsVanish) {
  Graph graph;
  const Tensor x = graph.new_input({6, 10});
  EXPECT_EQ(value_of(graph.reshape(graph.reshape(x, {4, 3, -1}), {6, 10})), value_of(x));
  EXPECT_EQ(value_of(graph.transpose(graph.transpose(x, 0, 1), -1, -2)), value_of(x));
  EXPECT_EQ(value_of(graph.slice(graph.concat({x * 2, x, x * 3}), 0, 6, 12)), value_of(x));
  EXPECT_EQ(value_of(graph.cast(graph.cast(x, DType::Float32), DType::BFloat16)), value_of(x));
  EXPECT_NE(value_of(graph.cast(graph.cast(x, DType::Float8E4M3), DType::Float16)), value_of(x));
}

TEST(Lowering, OnlySixteenBitProductsRoundTheirOperands) {
  Graph graph;
  const Tensor half = graph.exp(graph.new_input({4, 4}, DType::Float16));
  const Tensor other = graph.exp(graph.new_input({4, 4}, DType::BFloat16));
  const Tensor single = graph.cast(half, DType::Float32);
  EXPECT_TRUE(rounds(graph.matmul(half, half)));
  EXPECT_FALSE(rounds(graph.matmul(single, single)));
  EXPECT_FALSE(rounds(graph.matmul(half, other)));
}

TEST(Lowering, ScalarsKeepTheirValue) {
  Graph graph;
  const Tensor scaled = 65535 * graph.new_input({2});
  EXPECT_EQ(scaled.dtype(), DType::Float16);
  EXPECT_TRUE(is_constant(value_of(scaled)->operands[0], 65535)) << text_of_value(scaled);
}

TEST(Lowering, ALayerOfAResidualNetworkReadsOnlyAFewBeforeIt) {
  Graph graph;
  Tensor stream = graph.new_input({8, 16});
  for (int layer = 0; layer < 40; ++layer)
    stream = stream + graph.matmul(graph.rms_norm(stream), graph.new_input({16, 16}));
  graph.mark_output(stream);
  for (const Def& def : program_of(graph).definitions()) EXPECT_LE(nodes_of({def->body}, Op::Apply).size(), 5);
}

TEST(Lowering, LongChainsStayShallowAndLinear) {
  using Step = std::function<Tensor(Graph&, const Tensor&)>;
  const std::vector<Step> steps = {
      [](Graph& /*graph*/, const Tensor& x) { return x * x; },
      [](Graph& graph, const Tensor& x) { return graph.tanh(x) + x; },
      [](Graph& graph, const Tensor& x) { return graph.softmax(x); },
      [](Graph& graph, const Tensor& x) { return graph.reshape(graph.transpose(x, 0, 1), {6, 35}); },
      [](Graph& graph, const Tensor& x) { return x * graph.reshape(graph.transpose(x, 0, 1), {6, 35}); },
      [](Graph& graph, const Tensor& x) {
        return graph.concat({graph.slice(x, 1, 1), graph.slice(x, 1, 0, 1)}, 1) - x;
      },
  };
  constexpr int length = 120;
  for (const Step& step : steps) {
    Graph graph;
    Tensor x = graph.new_input({6, 35});
    for (int i = 0; i < length; ++i) x = step(graph, x);
    EXPECT_LE(value_of(x)->depth, 64);
    const Program program = program_of(graph);
    for (const Def& def : program.definitions()) EXPECT_LE(def->body->depth, 64);
    EXPECT_LT(to_string(program).size(), length * 20000U);
  }
}

TEST(Graph, CopiesAndTensorsShareIt) {
  Graph graph;
  const Graph copy = graph;
  const Tensor x = graph.new_input({2, 3}, {1, 2}, DType::Float32);
  graph.mark_output(-x, {8, 2});
  EXPECT_EQ(copy.inputs(), (std::vector<TensorType>{{DType::Float32, {2, 3}, {1, 2}}}));
  EXPECT_EQ(x.graph().outputs(), (std::vector<TensorType>{{DType::Float32, {2, 3}, {8, 2}}}));
}

TEST(Graph, AnOperatorByNameMeetsTheSameChecks) {
  Graph graph;
  const Tensor x = graph.new_input({2, 3});
  EXPECT_EQ(value_of(graph.apply("softmax", {x})), value_of(graph.softmax(x, 1)));
  EXPECT_THROW(graph.apply("softmax", {x, 1.5}), fusewright::TypeError);
  EXPECT_THROW(graph.apply("softmax", {}), fusewright::TypeError);
  EXPECT_THROW(graph.apply("exp", {x, x}), fusewright::TypeError);
  EXPECT_THROW(graph.apply("convolve", {x}), fusewright::ValueError);
}

}  // namespace
}  // namespace fw
