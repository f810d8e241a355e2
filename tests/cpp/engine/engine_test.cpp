// A model runs through the engine alone. Nothing here loads ONNX Runtime.
#include <cmath>

#include "engine/test_model.h"

namespace reprise::test {
namespace {

TEST(EngineAlone, RunsAModelAtSeveralSizes) {
  TestModel model;
  const Array weights = model.draw({5, 3});
  const ValueId y =
      model.node("Tanh", {model.node("MatMul", {model.input({-1, 5}), model.constant(weights)})});
  std::swap(model.graph.nodes[0], model.graph.nodes[1]);
  model.load(y);

  for (const int64_t rows : {4, 1, 37}) {
    const Array x = model.draw({rows, 5});
    Array expected = product_of(x, weights);
    for (float& value : expected.values) value = std::tanh(value);
    Array result;
    model.run(x, result).get();
    expect_close(result, expected);
  }
}

TEST(EngineAlone, SaysWhyItDeclinesANode) {
  TestModel model;
  const ValueId x = model.input({4});
  const auto why_declined = [&](const char* type) {
    model.node(type, {x});
    return model.engine.why_declined(*model.graph.nodes.back(), model.values);
  };
  EXPECT_FALSE(why_declined("Tanh"));
  EXPECT_TRUE(why_declined("NoSuchOperator"));
  EXPECT_EQ(why_declined("Neg"), "forceCpuNodeNames names it");
}

}  // namespace
}  // namespace reprise::test
