// What the passes recognise, what they must leave alone, and what fuses.
#include "passes/passes.h"

#include <numbers>

#include "passes/fusion.h"
#include "test_graph.h"

namespace reprise::test {
namespace {

Tensor layer_norm(Tensor x, int axis) {
  const Tensor centred = x - reduce(Reduction::mean, x, {axis});
  return centred / sqrt(reduce(Reduction::mean, centred * centred, {axis}) + 0.25);
}

Tensor gelu(Tensor x, double divisor) {
  return x * 0.5 * (apply(ScalarOp::erf, {x / divisor}) + 1);
}

TEST(Patterns, ADecomposedLayerNormIsOnePrimitive) {
  TestGraph graph;
  graph.outputs = {layer_norm(graph.input({graph.dynamic(8), 8}), 1)};
  const GraphPtr result = recognize_patterns(graph);
  const Tensor norm = result->outputs[0];
  ASSERT_TRUE(norm->is(Primitive::normalize));
  EXPECT_TRUE(norm->as<prim::Normalize>().centred);
  EXPECT_EQ(norm->as<prim::Normalize>().epsilon, 0.25);
  EXPECT_TRUE(norm->inputs[0]->is(Primitive::input));
}

TEST(Patterns, ANormOfColumnsIsNotTakenForOneOfRows) {
  TestGraph graph;
  graph.outputs = {layer_norm(graph.input({8, 8}), 0)};
  const GraphPtr result = recognize_patterns(graph);
  for (const Tensor x : result->live_nodes())
    EXPECT_FALSE(x->is(Primitive::normalize) && x->inputs[0]->is(Primitive::input));
}

TEST(Patterns, GeluNeedsItsExactConstant) {
  TestGraph graph;
  const Tensor x = graph.input({8});
  graph.outputs = {gelu(x, std::numbers::sqrt2), gelu(x, 1.42)};
  const GraphPtr result = recognize_patterns(graph);
  EXPECT_TRUE(result->outputs[0]->is(ScalarOp::gelu));
  EXPECT_FALSE(result->outputs[1]->is(ScalarOp::gelu));
}

TEST(Passes, SoftmaxBetweenProductsIsAttentionButItsLogarithmIsNot) {
  for (const bool logarithm : {false, true}) {
    TestGraph graph;
    const Shape shape{2, graph.dynamic(9, 1), 16};
    const Tensor query = graph.input(shape);
    const Tensor scores = matmul(query, transpose(graph.input(shape), {0, 2, 1})) * 0.25;
    graph.outputs = {matmul(softmax(scores, logarithm), graph.input(shape))};
    const GraphPtr result = optimize(graph, {});
    verify(*result);
    EXPECT_EQ(count_of(*result, Primitive::attention), logarithm ? 0 : 1);
    EXPECT_EQ(count_of(*result, Primitive::matmul), logarithm ? 2 : 0);
  }
}

TEST(Passes, ProjectionsOfOneTensorMerge) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(9), 32});
  const Tensor query = matmul(x, graph.weight({32, 32}));
  const Tensor key = matmul(x, graph.weight({32, 32}));
  graph.outputs = {softmax(query), softmax(key)};
  EXPECT_EQ(count_of(*optimize(graph, {}), Primitive::matmul), 1);
}

TEST(Passes, AConcatKeepsTheLayoutOfItsPieces) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(9), 32});
  const auto layer = [&](Tensor y) {
    return transpose(tanh(matmul(y, graph.weight({y->dim(1).hint(), 16}))), {1, 0});
  };
  const Tensor both = concat({layer(x), layer(abs(x))}, 0);
  graph.outputs = {transpose(abs(concat({both, layer(-x)}, 0)), {1, 0})};
  EXPECT_EQ(count_of(*optimize(graph, {}), Primitive::transpose), 0);
}

TEST(Passes, OnlyWhatManyTilesReadIsSplitAhead) {
  const auto split_operands = [](int64_t rows, int64_t columns) {
    TestGraph graph;
    graph.outputs = {matmul(graph.input({rows, 1024}), graph.weight({1024, columns}))};
    const GraphPtr result = split_ahead(graph);
    verify(*result);
    const Tensor product = result->outputs[0];
    return std::pair(product->inputs[0]->is(ScalarOp::join_bf16),
                     product->inputs[1]->is(ScalarOp::join_bf16));
  };
  EXPECT_EQ(split_operands(4096, 512), std::pair(true, true));
  EXPECT_EQ(split_operands(1024, 2048), std::pair(true, false));
  EXPECT_EQ(split_operands(65536, 64), std::pair(false, true));
  EXPECT_EQ(split_operands(256, 512), std::pair(false, false));
}

TEST(Passes, AttentionReadsItsOperandsSplit) {
  TestGraph graph;
  const auto heads = [&](std::vector<int> order) {
    const Tensor turned = graph.input({4096, 512}) * tanh(graph.input({4096, 512}));
    return transpose(reshape(turned, {4096, 8, 64}), std::move(order));
  };
  const Tensor weights = softmax(matmul(heads({1, 0, 2}), heads({1, 2, 0})));
  graph.outputs = {matmul(weights, heads({1, 0, 2}))};
  const GraphPtr result = split_ahead(*optimize(graph, {}));
  const Fusion fusion = fuse_kernels(*result, {}, true);
  const Group& attention = fusion.groups.back();
  ASSERT_TRUE(attention.anchor->is(Primitive::attention));
  ASSERT_EQ(attention.reads.size(), 3);
  for (const Tensor read : attention.reads) EXPECT_EQ(read->type, DType::u32);
}

TEST(Passes, TransposesAroundElementwiseWorkCancel) {
  TestGraph graph;
  const Tensor product = matmul(graph.input({graph.dynamic(9), 32}), graph.weight({32, 16}));
  graph.outputs = {transpose(tanh(transpose(product, {1, 0})), {1, 0})};
  EXPECT_EQ(count_of(*optimize(graph, {}), Primitive::transpose), 0);
}

TEST(Passes, AWeightIsTransposedOnceOnTheHost) {
  TestGraph graph;
  const Tensor weight = graph.weight({64, 128});
  graph.outputs = {matmul(graph.input({graph.dynamic(9), 128}), transpose(weight, {1, 0}))};
  const GraphPtr result = pack_weights(graph);
  const Tensor packed = result->outputs[0]->inputs[1];
  ASSERT_TRUE(packed->is(Primitive::constant));
  with_bytes(*packed->weight(), [&](std::span<const std::byte> bytes) {
    for (int64_t i = 0; i < 64 * 128; ++i) {
      ASSERT_EQ(read_scalar(DType::f32, bytes.data(), i).real,
                read_scalar(DType::f32, weight->weight()->data.data(), i % 64 * 128 + i / 64).real);
    }
  });
}

TEST(Fusion, BiasActivationAndResidualJoinTheProduct) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(9), 32});
  graph.outputs = {maximum(matmul(x, graph.weight({32, 32})) + graph.weight({32}), 0) + x};
  EXPECT_EQ(graph.compiled().steps.size(), 1U);
  EXPECT_EQ(graph.compiled().slots, 0);
  EXPECT_EQ(graph.compiled({}, false).steps.size(), 4U);
}

TEST(Fusion, CostlyWorkIsNotRepeatedForEachTileOfAProduct) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(256), 256});
  graph.outputs = {matmul(gelu(x, std::numbers::sqrt2), graph.weight({256, 256}))};
  EXPECT_EQ(graph.compiled().steps.size(), 2U);
}

TEST(Fusion, EachOutputHasATensorOfItsOwn) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(9)});
  graph.outputs = {x, exp(x), exp(x)};
  EXPECT_EQ(std::ranges::count(graph.compiled().tensors, Program::Tensor::Place::output,
                               &Program::Tensor::place),
            3);
}

}  // namespace
}  // namespace reprise::test
