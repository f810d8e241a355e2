// A model runs through the engine alone. Nothing here loads ONNX Runtime.
#include "engine/engine.h"

#include <cmath>

#include "support.h"

namespace reprise::test {
namespace {

constexpr int64_t kDepth = 5;
constexpr int64_t kWidth = 3;

class EngineAlone : public testing::Test {
 protected:
  ValueId value(OnnxValue made) {
    values_->push_back(std::move(made));
    return static_cast<ValueId>(values_->size() - 1);
  }

  static OnnxNodePtr node(const char* type, std::vector<ValueId> inputs, ValueId output) {
    return std::make_shared<OnnxNode>(OnnxNode{type, "", type, 13, std::move(inputs), {output}});
  }

  std::vector<float> draw(int64_t count) {
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(random_.between(-9, 9)) / 16;
    return numbers;
  }

  std::shared_ptr<ValueTable> values_ = std::make_shared<ValueTable>();
  Options options_ = parse_options({{"poisonScratch", "1"}, {"forceCpuNodeNames", "Neg"}});
  Engine engine_{options_, find_adapter(options_.backend, 0),
                 [](const std::string& warning) { ADD_FAILURE() << warning; }};

 private:
  Random random_{1};
};

TEST_F(EngineAlone, RunsAModelAtSeveralSizes) {
  const std::vector<float> weights = draw(kDepth * kWidth);
  const std::vector<int64_t> shape{kDepth, kWidth};
  const ValueId x = value({"x", DType::f32, std::vector<int64_t>{-1, kDepth}});
  const ValueId w = value({"w", DType::f32, shape,
                           copied_weight(DType::f32, shape, std::as_bytes(std::span(weights)))});
  const ValueId product = value({"product", DType::f32});
  const ValueId y = value({"y", DType::f32});
  const Model model = engine_.load(
      {values_, {node("Tanh", {product}, y), node("MatMul", {x, w}, product)}, {x}, {y}}, *values_);

  for (const int64_t rows : {4, 1, 37}) {
    const Turn turn;
    const std::vector<float> given = draw(rows * kDepth);
    const DeviceTensor input =
        DeviceTensor::allocate(engine_.session().memory, DType::f32, {rows, kDepth});
    input.allocation->upload(0, std::as_bytes(std::span(given)));
    DeviceTensor output;
    reprise::Run run(engine_.session(), std::nullopt);
    model.run(run, {&input, 1}, [&](size_t, DType type, const std::vector<int64_t>& sizes) {
      return output = DeviceTensor::allocate(engine_.session().memory, type, sizes);
    });
    ASSERT_EQ(output.shape, (std::vector<int64_t>{rows, kWidth}));
    const auto bytes = output.read();
    for (int64_t i = 0; i < rows * kWidth; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < kDepth; ++k)
        sum += given[i / kWidth * kDepth + k] * weights[k * kWidth + i % kWidth];
      EXPECT_NEAR(read_scalar(DType::f32, bytes->data(), i).real, std::tanh(sum), 1e-5);
    }
  }
}

TEST_F(EngineAlone, SaysWhyItDeclinesANode) {
  const ValueId x = value({"x", DType::f32, std::vector<int64_t>{4}});
  const ValueId y = value({"y", DType::f32});
  EXPECT_FALSE(engine_.why_declined(*node("Tanh", {x}, y), values_));
  EXPECT_TRUE(engine_.why_declined(*node("NoSuchOperator", {x}, y), values_));
  EXPECT_EQ(engine_.why_declined(*node("Neg", {x}, y), values_), "forceCpuNodeNames names it");
}

}  // namespace
}  // namespace reprise::test
