// Folding, index arithmetic and the verifier.
#include <numeric>

#include "test_graph.h"

namespace reprise::test {
namespace {

std::vector<int64_t> integers_of(Tensor x) {
  std::vector<int64_t> values;
  with_bytes(*x->weight(), [&](std::span<const std::byte> bytes) {
    for (int64_t i = 0; i < x->count().constant(); ++i)
      values.push_back(read_scalar(x->type, bytes.data(), i).integer);
  });
  return values;
}

TEST(Folding, EqualComputationsAreOneNode) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(3), 4});
  EXPECT_TRUE(exp(x) + x == exp(x) + x);
  EXPECT_FALSE(softmax(x) == softmax(x, true));
  EXPECT_FALSE(x + 1 == x + 2);
}

TEST(Folding, DropsWhatChangesNothing) {
  TestGraph graph;
  const Dim rows = graph.dynamic(3);
  const Tensor x = graph.input({rows, 4, 5});
  EXPECT_TRUE(cast((x * 1 + 0) / 1, DType::f32) == x);
  EXPECT_TRUE(transpose(transpose(x, {1, 2, 0}), {2, 0, 1}) == x);
  EXPECT_TRUE(reshape(reshape(x, {rows * 20}), x->shape) == x);
  EXPECT_TRUE(slice(x, 0, 0, rows) == x);
  EXPECT_TRUE(concat({slice(x, 1, 0, 0), x}, 1) == x);
}

TEST(Folding, KeepsAProductWithZeroBecauseNanSurvivesIt) {
  TestGraph graph;
  EXPECT_TRUE((graph.input({3}) * 0)->is(ScalarOp::multiply));
}

TEST(Folding, ComputesSmallConstants) {
  TestGraph graph;
  const Tensor x = transpose(sizes(graph, {2, 3}, {1, 2, 3, 4, 5, 6}), {1, 0}) * 10 - 1;
  ASSERT_TRUE(x->is(Primitive::constant));
  EXPECT_EQ(integers_of(x), (std::vector<int64_t>{9, 39, 19, 49, 29, 59}));
}

TEST(Folding, AShapeChainBecomesDims) {
  TestGraph graph;
  const Dim rows = graph.dynamic(3);
  const Tensor shape = sizes(graph, {2}, {rows, 8});
  const Tensor both = concat({slice(shape, 0, 0, 1) * slice(shape, 0, 1, 1), shape + 1}, 0);
  ASSERT_TRUE(both->is(Primitive::sizes));
  EXPECT_TRUE(both->as<prim::Sizes>().elements == (Shape{rows * 8, rows + 1, 9}));
}

TEST(Folding, NothingIsComputedFromAnEmptyTensor) {
  TestGraph graph;
  const Tensor x = graph.input({3, 0});
  EXPECT_TRUE(is_filled_with(matmul(x, graph.input({0, 2})), 0));
  EXPECT_TRUE(is_filled_with(reduce(Reduction::product, x, {1}), 1));
}

TEST(Building, NamesTheShapesThatDoNotFit) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(2), 3});
  const Tensor y = graph.input({4, 5});
  EXPECT_TRUE(fails_with("[2,3] and [4,5]", [&] { matmul(x, y); }));
  EXPECT_TRUE(fails_with("[2,3] and [4,5]", [&] { std::ignore = x + y; }));
  EXPECT_TRUE(fails_with("[2,3] to [7]", [&] { reshape(x, {7}); }));
  // Enough parts to be joined in groups, one of which would begin with the vector.
  const Tensor vector = graph.input({3});
  EXPECT_TRUE(fails_with("[2,3] and [3]", [&] { concat({x, x, x, x, vector, x}, 1); }));
}

TEST(Building, GuardsABroadcastThatItCannotProve) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(5)});
  graph.outputs = {x + graph.input({graph.dynamic(5)})};
  EXPECT_FALSE(Sizes(graph.symbols(), std::vector<int64_t>{9, 9}).failed_guard());
  EXPECT_TRUE(Sizes(graph.symbols(), std::vector<int64_t>{9, 1}).failed_guard());
}

/// Which element of the input lies at each place, moved about in plain loops.
struct Places {
  std::vector<int64_t> shape;
  std::vector<int64_t> elements;

  /// Of the given shape, reading from `start` with a step of `strides[n]` along axis n.
  Places strided(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides,
                 int64_t start) const {
    Places result{sizes};
    for (int64_t i = 0; i < element_count(sizes); ++i) {
      int64_t from = start;
      int64_t rest = i;
      for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
        from += rest % sizes[axis] * strides[axis];
      result.elements.push_back(elements.at(from));
    }
    return result;
  }
};

Tensor move_at_random(Random& random, Tensor x, Places& places) {
  std::vector<int64_t> shape = places.shape;
  std::vector<int64_t> strides{shape[1] * shape[2], shape[2], 1};
  const int a = static_cast<int>(random.between(0, 2));
  const int b = (a + static_cast<int>(random.between(1, 2))) % 3;
  const int64_t factor = random.between(2, 3);
  if (shape[a] % factor == 0 && random.between(0, 2) > 0) {
    places.shape[a] /= factor;
    places.shape[b] *= factor;
    return reshape(x, shape_of(places.shape));
  }
  if (shape[a] > 3 && random.between(0, 1) > 0) {
    const int64_t step = random.among(std::vector<int64_t>{-2, -1, 1, 2});
    const int64_t start = step > 0 ? 1 : shape[a] - 1;
    const int64_t first = start * strides[a];
    shape[a] = (shape[a] - 1) / std::abs(step);
    strides[a] *= step;
    places = places.strided(shape, strides, first);
    return slice(x, a, start, shape[a], step);
  }
  std::vector<int> order{0, 1, 2};
  std::swap(order[a], order[b]);
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  places = places.strided(shape, strides, 0);
  return transpose(x, order);
}

TEST(Movement, AChainFoldsIntoTheRightOffset) {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    TestGraph graph;
    Places places{{4, 6, 6}, std::vector<int64_t>(144)};
    std::iota(places.elements.begin(), places.elements.end(), 0);
    Tensor x = graph.input(shape_of(places.shape));
    for (int i = 0; i < 5; ++i) x = move_at_random(random, x, places);

    Index index = axis_variables(graph.symbols(), x->shape);
    for (; !x->is(Primitive::input); x = x->inputs[0]) index = source_index(*x, index);
    const Dim offset = flatten(index, x->shape);
    const int64_t width = places.shape[2];
    const int64_t height = places.shape[1];
    for (int64_t i = 0; i < std::ssize(places.elements); ++i) {
      ASSERT_EQ(at(offset, {i / width / height, i / width % height, i % width}).constant(),
                places.elements[i])
          << "seed " << seed << ": " << to_string(offset);
    }
  }
}

TEST(Verifier, RejectsANodeWhoseInputsDoNotFit) {
  TestGraph graph;
  const Tensor x = graph.input({2, 3});
  const Tensor y = graph.input({3, 4});
  graph.outputs = {softmax(matmul(x, y)), reduce(Reduction::sum, x, {0})};
  verify(graph);
  for (const Node& wrong : {Node{prim::MatMul{}, DType::f32, {2, 5}, {x, y}},
                            Node{prim::Reshape{}, DType::f32, {7}, {x}},
                            Node{prim::Reduce{Reduction::sum}, DType::f32, {3, 1}, {x}},
                            Node{prim::Softmax{}, DType::f32, {3, 2}, {x}}}) {
    graph.outputs = {graph.add(wrong)};
    EXPECT_TRUE(fails_with(to_string(wrong.primitive()), [&] { verify(graph); }));
  }
}

TEST(Verifier, RejectsANodeWhoseTypesDoNotFit) {
  TestGraph graph;
  const Tensor x = graph.input({2, 3});
  const Tensor whole = graph.input({2, 3}, DType::i32);
  for (const Node& wrong :
       {Node{prim::Elementwise{ScalarOp::add}, DType::f32, {2, 3}, {x, whole}},
        Node{prim::Elementwise{ScalarOp::less}, DType::f32, {2, 3}, {x, x}},
        Node{prim::Elementwise{ScalarOp::select}, DType::f32, {2, 3}, {x, x, exp(x)}},
        Node{prim::Reshape{}, DType::f16, {6}, {x}},
        Node{prim::Concat{0}, DType::f32, {4, 3}, {x, whole}},
        Node{prim::Reduce{Reduction::arg_max}, DType::f32, {2, 1}, {x}},
        Node{prim::Softmax{}, DType::i32, {2, 3}, {whole}}}) {
    graph.outputs = {graph.add(wrong)};
    EXPECT_TRUE(fails_with("the types do not fit", [&] { verify(graph); })) << to_string(wrong);
  }
}

TEST(Operands, ANameServesOnlyItsOwnPrimitive) {
  TestGraph graph;
  const Tensor right = graph.input({3, 4});
  const Tensor product = matmul(graph.input({2, 3}), right);
  EXPECT_TRUE(product[prim::MatMul::kRight] == right);
  EXPECT_THROW(product[prim::Attention::kKey], std::out_of_range);
}

TEST(Printer, ShowsOnlyLiveNodes) {
  TestGraph graph;
  const Tensor x = graph.input({graph.dynamic(2), 3});
  exp(x);
  graph.outputs = {softmax(x)};
  EXPECT_EQ(to_string(graph),
            "%0: f32[s0,3] = input() 0\n%2: f32[s0,3] = softmax(%0)\nreturn %2\n");
}

}  // namespace
}  // namespace reprise::test
