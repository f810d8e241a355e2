// Compiling must grow in step with the graph. Its work is counted in allocations, which every Dim,
// node and list makes. `python -m bench.scaling` measures the time.
#include <cstdlib>
#include <new>

#include "base/text.h"
#include "ops/lower.h"
#include "ort_client.h"
#include "plan/program.h"

namespace {

struct Work {
  uint64_t allocations = 0;
  uint64_t bytes = 0;
};

thread_local Work work;

}  // namespace

// Sanitizers replace these themselves, so their builds leave this file out.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* operator new(size_t size) {
  ++work.allocations;
  work.bytes += size;
  if (void* memory = std::malloc(size == 0 ? 1 : size)) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

namespace reprise::test {
namespace {

constexpr int64_t kWidth = 8;
using Ids = std::vector<ValueId>;

/// A subgraph over rows of `kWidth` floats. Its weights differ, so no two nodes can be merged.
class Drawing {
 public:
  ValueId input() {
    examples_.push_back({DType::f32, {3, kWidth}});
    return subgraph_.inputs.emplace_back(value({"x", DType::f32, Dims{-1, kWidth}}));
  }

  ValueId weight(const Dims& shape) {
    std::vector<Scalar> elements(element_count(shape));
    for (Scalar& element : elements) element.real = static_cast<double>(random_.between(-99, 99));
    return value({"w", DType::f32, shape, weight_of(DType::f32, shape, elements)});
  }

  ValueId integers(const Dims& values) {
    const Dims shape{std::ssize(values)};
    const auto bytes = std::as_bytes(std::span(values));
    return value({"i", DType::i64, shape, copied_weight(DType::i64, shape, bytes)});
  }

  ValueId add(const std::string& type, const Ids& inputs, const Attributes& attributes = {}) {
    const ValueId output = value({"v", DType::f32});
    subgraph_.nodes.push_back(std::make_shared<OnnxNode>(
        OnnxNode{std::to_string(output), "", type, 17, inputs, {output}, attributes}));
    return output;
  }

  ValueId join(const Ids& parts) { return add("Concat", parts, {{"axis", int64_t{0}}}); }

  void compile_for(const Ids& outputs) {
    subgraph_.outputs = outputs;
    compile(*lower(subgraph_, examples_).graph, {{{}, large_gpu(), shader::print_wgsl}});
  }

 private:
  ValueId value(OnnxValue made) {
    values_->push_back(std::move(made));
    return static_cast<ValueId>(values_->size()) - 1;
  }

  std::shared_ptr<ValueTable> values_ = std::make_shared<ValueTable>();
  Subgraph subgraph_{values_};
  std::vector<Example> examples_;
  Random random_{1};
};

/// Four times the size may cost five times as much. Its square would cost sixteen.
void expect_in_step(int size, const std::function<void(int)>& compile) {
  const auto cost = [&](int units) {
    work = {};
    compile(units);
    return work;
  };
  const Work small = cost(size);
  const Work large = cost(4 * size);
  EXPECT_GT(large.allocations, 2 * small.allocations) << "the work was not counted";
  EXPECT_LT(large.allocations, 5 * small.allocations);
  EXPECT_LT(large.bytes, 5 * small.bytes);
}

void expect_chain_in_step(const std::function<ValueId(Drawing&, ValueId)>& link) {
  expect_in_step(200, [&](int links) {
    Drawing g;
    ValueId x = g.input();
    for (int i = 0; i < links; ++i) x = link(g, x);
    g.compile_for({x});
  });
}

/// `finish` makes the outputs from the branches of one input.
void expect_fan_in_step(const std::function<ValueId(Drawing&, ValueId)>& branch,
                        const std::function<Ids(Drawing&, const Ids&)>& finish) {
  expect_in_step(256, [&](int count) {
    Drawing g;
    const ValueId x = g.input();
    Ids branches(count);
    for (ValueId& each : branches) each = branch(g, x);
    g.compile_for(finish(g, branches));
  });
}

TEST(Growth, OfLayers) {
  expect_chain_in_step([](Drawing& g, ValueId x) {
    const ValueId product = g.add("MatMul", {x, g.weight({kWidth, kWidth})});
    return g.add("Softmax", {g.add("Add", {g.add("Tanh", {product}), x})});
  });
}

TEST(Growth, OfOneExpression) {
  expect_chain_in_step(
      [](Drawing& g, ValueId x) { return g.add("Tanh", {g.add("Add", {x, g.weight({kWidth})})}); });
}

TEST(Growth, OfIndexArithmetic) {
  expect_chain_in_step([](Drawing& g, ValueId x) {
    return g.add("Reshape", {g.add("Transpose", {x}), g.integers({-1, kWidth})});
  });
}

TEST(Growth, OfSizesThatEachFollowFromTheLast) {
  expect_chain_in_step([](Drawing& g, ValueId x) {
    const Ids rows{g.join({x, x}), g.integers({1}), g.integers({999}), g.integers({0}),
                   g.integers({2})};
    return g.add("Softmax", {g.add("Slice", rows)});
  });
}

TEST(Growth, OfBranchesThatAreJoined) {
  expect_fan_in_step(
      [](Drawing& g, ValueId x) { return g.add("MatMul", {x, g.weight({kWidth, kWidth})}); },
      [](Drawing& g, const Ids& branches) { return Ids{g.join(branches)}; });
}

TEST(Growth, OfInputs) {
  expect_fan_in_step([](Drawing& g, ValueId) { return g.add("Abs", {g.input()}); },
                     [](Drawing& g, const Ids& branches) { return Ids{g.add("Sum", branches)}; });
}

TEST(Growth, OfOutputs) {
  expect_fan_in_step([](Drawing& g, ValueId x) { return g.add("Mul", {x, g.weight({kWidth})}); },
                     [](Drawing&, const Ids& branches) { return branches; });
}

#ifdef __linux__  // Elsewhere the library does not call this program's operator new.
TEST(Growth, OfStages) {
  const auto run = [](int stages) {
    Model model;
    model.input("v0", {-1}).weight("zero", {}, {0});
    for (int i = 0; i < stages; ++i) {
      const std::string x = cat('v', i);
      model.node(x + "k", "Greater", {x, "zero"}).node(cat('v', i + 1), "Compress", {x, x + "k"});
    }
    Client client(model.output(cat('v', stages)));
    const Floats x{1, -2, 3};
    EXPECT_EQ(floats_of(client.run({on_host({3}, x.data())})), (Floats{1, 3}));
    return client;
  };
  // It opens the device and keeps the pipelines, whose making would be counted otherwise.
  const Client first = run(3);
  expect_in_step(300, run);
}
#endif

}  // namespace
}  // namespace reprise::test
