// What every Program must satisfy for a device to accept it, checked on random graphs.
#include <map>
#include <set>

#include "plan/layout.h"
#include "test_graph.h"

namespace reprise::test {
namespace {

using Place = Program::Tensor::Place;
constexpr int64_t kWidth = 16;

Tensor random_node(Random& random, TestGraph& graph, const std::vector<Tensor>& made) {
  const Tensor a =
      made[random.between(std::max<int64_t>(std::ssize(made) - 3, 0), std::ssize(made) - 1)];
  const Tensor b = random.among(made);
  switch (random.between(0, 7)) {
    case 0:
      return matmul(a, graph.weight({kWidth, kWidth}));
    case 1:
      return softmax(a);
    case 2:
      return normalize(a, 1e-5, true) + b;
    case 3:
      return a - reduce(Reduction::max, b, {static_cast<int>(random.between(0, 1))});
    case 4:
      return concat({slice(a, 1, 0, kWidth / 2), slice(b, 1, 0, kWidth / 2, 2)}, 1);
    case 5:
      return where(less(a, b), a, tanh(b));
    default:
      return a * b + random.among(made);
  }
}

/// Follows the dispatches in order, and notes which tensor each slot holds.
void check_dispatches(const Program& program, const Layout& layout) {
  std::map<int, int> slot_holds;
  std::set<int> outputs_written;
  for (const Layout::Dispatch& planned : layout.dispatches) {
    const std::vector<Program::Binding>& bindings = planned.dispatch->bindings;
    const shader::Source& source = program.shaders[planned.dispatch->shader];
    ASSERT_EQ(source.bindings.size(), bindings.size());
    ASSERT_LE(std::ssize(bindings), program.limits.storage_bindings);
    ASSERT_EQ(source.has_parameters, planned.dispatch->parameters >= 0);
    std::map<std::pair<Place, int>, shader::Access> buffers;
    for (size_t i = 0; i < bindings.size(); ++i) {
      const int id = bindings[i].tensor;
      const Program::Tensor& tensor = program.tensors[id];
      const shader::Access access = source.bindings[i];
      ASSERT_EQ(buffers.emplace(std::pair(tensor.place, tensor.number), access).first->second,
                access)
          << "a buffer is bound both to read and to write";
      ASSERT_LT(bindings[i].segment * program.limits.binding_bytes, layout.tensor_bytes[id]);
      const bool writes = access == shader::Access::write;
      if (tensor.place == Place::slot) {
        ASSERT_LE(layout.tensor_bytes[id], layout.slot_bytes[tensor.number]);
        if (writes) slot_holds[tensor.number] = id;
        ASSERT_TRUE(slot_holds.contains(tensor.number));
        ASSERT_EQ(slot_holds[tensor.number], id) << "a live tensor's slot was given to another";
      } else if (tensor.place == Place::output) {
        if (writes) outputs_written.insert(tensor.number);
        ASSERT_TRUE(outputs_written.contains(tensor.number));
      } else {
        ASSERT_FALSE(writes) << "an input or a weight is written";
      }
    }
  }
  ASSERT_EQ(outputs_written.size(), program.outputs.size());
}

TEST(Plan, RandomGraphsKeepTheRulesOfBindingAtEverySize) {
  int64_t intermediates = 0;
  int64_t slots = 0;
  for (int seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph graph;
    // Long columns are reduced in stages, by another Program.
    const auto lengths = seed < 12 ? std::vector{2, 40, 4096} : std::vector{4097, 5000, 90000};
    const Shape shape{graph.dynamic(lengths[1]), kWidth};
    std::vector<Tensor> made{graph.input(shape), graph.input(shape), graph.input(shape)};
    for (int i = 0; i < 14; ++i) made.push_back(random_node(random, graph, made));
    graph.outputs = {made.back(), random.among(made)};
    const Program program = graph.compiled({}, seed % 4 != 0);
    for (const int64_t rows : lengths) {
      const Sizes sizes(*program.symbols, std::vector{rows});
      ASSERT_EQ(sizes.failed_guard(), std::nullopt);
      ASSERT_NO_FATAL_FAILURE(check_dispatches(program, bind(program, sizes)));
    }
    intermediates += std::ranges::count(program.tensors, Place::slot, &Program::Tensor::place);
    slots += program.slots;
  }
  EXPECT_LT(slots, intermediates) << "no slot was shared, so sharing was not tested";
}

TEST(Plan, AChainNeedsTwoSlots) {
  TestGraph graph;
  Tensor x = graph.input({graph.dynamic(40), kWidth});
  for (int i = 0; i < 6; ++i) x = softmax(x);
  graph.outputs = {x};
  EXPECT_EQ(graph.compiled().slots, 2);
}

TEST(Plan, ASumOfManyInputsIsSplitToFitTheBindings) {
  TestGraph graph;
  Tensor total = graph.input({kWidth});
  for (int i = 0; i < 30; ++i) total = total + graph.input({kWidth});
  graph.outputs = {total};
  const Program program = graph.compiled();
  EXPECT_LE(program.steps.size(), 8U);
  check_dispatches(program, bind(program, Sizes(*program.symbols, {})));
}

TEST(Plan, ATensorLargerThanABindingIsBoundInSegments) {
  TestGraph graph;
  graph.outputs = {exp(graph.input({graph.dynamic(600)}))};
  const Program program = graph.compiled({.binding_bytes = 1024});
  const Layout layout = bind(program, Sizes(*program.symbols, std::vector<int64_t>{768}));
  check_dispatches(program, layout);
  EXPECT_EQ(layout.dispatches.at(0).dispatch->bindings.size(), 6U);
  for (const int64_t other_segments : {512, 769})
    EXPECT_TRUE(Sizes(*program.symbols, std::vector{other_segments}).failed_guard());
}

TEST(Plan, ATensorLargerThanABufferIsRefusedWithItsShape) {
  TestGraph graph;
  graph.outputs = {exp(graph.input({1000, 1000}))};
  EXPECT_TRUE(fails_with("[1000,1000]", [&] { graph.compiled({.buffer_bytes = 1 << 20}); }));
}

TEST(Plan, ADynamicSizeStaysOutOfTheShaders) {
  const auto shaders_for = [](int64_t rows) {
    TestGraph graph;
    graph.outputs = {
        softmax(matmul(graph.input({graph.dynamic(rows), 32}), graph.weight({32, 24})))};
    std::set<std::string> texts;
    for (const shader::Source& source : graph.compiled().shaders) texts.insert(source.code);
    return texts;
  };
  EXPECT_EQ(shaders_for(3), shaders_for(512));
}

}  // namespace
}  // namespace reprise::test
